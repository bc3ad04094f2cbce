"""k-means++ on many sparse rows. An inverted index gives a candidate's dot products from its own columns alone."""

from typing import NamedTuple

import numpy as np

from kmeansjit.assign.layout import Layout
from kmeansjit.compiler import LANES, Array, Team, helper, kernel, share, simd, stride_for, workers_for
from kmeansjit.compiler.buffers import aligned, ceil_div
from kmeansjit.contracts import Floats, Indices
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.subsets import row_indices
from kmeansjit.data.table import Sparse, row_width, scale_of
from kmeansjit.seeding.greedy import Greedy, GreedyCoverage, take_greedy_steps
from kmeansjit.seeding.nearest import NODE_ROWS, NearestCosts, draw_rows, refresh_all

_ITEM_ROWS, _ITEMS = 4096, 32
"""An item's dot products stay in L1. Fewer rows make smaller items, so that there are about this many."""
_PREFETCHED = 64
_TRUSTED_ERROR = 2.0**-30
"""A cost from dot products stands if its error is below this share of it. Otherwise the two rows are compared."""


class Index(NamedTuple):
    """Item ``m`` has ``item_rows`` rows. Their values in column ``f`` are ``values[starts[m, f] : starts[m, f + 1]]``,
    scaled, and ``rows`` there counts from the item's first. ``squares`` has each row's squared length, padded to whole
    nodes. A dot product is off by at most ``rounding`` times two such squares. ``dots`` is zeroed scratch by worker."""

    starts: Array
    rows: Array
    values: Array
    squares: Array
    dots: Array
    item_rows: int
    rounding: float


@kernel
def invert(item: int, worker: int, table: Sparse, index: Index) -> None:
    """A counting sort by column, whose counts become ``starts``. Those come as zeros, two longer than a row."""
    first, starts = item * index.item_rows, index.starts[item]
    stop = min(first + index.item_rows, table.n)
    starts[0] = starts[1] = table.starts[first]
    for s in range(table.starts[first], table.starts[stop]):
        starts[table.indices[s] + 2] += 1
    for f in range(2, len(starts)):
        starts[f] += starts[f - 1]
    for i in range(first, stop):
        scale, square = scale_of(table, i), 0.0
        for s in range(table.starts[i], table.starts[i + 1]):
            value, at = simd.read(table.values, s) * scale, starts[table.indices[s] + 1]
            index.rows[at], index.values[at], starts[table.indices[s] + 1] = i - first, value, at + 1
            square += value * value
        index.squares[i] = square


@helper
def _squared_between(table: Sparse, i: int, j: int) -> float:
    s, t, total = np.intp(table.starts[i]), np.intp(table.starts[j]), 0.0
    while s < table.starts[i + 1] or t < table.starts[j + 1]:
        f = table.indices[s] if s < table.starts[i + 1] else table.d
        g = table.indices[t] if t < table.starts[j + 1] else table.d
        gap = simd.read(table.values, s) * scale_of(table, i) if f <= g else 0.0
        gap -= simd.read(table.values, t) * scale_of(table, j) if g <= f else 0.0
        s, t, total = s + (f <= g), t + (g <= f), total + gap * gap
    return total


@helper
def _prefetch_columns(table: Sparse, j: int, index: Index, starts: Array) -> None:
    """Most are too short for the hardware's own prefetcher."""
    for s in range(table.starts[j], table.starts[j + 1]):
        start = starts[table.indices[s]]
        for at in range(start, min(starts[table.indices[s] + 1], start + _PREFETCHED), 16):
            simd.prefetch(index.rows, at)
            simd.prefetch(index.values, at)
            simd.prefetch(index.values, at + 8)


