"""What every engine offers: a price for a job, and labels."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from kmeansjit.assign.layout import Layout
from kmeansjit.assign.prices import PRICES
from kmeansjit.assign.quantize import MOST_QUANTIZED_FEATURES
from kmeansjit.contracts import Floats, Indices
from kmeansjit.costs import Centers, CompiledMetric

SET_UP_CALLS = 4
"""Setting up an engine that keeps bounds runs as much Python as this many of its assignments."""
_MOST_SCORED, _HALF_SCORED_AT = 0.4, 25
"""Before anything is counted, bounds are guessed to leave up to this share of the pairs, and half that at this d."""


class Job:
    """Rows to label, with estimates of how much work each engine would skip. Engines revise those as they run."""

    k: int
    horizon = 1
    """Assignments that an engine's set-up is spread over."""

    def __init__(self, rows: Layout, compiled: CompiledMetric) -> None:
        self.rows, self.compiled, self.n, self.d = rows, compiled, rows.table.n, rows.table.d
        self.call = PRICES.call / self.n
        """What the Python around an assignment costs for each row."""
        self.scored_share = _MOST_SCORED * self.d / (self.d + _HALF_SCORED_AT)
        """Of the (row, center) pairs, those that the ``bounded`` engine cannot rule out."""
        self.counted: dict[type[Engine], float] = {}
        """A figure that each engine which has run keeps for its own price."""


class Price(NamedTuple):
    """Cycles for each row: once, and in each assignment."""

    set_up: float
    each: float

    def over(self, passes: int) -> float:
        return self.set_up + passes * self.each


class Engine(ABC):
    """Labels a layout's rows, again and again, for a fixed number of centers. A row with no finite cost gets -1."""

    takes_sparse = any_metric = needs_distance = copies_rows = False
    most_features: float = MOST_QUANTIZED_FEATURES
    replaceable = True
    """Whether another engine may take over."""
    costs: Floats | None = None
    """Each row's reference cost, if the engine has it anyway."""

    def __init__(self, layout: Layout, compiled: CompiledMetric, k: int) -> None:
        self.layout, self.table, self.compiled, self.k = layout, layout.table, compiled, k
        self.labels = np.empty(self.table.n, np.int32)

    @classmethod
    def refusal(cls, compiled: CompiledMetric, d: int) -> str | None:
        """Why it cannot label such rows, if it cannot."""
        if compiled.sparse:
            return None if cls.takes_sparse else "needs dense X"
        if not (compiled.euclidean or cls.any_metric):
            return "needs a Euclidean or cosine metric"
        if cls.needs_distance and compiled.to_distance is None:
            return "needs a metric with to_distance"
        return f"takes at most {cls.most_features} features" if d > cls.most_features else None

    @classmethod
    def price(cls, job: Job) -> Price | None:
        """None keeps ``algorithm="auto"`` from choosing it."""
        return None

    @classmethod
    def layout_for(cls, rows: Layout) -> Layout:
        return rows.deduplicated()

    @abstractmethod
    def assign(self, centers: Centers) -> None:
        """Set ``labels``."""

    def revise(self, job: Job, age: int) -> None:
        """Replace the job's estimates with what was counted in the last of ``age`` assignments."""
        return

    def renumber(self, order: Indices, rank: Indices) -> None:
        """Center ``order[j]`` becomes ``j``; ``rank`` is the inverse."""
        return
