"""Back ends: the operations on rows that everything else is built from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from kmeansjit.contracts.arrays import Floats, Indices
from kmeansjit.contracts.centers import CenterRule
from kmeansjit.contracts.metric import Metric


class Step(NamedTuple):
    """What one assignment found.

    Attributes
    ----------
    inertia : float
        The sum of ``costs``.
    any_changed : bool
        Whether any row changed its cluster.
    weights, costs : ndarray of shape (k,)
        Each cluster's summed weight, and weighted cost.

    Examples
    --------
    >>> from kmeansjit import kmeans
    >>> def look(progress):
    ...     print(progress.step.inertia, progress.step.weights.tolist())
    ...     return True
    >>> result = kmeans([[0.0], [2.0]], 1, init=[[0.0]], stop=look)
    4.0 [2.0]
    """

    inertia: float
    any_changed: bool
    weights: Floats
    costs: Floats


class Coverage(ABC):
    """Each row's cost to the nearest of the rows added so far. Add one before anything else.

    Examples
    --------
    >>> from kmeansjit import Seeder, kmeans
    >>> def two_far_rows(rows, n_clusters, rng):
    ...     coverage = rows.coverage()
    ...     coverage.add([0])
    ...     return rows.take([0, coverage.farthest()])
    >>> kmeans([[0.0], [1.0], [9.0]], 2, init=Seeder(two_far_rows), refine=None).labels.tolist()
    [0, 0, 1]
    """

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
    """What ``Survey.attempt`` found, by trial.

    Attributes
    ----------
    gains : ndarray of shape (trials,)
        About how much each would lower the inertia.
    members : ndarray of shape (trials, places)
        The clusters that it moves. Place 0 is the center that was removed or added; one without a cluster holds -1.
    centers_of : callable
        ``centers_of(m)`` gives where trial ``m`` leaves them.

    Examples
    --------
    >>> from kmeansjit import kmeans
    >>> def look(rows, solution, rng):
    ...     print(rows.survey(solution.centers).attempt([0], [2], rng).gains.round().tolist())
    ...     return solution
    >>> result = kmeans([[0.0], [2.0], [50.0], [70.0]], 3, init=[[0.0], [2.0], [60.0]], refine=look)
    [198.0]
    """

    gains: Floats
    members: Indices
    centers_of: Callable[[int], Floats]


class Survey(Protocol):
    """Clusters as they stand, for a refiner to try moves on.

    Attributes
    ----------
    centers : ndarray of shape (k, d)
        Trials start from these, which may be better for the clusters than the ones that were assigned.
    costs : ndarray of shape (k,)
        Each cluster's part of the inertia.
    utilities : ndarray of shape (k,)
        What removing each center would add to the inertia.
    neighbors : ndarray of shape (k, most)
        The clusters that each one's rows would join, most popular first, then -1.

    Examples
    --------
    >>> from kmeansjit import kmeans
    >>> def look(rows, solution, rng):
    ...     print(rows.survey(solution.centers).utilities.round().tolist())
    ...     return solution
    >>> result = kmeans([[0.0], [2.0], [10.0]], 2, init=[[1.0], [10.0]], refine=look)
    [162.0, 81.0]
    """

    centers: Floats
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

    Attributes
    ----------
    metric : Metric
        With ``center`` resolved to a ``CenterRule``, and ``params`` fitted.
    n_rows, n_features : int
        Of the encoded rows that have weight.
    total_weight : float
        Their summed weight.
    dtype : numpy.dtype
        float32 or float64: what the final centers are rounded to.
    one_block : bool
        Whether all rows sit together in one memory.
    sparse : bool
        Whether rows are stored sparsely, so that taking many of them may not fit in memory.
    cutoff : float
        Where rows are trimmed, the highest cost of one that the last assignment kept.

    Examples
    --------
    >>> from kmeansjit import Seeder, kmeans
    >>> def look(rows, n_clusters, rng):
    ...     print(rows.n_rows, rows.total_weight, rows.assign(rows.take([0])).inertia)
    ...     return rows.take([0])
    >>> result = kmeans([[0.0], [2.0], [5.0]], 1, sample_weight=[1, 3, 0], init=Seeder(look), refine=None)
    2 4.0 12.0
    """

    metric: Metric
    n_rows: int
    n_features: int
    total_weight: float
    dtype: np.dtype[Any]
    one_block: bool = False
    sparse: bool = False
    cutoff: float = math.inf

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
    def summarize[Summary](self, rule: CenterRule[Summary], centers: Floats) -> Summary:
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

    def matrix(self) -> Any:
        """All the rows, decoded, as a function for ``init`` sees them. Sparse rows stay sparse."""
        return self.metric.decoded(self.take(np.arange(self.n_rows)))

    def on_host(self, values: Any) -> Any:
        """An array from the user, such as ``init``, in a form that NumPy reads. Only a device has to copy it."""
        return values

    def check_values(self) -> None:
        """Refuse invalid values now, if the request let that wait for the first assignment, which reads them anyway."""
        return

    def expect(self, n_passes: int) -> None:
        """A hint that at most so many assignments are coming, so that preparing for more would not pay.

        With 0, the back end may forget the last assignment, and free the memory that it took.
        """
        return

    def approximate(self) -> Rows:
        """The same rows, on which ``assign`` may give a near center instead of the nearest, if that is much faster."""
        return self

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

    def sample(self, count: int, rng: np.random.Generator, centers: Floats | None = None) -> Rows:
        """About ``count`` rows in memory, weighted to stand for all, and free of any size limits.

        With ``centers``, rows that are far from them or in small clusters are favored.
        """
        raise self._lacks("sample")

    def split(self, centers: Floats) -> list[Rows | None]:
        """Assign, and return each cluster's rows, or None if it has none."""
        raise self._lacks("split")

    def survey(self, centers: Floats) -> Survey:
        """Assign, and prepare to try moving centers. There must be two or more, and some cost to lower."""
        raise self._lacks("survey")

    def survey_beside(self, centers: Floats, n_fixed: int) -> Survey:
        """The same where the first centers cannot move. Trials that move them anyway only overrate their gains."""
        return self.survey(centers)

    def from_points(self, points: Floats, weights: Floats | None = None) -> Rows:
        """Encoded points as rows in memory, under the same metric."""
        raise self._lacks("from_points")

    def offers(self, *operations: str) -> bool:
        return all(getattr(type(self), name) is not getattr(Rows, name) for name in operations)

    def _lacks(self, operation: str) -> TypeError:
        return TypeError(f"{type(self).__name__} has no {operation!r} operation; choose options that do not need it")


