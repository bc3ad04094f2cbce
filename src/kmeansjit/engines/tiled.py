"""Engines that keep no bounds from one assignment to the next."""

import numpy as np

from kmeansjit.contracts import Indices
from kmeansjit.engines import pricing
from kmeansjit.engines.buffers import aligned, ceil_div, cut, per_worker
from kmeansjit.engines.coding import center_codes
from kmeansjit.engines.distances import in_panels
from kmeansjit.engines.engine import Effort, Engine, padded_range
from kmeansjit.engines.layout import Layout, unframed
from kmeansjit.engines.measure import Measure
from kmeansjit.engines.tables import NOTHING, exact_dtype, row_width
from kmeansjit.kernels.boxes import FAN, label_boxes
from kmeansjit.kernels.reference import label_rows
from kmeansjit.kernels.scorers import FLOATS
from kmeansjit.kernels.simd import LANES
from kmeansjit.kernels.sparse import NORM, label_sparse
from kmeansjit.kernels.table import Centers, Dense
from kmeansjit.kernels.threads import workers_for
from kmeansjit.kernels.tiles import GRID, Doubts, Tiling, encode_grid, label_tiles, screen_tiles

_NO_COSTS = np.empty(0)


class RowwiseEngine(Engine):
    """The reference, one row at a time. It prepares nothing, which suits a handful of rows."""

    def assign(self, centers: Centers) -> None:
        n_parts, n_workers, size = cut(
            self.table.n, pricing.rowwise(row_width(self.table), self.k) * max(self.measure.heft / 8, 1)
        )
        label_rows.using(self.measure.row_cost)(n_parts, n_workers, self.table, centers, size, self.labels)


class DirectEngine(Engine):
    """The reference cost of every row to every center, a tile at a time. It serves any metric."""

    has_rivals = False

    def __init__(self, layout: Layout, measure: Measure, k: int) -> None:
        super().__init__(layout, measure, k)
        cycles = pricing.direct(self.table.d, k, measure.heft)
        self._n_parts, self._n_workers, size = cut(ceil_div(self.table.n, LANES), LANES * cycles)
        tiles = layout.tiles if layout.kept else layout.new_tiles(exact_dtype(self.table), self._n_workers)
        self._tiling = Tiling(tiles, unframed(self.table.d), size, not layout.kept, layout.kept)
        self._picks, self._costs = padded_range(k), _NO_COSTS
        if layout.kept and not measure.euclidean:
            self.costs = self._costs = np.empty(self.table.n)

    def assign(self, centers: Centers) -> None:
        label_tiles.using(self.measure.cost.of_tile)(
            self._n_parts, self._n_workers, self.table, self._tiling, centers, self._picks, self.labels, self._costs
        )


class SparseEngine(Engine):
    """Float64 scores from sparse rows. It suits short rows, and those with a column too large for float32's digits."""

    def __init__(self, layout: Layout, measure: Measure, k: int) -> None:
        super().__init__(layout, measure, k)
        n_panels = ceil_div(k, LANES)
        self._cut = cut(self.table.n, pricing.sparse(row_width(self.table), n_panels))
        self._panels = aligned((n_panels, self.table.d, LANES), float, zeroed=True)
        self._norms = np.full(n_panels * LANES, np.inf)
        self._scratch = per_worker(self._cut.n_workers, (n_panels * LANES,), float)

    def assign(self, centers: Centers) -> None:
        (n_parts, n_workers, size), self._norms[: self.k] = self._cut, centers.norms[NORM]
        panels = in_panels(centers.values, self._panels)
        label_sparse(n_parts, n_workers, self.table, centers, panels, self._norms, size, self._scratch, self.labels)


class DenseEngine(Engine):
    """Euclidean scores as float32 dot products, with the reference for rows whose best two are too close."""

    def __init__(self, layout: Layout, measure: Measure, k: int) -> None:
        super().__init__(layout, measure, k)
        self._cut = cut(ceil_div(self.table.n, LANES), LANES * pricing.dense(self.table.d, k), least=32)
        n_workers = self._cut.n_workers
        rows, tiles = per_worker(n_workers, (LANES,), np.intp), aligned((n_workers, self.table.d, LANES), float, True)
        marks = np.empty(ceil_div(self.table.n, LANES) * layout.repeated, bool)
        self._doubts, self._last, self._renumbered = Doubts(rows, tiles, padded_range(k), marks), np.empty(0), False
        self._codes = center_codes(FLOATS, ceil_div(k, GRID) * GRID, self.table.d, np.float32)
        self._codes.words[k:, -1] = np.inf
        self._settled = np.empty(self._cut.n_parts, np.intp)

    def assign(self, centers: Centers) -> None:
        layout, (n_parts, n_workers, size) = self.layout, self._cut
        fresh = DenseEngine not in layout.forms or not layout.kept
        tiles = layout.form(DenseEngine, lambda: layout.new_tiles(np.float32, n_workers))
        encode_grid(1, 1, Dense(centers.values, NOTHING, NOTHING, *centers.values.shape), layout.frame, self._codes)
        same = self._renumbered and not (fresh and layout.kept) and np.array_equal(centers.values, self._last)
        tiling, self._last, self._renumbered = (
            Tiling(tiles, layout.frame, size, fresh, layout.kept),
            centers.values,
            False,
        )
        screen_tiles(
            n_parts, n_workers, self.table, tiling, centers, self._codes, self._doubts, same, self.labels, self._settled
        )

    def effort(self) -> Effort:
        return Effort(1.0, int(self._settled.sum()) * self.k / self.table.n)

    def renumber(self, order: Indices, rank: Indices) -> None:
        """Only ties can go another way."""
        self._renumbered, self._last = True, self._last[order]


class BoxedEngine(Engine):
    """For a spatial layout: each tile meets only the centers that its bounding box cannot rule out."""

    def __init__(self, layout: Layout, measure: Measure, k: int) -> None:
        super().__init__(layout, measure, k)
        self._n_workers = workers_for(self.table.n * pricing.boxed(self.table.d, k, 2))
        self._lists = per_worker(self._n_workers, (4, k), np.int32)
        self._pivots = aligned((self._n_workers, self.table.d + 1, FAN), float)
        self._everyone, self._effort = padded_range(k), np.empty(len(layout.boxes.of_nodes), np.intp)

    def assign(self, centers: Centers) -> None:
        tiles, boxes, effort = self.layout.tiles, self.layout.boxes, self._effort
        scratch = self._everyone, self._lists, self._pivots
        label_boxes(len(effort), self._n_workers, tiles, boxes, centers, *scratch, self.labels, effort)

    def effort(self) -> Effort:
        return Effort(int(self._effort.sum()) / ceil_div(self.table.n, LANES) / self.k, 0.0)
