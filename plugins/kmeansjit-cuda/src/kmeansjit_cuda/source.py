"""Rows on the device, or on their way there."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import cuda


def free_bytes() -> float:
    if not cuda.is_available():
        raise RuntimeError("no CUDA device is available; pass the NumPy array itself to cluster on the CPU")
    return float(cuda.current_context().get_memory_info().free)


def require_bytes(needed: int) -> None:
    if needed > (free := free_bytes()):
        raise MemoryError(f"this needs {needed / 1e9:.2f} GB of GPU memory besides X, and {free / 1e9:.2f} GB is free")


class Source:
    """``array`` is on the device, unless ``block_rows`` is set."""

    __cuda_ndarray__ = True

    def __init__(self, array: Any, block_rows: int | None = None) -> None:
        if len(array.shape) != 2 or 0 in array.shape:
            raise ValueError(f"X must be 2D and not empty, but has shape {tuple(array.shape)}")
        if array.dtype not in (np.float32, np.float64):
            raise TypeError(f"X must be float32 or float64 on a GPU, not {array.dtype}")
        self.array, self.block_rows, self.shape, self.dtype = array, block_rows, array.shape, np.dtype(array.dtype)

    @classmethod
    def of(cls, X: Any) -> "Source":
        """In place."""
        if isinstance(X, Source):
            return X
        return cls(X if hasattr(type(X), "__cuda_ndarray__") else cuda.as_cuda_array(X))

    @classmethod
    def from_host(cls, X: Any, device_bytes: int | None) -> "Source":
        free, X = free_bytes(), np.asarray(X)
        on_host = cls(np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else np.float64))
        if (size := on_host.array.nbytes) <= (room := device_bytes or free / 2):
            return cls(cuda.to_device(on_host.array))
        return cls(on_host.array, max(int(len(X) * room / size / 2), 1))

    def blocks(self) -> Iterator[tuple[int, Any]]:
        """Each block's first row, and the block on the device."""
        if self.block_rows is None:
            yield 0, self.array
            return
        for first in range(0, self.shape[0], self.block_rows):
            yield first, cuda.to_device(self.array[first : first + self.block_rows])
