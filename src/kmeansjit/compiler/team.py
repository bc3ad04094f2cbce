"""The team of threads that runs every parallel kernel."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import prange, types

from kmeansjit.compiler.forking import on_fork
from kmeansjit.compiler.intrinsics.launch import clock_second, fetch_and_add, run_task
from kmeansjit.compiler.intrinsics.op import inlined
from kmeansjit.compiler.intrinsics.scratch import array_at
from kmeansjit.compiler.pipeline import address_of, dispatcher
from kmeansjit.compiler.threads import POOL_SIZE, thread_limit

_NEXT, _END, _LINE = 0, 1, 16
_ranges = np.zeros((POOL_SIZE + 1, _LINE), np.intp)
"""The items that are left, in one range for each worker, two cache lines apart."""
_lock = threading.Lock()
"""Held while the team works. Whoever cannot take it runs alone: some threading layers abort on concurrent use."""


class Team(NamedTuple):
    """The addresses of the team's function and of its ranges, and how many workers a job may have."""

    address: int
    ranges: int
    n_workers: int


ALONE = Team(0, 0, 1)


def _deal(ranges_at: int, n_ranges: int, count: int, stride: int) -> None:
    ranges, n_claims = array_at(ranges_at, np.intp, n_ranges, _LINE), (count + stride - 1) // stride
    for r in range(n_ranges):
        ranges[r, _NEXT] = n_claims * r // n_ranges * stride
        ranges[r, _END] = n_claims * (r + 1) // n_ranges * stride if r + 1 < n_ranges else count


def _work(task: int, job: int, worker: int, ranges_at: int, n_ranges: int, stride: int, began: int) -> None:
    """A worker starts on its own range, whose rows its cache may hold from the last pass, and then helps the others."""
    ranges = array_at(ranges_at, np.intp, n_ranges, _LINE)
    for step in range(n_ranges):
        r = (worker + step) % n_ranges
        while ranges[r, _NEXT] < ranges[r, _END]:
            start = fetch_and_add(ranges, r * _LINE + _NEXT, stride)
            run_task(task, job, worker, start, start + stride if start + stride < ranges[r, _END] else ranges[r, _END])
            if began and clock_second() != began:
                return


def _is_done(ranges_at: int, n_ranges: int) -> bool:
    ranges, done = array_at(ranges_at, np.intp, n_ranges, _LINE), True
    for r in range(n_ranges):
        done &= ranges[r, _NEXT] >= ranges[r, _END]
    return done


_deal_op, _work_op, _is_done_op = (inlined(one, f"team.{one.__name__}") for one in (_deal, _work, _is_done))
"""They call nothing that Numba would have to link, such as ``min``."""


def _run(
    task: int, job: int, ranges: int, n_workers: int, n_ranges: int, first: int, count: int, stride: int, began: int
) -> int:
    """Unless ``began`` is 0, it pauses once that second is over. It then returns -1, which as ``first`` resumes it."""
    if first >= 0:
        _deal_op(ranges, n_ranges, count, stride)
    for worker in prange(n_workers):
        _work_op(task, job, numba.intp(worker), ranges, n_ranges, stride, began)
    return count if _is_done_op(ranges, n_ranges) else -1


_parallel_run = dispatcher(_run, "team", parallel=True, _nrt=False)


@cache
def _addresses() -> tuple[int, int]:
    return address_of(_parallel_run, (types.intp,) * 9), -(-_ranges.ctypes.data // 128) * 128


def _retire_in_child() -> None:
    """GNU OpenMP kills a forked child that uses threads its parent started, so such a child keeps the lock."""
    try:
        numba.threading_layer()
    except ValueError:
        return
    _lock.acquire(blocking=False)


on_fork(_retire_in_child)


def with_team[Found](n_workers: int, function: Callable[..., Found], *args: Any) -> Found:
    """Call ``function(team, *args)``, with ``ALONE`` if the team is busy. Threads past the limit stay asleep."""
    if n_workers < 2 or _lock.locked():
        return function(ALONE, *args)
    with _lock:
        team = Team(*_addresses(), min(n_workers, limit := thread_limit()))
        if limit >= POOL_SIZE:
            return function(team, *args)
        before = numba.get_num_threads()
        try:
            numba.set_num_threads(min(limit, before))  # not n_workers: OpenMP ends the threads that a team spares
            return function(team, *args)
        finally:
            numba.set_num_threads(before)


def items_left(team: Team, n_ranges: int) -> int:
    """Of a job that has paused."""
    ranges = _ranges.reshape(-1)[(team.ranges - _ranges.ctypes.data) // _ranges.itemsize :]
    return int((ranges[_END::_LINE][:n_ranges] - ranges[_NEXT::_LINE][:n_ranges]).clip(0).sum())


def threading_layer() -> str:
    _addresses()
    return str(numba.threading_layer())
