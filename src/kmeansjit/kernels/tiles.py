"""Tiles: ``LANES`` rows turned on their side, so that one vector holds one feature of each, and scans over them."""

from typing import NamedTuple

import numpy as np

from kmeansjit.kernels import simd
from kmeansjit.kernels.codes import FAR_ROW, SQUARE, TINY, UNIT, Codes, Frame, encode_floats
from kmeansjit.kernels.jit import Array, Lanes, Op, helper, kernel
from kmeansjit.kernels.reference import SQUARED
from kmeansjit.kernels.simd import LANES
from kmeansjit.kernels.table import Centers, Dense, scale_of

GRID = 4
"""Centers screened at a time."""
_SIDE = 8
"""Rows and features transposed at a time."""

_squared_tile = SQUARED.of_tile


class Tiling(NamedTuple):
    """``tiles`` is (tiles, d, LANES), in ``frame``; a part of a job is ``part_tiles`` of them.

    If ``fresh``, each part is packed before use. If not ``kept``, ``tiles`` holds only one part for each worker.
    """

    tiles: Array
    frame: Frame
    part_tiles: int
    fresh: bool
    kept: bool


class Doubts(NamedTuple):
    """For each worker, a list of ``rows`` that the screen could not settle, and a float64 tile to gather them in.

    ``marks``, unless empty, records which tiles had such rows.
    """

    rows: Array
    tiles: Array
    everyone: Array
    marks: Array


@helper
def pack_tile(table: Dense, first: int, frame: Frame, tiles: Array, t: int) -> None:
    """Tile ``t`` takes the rows from ``first`` on. Lanes past the table's end repeat its last row."""
    d = tiles.shape[1]
    if (first + LANES - 1) * table.d + d + _SIDE > table.n * table.d:  # vector loads would pass the end
        for lane in range(LANES):
            i = min(first + lane, table.n - 1)
            for f in range(d):
                value = simd.read(table.values, i * table.d + f) * scale_of(table, i)
                simd.write(tiles, (t * d + f) * LANES + lane, (value - frame.shift[f]) * frame.scale)
        return
    for start in range(0, d, _SIDE):
        for lane in range(0, LANES, _SIDE):
            rows = simd.load(table.values, simd.spaced((first + lane) * table.d + start, table.d, _SIDE), _SIDE)
            columns = simd.transpose(rows)
            scales = simd.load(table.scales, first + lane, _SIDE) if len(table.scales) else simd.full(_SIDE, 1.0)
            for f in range(start, min(start + _SIDE, d)):
                column, columns = simd.convert(simd.first_layer(columns), np.float64) * scales, simd.rotated(columns)
                simd.store(tiles, (t * d + f) * LANES + lane, (column - frame.shift[f]) * frame.scale)


@helper
def _tile_at(table: Dense, tiling: Tiling, worker: int, tile: int) -> int:
    """Where a tile is stored, packing it first if need be."""
    t = tile if tiling.kept else worker
    if tiling.fresh:
        pack_tile(table, tile * LANES, tiling.frame, tiling.tiles, t)
    return t


