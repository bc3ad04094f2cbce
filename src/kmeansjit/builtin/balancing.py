"""The part of a search that knows of size limits: it moves centers to where the limits need them."""

import math
import time
from dataclasses import dataclass

import numpy as np

from kmeansjit.backends.memory import MemoryRows
from kmeansjit.builtin.stopping import SLOWING
from kmeansjit.constraints.limits import SizeLimits
from kmeansjit.contracts import Floats, Indices, Rows, Solution, Step
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.ordering import grouped_by
from kmeansjit.data.table import dense
from kmeansjit.driver import STRIDE, Schedule, lloyd
from kmeansjit.refine.neighbors import near_centers

_ROWS_EACH, _LEAST_ROWS = 128, 2048
"""Of the sample, for each cluster and in all."""
_TOLERATED_SURPLUS, _MOVED_SHARE = 0.01, 0.4
"""Centers move toward crowded clusters until only this share of the rows is misplaced; at most so many in a round."""
_ROUNDS_BY_FEATURES, _LEAST_ROUNDS = 120, 3
"""With few features, rounds are cheap and clusters have few neighbors, so the first number over d are allowed."""
_NEEDED_LOSS = 3
"""A center stays if losing it would cost more than so many average clusters. It may serve rows that the sample lacks.
It moves after all if the other clusters cannot hold the remaining rows."""
_TOWARD_ROW = 0.01
"""A center that moves starts this share of the way from a cluster's center to one of its rows. With many features,
one that started farther would win only that row."""
_JUDGING_TOL, _JUDGING_ITERATIONS = 2e-3, 8
_SWAPPED_CLUSTERS = 50
"""With more, one swap gains little and costs much, so fewer are tried."""


def _matched(sizes: Indices, limits: SizeLimits, n_fixed: int) -> Indices:
    """An order in which the free clusters' sizes rank as their limits do."""
    order, wanted = np.arange(len(sizes)), (limits.least + limits.most)[n_fixed:]
    order[n_fixed + wanted.argsort(kind="stable")] = n_fixed + sizes[n_fixed:].argsort(kind="stable")
    return order


def _moved(
    rows: Rows, centers: Floats, labels: Indices, sources: Indices, targets: Indices, rng: np.random.Generator
) -> Floats:
    """Each of the ``sources`` goes into the cluster that is its target."""
    (order, starts), moved = grouped_by(labels, len(centers)), centers.copy()
    picks = order[rng.integers(starts[targets], starts[targets + 1])]
    moved[sources] = centers[targets] + _TOWARD_ROW * (rows.take(picks) - centers[targets])
    return moved


def _losses(rows: MemoryRows, centers: Floats, step: Step) -> Floats:
    """About what removing each center would cost, in average clusters. Each counts as having a row at least."""
    compiled = CompiledMetric(rows.metric, dense(centers.astype(rows.compiled.dtype)))
    gaps = rows.shift(centers, centers[near_centers(compiled, centers, 1)[:, 0]])
    return np.maximum(step.weights, rows.total_weight / rows.n_rows) * gaps / max(step.costs.mean(), 1e-300)


