"""Seeders, stopping rules and refiners, and what they are given."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kmeansjit.contracts.arrays import Floats, Indices
from kmeansjit.contracts.rows import Rows, Step


@dataclass(frozen=True)
class Seeder:
    """Marks a function as a seeder, rather than an ``init`` as scikit-learn takes it.

    Parameters
    ----------
    function : callable
        ``function(rows, n_clusters, rng) -> centers``, where ``rows`` is a ``contracts.Rows``.

    Examples
    --------
    >>> from kmeansjit import Seeder, kmeans
    >>> first_rows = Seeder(lambda rows, n_clusters, rng: rows.take(range(n_clusters)))
    >>> kmeans([[0.0, 0.0], [9.0, 9.0], [0.0, 2.0]], 2, init=first_rows, refine=None).labels.tolist()
    [0, 1, 0]
    """

    function: Callable[[Rows, int, np.random.Generator], ArrayLike]

    def __call__(self, rows: Rows, n_clusters: int, rng: np.random.Generator) -> ArrayLike:
        return self.function(rows, n_clusters, rng)


@dataclass
class Progress:
    """One iteration, as a stopping rule is shown it.

    Attributes
    ----------
    rows : Rows
        What is being clustered, which may be a sample.
    iteration : int
        From 1.
    step : Step
        The assignment of the rows to ``previous``.
    previous, centers : ndarray of shape (k, d)
        The centers before and after the update.
    earlier_inertia : float
        That of the iteration before; infinite at first.
    tol : float
        The fit's option.
    started : float
        ``time.monotonic()`` when the whole fit began.
    shift : float
        The centers' summed movement, in the metric's cost.

    Examples
    --------
    >>> from kmeansjit import kmeans
    >>> kmeans([[0.0], [2.0]], 1, init=[[0.0]], stop=lambda progress: progress.iteration == 3).n_iter
    3
    """

    rows: Rows
    iteration: int
    step: Step
    previous: Floats
    centers: Floats
    earlier_inertia: float
    tol: float
    started: float

    @cached_property
    def shift(self) -> float:
        """The centers' summed movement, in the metric's cost."""
        return float(self.rows.shift(self.previous, self.centers).sum())


type StoppingRule = Callable[[Progress], bool]


class Iteration(NamedTuple):
    """One line of a run's history.

    Attributes
    ----------
    inertia : float
        Of the centers that it began with.
    centers : ndarray of shape (k, d) or None
        Those centers, with ``keep_centers``.

    Examples
    --------
    >>> from kmeansjit import kmeans
    >>> [line.inertia for line in kmeans([[0.0], [2.0]], 1, init=[[0.0]]).history]
    [4.0, 2.0]
    """

    inertia: float
    centers: Floats | None


class Solution(NamedTuple):
    """What a refiner is given, and returns: ``refiner(rows, solution, rng) -> solution``.

    Attributes
    ----------
    centers : ndarray of shape (k, d)
        In the metric's encoded space.
    inertia : float
        One that they reach or beat.
    deadline : float
        The ``time.monotonic()`` by which a refiner should return.
    max_iter : int
        The most iterations in any one run of it.
    observer : callable or None
        If there is one, it shows the user each iteration's ``Progress``.
    n_fixed : int
        So many of the first centers cannot move, and are put back if a refiner moves them.

    Examples
    --------
    >>> from kmeansjit import kmeans
    >>> def look(rows, solution, rng):
    ...     print(solution.centers.tolist())
    ...     return solution
    >>> result = kmeans([[0.0], [2.0]], 1, refine=look)
    [[1.0]]
    """

    centers: Floats
    inertia: float
    deadline: float = math.inf
    max_iter: int = 300
    observer: Callable[[Progress], None] | None = None
    n_fixed: int = 0


type Refiner = Callable[[Rows, Solution, np.random.Generator], Solution]


class Tree(NamedTuple):
    """A binary tree of clusters, by node. Node 0 is the root, and nodes are numbered as they were made.

    Attributes
    ----------
    children : ndarray of shape (nodes, 2)
        -1 at a leaf. A row goes to the child whose center is nearer, the first on a tie.
    centers : ndarray of shape (nodes, d)
        In the metric's encoded space.
    weights : ndarray of shape (nodes,)
        Each node's summed sample weight.
    costs : ndarray of shape (nodes,)
        Each node's inertia about its own center.
    leaves : ndarray of shape (k,)
        The node of each cluster, from left to right.

    Examples
    --------
    >>> from kmeansjit import BisectingKMeans
    >>> BisectingKMeans(2).fit([[0.0, 0.0], [0.0, 2.0], [9.0, 9.0]]).tree_.children.tolist()
    [[1, 2], [-1, -1], [-1, -1]]
    """

    children: Indices
    centers: Floats
    weights: Floats
    costs: Floats
    leaves: Indices
