"""The few things that the plugin asks of a device. All work goes to the legacy default stream."""

import ctypes
import weakref
from collections import defaultdict
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import config
from numba import cuda as numba_cuda
from numpy.typing import NDArray

SIMULATED = bool(config.ENABLE_CUDASIM)
_KEPT_SHARE = 8
"""Up to an eighth of the device's memory stays in the pool between fits, because mapping it anew takes longer than
an iteration."""
_LEAST_PINNED, _MOST_PINNED = 1 << 16, 1 << 28
"""Bytes: the least download that gains from page-locked memory, and the most of that memory to hold."""


def _checked(status: Any, *values: Any) -> Any:
    if status:
        raise RuntimeError(f"CUDA failed with {status.name}")
    return values[0] if len(values) == 1 else values


class Card:
    """The current device. Memory comes from a pool, in stream order, so that freeing never waits for a kernel."""

    def __init__(self) -> None:
        device = numba_cuda.current_context().device
        self.ordinal, self.capability = int(device.id), tuple(device.compute_capability)
        has_pools = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
        if not _checked(*driver.cuDeviceGetAttribute(has_pools, _checked(*driver.cuCtxGetDevice()))):
            raise RuntimeError(
                f"GPU {self.ordinal} or its driver has no memory pools, which kmeansjit-cuda needs; "
                "select another GPU, or pass the NumPy array itself to cluster on the CPU"
            )
        self._context, wanted = _checked(*driver.cuCtxGetCurrent()), driver.CUmemPoolProps()
        wanted.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        wanted.location.type, wanted.location.id = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, self.ordinal
        self._pool = _checked(*driver.cuMemPoolCreate(wanted))
        kept = driver.cuuint64_t(_checked(*driver.cuMemGetInfo())[1] // _KEPT_SHARE)
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        _checked(*driver.cuMemPoolSetAttribute(self._pool, threshold, kept))
        self._idle_pinned: dict[int, list[int]] = defaultdict(list)
        self._pinned_bytes = 0

    def free_bytes(self) -> int:
        """With what the pool holds and has not lent, which the driver counts as taken."""
        kinds = driver.CUmemPool_attribute
        held, lent = (
            int(_checked(*driver.cuMemPoolGetAttribute(self._pool, kind)))
            for kind in (kinds.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, kinds.CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
        )
        return int(_checked(*driver.cuMemGetInfo())[0]) + held - lent

    def holder_of(self, pointer: int) -> int:
        attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(_checked(*driver.cuPointerGetAttribute(attribute, pointer)))

    def wait(self, stream: int | None) -> None:
        """None waits for every stream."""
        _checked(*(driver.cuCtxSynchronize() if stream is None else driver.cuStreamSynchronize(stream)))

    def allocate(self, size: int) -> tuple[int, Any]:
        """An address, and an object that keeps it valid."""
        status, pointer = driver.cuMemAllocFromPoolAsync(size, self._pool, 0)
        if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError(
                f"the GPU has {self.free_bytes() / 1e9:.2f} GB free, and this needs {size / 1e9:.2f} GB more; "
                "kmeansjit_cuda.to_device(X, device_bytes=...) sends a NumPy array in blocks"
            )
        return int(_checked(status, pointer)), _Lease(self._context, pointer)

    def fill(self, pointer: int, byte: int, size: int) -> None:
        _checked(*driver.cuMemsetD8Async(pointer, byte, size, 0))

    def write(self, pointer: int, values: NDArray[Any]) -> None:
        _checked(*driver.cuMemcpyHtoD(pointer, values.ctypes.data, values.nbytes))

    def read(self, pointer: int, size: int) -> NDArray[np.uint8]:
        """Waits for the work that was launched."""
        out = self._host_bytes(size)
        _checked(*driver.cuMemcpyDtoH(out.ctypes.data, pointer, size))
        return out

    def _host_bytes(self, size: int) -> NDArray[np.uint8]:
        """Page-locked memory is used again once no array looks at it."""
        idle = self._idle_pinned[room := 1 << (size - 1).bit_length()]
        if size < _LEAST_PINNED or (not idle and self._pinned_bytes + room > _MOST_PINNED):
            return np.empty(size, np.uint8)
        try:
            address = idle.pop()
        except IndexError:
            address = int(_checked(*driver.cuMemHostAlloc(room, 0)))
            self._pinned_bytes += room
        weakref.finalize(lent := (ctypes.c_uint8 * room).from_address(address), idle.append, address)
        return np.frombuffer(memoryview(lent), np.uint8, size)

    def load(self, cubin: bytes, name: str) -> Any:
        return _checked(*driver.cuModuleGetFunction(_checked(*driver.cuModuleLoadData(cubin)), name.encode()))

    def launch(self, function: Any, n_blocks: int, n_threads: int, words: list[int]) -> None:
        """Each of the kernel's parameters is one 64-bit word."""
        values = np.array(words, np.int64)
        places = np.arange(first := values.ctypes.data, first + values.nbytes, 8)
        _checked(*driver.cuLaunchKernel(function, n_blocks, 1, 1, n_threads, 1, 1, 0, 0, places.ctypes.data, 0))


class _Lease:
    def __init__(self, context: Any, pointer: Any) -> None:
        self._context, self._pointer = context, pointer

    def __del__(self, driver: Any = driver) -> None:
        """Any thread may drop the last reference."""
        if not driver.cuCtxPushCurrent(self._context)[0]:
            driver.cuMemFreeAsync(self._pointer, 0)
            driver.cuCtxPopCurrent()


class SimulatedCard(Card):
    """Its memory is the host's."""

    def __init__(self) -> None:
        self.ordinal, self.capability = 0, (8, 0)

    def free_bytes(self) -> int:
        return 1 << 30

    def holder_of(self, pointer: int) -> int:
        return 0

    def allocate(self, size: int) -> tuple[int, Any]:
        """Filled with what shows up if it is used by mistake."""
        return (memory := np.full(size, 0x7F, np.uint8)).ctypes.data, memory

    def fill(self, pointer: int, byte: int, size: int) -> None:
        ctypes.memset(pointer, byte, size)

    def write(self, pointer: int, values: NDArray[Any]) -> None:
        ctypes.memmove(pointer, values.ctypes.data, values.nbytes)

    def read(self, pointer: int, size: int) -> NDArray[np.uint8]:
        return np.frombuffer(bytearray(ctypes.string_at(pointer, size)), np.uint8)


@cache
def _card(ordinal: int) -> Card:
    return SimulatedCard() if SIMULATED else Card()


@cache
def _require_device() -> None:
    if not numba_cuda.is_available():
        raise RuntimeError("no CUDA device is available; pass the NumPy array itself to cluster on the CPU")


def card() -> Card:
    """That of this thread's context, which is device 0 unless another was selected."""
    if SIMULATED:
        return _card(0)
    _require_device()
    status, device = driver.cuCtxGetDevice()
    return _card(int(numba_cuda.current_context().device.id if status else device))
