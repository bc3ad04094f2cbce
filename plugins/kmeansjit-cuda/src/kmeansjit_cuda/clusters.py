"""An assignment's rows in the order of their clusters: for medians, for splitting, and for the ``Survey`` contract."""

import math

import numpy as np

from kmeansjit.contracts import Floats, Indices, Trials
from kmeansjit_cuda.assigner import paneled, tile_blocks, transposed
from kmeansjit_cuda.assignment import Assignment
from kmeansjit_cuda.dataset import UNSCALED, Dataset
from kmeansjit_cuda.kernels.clusters import deal_rows, find_medians, place_parts
from kmeansjit_cuda.kernels.sums import COUNT
from kmeansjit_cuda.kernels.trials import (
    NEIGHBORS,
    PLACES,
    Clusters,
    Moves,
    appraise_clusters,
    find_runners_up,
    try_moves,
)
from kmeansjit_cuda.runtime.buffers import empty, upload
from kmeansjit_cuda.source import gathered

_MOST_COUNTERS = 1 << 23
_STRIDES = 1.0, 0.1
"""A new center starts on a row, which finds a stray group, or beside the old one, which halves the cluster."""


class Sorted:
    """Cluster ``j`` has the rows ``order[starts[j] : starts[j + 1]]``, and ``weights`` are in that order too."""

    def __init__(self, dataset: Dataset, assignment: Assignment) -> None:
        labels, k, self.order = assignment.labels, assignment.k, empty(dataset.n, dtype=np.int64)
        self.starts = np.cumsum(np.append(0, assignment.facts[COUNT])).astype(np.int64)
        self.starts_there = upload(self.starts)
        places = empty(max(min(4 * math.isqrt(dataset.n), _MOST_COUNTERS // k), 1), k, dtype=np.int32).fill(0)
        deal_rows.over(len(places), labels, places, self.order[:0])
        place_parts.over(k, self.starts_there, places)
        deal_rows.over(len(places), labels, places, self.order)
        self.weights = gathered(dataset.weights, self.order)


def medians(dataset: Dataset, assignment: Assignment) -> Floats:
    rows, found = Sorted(dataset, assignment), upload(assignment.centers, np.float64)
    tiles = transposed(dataset.table, UNSCALED, dataset.source.output_dtype, rows.order)
    find_medians(found.size, tiles, rows.weights, rows.starts_there, found)
    return found.read()


class DeviceSurvey:
    def __init__(self, dataset: Dataset, assignment: Assignment, centers: Floats) -> None:
        self._dataset, self.centers, self._centers = dataset, centers, upload(centers, np.float64)
        rows, k, n = Sorted(dataset, assignment), len(centers), dataset.n
        self._clusters = clusters = Clusters(
            transposed(dataset.table, dataset.tile_scaling, dataset.real, rows.order),
            rows.weights,
            2.0 ** dataset.weight_exponents[0],
            rows.starts_there,
            empty(n),
            empty(n),
            empty(n, dtype=np.int32),
            empty(2, k),
            empty(k, NEIGHBORS, dtype=np.int32).fill(255),
        )
        width, panels = paneled(dataset, self._centers)
        find_runners_up(
            tile_blocks(clusters.tiles), dataset.cost, width, panels, assignment.labels, rows.order, clusters
        )
        appraise_clusters(k, clusters)
        (self.costs, self.utilities), self.neighbors = (
            clusters.worth.read() * dataset.tile_unit,
            clusters.neighbors.read(),
        )
        self._filled = np.diff(rows.starts) > 0

    def _members(self, removed: Indices, split: Indices) -> Indices:
        """Both clusters and their neighbors, each once."""
        near = [np.where(own[:, None] >= 0, self.neighbors[own], -1) for own in (removed, split)]
        members = np.column_stack([removed, split, *near])
        members[np.tril(members[:, :, None] == members[:, None], -1).any(axis=2)] = -1
        return members

    def attempt(self, removed: Indices, split: Indices, rng: np.random.Generator) -> Trials:
        dataset, (k, d), count = self._dataset, self.centers.shape, len(removed)
        removed, split = both = np.array([removed, split], np.int64)
        if both.min(initial=0) < -1 or both.max(initial=0) >= k or (both.max(axis=0) < 0).any():
            raise IndexError(f"each trial must remove or split a cluster from 0 to {k - 1}")
        if not self._filled[split[split >= 0]].all():
            raise ValueError("a cluster without rows cannot be split")
        members, (origin, scale) = self._members(removed, split), dataset.tile_scaling
        moves = Moves(
            upload(split),
            upload(members),
            upload(rng.random(count)),
            upload(rng.choice(_STRIDES, count)),
            empty(count, d, PLACES, dtype=dataset.real),
            empty(count, d + 1, PLACES),
            empty(count, d, PLACES, dtype=dataset.real).fill(0),
            empty(count),
        )
        try_moves(count, dataset.cost, self._clusters, self._centers, dataset.tile_scaling, moves)
        shift = origin.read() if len(origin) else 0.0
        return Trials(
            moves.gains.read() * dataset.tile_unit,
            members,
            lambda m: moves.found[m : m + 1].read()[0].T / np.float64(scale) + shift,
        )
