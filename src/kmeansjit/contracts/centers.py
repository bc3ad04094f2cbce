"""Center rules, and the blocks of rows that they read."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from kmeansjit.contracts.arrays import Floats

if TYPE_CHECKING:
    from kmeansjit.contracts.metric import Metric


class Block(Protocol):
    """Rows that sit together in one memory, with the labels of the last assignment. What a center rule reads.

    Attributes
    ----------
    metric : Metric
        The fit's.

    Examples
    --------
    >>> from kmeansjit import Metric, kmeans
    >>> from kmeansjit.contracts import CenterRule
    >>> class Lowest(CenterRule):
    ...     needs_whole_clusters = True
    ...     def accumulate(self, block, centers):
    ...         return block.map_clusters(lambda rows, weights, center: rows.min(axis=0), centers)
    ...     def finish(self, summary, centers):
    ...         return summary
    >>> kmeans([[3.0], [5.0]], 1, metric=Metric(center=Lowest()), init=[[9.0]]).centers.tolist()
    [[3.0]]
    """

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
    """Finds the centers of least cost: summarize each block, merge the summaries, finish.

    Attributes
    ----------
    needs_whole_clusters : bool
        True if summaries cannot merge, so that all rows must be in one block.
    compares_codes : bool
        True if values are categories, so that integers which a float cannot tell apart must be refused.

    Examples
    --------
    >>> from kmeansjit import Metric, kmeans
    >>> from kmeansjit.contracts import CenterRule
    >>> class WholeNumbers(CenterRule):
    ...     needs_whole_clusters = True
    ...     def accumulate(self, block, centers):
    ...         return block.means()[0]
    ...     def finish(self, summary, centers):
    ...         return summary.round()
    >>> kmeans([[3.0], [4.4]], 1, metric=Metric(center=WholeNumbers()), init=[[0.0]]).centers.tolist()
    [[4.0]]
    """

    needs_whole_clusters = False
    compares_codes = False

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