@kernel
def cover_by_columns(
    item: int, worker: int, table: Sparse, index: Index, nearest: NearestCosts, picks: Array, commit: bool, gains: Array
) -> None:
    """Add the rows ``picks`` to those chosen if ``commit``; else put what each would save in ``gains[item]``."""
    first, starts, dots = item * index.item_rows, index.starts[item], index.dots[worker]
    stop = min(first + index.item_rows, table.n)
    _prefetch_columns(table, picks[0], index, starts)
    for p in range(len(picks)):
        j, saved = picks[p], simd.full(LANES, 0.0)
        _prefetch_columns(table, picks[min(p + 1, len(picks) - 1)], index, starts)
        for s in range(table.starts[j], table.starts[j + 1]):
            value, f = simd.read(table.values, s) * scale_of(table, j), table.indices[s]
            for at in range(starts[f], starts[f + 1]):
                dots[index.rows[at]] += value * index.values[at]
        for i in range(first, stop, LANES):
            squares, current = simd.load(index.squares, i, LANES) + index.squares[j], simd.load(nearest.costs, i, LANES)
            costs, error = simd.fma(simd.load(dots, i - first, LANES), -2, squares), squares * index.rounding
            simd.store(dots, i - first, simd.full(LANES, 0.0))
            unsure = simd.bits(costs * _TRUSTED_ERROR <= error)
            if unsure:
                unsure &= simd.bits(costs - error < current) & ((1 << min(LANES, stop - i)) - 1)
                costs = simd.where(costs * _TRUSTED_ERROR <= error, np.inf, costs)
            while unsure:
                lane = simd.lowest_bit(unsure)
                costs = simd.where(simd.lane_numbers(LANES) == lane, _squared_between(table, i + lane, j), costs)
                unsure &= unsure - 1
            costs = simd.minimum(costs, current)
            if commit:
                simd.store(nearest.costs, i, costs)
            else:
                saved = simd.fma(current - costs, simd.load(nearest.weights, i, LANES), saved)
        gains[item, p] = simd.sum_lanes(saved)
    for node in range(first // NODE_ROWS, (stop + NODE_ROWS - 1) // NODE_ROWS if commit else 0):
        refresh_all(node, worker, nearest)


class _Search(NamedTuple):
    team: Team
    table: Sparse
    inverted: Index
    nearest: NearestCosts
    stride: int


@helper
def _draw(search: _Search, greedy: Greedy, step: int) -> None:
    draw_rows(0, 0, search.nearest, greedy.uniforms[step], greedy.running, greedy.drawn)


@helper
def _cover(search: _Search, greedy: Greedy, best: int) -> int:
    team, table, index, nearest, stride = search
    picks = simd.span(greedy.drawn, max(best, 0), len(greedy.drawn) if best < 0 else 1)
    share(team, len(greedy.gains), stride, cover_by_columns, table, index, nearest, picks, best >= 0, greedy.gains)
    return len(greedy.gains)


@kernel
def _add_best_rows(
    part: int, worker: int, team: Team, table: Sparse, index: Index, nearest: NearestCosts, greedy: Greedy, stride: int
) -> None:
    take_greedy_steps(_draw, _cover, _Search(team, table, index, nearest, stride), greedy)


class InvertedCoverage(GreedyCoverage):
    """Euclidean costs. Each item has at least as many values as there are columns, so that ``starts`` stays small."""

    def __init__(self, table: Sparse, compiled: CompiledMetric) -> None:
        super().__init__(table, Layout(table), compiled)
        (*_, n, d), width, count = table, row_width(table), len(table.values)
        size = NODE_ROWS * ceil_div(int(max(min(_ITEM_ROWS, n / _ITEMS), d / width, 1)), NODE_ROWS)
        self._table, self._n_items, self._row_cycles = table, ceil_div(n, size), 2 + width / 8
        rounding, n_workers = (np.diff(table.starts).max() + 4) * 2.0**-52, workers_for(n * (10 + 6 * width))
        self._index = Index(
            np.zeros((self._n_items, d + 2), table.starts.dtype),
            np.empty(count, np.uint32),
            np.empty(count),
            aligned(self._nearest.costs.shape, float, zeroed=True),
            aligned((min(n_workers, self._n_items), size), float, zeroed=True),
            size,
            float(rounding),
        )
        invert(self._n_items, n_workers, table, self._index)

    def _cycles(self, count: int) -> float:
        return self._table.n * count * self._row_cycles

    def _cover(self, indices: Indices, commit: bool) -> Floats:
        picks, index = np.array(row_indices(indices, self._table.n), np.intp), self._index
        gains = np.empty((self._n_items, len(picks)))
        cover_by_columns(len(gains), len(index.dots), self._table, index, self._nearest, picks, commit, gains)
        return np.add.reduce(gains)

    def _take_steps(self, greedy: Greedy, cycles: float) -> None:
        n_workers, stride = min(workers_for(cycles), len(self._index.dots)), stride_for(cycles / self._n_items)
        _add_best_rows.lead(n_workers, self._table, self._index, self._nearest, greedy, stride)
