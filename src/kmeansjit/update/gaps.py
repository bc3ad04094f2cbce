"""Means of rows with gaps: each feature's is over the rows that have it."""

import numpy as np

from kmeansjit.compiler import LANES, Array, kernel, simd
from kmeansjit.compiler.buffers import aligned, ceil_div, frozen
from kmeansjit.contracts import Floats, Indices
from kmeansjit.data.table import Dense, weight_of
from kmeansjit.update.sums import rows_in_part

_WIDE = LANES // 4
"""Float64 values in one register."""


@kernel
def _sum_present(
    part: int, worker: int, table: Dense, labels: Array, fills: Array, centers: Array, part_rows: int, sums: Array
) -> None:
    """``sums`` (parts, k, 2, width) comes as zeros, and gains weighted gaps from the centers, and then weights."""
    (k, width), d = centers.shape, table.d
    for i in range(part * part_rows, min((part + 1) * part_rows, table.n)):
        j, weight = labels[i], simd.full(_WIDE, weight_of(table, i))
        at, room = (part * k + j) * 2 * width, (table.n - i) * d >= width
        for f in range(0, d if j >= 0 else 0, _WIDE):
            x = (
                simd.load(table.values, i * d + f, _WIDE)
                if room
                else simd.load_first(table.values, i * d + f, d - f, _WIDE)
            )
            own = simd.where(x == simd.load(fills, f, _WIDE), 0, weight)
            gap = x - simd.load(centers, j * width + f, _WIDE)
            simd.store(sums, at + f, simd.fma(gap, own, simd.load(sums, at + f, _WIDE)))
            simd.store(sums, at + width + f, own + simd.load(sums, at + width + f, _WIDE))


def present_means(table: Dense, labels: Indices, fills: Floats, centers: Floats) -> Floats:
    """For float64 rows, in which ``fills`` mark gaps. A feature that none of a cluster's rows has stays as it is."""
    (k, d), width = centers.shape, ceil_div(table.d, _WIDE) * _WIDE
    padded, part_rows = np.zeros((k + 1, width)), rows_in_part(table.n, d, 2 * k * width)
    padded[:k, :d], padded[k, :d] = centers, fills
    sums = aligned((ceil_div(table.n, part_rows), k, 2, width), float, zeroed=True)
    _sum_present.each(len(sums), part_rows * (8 + 2 * d), table, labels, padded[k], frozen(padded[:k]), part_rows, sums)
    gaps, weights = np.add.reduce(sums).swapaxes(0, 1)[..., :d]
    return centers + gaps / np.where(weights > 0, weights, 1)
