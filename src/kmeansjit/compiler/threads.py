"""How many threads a call may use."""

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from functools import cache

import numba
import threadpoolctl

PARALLEL_CYCLES = 120_000
"""Work that pays for a launch from Python, in CPU cycles."""
SHARED_CYCLES = 20_000
"""Work that a thread claims at a time. It pays for a launch from compiled code, which finds the threads awake."""
POOL_SIZE: int = numba.config.NUMBA_NUM_THREADS
"""It follows CPU affinity."""
_TOLERATED_WAIT = 1.7
"""Threads that share one item do not scale perfectly either."""
_WAITING_SECONDS = 0.1
"""On Windows, a wait with no end hears no Ctrl-C."""

_limit: ContextVar[int | None] = ContextVar("n_threads", default=None)
_outer_limit: ContextVar[int | None] = ContextVar("threadpool_limits", default=None)
watcher: ContextVar[Callable[[float], None] | None] = ContextVar("watcher", default=None)
"""It is told about once a second what share of a long job is done, and then 1."""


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
    if cycles < PARALLEL_CYCLES:
        return 1
    return min(thread_limit(), int(cycles // SHARED_CYCLES))


def stride_for(cycles: float) -> int:
    """How many items of so many cycles a thread should claim at a time."""
    return 1 + int(SHARED_CYCLES / cycles)


class ThreadLimit:
    """Within a ``with`` block, limit the threads of this thread's kernels.

    Parameters
    ----------
    n_threads : int or None
        The most, clamped to Numba's pool. None is the default count.

    Examples
    --------
    >>> from kmeansjit.blocks import ThreadLimit
    >>> with ThreadLimit(1):
    ...     pass  # a back end's task
    """

    def __init__(self, n_threads: int | None) -> None:
        self._n_threads = n_threads and min(n_threads, POOL_SIZE)

    def __enter__(self) -> None:
        self._token = _limit.set(self._n_threads)

    def __exit__(self, *_: object) -> None:
        _limit.reset(self._token)


def in_threads(function: Callable[[int], None], cycles: Sequence[float]) -> None:
    """Call ``function(item)`` for each item that has any ``cycles``. It should spend its time in compiled code.

    The largest come first, with all threads. Once none is too large for a fair share, each gets one thread.
    """
    items = sorted((item for item, own in enumerate(cycles) if own), key=cycles.__getitem__, reverse=True)
    n_first = count_oversized([cycles[item] for item in items], n_workers := workers_for(sum(cycles) / 60))
    for item in items[:n_first]:
        function(item)
    if len(items) > n_first:
        _in_pool(function, items[n_first:], min(n_workers, len(items) - n_first))


def interruptibly[Found](function: Callable[[], Found], meanwhile: Callable[[], None] = lambda: None) -> Found:
    """For compiled code that cannot pause. It runs on a thread of its own, while this one calls ``meanwhile`` often.

    Ctrl-C ends the wait, and leaves that thread to go on unseen until a kernel next pauses.
    """
    done, waiting, outer = Future[Found](), True, watcher.get()

    def watch(share: float) -> None:
        if not waiting:
            raise CancelledError
        if outer:
            outer(share)

    def run() -> None:
        try:
            watcher.set(watch)
            done.set_result(function())
        except BaseException as error:
            done.set_exception(error)

    try:
        threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
        while not wait([done], _WAITING_SECONDS).done:
            meanwhile()
    finally:
        waiting = False
    return done.result()


def count_oversized(sizes: Sequence[float], n_workers: int) -> int:
    """Of items by falling size, how many would each keep one thread busy long after the others have done the rest."""
    left = sum(sizes)
    for count, size in enumerate(sizes):
        if n_workers > 1 and size * n_workers <= _TOLERATED_WAIT * left:
            return count
        left -= size
    return len(sizes)


def _in_pool(function: Callable[[int], None], items: list[int], n_workers: int) -> None:
    pool = ThreadPoolExecutor(n_workers, initializer=_limit.set, initargs=(1,))
    try:
        watch, told = watcher.get(), time.monotonic()
        for count, _ in enumerate(pool.map(function, items), 1):
            if watch and (time.monotonic() > told + 1 or count == len(items)):
                watch(count / len(items))
                told = time.monotonic()
    finally:
        pool.shutdown(wait=not isinstance(sys.exception(), KeyboardInterrupt), cancel_futures=True)
