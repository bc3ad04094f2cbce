"""Whether an engine is worth compiling yet. Engines give the same labels, so the answer never changes a result."""

import math
from collections import defaultdict
from functools import cache
from typing import Any

from kmeansjit.assign.boxed import MOST_BOXED_FEATURES
from kmeansjit.assign.engine import Engine, Job
from kmeansjit.compiler import cache as disk
from kmeansjit.compiler.target import CPU_NAME, FEATURES

COMPILING_CYCLES = 4e9
"""About what an engine that prunes takes to compile, beyond the plain one that stands in for it."""
_REUSES = 10
"""Kernels are kept for later calls and processes, so a saving is taken to recur so many times."""

_forgone: dict[Any, float] = defaultdict(float)
"""By kind of job, the cycles that this process has lost for want of an engine. Infinite once that is compiled."""


def _kind_of(engine: type[Engine], job: Job) -> tuple[Any, ...]:
    return engine.__name__, job.rows.table.values.dtype, job.compiled.cost.of_row.key


@cache
def _mark(kind: tuple[Any, ...]) -> str:
    return disk.name_for((kind, disk.sources_digest(), CPU_NAME, sorted(FEATURES)))


def may_wait(job: Job) -> bool:
    """Not where an engine might merge or reorder the rows, which would change how their sums are rounded."""
    may_reorder = job.compiled.euclidean and job.d <= MOST_BOXED_FEATURES
    return not job.rows.repeated or not (job.rows.may_merge or may_reorder)


def pays_back(engine: type[Engine], job: Job, saved_cycles: float, first: bool) -> bool:
    """With what earlier jobs lost without it. Only a job's ``first`` refusal counts as a loss."""
    if _forgone[kind := _kind_of(engine, job)] < math.inf and disk.has(_mark(kind)):
        _forgone[kind] = math.inf
    worth = (_forgone[kind] + saved_cycles) * _REUSES >= COMPILING_CYCLES
    _forgone[kind] += saved_cycles * (first and not worth)
    return worth


def note_use(engine: type[Engine], job: Job) -> None:
    """Its kernels are about to be compiled, if they are not in the cache."""
    if _forgone[kind := _kind_of(engine, job)] < math.inf:
        _forgone[kind] = math.inf
        if not disk.has(_mark(kind)):
            disk.save(_mark(kind), b"")
