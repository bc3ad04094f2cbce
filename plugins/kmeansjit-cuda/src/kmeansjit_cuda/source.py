"""Rows on the device, or on their way there."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit import porting
from kmeansjit_cuda import on_device
from kmeansjit_cuda.kernels.table import gather_rows
from kmeansjit_cuda.runtime.buffers import Buffer, borrowed, empty, upload
from kmeansjit_cuda.runtime.card import card

_ROOM = 3
"""Rows take up to this many times their size, with their narrow copy."""


def numeric(array: Any, name: str) -> Buffer:
    """A device array of real numbers, in place."""
    if (buffer := borrowed(array)).dtype.kind not in "biuf":
        raise TypeError(f"{name} has dtype {getattr(array, 'dtype', buffer.dtype)}; convert it to float32")
    return buffer


def gathered(X: Buffer, indices: Buffer, dtype: Any = None) -> Buffer:
    """Some rows of a 2D array, or elements of a 1D one. An empty array stays empty."""
    if not len(X):
        return X
    out = empty(len(indices), *X.shape[1:], dtype=dtype or X.dtype)
    gather_rows.over(out.size, X.as_matrix(), indices, out.viewed(len(out), X.size // len(X)))
    return out


class Source:
    """``array`` is a ``Buffer``, or a NumPy array that is sent ``block_rows`` at a time."""

    __cuda_ndarray__ = True

    def __init__(self, array: Any, block_rows: int | None = None) -> None:
        porting.check_shape(array.shape)
        self.array, self.block_rows, self.shape, self.dtype = array, block_rows, array.shape, array.dtype
        self.output_dtype = np.dtype(np.float32 if array.dtype == np.float32 else np.float64)

    @classmethod
    def of(cls, X: Any) -> Source:
        return X if isinstance(X, Source) else cls(numeric(X, "X"))

    @classmethod
    def from_host(cls, X: Any, device_bytes: int | None) -> Source:
        if on_device(X):
            return cls.of(X)
        room = card().free_bytes() // _ROOM if device_bytes is None else device_bytes
        if not isinstance(X := porting.as_matrix(X), np.ndarray):
            raise TypeError("sparse X is not supported for a GPU; pass X.toarray()")
        if (size := X.size * max(X.itemsize, 4)) <= room:
            return cls(upload(X))
        return cls(X, max(len(X) * room // size // _ROOM, 1))

    def blocks(self) -> Iterator[tuple[slice, Buffer]]:
        """Each block's rows, and the block on the device."""
        n = self.shape[0]
        for first in range(0, n, step := self.block_rows or n):
            rows = slice(first, min(first + step, n))
            yield rows, (upload(self.array[rows]) if self.block_rows else self.array).strided()

    def take(self, indices: Buffer, dtype: Any) -> Buffer:
        """Rows as they were given."""
        if self.block_rows:
            return upload(self.array[indices.read()], dtype)
        return gathered(self.array, indices, dtype)


def on_host(values: Any) -> NDArray[Any]:
    """A copy of a device array of one or two dimensions, in float64."""
    array = values.array if isinstance(values, Source) else numeric(values, "the array")
    if isinstance(array, np.ndarray):
        return array
    return gathered(array, upload(np.arange(len(array))), np.float64).read()
