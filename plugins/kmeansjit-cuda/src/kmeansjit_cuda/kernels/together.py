"""What threads work out together. Every sum is taken in a fixed order."""

from typing import Any

import numpy as np
from numba import cuda

from kmeansjit_cuda.kernels.intrinsics import across
from kmeansjit_cuda.runtime.card import SIMULATED
from kmeansjit_cuda.runtime.jit import THREADS, WARP, device

TEAM = 16
"""Threads that share a long row, each with every sixteenth feature. The CPU's reference sum has that order too."""
SPAN = 4 * THREADS
"""Rows that one block looks after."""
_WARPS, _HALVINGS = THREADS // WARP, WARP.bit_length() - 1


def lanes_for(d: int) -> int:
    """How many threads share a row."""
    return 1 if d <= TEAM or SIMULATED else TEAM


@device
def thread_number() -> Any:
    """In the grid, in 64 bits."""
    return np.int64(cuda.grid(1))


@device
def block_number() -> Any:
    return np.int64(cuda.blockIdx.x)


@device
def team_place(lanes: int) -> tuple[int, int]:
    """This thread's team in the grid, and its lane in the team."""
    me = thread_number()
    return (me, 0) if lanes == 1 else (me // TEAM, me % TEAM)


@device
def team_sum(value: float, lanes: int) -> float:
    if lanes == 1:
        return value
    first, total = cuda.laneid & TEAM, 0.0
    for lane in range(TEAM):
        total += cuda.shfl_sync(0xFFFF << first, value, first + lane)
    return total


@device
def plus(a: Any, b: Any) -> Any:
    return a + b


@device
def lesser(a: Any, b: Any) -> Any:
    return min(a, b)


@device
def over_warp(fold: Any, value: Any) -> Any:
    for halving in range(_HALVINGS):
        value = fold(value, across(value, 1 << halving))
    return value


@device
def over_block(fold: Any, value: float) -> float:
    """Every thread of the block must call it, and gets the result."""
    by_warp = cuda.shared.array(_WARPS, np.float64)
    by_warp[cuda.threadIdx.x // WARP] = over_warp(fold, np.float64(value))
    cuda.syncthreads()
    result = by_warp[0]
    for warp in range(1, _WARPS):
        result = fold(result, by_warp[warp])
    cuda.syncthreads()
    return result


@device
def raise_to(flags: Any, flag: int, value: int) -> None:
    """Most threads find it high enough already."""
    if value > flags[flag]:
        cuda.atomic.max(flags, flag, value)
