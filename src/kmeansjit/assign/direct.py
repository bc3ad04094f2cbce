"""The ``direct`` engine: the reference cost of each row to each center, a tile of rows at a time."""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from kmeansjit.assign.engine import Engine, Job, Price
from kmeansjit.assign.layout import Layout
from kmeansjit.assign.prices import PRICES
from kmeansjit.assign.rowwise import rowwise_cycles
from kmeansjit.assign.scaling import Scaling, unscaled
from kmeansjit.assign.tiles import Packed, Tiling, tile_at
from kmeansjit.compiler import LANES, Array, Op, kernel, simd, workers_for
from kmeansjit.compiler.buffers import ceil_div, padded_range
from kmeansjit.contracts import Floats, Indices
from kmeansjit.costs import Centers, CompiledMetric, nearest_in_tile
from kmeansjit.data.table import Dense, Table, exact_dtype, row_width

_NO_COSTS = np.empty(0)


@kernel
def label_tiles(
    cost: Op,
    tile: int,
    worker: int,
    table: Dense,
    tiling: Tiling,
    centers: Centers,
    picks: Array,
    labels: Array,
    costs: Array,
) -> None:
    """Labels by the reference cost. ``costs`` gets each row's lowest, unless it is empty."""
    t, first = tile_at(tiling, table, worker, tile), tile * LANES
    nearest, least = nearest_in_tile(cost, tiling.tiles, t, centers, picks, len(centers.values))
    count = min(table.n - first, LANES)
    simd.store_first(labels, first, count, nearest)
    if costs.size:
        simd.store_first(costs, first, count, least)


def direct_cycles(d: int, k: int, feature_work: int = 8) -> float:
    reading = PRICES.label_row + d * min(feature_work, 8) * PRICES.read_byte
    return reading + k * (d + 2) * feature_work * PRICES.direct_tile_value / LANES


@lru_cache(16)
def _unchanging(d: int, k: int) -> tuple[Scaling, Indices]:
    return unscaled(d), padded_range(k)


def are_few(table: Table, compiled: CompiledMetric, k: int) -> bool:
    """Whether the rows fill a tile, and yet take less time than choosing an engine for them would."""
    if table.n < LANES or compiled.whole_rows:
        return False
    if compiled.sparse:
        return table.n * rowwise_cycles(row_width(table), k, True) < PRICES.call
    return table.n * direct_cycles(table.d, k, compiled.feature_work) < PRICES.call


def label_few(table: Table, compiled: CompiledMetric, centers: Centers) -> tuple[Indices, Floats]:
    """With each row's cost."""
    scaling, picks = _unchanging(0 if compiled.sparse else table.d, len(centers.values))
    tiling: Any = Packed(table)
    if not compiled.sparse:
        tiling = Tiling(np.empty((1, table.d, LANES), exact_dtype(table)), scaling, True, False)
    found = np.empty(table.n, np.int32), np.empty(table.n)
    label_tiles.using(compiled.cost.of_tile)(ceil_div(table.n, LANES), 1, table, tiling, centers, picks, *found)
    return found


class DirectEngine(Engine):
    any_metric, replaceable, most_features = True, False, np.inf

    @classmethod
    def price(cls, job: Job) -> Price:
        return Price(job.d, direct_cycles(job.d, job.k, job.compiled.feature_work))

    @classmethod
    def layout_for(cls, rows: Layout) -> Layout:
        return rows.deduplicated(build=False)

    def __init__(self, layout: Layout, compiled: CompiledMetric, k: int) -> None:
        super().__init__(layout, compiled, k)
        n_tiles, cycles = ceil_div(self.table.n, LANES), LANES * direct_cycles(self.table.d, k, compiled.feature_work)
        self._label = partial(label_tiles.using(compiled.cost.of_tile).each, n_tiles, cycles)
        n_workers = workers_for(n_tiles * cycles)
        tiles = layout.tiles if layout.keeps_floats else layout.new_tiles(exact_dtype(self.table), n_workers)
        self._tiling = Tiling(tiles, unscaled(self.table.d), not layout.keeps_floats, layout.keeps_floats)
        self._picks, self._costs = padded_range(k), _NO_COSTS
        if layout.kept and not compiled.euclidean:
            self.costs = self._costs = np.empty(self.table.n)

    def assign(self, centers: Centers) -> None:
        self._label(self.table, self._tiling, centers, self._picks, self.labels, self._costs)
