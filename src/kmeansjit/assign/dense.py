"""The ``dense`` engine: float32 dot products, and the reference for rows whose best two centers are too close."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kmeansjit.assign.direct import direct_cycles
from kmeansjit.assign.engine import Engine, Job, Price
from kmeansjit.assign.layout import Layout
from kmeansjit.assign.panels import center_codes
from kmeansjit.assign.prices import PRICES
from kmeansjit.assign.quantize import FAR_ROW, LENGTH, SQUARE, TINY, UNIT, Codes, quantize_floats
from kmeansjit.assign.scaling import Scaling
from kmeansjit.assign.scorers import FLOATS
from kmeansjit.assign.tiles import Tiling, tile_at
from kmeansjit.compiler import LANES, Array, Lanes, helper, kernel, simd, stride_for, workers_for
from kmeansjit.compiler.buffers import aligned, ceil_div, padded_range, per_worker
from kmeansjit.contracts import Indices
from kmeansjit.costs import SQUARED, Centers, CompiledMetric, nearest_in_tile
from kmeansjit.data.table import NOTHING, Dense, scale_of

_PREFETCHED = 64
"""Features up to which the next tile arrives while the last is scored."""
_AHEAD = _PREFETCHED * LANES
WIDE_FEATURES = 48
"""From here on, a second bound that needs a root pays, and so do tiles of float16, which need it too."""
GRID = 4
"""Centers screened at a time."""
_squared_tile = SQUARED.of_tile


class Ambiguous(NamedTuple):
    """For each worker, a list of ``rows`` that the screen could not decide, and a float64 tile to gather them in.

    ``marks``, unless empty, records which tiles had such rows.
    """

    rows: Array
    tiles: Array
    everyone: Array
    marks: Array


class Screen(NamedTuple):
    """What a pass reads, and the ``labels`` that it writes. If ``only_marked``, it skips the tiles that had no
    ambiguous row last time."""

    table: Any
    tiling: Any
    centers: Centers
    codes: Codes
    ambiguous: Ambiguous
    only_marked: bool
    labels: Array


@kernel
def quantize_grid(part: int, worker: int, centers: Dense, scaling: Scaling, codes: Codes) -> None:
    """Float32 codes for ``screen_tiles``, in which each center's last word is half its square."""
    for j in range(centers.n):
        quantize_floats(centers, j, scaling, codes, j, codes.stats)
        codes.words[j, centers.d] = codes.stats[j, SQUARE] / 2


