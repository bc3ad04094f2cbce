"""Lloyd's loop in compiled code, which whole small fits and refinement's trials both run.

Its tuples have the fields that stopping rules read from a ``contracts.Progress``, so the same rules serve it.
"""

from typing import Any, NamedTuple

import numpy as np

from kmeansjit.compiler import Op, helper

READS_SHIFT = 2
"""The bit of the stopping rule that reads ``shift``, which is otherwise not worth finding."""


class Step(NamedTuple):
    inertia: float
    any_changed: bool


class Schedule(NamedTuple):
    """``rules`` has a bit for each stopping rule in force. The rest is as in the driver's ``Schedule``."""

    rules: int
    tol: float
    max_iter: int
    stride: float


class _Rows(NamedTuple):
    total_weight: float


class Progress(NamedTuple):
    rows: _Rows
    iteration: int
    step: Step
    earlier_inertia: float
    tol: float
    shift: float


class Ending(NamedTuple):
    """The last assignment's inertia, which is NaN if a step failed, and a bit for each rule that fired."""

    inertia: float
    n_iter: int
    fired: int


@helper
def iterate(assign: Op, update: Op, stop: Op, run: Any, schedule: Schedule, total_weight: float) -> Ending:
    """``assign(run, iteration)`` gives a ``Step``. ``update(run)`` gives the centers' summed shift, and whether it
    refilled a cluster, in which case the iteration begins again, once. ``stop(progress)``
    gives a bit for each rule that fires."""
    earlier, iteration, repeated = np.inf, 1, False
    while iteration <= schedule.max_iter:
        step = assign(run, iteration)
        if not step.inertia < np.inf:
            return Ending(np.nan, iteration, 0)
        shift, refilled = update(run)
        fired = stop(Progress(_Rows(total_weight), iteration, step, earlier, schedule.tol, shift)) & schedule.rules
        if fired and not refilled:
            return Ending(step.inertia, iteration, fired)
        earlier, repeated = step.inertia, refilled and not repeated
        iteration += not repeated
    return Ending(earlier, schedule.max_iter, 0)
