"""Center rules, and the blocks of rows that they read."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from kmeansjit.contracts.arrays import Floats

if TYPE_CHECKING:
    from kmeansjit.contracts.metric import Metric


class Block(Protocol):
    """Rows that sit together in one memory, with the labels of the last assignment. What a center rule reads."""

    @property
    def metric(self) -> Metric: ...

    def means(self) -> tuple[Floats, Floats]:
        """Each cluster's weighted mean (k, d) and weight (k,). Without rows, the mean is the cluster's center."""

    def medians(self) -> Floats:
        """Each cluster's weighted median, feature by feature. Without rows, it is the cluster's center."""

    def map_clusters(self, function: Callable[[Floats, Floats, Floats], Floats], centers: Floats) -> Floats:
        """``function(rows, weights, center)`` for each cluster with rows, on several threads. Others keep theirs."""

    def total_costs(self, rows: Floats, weights: Floats, candidates: Floats) -> Floats:
        """The rows' weighted cost to each candidate center."""

    def costs_to(self, rows: Floats, center: Floats) -> Floats:
        """Each row's cost to one center."""


class CenterRule[Summary](ABC):
    """Finds the centers of least cost: summarize each block, merge the summaries, finish."""

    needs_whole_clusters = False
    """True if summaries cannot merge, so that all rows must be in one block."""
    compares_codes = False
    """True if values are categories, so that integers which a float cannot tell apart must be refused."""

    @abstractmethod
    def accumulate(self, block: Block, centers: Floats) -> Summary: ...

    def merge(self, left: Summary, right: Summary) -> Summary:
        raise TypeError(f"{type(self).__name__} needs all rows in one block")

    @abstractmethod
    def finish(self, summary: Summary, centers: Floats) -> Floats:
        """New centers. A cluster without rows keeps its old one."""

    def overshoot(self, before: Floats, after: Floats, stride: float) -> Floats:
        """Centers up to ``stride`` times as far from ``before``, that cost no more than those under a Euclidean metric.

        ``stride`` is below 2. Where centers crawl, starting the next iteration from these saves iterations.
        """
        return after

    def skipping_gaps(self, metric: Metric) -> CenterRule[Any]:
        """The rule for rows with gaps, which takes each of a center's features from the rows that have it."""
        raise ValueError(f'nan_policy="mask" does not work with {type(self).__name__} centers; use "omit"')

    def wants_another_pass(self, passes: int, before: Floats, after: Floats) -> bool:
        """An iterative rule returns True to be run again from ``after``, with the same labels."""
        return False
