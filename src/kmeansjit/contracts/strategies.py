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


type StoppingRule = Callable[[Progress], bool]


class Iteration(NamedTuple):
    """One line of a run's history: the inertia of the centers it began with, and those centers if they are kept."""

    inertia: float
    centers: Floats | None


class Solution(NamedTuple):
    """Centers, and an inertia that they reach or beat.

    A refiner should return by ``time.monotonic() == deadline``, and keep any one run within ``max_iter``.
    """

    centers: Floats
    inertia: float
    deadline: float = math.inf
    max_iter: int = 300
    observer: Callable[[Progress], None] | None = None
    """If there is one, it shows the user each iteration."""
    n_fixed: int = 0
    """So many of the first centers cannot move, and are put back if a refiner moves them."""


type Refiner = Callable[[Rows, Solution, np.random.Generator], Solution]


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
