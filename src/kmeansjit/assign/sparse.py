"""The ``sparse`` engine: float64 dot products of sparse rows with every center."""

import numpy as np

from kmeansjit.assign.engine import Engine, Job, Price
from kmeansjit.assign.layout import Layout
from kmeansjit.assign.prices import PRICES
from kmeansjit.assign.scaling import Scaling, unscaled
from kmeansjit.assign.tiles import Tiling, pack_tiles
from kmeansjit.compiler import LANES, Array, Team, helper, kernel, share, shared_stride, simd, workers_for
from kmeansjit.compiler.buffers import aligned, ceil_div, per_worker
from kmeansjit.costs import Centers, CompiledMetric
from kmeansjit.costs.sparse import NORM, NORM_PARTS, expanded_costs, measure_norms, squared_sparse
from kmeansjit.data.table import Dense, Sparse, dense, row_width, scale_of


@kernel
def label_sparse(
    i: int, worker: int, table: Sparse, centers: Centers, panels: Array, norms: Array, scratch: Array, labels: Array
) -> None:
    """Expanded costs, with the reference among those within rounding of the least. ``norms`` is padded with inf."""
    lower = scratch[worker]
    rounding = (table.starts[i + 1] - table.starts[i] + 8) * 2.0**-49 if scale_of(table, i) else np.inf
    upper = simd.full(LANES, np.inf)
    for p in range(len(panels)):
        costs, squares = expanded_costs(table, i, panels, norms, p)
        error = simd.fma(squares + 1e-290, rounding, 0)
        simd.store(lower, p * LANES, costs - error)
        upper = simd.minimum(costs + error, upper)
    limit, label, least, compared = simd.least_lane(upper), -1, np.inf, False
    for p in range(len(panels)):
        candidates = simd.bits(simd.load(lower, p * LANES, LANES) <= limit)
        while candidates:
            j = p * LANES + simd.lowest_bit(candidates)
            candidates &= candidates - 1
            if label < 0:
                label = j
                continue
            if not compared:
                least, compared = squared_sparse(table, i, centers, label), True
            cost = squared_sparse(table, i, centers, j)
            if cost < least:
                label, least = j, cost
    labels[i] = label


_ROW, _PANEL, _PANEL_VALUE = PRICES.sparse_row, PRICES.sparse_panel, PRICES.sparse_panel_value


def sparse_cycles(width: float, n_panels: int) -> float:
    return _ROW + n_panels * (_PANEL + width * _PANEL_VALUE)


_cycles_of_row = helper(sparse_cycles)


@helper
def with_norms(team: Team, values: Array, arena: Array) -> Centers:
    norms = simd.allocate(arena, np.float64, NORM_PARTS, len(values))
    share(team, len(values), shared_stride(values.shape[1]), measure_norms, values, norms)
    return Centers(values, norms, simd.span(norms, 0, 0))


@helper
def label_all(team: Team, table: Sparse, centers: Centers, arena: Array, labels: Array) -> None:
    """The whole engine in compiled code. The arena needs room for whole panels of the centers, and d more."""
    (k, d), none = centers.values.shape, centers.params
    n_panels, zeros = (k + LANES - 1) // LANES, simd.allocate(arena, np.float64, d)
    panels = simd.allocate(arena, centers.values, n_panels, d, LANES)
    norms = simd.allocate(arena, np.float64, n_panels * LANES)
    lower = simd.allocate(arena, np.float64, team.n_workers, len(norms) + LANES)
    single = simd.array_at(simd.address_of(zeros), np.float32, d)
    simd.fill(zeros, 0.0)
    simd.fill(norms, np.inf)
    simd.copy_into(simd.span(norms, 0, k), centers.norms[NORM])
    tiling = Tiling(panels, Scaling(zeros, 1.0, single), True, True)
    each = _cycles_of_row(len(table.values) / table.n, n_panels)
    share(team, n_panels, shared_stride(LANES * d), pack_tiles, Dense(centers.values, none, none, k, d), tiling)
    share(team, table.n, shared_stride(each), label_sparse, table, centers, panels, norms, lower, labels)


class SparseEngine(Engine):
    """It suits short rows, and those with a column too large for float32's digits."""

    takes_sparse = True

    @classmethod
    def price(cls, job: Job) -> Price | None:
        n_panels = ceil_div(job.k, LANES)
        filling = job.d * LANES * n_panels / job.n
        return Price(0, filling + sparse_cycles(row_width(job.rows.table), n_panels)) if job.compiled.sparse else None

    def __init__(self, layout: Layout, compiled: CompiledMetric, k: int) -> None:
        super().__init__(layout, compiled, k)
        n_panels = ceil_div(k, LANES)
        self._cycles = sparse_cycles(row_width(self.table), n_panels)
        self._panels = aligned((n_panels, self.table.d, LANES), float)
        self._norms = np.full(n_panels * LANES, np.inf)
        self._scratch = per_worker(workers_for(self.table.n * self._cycles), (n_panels * LANES,), float)

    def assign(self, centers: Centers) -> None:
        self._norms[: self.k] = centers.norms[NORM]
        panels, tiling = self._panels, Tiling(self._panels, unscaled(self.table.d), True, True)
        pack_tiles.each(len(panels), LANES * self.table.d, dense(centers.values), tiling)
        label_sparse.each(
            self.table.n, self._cycles, self.table, centers, panels, self._norms, self._scratch, self.labels
        )
