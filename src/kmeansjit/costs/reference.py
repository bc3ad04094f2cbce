"""The reference cost of a row to a center, which defines every label, and the kernels that use nothing else.

Squared Euclidean distance is summed in float64 without fused operations: feature ``f`` goes to partial sum
``f % CHUNK``, and the partial sums are added in order. A plugin's terms are folded in feature order, in the
centers' dtype. Each cost has a form for one row and a form for a tile, which give the same bits.
"""

from typing import NamedTuple

import numpy as np

from kmeansjit.compiler import LANES, Array, Lanes, Op, helper, kernel, simd
from kmeansjit.data.table import CHUNK, Dense, Table, load_chunk, row_chunk, scale_of


class Cost(NamedTuple):
    """``of_row(table, i, centers, j)``, and ``of_tile(tiles, t, centers, picks, p)``.

    The second scores tile ``t`` of (tiles, d, LANES) against ``picks[p:]``, as many as its result has layers.
    """

    of_row: Op
    of_tile: Op


class Centers(NamedTuple):
    """``values`` is (k, d). ``norms`` are for sparse rows, and ``params`` are a metric's own, by feature."""

    values: Array
    norms: Array
    params: Array


@helper
def _squared_row(table: Dense, i: int, centers: Centers, j: int) -> float:
    d = table.d
    if d <= 4:
        total = 0.0
        for f in range(d):
            gap = simd.read(table.values, i * d + f) * scale_of(table, i) - centers.values[j, f]
            total += gap * gap
        return total
    sums = simd.full(CHUNK, 0.0)
    for f in range(0, d, CHUNK):
        gaps = row_chunk(table, i, f) - load_chunk(centers.values, j * d + f, d - f)
        sums = sums + gaps * gaps
    return simd.sum_in_order(sums)


@helper
def _squared_gaps(tiles: Array, t: int, centers: Centers, j: int, f: int) -> Lanes:
    gaps = simd.convert(simd.load(tiles, (t * tiles.shape[1] + f) * LANES, LANES), np.float64) - centers.values[j, f]
    return gaps * gaps


@helper
def _squared_tile(tiles: Array, t: int, centers: Centers, picks: Array, p: int) -> Lanes:
    d, j, total = tiles.shape[1], picks[p], simd.full(LANES, 0.0)
    if d <= CHUNK:
        for f in range(d):
            total = total + _squared_gaps(tiles, t, centers, j, f)
        return total
    for first in range(CHUNK):
        partial = simd.full(LANES, 0.0)
        for f in range(first, d, CHUNK):
            partial = partial + _squared_gaps(tiles, t, centers, j, f)
        total = total + partial
    return total


SQUARED = Cost(_squared_row, _squared_tile)


@kernel
def cost_rows(cost: Op, i: int, worker: int, table: Table, centers: Centers, labels: Array, out: Array) -> None:
    """``out[i]`` becomes the cost of row ``i`` to center ``labels[i]``."""
    out[i] = cost(table, i, centers, labels[i])


@kernel
def sum_squares(part: int, worker: int, table: Dense, centers: Centers, labels: Array, size: int, out: Array) -> None:
    """``out[part]`` becomes the summed squared distances of ``size`` unweighted rows, in whatever order is quickest."""
    d, sums = table.d, simd.full(CHUNK, 0.0)
    for i in range(part * size, min((part + 1) * size, table.n)):
        for f in range(0, d, CHUNK):
            gaps = row_chunk(table, i, f) - load_chunk(centers.values, labels[i] * d + f, d - f)
            sums = simd.fma(gaps, gaps, sums)
    out[part] = simd.sum_lanes(sums)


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
