"""The refiner's view of wide sparse rows, which are too long to lay out in tiles: the ``Survey`` contract.

Removing a center merges its cluster with another, at Ward's cost. Adding one halves a cluster.
"""

import numpy as np
from numpy.typing import NDArray

from kmeansjit.assign.distances import all_distances
from kmeansjit.contracts import Floats, Indices, Trials
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.ordering import grouped_by
from kmeansjit.data.subsets import take
from kmeansjit.data.table import Table, dense
from kmeansjit.refine.neighbors import near_centers
from kmeansjit.refine.survey import checked_trials
from kmeansjit.update.sums import WEIGHT, ClusterSums

_PARTNERS = 3
_HALVING_ITERATIONS = 3
_STRIDE = 0.1
"""A new center starts this share of the way to a row. On the row itself, it would often win no other."""
_ALL_MET_UP_TO, _MET = 512, 15
"""Among more clusters, partners are sought among so many near ones."""


def _cheapest_merges(means: Floats, weights: Floats, compiled: CompiledMetric) -> tuple[NDArray[np.int32], Floats]:
    """For each cluster, a few partners and what merging with them costs, cheapest first."""
    k, table = len(means), dense(means)
    compiled = CompiledMetric(compiled.metric, table)
    if k > _ALL_MET_UP_TO:
        partners, centers = near_centers(compiled, means, _MET), compiled.centers(means)
        gaps = np.column_stack([compiled.costs(table, centers, column.copy()) for column in partners.T])
    else:
        partners = (np.add.outer(np.arange(k), np.arange(1, k)) % k).astype(np.int32)
        gaps = np.take_along_axis(
            all_distances(table, compiled, compiled.centers(means), as_costs=True)[0], partners, 1
        )
    with np.errstate(divide="ignore"):
        ward = gaps / (1 / weights[:, None] + 1 / weights[partners])
    few = ward.argsort(axis=1)[:, :_PARTNERS]
    return np.take_along_axis(partners, few, 1), np.take_along_axis(ward, few, 1)


class MergingSurvey:
    """``labels`` are -1 for trimmed rows; ``means`` and ``weights`` are those of the clusters that they make."""

    def __init__(self, table: Table, compiled: CompiledMetric, labels: Indices, means: Floats, weights: Floats) -> None:
        self._table, self._compiled, self._labels, self._weights, self.centers = table, compiled, labels, weights, means
        self.neighbors, losses = _cheapest_merges(means, weights, compiled)
        self._losses = losses * compiled.cost_scale
        self._masses = compiled.costs(table, compiled.centers(means), labels.clip(0)) * compiled.cost_scale
        if len(table.weights):
            self._masses *= table.weights
        self.costs, self.utilities = np.bincount(labels + 1, self._masses, len(means) + 1)[1:], self._losses[:, 0]

    def _halve(self, clusters: Indices, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """(clusters, 2, d) of centers, and each pair's gain. One pass over the rows serves all the clusters."""
        table, compiled = self._table, self._compiled
        order, starts = grouped_by(self._labels, len(self.centers))
        running = np.concatenate([[0], np.cumsum(self._masses[order])])
        firsts, ends = starts[clusters], starts[clusters + 1]
        drawn = (running.searchsorted(rng.uniform(running[firsts], running[ends]), "right") - 1).clip(firsts, ends - 1)
        halves = self.centers[clusters].repeat(2, axis=0)
        halves[1::2] += _STRIDE * (take(table, order[drawn]) - halves[1::2])
        pair_of = np.full(len(self.centers) + 1, -1, np.int32)
        pair_of[clusters] = 2 * np.arange(len(clusters))
        left = pair_of[self._labels]
        sums, idle, left = ClusterSums(table, halves), left < 0, left.clip(0)
        for _ in range(_HALVING_ITERATIONS):
            centers = compiled.centers(halves)
            labels = left + (compiled.costs(table, centers, left + 1) < compiled.costs(table, centers, left))
            labels[idle] = -1
            _, halves, report = sums.update(labels, halves)
        with np.errstate(divide="ignore"):
            gains = compiled.shifts(halves[::2], halves[1::2]) / (1 / report[WEIGHT]).reshape(-1, 2).sum(axis=1)
        return halves.reshape(len(clusters), 2, -1), gains * compiled.cost_scale

    def attempt(self, removed: Indices, split: Indices, rng: np.random.Generator) -> Trials:
        removed, split = checked_trials(removed, split, self._weights)
        clusters, gains = np.unique(split[split >= 0]), np.zeros(len(split))
        if len(clusters):
            halves, won = self._halve(clusters, rng)
            gains[split >= 0] = won[clusters.searchsorted(split[split >= 0])]
        rank = np.minimum(self.neighbors[removed, 0] == split, self.neighbors.shape[1] - 1)
        partners = np.where(removed < 0, -1, self.neighbors[removed, rank])
        gains -= np.where(removed < 0, 0, self._losses[removed, rank])
        gains[(removed == split) | (partners == split)] = -np.inf

        def centers_of(m: int) -> Floats:
            found = self.centers[[removed[m], split[m], partners[m]]]
            if removed[m] >= 0 and (weight := self._weights[removed[m]]):
                found[2] += (found[0] - found[2]) * (weight / (weight + self._weights[partners[m]]))
            if split[m] >= 0:
                found[:2] = halves[clusters.searchsorted(split[m])]
            return found

        return Trials(gains, np.column_stack([removed, split, partners]), centers_of)
