"""The types that plugins are written against: metrics, center rules, seeders, stopping rules, refiners, back ends.

Centers are always (k, d) float64 arrays in the metric's encoded space. Treat every array you are given as read-only.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = [
    "Block",
    "CenterRule",
    "Coverage",
    "Floats",
    "Indices",
    "Metric",
    "Progress",
    "Refiner",
    "Request",
    "Rows",
    "Seeder",
    "Solution",
    "Step",
    "StoppingRule",
    "Survey",
    "Tree",
    "Trials",
]

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.integer[Any]]
Summary = TypeVar("Summary")


class Block(Protocol):
    """Rows that sit together in one memory, with the labels of the last assignment. What a center rule reads."""

    def means(self) -> tuple[Floats, Floats]:
        """Each cluster's weighted mean (k, d) and weight (k,). Without rows, the mean is the cluster's center."""

    def medians(self) -> Floats:
        """Each cluster's weighted median, feature by feature. Without rows, it is the cluster's center."""

    def members(self, cluster: int) -> tuple[Floats, Floats]:
        """One cluster's rows and their weights."""


class CenterRule(ABC, Generic[Summary]):
    """Finds the centers of least cost: summarize each block, merge the summaries, finish."""

    needs_whole_clusters = False
    """True if summaries cannot merge, so that all rows must be in one block."""

    @abstractmethod
    def accumulate(self, block: Block, centers: Floats) -> Summary: ...

    def merge(self, left: Summary, right: Summary) -> Summary:
        raise TypeError(f"{type(self).__name__} needs all rows in one block")

    @abstractmethod
    def finish(self, summary: Summary, centers: Floats) -> Floats:
        """New centers. A cluster without rows keeps its old one."""

    def wants_another_pass(self, passes: int, before: Floats, after: Floats) -> bool:
        """An iterative rule returns True to be run again from ``after``, with the same labels."""
        return False


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A row's cost to a center, and the rule for the center that minimizes it.

    Attributes:
        center: ``"mean"``, ``"normalized_mean"``, ``"median"`` or a ``CenterRule``.
        term: ``term(x, c)``, the non-negative cost of one feature, in plain Python that Numba can compile.
            Without one, the cost is the squared Euclidean distance.
        fold: whether a row's cost is the sum or the maximum of its terms.
        to_distance: maps a ``term`` cost to a distance that obeys the triangle inequality. It turns pruning on,
            and ``transform`` applies it.
        params: a number, or one for each feature, passed as ``term(x, c, p)``. New values compile nothing.
        unit_rows: rows are scaled to length 1, and the cost is 1 - cosine similarity. Not with ``term``.
    """

    center: "str | CenterRule[Any]"
    term: Callable[..., float] | None = None
    fold: Literal["sum", "max"] = "sum"
    to_distance: Callable[[float], float] | None = None
    params: ArrayLike | None = None
    unit_rows: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.center, str | CenterRule):
            raise TypeError(f"center must be a name or a CenterRule, not {self.center!r}")
        if self.fold not in {"sum", "max"}:
            raise ValueError(f'fold must be "sum" or "max", not {self.fold!r}')
        for name in "term", "to_distance":
            if getattr(self, name) is not None and not callable(getattr(self, name)):
                raise TypeError(f"{name} must be a function, not {getattr(self, name)!r}")
        if self.term is None and (self.to_distance or self.params is not None or self.fold != "sum"):
            raise ValueError("fold, to_distance and params describe a term; pass term= too")
        if self.term is not None and self.unit_rows:
            raise ValueError("unit_rows applies to the Euclidean cost; it cannot be combined with term")


class Step(NamedTuple):
    """What one assignment found. ``weights`` and ``costs`` are by cluster; ``inertia`` is the sum of the costs."""

    inertia: float
    any_changed: bool
    weights: Floats
    costs: Floats


class Coverage(ABC):
    """Each row's cost to the nearest of the rows added so far. Add one before anything else."""

    @abstractmethod
    def add(self, indices: Indices) -> None: ...

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Indices:
        """Independent draws in proportion to weight * cost. Empty if every cost is 0."""

    @abstractmethod
    def gains(self, indices: Indices) -> Floats:
        """About how much adding each of these rows, alone, would lower the total cost."""

    @abstractmethod
    def farthest(self) -> int:
        """A row of greatest cost."""

    def add_best(self, n_trials: int, most: int, rng: np.random.Generator) -> Indices:
        """Add the best of ``n_trials`` draws, from one to ``most`` times. Returns none if every cost is 0."""
        drawn = self.draw(n_trials, rng)
        if len(best := drawn[self.gains(drawn).argmax(), None] if len(drawn) > 1 else drawn):
            self.add(best)
        return best


class Trials(NamedTuple):
    """Trial ``m`` would lower the inertia by about ``gains[m]``, with clusters ``members[m]`` at ``centers_of(m)``.

    Place 0 is the center that was removed or added. A place without a cluster holds -1.
    """

    gains: Floats
    members: Indices
    centers_of: Callable[[int], Floats]


class Survey(Protocol):
    """Clusters as they stand: their ``costs``, what removing each center would add to the inertia (``utilities``),
    and in each row of ``neighbors`` the clusters that its rows would join, most popular first, then -1."""

    costs: Floats
    utilities: Floats
    neighbors: NDArray[np.int32]

    def attempt(self, removed: Indices, split: Indices, rng: np.random.Generator) -> Trials:
        """Each trial removes one center and adds one to a cluster with rows, then re-optimizes around both.

        -1 leaves out either half of a trial.
        """


