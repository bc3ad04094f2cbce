"""The reference cost of a row to a center, which defines every label, and the kernels that use nothing else.

Squared Euclidean distance is summed in float64 without fused operations: feature ``f`` goes to partial sum
``f % CHUNK``, and the partial sums are added in order. A plugin's terms are folded in feature order, in the
centers' dtype. Each cost has a form for one row and a form for a tile, which give the same bits.
"""

from typing import NamedTuple

import numpy as np

from kmeansjit.kernels import simd
from kmeansjit.kernels.jit import Array, Lanes, Op, helper, kernel
from kmeansjit.kernels.simd import LANES
from kmeansjit.kernels.table import CHUNK, Centers, Dense, Table, load_chunk, row_chunk, scale_of


class Cost(NamedTuple):
    """``of_row(table, i, centers, j)``, and ``of_tile(tiles, t, centers, picks, p)``.

    The second scores tile ``t`` of (tiles, d, LANES) against ``picks[p:]``, as many as its result has layers.
    """

    of_row: Op
    of_tile: Op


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


@helper
def nearest_center(cost: Op, table: Table, i: int, centers: Centers) -> int:
    """The first center of least cost; -1 if none is finite, or one is NaN."""
    label, least = -1, np.inf
    for j in range(len(centers.values)):
        value = cost(table, i, centers, j)
        if value != value:
            return -1
        if value < least:
            label, least = j, value
    return label


@kernel
def label_rows(cost: Op, part: int, worker: int, table: Table, centers: Centers, part_rows: int, labels: Array) -> None:
    for i in range(part * part_rows, min((part + 1) * part_rows, table.n)):
        labels[i] = nearest_center(cost, table, i, centers)


@kernel
def cost_rows(
    cost: Op, part: int, worker: int, table: Table, centers: Centers, labels: Array, part_rows: int, out: Array
) -> None:
    """``out[i]`` becomes the cost of row ``i`` to center ``labels[i]``."""
    for i in range(part * part_rows, min((part + 1) * part_rows, table.n)):
        out[i] = cost(table, i, centers, labels[i])


@kernel
def descend_tree(
    cost: Op, part: int, worker: int, table: Table, centers: Centers, children: Array, part_rows: int, nodes: Array
) -> None:
    """``nodes[i]`` becomes the leaf that row ``i`` reaches, or -1. Rows go level by level, so their work overlaps."""
    start, stop = part * part_rows, min((part + 1) * part_rows, table.n)
    for i in range(start, stop):
        nodes[i] = 0
    descending = True
    while descending:
        descending = False
        for i in range(start, stop):
            if nodes[i] >= 0 and children[nodes[i], 0] >= 0:
                left = children[nodes[i], 0]
                first, second = cost(table, i, centers, left), cost(table, i, centers, left + 1)
                nodes[i] = left + (second < first) if first + second < np.inf else -1
                descending = True
