"""Arrays on the device. Numba's own take longer to make, slice and pass than most of these kernels take to run."""

import math
from typing import Any

import numpy as np
from numba import cuda
from numpy.typing import DTypeLike, NDArray

from kmeansjit_cuda.runtime.card import SIMULATED, card


class Buffer:
    """C-contiguous unless it has ``strides``, in bytes. ``words`` are the array as Numba's kernels take it."""

    __slots__ = "dtype", "kind", "owner", "pointer", "shape", "size", "strides", "words"

    def __init__(
        self, pointer: int, shape: tuple[int, ...], dtype: DTypeLike, owner: Any, strides: tuple[int, ...] = ()
    ) -> None:
        self.pointer, self.shape, self.dtype, self.owner = pointer, shape, np.dtype(dtype), owner
        self.kind, self.size, item = (
            (self.dtype, len(shape), "A" if strides else "C"),
            math.prod(shape),
            self.dtype.itemsize,
        )
        self.strides = strides or tuple([item * math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
        self.words = 0, 0, self.size, item, pointer, *shape, *self.strides

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Buffer:
        start, stop, _ = rows.indices(len(self))
        strides = self.strides if self.kind[2] == "A" else ()
        return Buffer(
            self.pointer + start * self.strides[0], (stop - start, *self.shape[1:]), self.dtype, self.owner, strides
        )

    def viewed(self, *shape: int, dtype: DTypeLike | None = None) -> Buffer:
        return Buffer(self.pointer, shape, dtype or self.dtype, self.owner)

    def strided(self) -> Buffer:
        """The same array, typed as one of any layout, so that one compiled kernel serves them all."""
        return Buffer(self.pointer, self.shape, self.dtype, self.owner, self.strides)

    def as_matrix(self) -> Buffer:
        """Strided, and a column if it has one dimension."""
        return Buffer(self.pointer, (*self.shape, 1)[:2], self.dtype, self.owner, (*self.strides, 0)[:2])

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        strides = self.strides if self.kind[2] == "A" else None
        facts = {"shape": self.shape, "strides": strides, "typestr": self.dtype.str, "data": (self.pointer, False)}
        return facts | {"version": 3}

    def fill(self, byte: int) -> Buffer:
        if self.size:
            card().fill(self.pointer, byte, self.size * self.dtype.itemsize)
        return self

    def write(self, values: Any) -> Buffer:
        if self.size:
            card().write(self.pointer, np.ascontiguousarray(values, self.dtype).reshape(self.shape))
        return self

    def read(self) -> NDArray[Any]:
        if not self.size:
            return np.empty(self.shape, self.dtype)
        return card().read(self.pointer, self.size * self.dtype.itemsize).view(self.dtype).reshape(self.shape)


class _InHostMemory:
    def __init__(self, buffer: Buffer) -> None:
        self.buffer, self.__array_interface__ = buffer, buffer.__cuda_array_interface__


def as_simulated(buffer: Buffer) -> NDArray[Any]:
    return np.asarray(_InHostMemory(buffer)) if buffer.size else np.empty(buffer.shape, buffer.dtype)


def empty(*shape: int, dtype: DTypeLike = np.float64) -> Buffer:
    size = int(math.prod(shape)) * np.dtype(dtype).itemsize
    pointer, owner = card().allocate(size) if size else (0, None)
    return Buffer(pointer, shape, dtype, owner)


def upload(values: Any, dtype: DTypeLike | None = None) -> Buffer:
    values = np.asarray(values, dtype)
    return empty(*values.shape, dtype=values.dtype).write(values)


def borrowed(array: Any) -> Buffer:
    """Another library's array, in place, once the work that is pending on it is done."""
    if SIMULATED:
        facts = (array := array.copy_to_host()).__array_interface__
    else:
        facts = array.__cuda_array_interface__
        if facts.get("mask") is not None:
            raise TypeError("a masked array is not supported for a GPU")
        card().wait(facts.get("stream"))  # PyTorch names none, and its streams do not hold back the default one
    pointer, shape, strides = facts["data"][0], tuple(facts["shape"]), tuple(facts.get("strides") or ())
    if pointer and (holder := card().holder_of(pointer)) != card().ordinal:
        raise ValueError(f"the array is on GPU {holder}, but the current one is GPU {card().ordinal}; select it first")
    return Buffer(pointer, shape, facts["typestr"], array, strides).strided()


def exported(buffer: Buffer) -> Any:
    """As a Numba device array, once it is complete."""
    if SIMULATED:
        return cuda.to_device(as_simulated(buffer))
    card().wait(0)
    return cuda.as_cuda_array(buffer)


NOTHING = Buffer(0, (0,), np.float64, None)
