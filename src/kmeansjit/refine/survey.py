"""The refiner's view of one dense block: the ``Survey`` contract."""

from typing import Any

import numpy as np

from kmeansjit.assign.direct import direct_cycles
from kmeansjit.assign.scaling import Scaling, unscaled
from kmeansjit.compiler import LANES, STRIP, workers_for
from kmeansjit.compiler.buffers import aligned, frozen, padded_range, per_worker
from kmeansjit.contracts import Floats, Indices, Trials
from kmeansjit.costs import Centers, CompiledMetric
from kmeansjit.costs.terms import PRESENT_SQUARED, ROUGH_SQUARED, term_cost
from kmeansjit.data.binding import unbound
from kmeansjit.data.categories import code_mask
from kmeansjit.data.ordering import grouped_by
from kmeansjit.data.table import NOTHING, Table
from kmeansjit.refine.clusters import Clusters, Shortlists, survey_clusters
from kmeansjit.refine.neighbors import near_centers
from kmeansjit.refine.trials import Moves, Scratch, try_moves

NEIGHBORS = 7
_ALL_MET_UP_TO, _MET = 256, 31
"""With more centers, a cluster's rows meet only those near its own, so that a survey is not a pass of brute force."""
_FLOAT32_RANGE = 1e4
"""The centers' extent over a typical row's distance, up to which float32 still resolves a cluster."""
_STRIDES = np.array([1.0, 0.1])
"""A new center starts on a row, which finds a stray group, or beside the old one, which halves the cluster."""


def checked_trials(removed: Indices, split: Indices, weights: Floats) -> tuple[Indices, Indices]:
    """A refiner's trials among clusters of these weights, checked, because kernels trust them."""
    removed, split = both = np.array([removed, split], np.intp)
    if both.min(initial=0) < -1 or both.max(initial=0) >= len(weights) or (both.max(axis=0) < 0).any():
        raise IndexError(f"each trial must remove or split a cluster from 0 to {len(weights) - 1}")
    if not weights[split[split >= 0]].all():
        raise ValueError("a cluster without rows cannot be split")
    return removed, split


class TileSurvey:
    """``labels`` are the rows' nearest ``centers``, at this ``mean_cost``. Rows past ``cap`` are trimmed."""

    def __init__(
        self,
        table: Table,
        compiled: CompiledMetric,
        labels: Indices,
        centers: Floats,
        mean_cost: float,
        cap: float,
        n_fixed: int,
    ) -> None:
        self.centers, (k, d) = centers, centers.shape
        self._feature_work = feature_work = 4 if compiled.euclidean else compiled.feature_work
        near = np.empty((0, 0), np.int32)
        if k > _ALL_MET_UP_TO:
            near = np.pad(near_centers(compiled, centers, _MET), ((0, 0), (0, STRIP)))
        scaling, dtype, self._cost = unscaled(d), compiled.dtype, compiled.cost.of_tile
        fills, params = compiled.fills if len(compiled.fills) else np.full(d, np.nan), compiled.params
        if unbound(compiled.metric).is_euclidean:
            scaling = Scaling(centers[0].copy(), max(mean_cost, 1e-300) ** -0.5)
            self._cost = term_cost(ROUGH_SQUARED).of_tile
            centers = (centers - scaling.shift) * scaling.scale
            dtype = np.dtype(np.float32 if np.abs(centers).max() < _FLOAT32_RANGE else np.float64)
            fills = (fills - scaling.shift) * scaling.scale
            if not compiled.euclidean:
                self._cost = term_cost(PRESENT_SQUARED).of_tile
                params = frozen(np.tile(fills, 2).astype(dtype))
        self._centers = Centers(frozen(centers.astype(dtype)), NOTHING, params)
        order, starts = grouped_by(labels, k)
        firsts = np.zeros(k + 1, np.intp)
        np.add.accumulate((starts[1:] - starts[:-1] + (LANES - 1)) // LANES, out=firsts[1:])
        n_tiles, self._unit = int(firsts[k]), compiled.cost_scale / scaling.scale**2
        weights, masses = np.empty((2, n_tiles, LANES))
        costs, utilities = np.empty((2, k))
        self.neighbors = np.empty((k, min(NEIGHBORS, k - 1)), np.int32)
        tiles = aligned((n_tiles, d, LANES), dtype)
        by_cluster = np.empty((k, d + 1)), costs, utilities, self.neighbors
        rules: tuple[Any, ...] = (
            scaling,
            cap * scaling.scale**2,
            n_fixed,
            self._centers.values,
            fills.astype(dtype),
            code_mask(compiled.metric, d),
        )
        self._clusters = Clusters(tiles, firsts, weights, masses, *by_cluster, *rules)
        met = _MET if len(near) else k
        n_workers = workers_for(
            LANES * (k * direct_cycles(d, met, feature_work) + n_tiles * direct_cycles(d, 40, feature_work))
        )
        shortlists = Shortlists(near, per_worker(n_workers, (2, k + STRIP), np.int32))
        cycle = np.arange(2 * k + STRIP, dtype=np.int32) % k
        survey_clusters.using(self._cost)(
            k, n_workers, table, order, starts, self._centers, self._clusters, cycle, shortlists
        )
        self.costs, self.utilities = costs * self._unit, utilities * self._unit

    def attempt(self, removed: Indices, split: Indices, rng: np.random.Generator) -> Trials:
        (k, d), dtype, count = self._centers.values.shape, self._centers.values.dtype, len(removed)
        size, n_rows, scaling = min(2 * NEIGHBORS + 2, k + 1), self._clusters.weights.size, self._clusters.scaling
        removed, split = checked_trials(removed, split, self._clusters.sums[:, d])
        draws = rng.random(count)
        strides = _STRIDES[(draws * 1024).astype(np.intp) % 2]
        members, centers = np.empty((count, size), np.intp), np.zeros((count, size, d), dtype)
        moves = Moves(removed, split, draws, strides, np.empty(count), members, centers)
        n_workers = workers_for(
            count * n_rows * min(NEIGHBORS / k, 1) * 5 * direct_cycles(d, NEIGHBORS, self._feature_work)
        )
        n_workers = min(n_workers, count)
        scratch = Scratch(
            np.zeros((n_workers, size + STRIP + 8, d), dtype),
            np.zeros((n_workers, size + 8, d + 1)),
            np.empty((n_workers, LANES * (np.sort(np.diff(self._clusters.firsts))[-size:].sum() + 1)), np.int32),
        )
        try_moves.using(self._cost)(count, n_workers, self._clusters, self._centers, moves, padded_range(size), scratch)
        return Trials(
            moves.gains * self._unit, members, lambda m: centers[m] / np.float64(scaling.scale) + scaling.shift
        )