@helper
def _tiles_of(table: Dense, tiling: Tiling, part: int) -> tuple[int, int]:
    return part * tiling.part_tiles, min((part + 1) * tiling.part_tiles, (table.n + LANES - 1) // LANES)


@kernel
def pack_tiles(part: int, worker: int, table: Dense, tiling: Tiling) -> None:
    start, stop = _tiles_of(table, tiling, part)
    for tile in range(start, stop):
        _tile_at(table, tiling, worker, tile)


@helper
def nearest_in_tile(cost: Op, tiles: Array, t: int, centers: Centers, picks: Array, count: int) -> tuple[Lanes, Lanes]:
    """Each lane's first nearest of ``picks[:count]``, and its cost.

    The label is -1 where no cost is finite or one is NaN. ``picks`` has ``STRIP`` valid entries to spare.
    """
    least = simd.convert(simd.full(LANES, np.inf), centers.values)
    total, labels = simd.full_like(least, 0), simd.full(LANES, np.int32(-1))
    p = 0
    while p < count:
        costs = cost(tiles, t, centers, picks, p)
        for _ in range(min(simd.depth_of(costs), count - p)):
            one, costs = simd.first_layer(costs), simd.rotated(costs)
            labels = simd.where(one < least, picks[p], labels)
            least, total = simd.minimum(one, least), total + one
            p += 1
    return simd.where(total != total, -1, labels), least


@kernel
def label_tiles(
    cost: Op,
    part: int,
    worker: int,
    table: Dense,
    tiling: Tiling,
    centers: Centers,
    picks: Array,
    labels: Array,
    costs: Array,
) -> None:
    """Labels by the reference cost. ``costs`` gets each row's lowest, unless it is empty."""
    start, stop = _tiles_of(table, tiling, part)
    for tile in range(start, stop):
        t, first = _tile_at(table, tiling, worker, tile), tile * LANES
        nearest, least = nearest_in_tile(cost, tiling.tiles, t, centers, picks, len(centers.values))
        count = min(table.n - first, LANES)
        simd.store_first(labels, first, count, nearest)
        if costs.size:
            simd.store_first(costs, first, count, least)


@kernel
def encode_grid(part: int, worker: int, centers: Dense, frame: Frame, codes: Codes) -> None:
    """Float32 codes for ``screen_tiles``, in which each center's last word is half its square."""
    for j in range(centers.n):
        encode_floats(centers, j, frame, codes, j, codes.facts)
        codes.words[j, centers.d] = codes.facts[j, SQUARE] / 2


@helper
def _ranked(score: Lanes, place: int, best: Lanes, second: Lanes, places: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    places = simd.where(score < best, place, places)
    return simd.minimum(score, best), simd.minimum(simd.maximum(score, best), second), places


@helper
def _screen_tile(tiles: Array, t: int, codes: Codes) -> tuple[Lanes, int]:
    """Labels by ``|z|^2 / 2 - y.z`` in float32, and a bit for each lane whose label is beyond doubt.

    Centers form a grid, ``GRID`` wide. Any rival is in another row or column of it than the winner, so ranking
    the rows' and the columns' least scores finds both the winner and the second score.

    With ``g = (d + 6) * UNIT``, a score is within ``g * (2.5 |y|^2 + 1.5 D^2)`` of the truth, where
    ``D^2 = 2 * score + |y|^2`` is the squared distance. The test below is that bound, taken for both scores.
    """
    d, stride = tiles.shape[1], codes.words.shape[1]
    best = second = winner = simd.full(LANES, np.float32(np.inf))
    row = column = simd.full(LANES, np.int32(0))
    square, columns = (
        simd.full_like(best, 0),
        simd.full_like(simd.broadcast(codes.words, simd.spaced(0, 0, GRID), LANES), np.inf),
    )
    for f in range(d):
        y = simd.load(tiles, (t * d + f) * LANES, LANES)
        square = simd.fma(y, y, square)
    for j in range(0, len(codes.words), GRID):
        scores = simd.broadcast(codes.words, simd.spaced(j * stride + d, stride, GRID), LANES)
        for f in range(d):
            z = simd.broadcast(codes.words, simd.spaced(j * stride + f, stride, GRID), LANES)
            scores = simd.fms(simd.load(tiles, (t * d + f) * LANES, LANES), z, scores)
        columns = simd.minimum(scores, columns)
        best, second, row = _ranked(simd.least_layer(scores), j, best, second, row)
    for j in range(GRID):
        winner, second, column = _ranked(simd.first_layer(columns), j, winner, second, column)
        columns = simd.rotated(columns)
    error = (d + 6) * UNIT
    clear = simd.bits(simd.fma(square, 9 * error, TINY) < second * (1 - 6 * error) - best)
    return row + column, clear & simd.bits(square < FAR_ROW) & simd.bits(best < FAR_ROW)


@helper
def _settle(table: Dense, centers: Centers, doubts: Doubts, worker: int, count: int, labels: Array) -> None:
    """Label the listed rows by the reference."""
    for lane in range(count):
        i = doubts.rows[worker, lane]
        for f in range(table.d):
            doubts.tiles[worker, f, lane] = simd.read(table.values, i * table.d + f) * scale_of(table, i)
    nearest = nearest_in_tile(_squared_tile, doubts.tiles, worker, centers, doubts.everyone, len(centers.values))[0]
    for lane in range(count):
        labels[doubts.rows[worker, lane]] = simd.lane_of(nearest, lane)


@kernel
def screen_tiles(
    part: int,
    worker: int,
    table: Dense,
    tiling: Tiling,
    centers: Centers,
    codes: Codes,
    doubts: Doubts,
    only_marked: bool,
    labels: Array,
    settled: Array,
) -> None:
    """Euclidean labels from float32 tiles. Doubtful rows take the reference; ``settled[part]`` counts them.

    If ``only_marked``, tiles that had none last time are skipped.
    """
    start, stop = _tiles_of(table, tiling, part)
    n_settled = n_listed = 0
    for tile in range(start, stop):
        first, doubtful = tile * LANES, 0
        if not only_marked or doubts.marks[tile]:
            nearest, clear = _screen_tile(tiling.tiles, _tile_at(table, tiling, worker, tile), codes)
            count = min(table.n - first, LANES)
            simd.store_first(labels, first, count, nearest)
            doubtful = ~clear & ((1 << count) - 1)
        if len(doubts.marks):
            doubts.marks[tile] = doubtful != 0
        n_settled += simd.count_bits(doubtful)
        while doubtful or (n_listed and tile == stop - 1):
            if doubtful:
                doubts.rows[worker, n_listed] = first + simd.lowest_bit(doubtful)
                doubtful &= doubtful - 1
                n_listed += 1
            if n_listed == LANES or (not doubtful and tile == stop - 1):
                _settle(table, centers, doubts, worker, n_listed, labels)
                n_listed = 0
    settled[part] = n_settled
