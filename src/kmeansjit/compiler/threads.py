"""The team of threads that runs every parallel kernel, and how many of them a call may use."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache

import numba
from numba import prange, types

from kmeansjit.compiler.intrinsics.launch import run_task
from kmeansjit.compiler.pipeline import address_of, dispatcher

PARALLEL_CYCLES = 60_000
"""Work that pays for waking one more thread, in CPU cycles. A launch costs about a tenth of it."""

_limit: ContextVar[int | None] = ContextVar("n_threads", default=None)
team_lock = threading.Lock()
"""Held while the team works. Whoever cannot take it runs alone: some threading layers abort on concurrent use."""


def _team(task: int, job: int, n_workers: int) -> int:
    for worker in prange(n_workers):
        run_task(task, job, numba.intp(worker))
    return 0


_parallel_team = dispatcher(_team, "team", parallel=True, _nrt=False)


@cache
def team_address() -> int:
    return address_of(_parallel_team, (types.intp,) * 3)


def _retire_team_in_child() -> None:
    """GNU OpenMP kills a forked child that uses threads its parent started, so such a child keeps the lock."""
    try:
        numba.threading_layer()
    except ValueError:
        return
    team_lock.acquire(blocking=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_retire_team_in_child)


def available_threads() -> int:
    """Numba's pool size, which follows CPU affinity, lowered to ``OMP_NUM_THREADS``."""
    pool: int = numba.config.NUMBA_NUM_THREADS
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(pool, max(1, int(wanted))) if wanted.isdigit() else pool


def workers_for(cycles: float) -> int:
    """How many threads a job of about this many CPU cycles should use. Results never depend on it."""
    if cycles < 2 * PARALLEL_CYCLES:
        return 1
    return min(_limit.get() or available_threads(), int(cycles // PARALLEL_CYCLES))


def stride_for(cycles: float) -> int:
    """How many items of so many cycles a thread should claim at a time."""
    return max(1, int(PARALLEL_CYCLES / cycles))


class ThreadLimit:
    """Within a ``with`` block, this thread's kernels use at most ``n_threads``, clamped to Numba's pool."""

    def __init__(self, n_threads: int | None) -> None:
        self._n_threads = n_threads and min(n_threads, numba.config.NUMBA_NUM_THREADS)

    def __enter__(self) -> None:
        self._token = _limit.set(self._n_threads)

    def __exit__(self, *_: object) -> None:
        _limit.reset(self._token)


def in_threads(function: Callable[[int], None], items: list[int], cycles: float) -> None:
    """For Python code that spends its time in compiled code. The kernels that it calls use no further threads."""
    if (n_workers := min(workers_for(cycles / 20), len(items))) <= 1:
        for item in items:
            function(item)
        return
    pool = ThreadPoolExecutor(n_workers, initializer=_limit.set, initargs=(1,))
    try:
        list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def threading_layer() -> str:
    team_address()
    return str(numba.threading_layer())
