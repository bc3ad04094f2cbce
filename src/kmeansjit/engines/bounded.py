"""Engines that hold near rows in SIMD lanes, and skip the centers that a tile's margins rule out."""

import numpy as np

from kmeansjit.contracts import Floats, Indices
from kmeansjit.engines import pricing
from kmeansjit.engines.buffers import aligned, ceil_div, cut, per_worker
from kmeansjit.engines.coding import PanelSet, row_codes, row_scratch
from kmeansjit.engines.engine import Effort, Engine
from kmeansjit.engines.layout import Layout
from kmeansjit.engines.measure import Measure
from kmeansjit.engines.tables import dense
from kmeansjit.kernels.codes import SQUARE, STEP, encode_rows
from kmeansjit.kernels.margins import Margins, Scratch, assign_tiles
from kmeansjit.kernels.scorers import SHORTS, Scorer
from kmeansjit.kernels.simd import LANES
from kmeansjit.kernels.table import CHUNK, Centers

_PADDING = max(LANES, CHUNK)
_FREE_BYTES = 16
"""Bytes of margins that every row may have. It may have two more for each of its features."""


def bundle_of(d: int, k: int) -> int:
    """How many tiles must share their margins."""
    return ceil_div(4 * k, LANES * (_FREE_BYTES + 2 * d))


class BoundedEngine(Engine):
    """Scores in float32, or by the metric's own terms. The metric must have a true distance."""

    def _scorer(self) -> Scorer:
        return self.measure.scorer

    def __init__(self, layout: Layout, measure: Measure, k: int) -> None:
        super().__init__(layout, measure, k)
        (*_, n, d), scorer, width = self.table, self._scorer(), ceil_div(k, _PADDING) * _PADDING
        self._set = layout.form((BoundedEngine, scorer), lambda: self._tiles(scorer))
        self._codes = row_codes(scorer, k, d, self._set.dtype)
        self._codes.facts[:, STEP], self._codes.facts[:, SQUARE] = 1, 0
        n_tiles, bundle = ceil_div(n, LANES), bundle_of(d, k)
        n_bundles, speed = ceil_div(n_tiles, bundle), pricing.speed(scorer, measure)
        self._n_parts, self._n_workers, size = cut(n_bundles, bundle * LANES * pricing.bounded(d, k, speed, k / 4, 0))
        self._margins = Margins(
            aligned((n_bundles, width), np.float32, zeroed=True),
            aligned((n_tiles, LANES), np.float32, zeroed=True),
            np.full((n_tiles, LANES), -2, np.int32),
            np.pad(np.ones(k, np.float32), (0, width - k), constant_values=np.nan),
            np.arange(k, dtype=np.int32),
            bundle,
            size,
        )
        workers, listed = self._n_workers, width + _PADDING
        self._scratch = Scratch(
            per_worker(workers, (listed,), np.int32),
            per_worker(workers, (listed,), np.int32),
            aligned((workers, listed * LANES), np.float32, zeroed=True),
            per_worker(workers, (listed,), np.float32),
            per_worker(workers, (listed,), np.float32),
            per_worker(workers, (listed,), np.float32),
            self._set.raw_scores(workers),
            per_worker(workers, (LANES,), float),
            per_worker(workers, (LANES,), np.int32),
        )
        self._effort, self._spare = np.empty((self._n_parts, 2), np.intp), row_scratch(1, d)
        self._last: Floats | None = None
        self._renamed = self._ties_stale = False

    def _tiles(self, scorer: Scorer) -> PanelSet:
        tiles = PanelSet(scorer, self.layout, self.measure, self.table.n)
        tiles.fill(self.table, np.pad(self.layout.order, (0, -self.table.n % LANES), "edge"))
        return tiles

    def assign(self, centers: Centers) -> None:
        scorer, tiles, measure = self._set.scorer, self._set.panels, self.measure
        values = centers.values[self._margins.names] if self._renamed else centers.values
        if self._last is not None:
            measure.drift(self._last, values, tiles, self._margins.drift)
        if self._ties_stale:  # a tile is skipped if its centers have not drifted
            self._margins.drift[:] += np.float32(1e-37)
        encode_rows.using(scorer.encode_row)(1, 1, dense(values), tiles.frame, self._codes, self.k, self._spare)
        assign_tiles.using(scorer.score, scorer.floor, *measure.spacing, measure.row_cost)(
            self._n_parts, self._n_workers, self.table, centers, tiles, self._codes, self._margins, self._scratch,
            self.labels, self._effort,
        )  # fmt: skip
        self._last, self._ties_stale = values, False

    def effort(self) -> Effort:
        scored, settled = np.add.reduce(self._effort).tolist()
        return Effort(scored / len(self._margins.reach) / self.k, settled / self.table.n)

    def renumber(self, order: Indices, rank: Indices) -> None:
        self._margins.names[:] = rank[self._margins.names]
        self._renamed = self._ties_stale = True


class NarrowEngine(BoundedEngine):
    """Euclidean scores from 16-bit codes."""

    def _scorer(self) -> Scorer:
        return SHORTS