class Request(NamedTuple):
    """What ``kmeansjit_backend`` is asked to hold.

    Attributes
    ----------
    X, sample_weight : object
        As the user gave them.
    metric, n_clusters, algorithm, nan_policy, trim, size_min, size_max, memory_limit : object
        The options of those names, already checked.
    may_defer_check : bool
        Whether the caller calls ``Rows.check_values`` before anything but ``expect``, ``sample`` and ``assign``.

    Examples
    --------
    >>> from kmeansjit import metrics
    >>> from kmeansjit.contracts import Request
    >>> Request([[0.0]], None, metrics.named("euclidean"), trim=0.1).refuse("a tape", "trim")
    Traceback (most recent call last):
    ValueError: trim=0.1 is not supported for a tape
    """

    X: Any
    sample_weight: Any
    metric: Metric
    n_clusters: int = 1
    algorithm: str = "auto"
    nan_policy: str = "raise"
    trim: float = 0.0
    size_min: int | tuple[int, ...] | None = None
    size_max: int | tuple[int, ...] | None = None
    memory_limit: int | None = None
    may_defer_check: bool = False

    def refuse(self, place: str, *options: str) -> None:
        """Raise if one of these options is not at its default. ``place`` says where the rows are."""
        for name in options:
            if getattr(self, name) != self._field_defaults[name]:
                raise ValueError(f"{name}={getattr(self, name)!r:.60} is not supported for {place}")