class Rows(ABC):
    """A back end: wherever the rows live, it offers these operations. Rows of weight 0 take no part in them.

    Labels stay with the back end; only centers and small summaries travel. Operations that are not abstract
    are optional, and ``offers`` says which exist.
    """

    metric: Metric
    """With ``center`` resolved to a ``CenterRule``."""
    n_rows: int
    n_features: int
    total_weight: float
    dtype: np.dtype[Any]
    """float32 or float64: what the final centers are rounded to."""
    one_block: bool = False

    @abstractmethod
    def take(self, indices: Indices) -> Floats:
        """These rows, dense and encoded."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Indices:
        """Up to ``count`` rows, without replacement, in proportion to weight."""

    @abstractmethod
    def assign(self, centers: Floats) -> Step:
        """Label every row with its nearest center."""

    @abstractmethod
    def summarize(self, rule: CenterRule[Summary], centers: Floats) -> Summary:
        """The rule's summaries of every block, merged."""

    @abstractmethod
    def shift(self, before: Floats, after: Floats) -> Floats:
        """The metric's cost from each center to its successor."""

    @abstractmethod
    def costliest(self, centers: Floats, count: int) -> tuple[Floats, Floats]:
        """Up to ``count`` distinct rows of highest positive cost to ``centers[label]``, and those costs, falling."""

    @abstractmethod
    def labels(self, centers: Floats) -> Any:
        """Every input row's label, weightless rows included. ``centers`` are those last assigned."""

    @abstractmethod
    def sizes(self, centers: Floats) -> Indices:
        """How many input rows have each label."""

    def expect(self, n_passes: int) -> None:
        """A hint that at most so many assignments are coming, so that preparing for more would not pay."""
        return

    def renumber(self, order: Indices) -> None:
        """A hint that the next centers will be the last ones in this order."""
        return

    def costs(self, centers: Floats) -> Any:
        """Every input row's unweighted cost to its center."""
        raise self._lacks("costs")

    def weigh(self, indices: Indices) -> Floats:
        """These rows' weights."""
        raise self._lacks("weigh")

    def bounding_box(self) -> tuple[Floats, Floats]:
        """The least and the greatest value of each feature."""
        raise self._lacks("bounding_box")

    def coverage(self) -> Coverage:
        raise self._lacks("coverage")

    def sample(self, count: int, rng: np.random.Generator, centers: Floats | None = None) -> "Rows":
        """About ``count`` rows in memory, weighted to stand for all. Rows far from ``centers`` are favored."""
        raise self._lacks("sample")

    def split(self, centers: Floats) -> "list[Rows | None]":
        """Assign, and return each cluster's rows, or None if it has none."""
        raise self._lacks("split")

    def survey(self, centers: Floats) -> Survey:
        """Assign, and prepare to try moving centers. There must be two or more, and some cost to lower."""
        raise self._lacks("survey")

    def holding(self, points: Floats, weights: Floats | None = None) -> "Rows":
        """Encoded points as rows in memory, under the same metric."""
        raise self._lacks("holding")

    def offers(self, *operations: str) -> bool:
        return all(getattr(type(self), name) is not getattr(Rows, name) for name in operations)

    def _lacks(self, operation: str) -> TypeError:
        return TypeError(f"{type(self).__name__} has no {operation!r} operation; choose options that do not need it")


class Request(NamedTuple):
    """What ``kmeansjit_backend`` is asked to hold. ``X`` and ``sample_weight`` are as the user gave them."""

    X: Any
    sample_weight: Any
    metric: Metric
    algorithm: str


@dataclass(frozen=True)
class Seeder:
    """Marks ``function(rows, n_clusters, rng) -> centers`` as a seeder, rather than a scikit-learn ``init``."""

    function: Callable[[Rows, int, np.random.Generator], ArrayLike]

    def __call__(self, rows: Rows, n_clusters: int, rng: np.random.Generator) -> ArrayLike:
        return self.function(rows, n_clusters, rng)


@dataclass
class Progress:
    """One iteration: ``step`` assigned the rows to ``previous``, which then moved to ``centers``."""

    rows: Rows
    iteration: int
    step: Step
    previous: Floats
    centers: Floats
    earlier_inertia: float
    """That of the iteration before; infinite at first."""
    tol: float
    started: float
    """``time.monotonic()`` when the whole fit began."""

    @cached_property
    def shift(self) -> float:
        """The centers' summed movement, in the metric's cost."""
        return float(self.rows.shift(self.previous, self.centers).sum())


StoppingRule: TypeAlias = Callable[[Progress], bool]


class Solution(NamedTuple):
    """Centers, and an inertia that they reach or beat.

    A refiner should return by ``time.monotonic() == deadline``, and keep any one run within ``max_iter``.
    """

    centers: Floats
    inertia: float
    deadline: float = math.inf
    max_iter: int = 300


Refiner: TypeAlias = Callable[[Rows, Solution, np.random.Generator], Solution]


class Tree(NamedTuple):
    """A binary tree of clusters, by node. Node 0 is the root, and nodes are numbered as they were made.

    Attributes:
        children: (nodes, 2), or -1 at a leaf. A row goes to the child whose center is nearer, the first on a tie.
        centers: (nodes, d).
        weights: each node's summed sample weight.
        costs: each node's inertia about its own center.
        leaves: the node of each cluster, from left to right.
    """

    children: Indices
    centers: Floats
    weights: Floats
    costs: Floats
    leaves: Indices