def _evened(rows: MemoryRows, solution: Solution, limits: SizeLimits, rng: np.random.Generator) -> Floats:
    """With no limits in force, move centers that are starved, or would be missed least, into crowded clusters."""
    centers, k, n_fixed, mean = (
        solution.centers,
        len(solution.centers),
        solution.n_fixed,
        rows.n_rows / len(limits.most),
    )
    once = Schedule({}, max_iter=1, refill=False, n_fixed=n_fixed, observer=solution.observer)
    for rounds_left in range(max(_ROUNDS_BY_FEATURES // rows.n_features, _LEAST_ROUNDS), -1, -1):
        centers, step = lloyd(rows, centers, once)[:2]
        sizes = rows.sizes(centers)
        surplus, starved = np.maximum(sizes - limits.most, 0), sizes < 0.7 * limits.least
        misplaced = surplus.sum() + (limits.least - sizes)[starved].sum()
        if not rounds_left or misplaced <= _TOLERATED_SURPLUS * rows.n_rows or time.monotonic() >= solution.deadline:
            break
        losses, small = _losses(rows, centers, step) * ~starved, sizes < np.minimum(limits.most, mean) / 2
        staying = losses >= _NEEDED_LOSS
        pressed = np.where(staying, np.minimum(sizes, limits.most), limits.most).sum() < rows.n_rows
        spare = n_fixed + np.flatnonzero((starved | (small & (pressed | ~staying)))[n_fixed:])
        needed = np.floor(surplus / np.maximum(limits.most, mean) + rng.random(k)).astype(np.intp)
        roomiest = (limits.least - sizes).argsort()[: max(starved.sum() - needed.sum(), 0)]
        needed[roomiest] += sizes[roomiest] > limits.least[roomiest]
        targets = rng.permutation(np.arange(k).repeat(needed))[: min(len(spare), math.ceil(_MOVED_SHARE * k))]
        if not len(targets):
            break
        sources = spare[losses[spare].argsort()[: len(targets)]]
        centers = _moved(rows, centers, rows.labels(centers), sources, targets, rng)
    return centers


def _swapped(
    rows: MemoryRows, starts: list[Floats], solution: Solution, n_swaps: int, rng: np.random.Generator
) -> Floats:
    """The best of these starts and of random swaps (Fränti and Kivijärvi, 2000), by iterations within the limits."""
    schedule = Schedule(
        SLOWING, _JUDGING_TOL, min(solution.max_iter, _JUDGING_ITERATIONS), solution.deadline,
        observer=solution.observer, stride=STRIDE, n_fixed=solution.n_fixed,
    )  # fmt: skip
    best, lowest, trial = starts[-1], math.inf, starts[0]
    for turn in range(1, len(starts) + n_swaps + 1):
        if time.monotonic() >= solution.deadline:
            break
        centers, step = lloyd(rows, trial, schedule)[:2]
        if step.inertia < lowest:
            best, lowest, labels = centers, step.inertia, rows.labels(centers)
            serves_few = (step.weights < rows.total_weight / len(best) / 8) & (_losses(rows, best, step) > _NEEDED_LOSS)
            spare = solution.n_fixed + np.flatnonzero(~serves_few[solution.n_fixed :])
        if turn < len(starts):
            trial = starts[turn]
        elif len(spare):
            trial = _moved(rows, best, labels, rng.choice(spare, 1), rng.choice(labels, 1), rng)
    return best


@dataclass(frozen=True)
class Balancer:
    """A refiner for rows under size limits. It works on an even sample, whose limits are scaled to match.

    It evens out the clusters, for which ``approximate`` labels may serve, and then tries up to ``n_swaps`` swaps.
    Unless it ``moves`` centers, it only gives the largest clusters the largest limits.
    """

    moves: bool
    n_swaps: int
    approximate: bool

    def __call__(self, rows: Rows, solution: Solution, rng: np.random.Generator) -> Solution:
        assert isinstance(rows, MemoryRows)
        centers, k = solution.centers, len(solution.centers)
        if k in {1, solution.n_fixed}:
            return solution
        free, limited, limits = rows.even_sample(max(_ROWS_EACH * k, _LEAST_ROWS), rng)
        free = free.approximate() if self.approximate else free
        free.assign(centers)
        sizes = free.sizes(centers)
        if np.ptp(limits.least) or np.ptp(limits.most):
            centers, sizes = centers[order := _matched(sizes, limits, solution.n_fixed)], sizes[order]
        if not self.moves or ((limits.least <= sizes) & (sizes <= limits.most)).all():
            return solution._replace(centers=centers)
        evened = _evened(free, solution._replace(centers=centers), limits, rng)
        free.expect(0)
        if not (n_swaps := self.n_swaps * _SWAPPED_CLUSTERS // max(k, _SWAPPED_CLUSTERS)):
            return solution._replace(centers=evened)
        starts = [evened, centers] if k <= _SWAPPED_CLUSTERS else [evened]
        return solution._replace(centers=_swapped(limited, starts, solution, n_swaps, rng))
