"""The refiner's view of one dense block: the ``Survey`` contract."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.contracts import Floats, Indices, Trials
from kmeansjit.engines import pricing
from kmeansjit.engines.buffers import aligned, ceil_div, frozen, per_worker
from kmeansjit.engines.distances import in_panels
from kmeansjit.engines.engine import padded_range
from kmeansjit.engines.layout import unframed
from kmeansjit.engines.measure import Measure
from kmeansjit.engines.ordering import grouped_by
from kmeansjit.engines.tables import NOTHING
from kmeansjit.kernels.codes import Frame
from kmeansjit.kernels.moves import Clusters, Moves, Scratch, Shortlists, survey_clusters, try_moves
from kmeansjit.kernels.simd import LANES, STRIP
from kmeansjit.kernels.table import Centers, Table
from kmeansjit.kernels.terms import ROUGH_SQUARED
from kmeansjit.kernels.threads import workers_for

NEIGHBORS = 7
_ALL_MET_UP_TO = 8 * LANES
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
        self, table: Table, measure: Measure, labels: Indices, centers: Floats, mean_cost: float, cap: float
    ) -> None:
        self.centers, (k, d) = centers, centers.shape
        self._heft = heft = 4 if measure.euclidean else measure.heft
        frame, dtype, self._cost = unframed(d), measure.dtype, measure.cost.of_tile
        if measure.euclidean:
            frame, self._cost = Frame(centers[0].copy(), max(mean_cost, 1e-300) ** -0.5), ROUGH_SQUARED[0].of_tile
            centers = (centers - frame.shift) * frame.scale
            dtype = np.dtype(np.float32 if np.abs(centers).max() < _FLOAT32_RANGE else np.float64)
        self._centers = Centers(frozen(centers.astype(dtype)), NOTHING, measure.params)
        order, starts = grouped_by(labels, k)
        firsts = np.zeros(k + 1, np.intp)
        np.add.accumulate((starts[1:] - starts[:-1] + (LANES - 1)) // LANES, out=firsts[1:])
        n_tiles, self._unit = int(firsts[k]), measure.cost_scale / frame.scale**2
        weights, masses = np.empty((2, n_tiles, LANES))
        costs, utilities = np.empty((2, k))
        self.neighbors = np.empty((k, min(NEIGHBORS, k - 1)), np.int32)
        tiles = aligned((n_tiles, d, LANES), dtype)
        self._clusters = Clusters(
            tiles,
            firsts,
            weights,
            masses,
            np.empty((k, d + 1)),
            costs,
            utilities,
            self.neighbors,
            frame,
            cap * frame.scale**2,
        )
        shortlisted, met = (self._center_tiles(), k // LANES + 4 * LANES) if k > _ALL_MET_UP_TO else (tiles[:0], k)
        n_workers = workers_for(LANES * (k * pricing.direct(d, met, heft) + n_tiles * pricing.direct(d, 40, heft)))
        lists = per_worker(n_workers, (3, k + STRIP), np.int32)
        shortlists = Shortlists(shortlisted, np.empty((n_workers, len(shortlisted) * LANES)), lists)
        cycle = np.arange(2 * k + STRIP, dtype=np.int32) % k
        survey_clusters.using(self._cost)(
            k,
            n_workers,
            table,
            order,
            starts,
            self._centers,
            self._clusters,
            cycle,
            shortlists,
        )
        self.costs, self.utilities = costs * self._unit, utilities * self._unit

    def _center_tiles(self) -> NDArray[Any]:
        k, d = (values := self._centers.values).shape
        return in_panels(
            np.resize(values, (ceil_div(k, LANES) * LANES, d)), aligned((ceil_div(k, LANES), d, LANES), values.dtype)
        )

    def attempt(self, removed: Indices, split: Indices, rng: np.random.Generator) -> Trials:
        (k, d), dtype, count = self._centers.values.shape, self._centers.values.dtype, len(removed)
        size, n_rows, frame = min(2 * NEIGHBORS + 2, k + 1), self._clusters.weights.size, self._clusters.frame
        removed, split = checked_trials(removed, split, self._clusters.sums[:, d])
        draws = rng.random(count)
        strides = _STRIDES[(draws * 1024).astype(np.intp) % 2]
        members, centers = np.empty((count, size), np.intp), np.zeros((count, size, d), dtype)
        moves = Moves(removed, split, draws, strides, np.empty(count), members, centers)
        n_workers = workers_for(count * n_rows * min(NEIGHBORS / k, 1) * 5 * pricing.direct(d, NEIGHBORS, self._heft))
        scratch = Scratch(
            np.zeros((n_workers, size + STRIP + 8, d), dtype),
            np.zeros((n_workers, size + 8, d + 1)),
            np.empty((n_workers, LANES * (np.sort(np.diff(self._clusters.firsts))[-size:].sum() + 1)), np.int32),
        )
        try_moves.using(self._cost)(count, n_workers, self._clusters, self._centers, moves, padded_range(size), scratch)
        return Trials(moves.gains * self._unit, members, lambda m: centers[m] / np.float64(frame.scale) + frame.shift)
