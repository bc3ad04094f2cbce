"""What every engine offers."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from kmeansjit.contracts import Floats, Indices
from kmeansjit.engines.layout import Layout
from kmeansjit.engines.measure import Measure
from kmeansjit.kernels.simd import STRIP
from kmeansjit.kernels.table import Centers


def padded_range(count: int) -> Indices:
    """``0 .. count - 1``, then zeros that a strip may read past the end."""
    picks = np.arange(count + STRIP, dtype=np.int32)
    picks[count:] = 0
    return picks


class Effort(NamedTuple):
    """The share of (row, center) pairs that were scored, and the reference costs taken for each row."""

    scored: float
    settled: float


class Engine(ABC):
    """Labels a layout's rows, again and again, for a fixed number of centers.

    A row with no finite cost gets the label -1.
    """

    has_rivals = True
    """Whether another engine could take over."""
    costs: Floats | None = None
    """Each row's reference cost, if the engine has it anyway."""

    def __init__(self, layout: Layout, measure: Measure, k: int) -> None:
        self.layout, self.table, self.measure, self.k = layout, layout.table, measure, k
        self.labels = np.empty(self.table.n, np.int32)

    @abstractmethod
    def assign(self, centers: Centers) -> None: ...

    def effort(self) -> Effort:
        """Of the last assignment."""
        return Effort(1.0, 0.0)

    def renumber(self, order: Indices, rank: Indices) -> None:
        """Center ``order[j]`` becomes ``j``; ``rank`` is the inverse."""
        return
