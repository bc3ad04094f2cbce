"""Claims arrays that are on a CUDA device. Nothing of CUDA is imported until one appears."""

from collections.abc import Callable
from typing import Any

from kmeansjit import Result, hookimpl
from kmeansjit.contracts import Request, Rows

__all__ = ["to_device"]


def to_device(X: Any, device_bytes: int | None = None) -> Any:
    """An array, a list of rows or a DataFrame, as input that is clustered on the GPU.

    If it is larger than ``device_bytes`` (by default, a third of the free memory), it is sent in blocks on each pass.
    """
    from kmeansjit_cuda.source import Source

    return Source.from_host(X, device_bytes)


def on_device(X: Any) -> bool:
    """Looks at the class first, because PyTorch raises if a tensor needs gradients, and says what to do."""
    return hasattr(type(X), "__cuda_ndarray__") or hasattr(X, "__cuda_array_interface__")


@hookimpl
def kmeansjit_backend(request: Request) -> Rows | None:
    if not on_device(request.X):
        return None
    from kmeansjit_cuda.rows import device_rows

    return device_rows(request)


@hookimpl
def kmeansjit_map_rows(X: Any, function: Callable[[Any, int], Any], model: Result, method: str) -> Any:
    if not on_device(X):
        return None
    from kmeansjit_cuda.labeling import Labeler
    from kmeansjit_cuda.source import on_host

    return getattr(Labeler(X, model), method)() if hasattr(Labeler, method) else function(on_host(X), 0)
