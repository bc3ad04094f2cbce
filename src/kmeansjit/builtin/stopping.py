"""Stopping rules."""

import math
from dataclasses import dataclass
from numbers import Real

from kmeansjit.compiler import helper
from kmeansjit.contracts import Progress, StoppingRule
from kmeansjit.update import loop


def labels(progress: Progress) -> bool:
    """No row changed cluster."""
    return progress.iteration > 1 and not progress.step.any_changed


def shift(progress: Progress) -> bool:
    """The centers' summed movement is at most ``tol`` times the mean cost of a row."""
    return progress.shift <= progress.tol * progress.step.inertia / progress.rows.total_weight


def inertia(progress: Progress) -> bool:
    """The inertia fell by no more than ``tol`` of itself."""
    return progress.earlier_inertia - progress.step.inertia <= progress.tol * progress.step.inertia


@dataclass(frozen=True)
class TimeLimit:
    """End a fit in time, with its restarts and refinement. Pass it as ``stop``.

    Parameters
    ----------
    seconds : float
        From the start of the fit. Reading ``X``, compiling, and the first and last labeling are never cut short.

    Examples
    --------
    >>> from kmeansjit import TimeLimit, kmeans
    >>> kmeans([[0.0, 0.0], [0.0, 2.0], [9.0, 9.0]], 2, stop=TimeLimit(0)).stopped_by
    'time'
    """

    seconds: float

    def __post_init__(self) -> None:
        if not isinstance(self.seconds, Real) or not 0 <= self.seconds < math.inf:
            raise ValueError(f"a time limit must be a non-negative number of seconds, not {self.seconds!r}")


SLOWING: dict[str, StoppingRule] = {"labels": labels, "inertia": inertia}
"""For runs that only prepare the way."""


def crawl(progress: Progress) -> bool:
    """The inertia fell by under ``tol / 20`` of itself. Past 20 clusters, this fires before ``shift`` does."""
    return progress.earlier_inertia - progress.step.inertia <= progress.tol / 20 * progress.step.inertia


COMPILED_RULES: dict[StoppingRule, int] = {labels: 1, shift: loop.READS_SHIFT, inertia: 4, crawl: 8}
"""The bit that each has in ``fired``."""
_labels, _shift, _inertia, _crawl = map(helper, COMPILED_RULES)


@helper
def fired(progress: loop.Progress) -> int:
    return 1 * _labels(progress) + 2 * _shift(progress) + 4 * _inertia(progress) + 8 * _crawl(progress)
