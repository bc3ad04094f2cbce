"""Claims arrays that are on a CUDA device. Nothing of CUDA is imported until one appears."""

from typing import Any

from kmeansjit import Result, hookimpl
from kmeansjit.contracts import Request, Rows

__all__ = ["to_device"]


def to_device(X: Any, device_bytes: int | None = None) -> Any:
    """A NumPy array, as input that is clustered on the GPU.

    If it is larger than ``device_bytes`` (by default, half of the free memory), it is sent in blocks on each pass.
    """
    from kmeansjit_cuda.source import Source

    return Source.from_host(X, device_bytes)


def _on_device(X: Any) -> bool:
    return hasattr(X, "__cuda_array_interface__") or hasattr(type(X), "__cuda_ndarray__")


@hookimpl
def kmeansjit_backend(request: Request) -> Rows | None:
    if not _on_device(request.X):
        return None
    from kmeansjit_cuda.rows import DeviceRows

    return DeviceRows(request)


@hookimpl
def kmeansjit_map_rows(X: Any, model: Result, method: str) -> Any:
    if not _on_device(X):
        return None
    from kmeansjit_cuda.rows import DeviceRows

    if method != "labels" or model.tree is not None or model.cutoff < float("inf"):
        raise TypeError("on a GPU, only predict is supported, and not for a trimmed or bisecting model")
    rows = DeviceRows(Request(X, None, model.metric, nan_policy=model.nan_policy), labels_only=True)
    return rows.label(model.centers)