@helper
def _ranked(score: Lanes, place: int, best: Lanes, second: Lanes, places: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    places = simd.where(score < best, place, places)
    return simd.minimum(score, best), simd.minimum(simd.maximum(score, best), second), places


@helper
def _screen_tile(tiles: Array, t: int, codes: Codes, widest: float) -> tuple[Lanes, int]:
    """Labels by ``|z|^2 / 2 - y.z`` in float32, and a bit for each lane whose label is beyond doubt.

    Centers form a grid, ``GRID`` wide. The runner-up is in another row or column of it than the winner, so ranking
    the rows' and the columns' least scores finds both the winner and the second score.

    With ``g = (d + 6) * UNIT``, a score is within ``g * (2.5 |y|^2 + 1.5 D^2)`` of the truth, where
    ``D^2 = 2 * score + |y|^2`` is the squared distance. It is also within ``g * (|y| + widest) * widest``, where no
    center is longer than that; with many features, they are often much shorter than rows. Each test below is one such
    bound, taken for both scores.

    Float16 moves a row by at most ``2^-11 |y|``, and ``2^-25`` in each feature. That changes the difference of two
    scores by at most as much times the centers' distance, which is at most twice ``widest`` or twice the greater ``D``.
    """
    d, stride = tiles.shape[1], codes.words.shape[1]
    best = second = winner = simd.full(LANES, np.float32(np.inf))
    row = column = simd.full(LANES, np.int32(0))
    square = simd.full_like(best, 0)
    columns = simd.full_like(simd.broadcast(codes.words, simd.spaced(0, 0, GRID), LANES), np.inf)
    for j in range(0, len(codes.words), GRID):
        scores = simd.broadcast(codes.words, simd.spaced(j * stride + d, stride, GRID), LANES)
        for f in range(0 if j else d):  # alone, the squares would wait for each other as long as this takes
            y = simd.load(tiles, (t * d + f) * LANES, LANES)
            scores = simd.fms(y, simd.broadcast(codes.words, simd.spaced(f, stride, GRID), LANES), scores)
            square = simd.fma(y, y, square)
            simd.prefetch(tiles, (t * d + f) * LANES + _AHEAD)
        for f in range(d if j else 0):
            z = simd.broadcast(codes.words, simd.spaced(j * stride + f, stride, GRID), LANES)
            scores = simd.fms(simd.load(tiles, (t * d + f) * LANES, LANES), z, scores)
        columns = simd.minimum(scores, columns)
        best, second, row = _ranked(simd.least_layer(scores), j, best, second, row)
    for j in range(GRID):
        winner, second, column = _ranked(simd.first_layer(columns), j, winner, second, column)
        columns = simd.rotated(columns)
    error = (d + 6) * UNIT
    doubt, blur, length = simd.fma(square, 9 * error, TINY), simd.full_like(square, 0), square
    if widest:
        length = simd.root(square)
    if simd.item_size(tiles) == 2:
        farther = simd.root(simd.maximum(simd.fma(second, 2, square), 0) + doubt)
        blur = simd.fma(length, 2.0**-11, np.sqrt(d) * 2.0**-25) * simd.minimum(farther, widest) * (2.02 + 8 * error)
    clear = simd.bits(doubt + blur < second * (1 - 6 * error) - best)
    if widest:
        doubt = simd.fma(length + widest, 2.1 * error * widest, simd.fma(square, error * 2.0**-24, TINY))
        clear |= simd.bits(doubt + blur < second - best)
    return row + column, clear & simd.bits(square < FAR_ROW) & simd.bits(best < FAR_ROW)


@helper
def _decide_exactly(
    table: Dense, centers: Centers, ambiguous: Ambiguous, worker: int, count: int, labels: Array
) -> None:
    """Label the listed rows by the reference."""
    for lane in range(count):
        i = ambiguous.rows[worker, lane]
        for f in range(table.d):
            ambiguous.tiles[worker, f, lane] = simd.read(table.values, i * table.d + f) * scale_of(table, i)
    k = len(centers.values)
    nearest, _ = nearest_in_tile(_squared_tile, ambiguous.tiles, worker, centers, ambiguous.everyone, k)
    for lane in range(count):
        labels[ambiguous.rows[worker, lane]] = simd.lane_of(nearest, lane)


@helper
def screen_stretch(screen: Screen, worker: int, start: int, stop: int) -> int:
    """Euclidean labels for these tiles. Ambiguous rows take the reference, and it returns their number."""
    (table, tiling, centers, codes, ambiguous, only_marked, labels), n_exact, n_listed, widest = screen, 0, 0, 0.0
    for j in range(len(centers.values) if table.d >= WIDE_FEATURES else 0):
        widest = max(widest, codes.stats[j, LENGTH] + 1e-15)
    for tile in range(start, stop):
        first, unsure = tile * LANES, 0
        if not only_marked or ambiguous.marks[tile]:
            nearest, clear = _screen_tile(tiling.tiles, tile_at(tiling, table, worker, tile), codes, widest)
            count = min(table.n - first, LANES)
            simd.store_first(labels, first, count, nearest)
            unsure = ~clear & ((1 << count) - 1)
        if len(ambiguous.marks):
            ambiguous.marks[tile] = unsure != 0
        n_exact += simd.count_bits(unsure)
        while unsure or (n_listed and tile == stop - 1):
            if unsure:
                ambiguous.rows[worker, n_listed] = first + simd.lowest_bit(unsure)
                unsure &= unsure - 1
                n_listed += 1
            if n_listed == LANES or (not unsure and tile == stop - 1):
                _decide_exactly(table, centers, ambiguous, worker, n_listed, labels)
                n_listed = 0
    return n_exact


@kernel
def screen_tiles(part: int, worker: int, screen: Screen, part_tiles: int, exact: Array) -> None:
    """Any ``exact[part]`` counts the ambiguous rows."""
    stop = min((part + 1) * part_tiles, (screen.table.n + LANES - 1) // LANES)
    n_exact = screen_stretch(screen, worker, part * part_tiles, stop)
    if len(exact):
        exact[part] = n_exact


def dense_cycles(d: int, k: int) -> float:
    reading = PRICES.label_row + d * (PRICES.dense_near_value if d <= _PREFETCHED else PRICES.dense_far_value)
    return reading + (k + GRID) * (d + 1) * PRICES.dense_tile_value / LANES


def ambiguous_cycles(d: int, k: int, share: float) -> float:
    return share * (PRICES.dense_exact_value * d + direct_cycles(d, k))


class DenseEngine(Engine):
    tile_dtype: np.dtype[Any] = np.dtype(np.float32)
    _last, _renumbered = NOTHING, False

    @staticmethod
    def keeps_tiles(rows: Layout) -> bool:
        return rows.keeps_floats

    @classmethod
    def unambiguous_price(cls, job: Job) -> Price:
        d, kept = job.d, cls.keeps_tiles(job.rows)
        set_up = job.call * (0.5 if job.rows.parent else 1.5) + d * (PRICES.dense_pack_value if kept else 1)
        return Price(set_up, job.call / 4 + dense_cycles(d, job.k) + (0 if kept else 4 + d))

    @classmethod
    def price(cls, job: Job) -> Price | None:
        if job.call > direct_cycles(job.d, job.k):
            return None
        set_up, each = cls.unambiguous_price(job)
        return Price(set_up, each + ambiguous_cycles(job.d, job.k, job.counted.get(cls, 0)))

    def __init__(self, layout: Layout, compiled: CompiledMetric, k: int) -> None:
        super().__init__(layout, compiled, k)
        self._n_tiles, cycles = ceil_div(self.table.n, LANES), LANES * dense_cycles(self.table.d, k)
        self._n_workers = n_workers = workers_for(self._n_tiles * cycles)
        self._part_tiles = max(stride_for(cycles), 32)
        rows, tiles = per_worker(n_workers, (LANES,), np.intp), aligned((n_workers, self.table.d, LANES), float, True)
        self._ambiguous = Ambiguous(rows, tiles, padded_range(k), np.empty(self._n_tiles * layout.repeated, bool))
        self._codes = center_codes(FLOATS, ceil_div(k, GRID) * GRID, self.table.d)
        self._codes.words[k:, -1] = np.inf

    def assign(self, centers: Centers, runner: Callable[[Screen, int], Any] | None = None) -> None:
        """The ``runner`` may run the pass on so many workers, with work of its own, and count the ambiguous rows."""
        layout, n_workers, kept = self.layout, self._n_workers, self.keeps_tiles(self.layout)
        fresh, shape = (
            type(self) not in layout.forms or not kept,
            (self._n_tiles if kept else n_workers, self.table.d, LANES),
        )
        tiles = layout.form(type(self), lambda: aligned(shape, self.tile_dtype))
        quantize_grid(1, 1, Dense(centers.values, NOTHING, NOTHING, *centers.values.shape), layout.scaling, self._codes)
        same = self._renumbered and not (fresh and kept) and np.array_equal(centers.values, self._last)
        self._last, self._renumbered = centers.values, False
        tiling = Tiling(tiles, layout.scaling, fresh, kept)
        screen = Screen(self.table, tiling, centers, self._codes, self._ambiguous, same, self.labels)
        if runner is None or (exact := runner(screen, n_workers)) is None:
            exact = np.empty(ceil_div(self._n_tiles, self._part_tiles), np.intp)
            screen_tiles(len(exact), n_workers, screen, self._part_tiles, exact)
        self._exact = exact

    def revise(self, job: Job, age: int) -> None:
        job.counted[type(self)] = int(self._exact.sum()) / self.table.n

    def renumber(self, order: Indices, rank: Indices) -> None:
        """Only ties can go another way."""
        self._renumbered, self._last = True, self._last[order]
