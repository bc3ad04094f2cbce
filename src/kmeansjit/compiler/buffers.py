"""Memory for kernels."""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kmeansjit.compiler.simd import STRIP

_CACHE_LINE = 64


def aligned(shape: tuple[int, ...], dtype: DTypeLike, zeroed: bool = False) -> NDArray[Any]:
    """An array that starts on a cache line."""
    allocate, size = np.zeros if zeroed else np.empty, math.prod(shape) * np.dtype(dtype).itemsize
    raw = allocate(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw)) % _CACHE_LINE)


def per_worker(n_workers: int, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Zeroed scratch with a leading axis of workers, and a last axis long enough that they share no cache line."""
    spare = 0 if n_workers == 1 else 2 * _CACHE_LINE // np.dtype(dtype).itemsize
    return aligned((n_workers, *shape[:-1], shape[-1] + spare), dtype, zeroed=True)


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view. Numba compiles read-only and writable arrays apart, so kernels get only the former."""
    if array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array


def sealed(array: NDArray[Any]) -> NDArray[Any]:
    """A new array, made read-only for good, so that whoever keeps it needs no copy."""
    array.flags.writeable = False
    return array


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def padded_range(count: int) -> NDArray[np.int32]:
    """``0 .. count - 1``, then zeros that a kernel may read past the end."""
    picks = np.arange(count + STRIP, dtype=np.int32)
    picks[count:] = 0
    return picks
