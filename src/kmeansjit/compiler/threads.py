"""How many threads a call may use."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache

import numba
import threadpoolctl

PARALLEL_CYCLES = 60_000
"""Work that pays for waking one more thread, in CPU cycles. A launch costs about a tenth of it."""
POOL_SIZE: int = numba.config.NUMBA_NUM_THREADS
"""It follows CPU affinity."""

_limit: ContextVar[int | None] = ContextVar("n_threads", default=None)
_outer_limit: ContextVar[int | None] = ContextVar("threadpool_limits", default=None)


@cache
def _usable_cpus() -> int:
    """Within a container's CPU quota."""
    import joblib

    return int(joblib.cpu_count())


def available_threads() -> int:
    """What ``threadpoolctl`` or else ``OMP_NUM_THREADS`` asks for, or else the usable CPUs, within Numba's pool."""
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(POOL_SIZE, _outer_limit.get() or (max(1, int(wanted)) if wanted.isdigit() else _usable_cpus()))


def thread_limit() -> int:
    return _limit.get() or available_threads()


class _Controller(threadpoolctl.LibController):
    """Answers to ``threadpool_limits`` as an OpenMP library does, whichever threading layer Numba has.

    ``threadpoolctl`` knows a pool by a loaded library, so this names one of Numba's.
    """

    user_api, internal_api = "openmp", "kmeansjit"
    filename_prefixes, check_symbols = ("_helperlib",), ("PyInit__helperlib",)

    def get_num_threads(self) -> int:
        return available_threads()

    def set_num_threads(self, num_threads: int) -> None:
        _outer_limit.set(None)
        if num_threads != available_threads():
            _outer_limit.set(max(num_threads, 1))

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)


def workers_for(cycles: float) -> int:
    """How many threads a job of about this many CPU cycles should use. Results never depend on it."""
    if cycles < 2 * PARALLEL_CYCLES:
        return 1
    return min(thread_limit(), int(cycles // PARALLEL_CYCLES))


def stride_for(cycles: float) -> int:
    """How many items of so many cycles a thread should claim at a time."""
    return max(1, int(PARALLEL_CYCLES / cycles))


class ThreadLimit:
    """Within a ``with`` block, this thread's kernels use at most ``n_threads``, clamped to Numba's pool."""

    def __init__(self, n_threads: int | None) -> None:
        self._n_threads = n_threads and min(n_threads, POOL_SIZE)

    def __enter__(self) -> None:
        self._token = _limit.set(self._n_threads)

    def __exit__(self, *_: object) -> None:
        _limit.reset(self._token)


def in_threads(function: Callable[[int], None], items: list[int], cycles: float) -> None:
    """For Python code that spends its time in compiled code. The kernels that it calls use no further threads."""
    if (n_workers := min(workers_for(cycles / 20), len(items))) <= 1:
        for item in items:
            function(item)
    else:
        _in_pool(function, items, n_workers)


def _in_pool(function: Callable[[int], None], items: list[int], n_workers: int) -> None:
    pool = ThreadPoolExecutor(n_workers, initializer=_limit.set, initargs=(1,))
    try:
        list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
