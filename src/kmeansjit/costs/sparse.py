"""Squared distances from sparse rows, in float64 and in time proportional to the values that a row stores.

The features that a row lacks cost the center's squared norm, less its squares at the features that the row has. Beside
a large column, such as a year, that subtraction would lose the digits. So each square is split into a coarse part,
whose sums are exact, and a small rest (Rump, Ogita and Oishi, "Accurate Floating-Point Summation", 2008).
"""

import numpy as np

from kmeansjit.compiler import LANES, Array, Lanes, helper, kernel, overloaded, simd
from kmeansjit.costs.reference import SQUARED, Centers, Cost
from kmeansjit.data.table import CHUNK, Sparse, load_chunk, scale_of

NORM_PARTS = 5
NORM, SPLITTER, COARSE, FINE, NONZERO = range(NORM_PARTS)
"""Rows of ``Centers.norms``. Adding and subtracting the splitter leaves a square's coarse part."""


@kernel
def measure_norms(j: int, worker: int, centers: Array, norms: Array) -> None:
    d = centers.shape[1]
    total = coarse = fine = nonzero = simd.full(CHUNK, 0.0)
    for f in range(0, d, CHUNK):
        values = simd.convert(load_chunk(centers, j * d + f, d - f), np.float64)
        total = simd.fma(values, values, total)
    splitter = 2 * simd.sum_lanes(total)
    for f in range(0, d, CHUNK):
        values = simd.convert(load_chunk(centers, j * d + f, d - f), np.float64)
        high = (values * values + splitter) - splitter
        coarse, fine = coarse + high, fine + (values * values - high)
        nonzero = simd.where(values != 0, nonzero + 1, nonzero)
    norms[COARSE, j], norms[FINE, j] = simd.sum_lanes(coarse), simd.sum_lanes(fine)
    norms[NORM, j], norms[SPLITTER, j] = norms[COARSE, j] + norms[FINE, j], splitter
    norms[NONZERO, j] = simd.sum_lanes(nonzero)


@helper
def _unstored_cost(table: Sparse, i: int, centers: Centers, j: int, stored: float) -> float:
    """Center ``j``'s squares at the features that row ``i`` lacks, accurate beside ``stored``."""
    norms, start, stop = centers.norms, table.starts[i], table.starts[i + 1]
    coarse, fine, nonzero = norms[COARSE, j], norms[FINE, j], norms[NONZERO, j]
    for s in range(start, stop):
        value = np.float64(centers.values[j, table.indices[s]])
        high = (value * value + norms[SPLITTER, j]) - norms[SPLITTER, j]
        coarse, fine, nonzero = coarse - high, fine - (value * value - high), nonzero - (value != 0)
    if nonzero == 0:
        return 0.0
    if stored + (coarse + fine) >= norms[NORM, j] * 2.0**-68:
        return coarse + fine
    rest, s = 0.0, start + 0
    for f in range(table.d):
        if s < stop and table.indices[s] == f:
            s += 1
        else:
            rest += np.float64(centers.values[j, f]) ** 2
    return rest


@helper
def squared_sparse(table: Sparse, i: int, centers: Centers, j: int) -> float:
    """The reference cost of a sparse row."""
    scale, stored, covered = scale_of(table, i), 0.0, 0.0
    if scale == 0:
        return 2.0  # a row with no direction is at right angles to every center
    for s in range(table.starts[i], table.starts[i + 1]):
        center = np.float64(centers.values[j, table.indices[s]])
        gap = simd.read(table.values, s) * scale - center
        stored += gap * gap
        covered += center * center
    rest = centers.norms[NORM, j] - covered
    if stored + rest < centers.norms[NORM, j] * 2.0**-10:
        rest = _unstored_cost(table, i, centers, j, stored)
    return stored + rest


@helper
def _squared_lanes(table: Sparse, t: int, centers: Centers, picks: Array, p: int) -> Lanes:
    """Sparse rows are their own tiles. Lanes past the table's end repeat its last row."""
    costs = simd.full(LANES, 0.0)
    for lane in range(LANES):
        cost = squared_sparse(table, min(t * LANES + lane, table.n - 1), centers, picks[p])
        costs = simd.where(simd.lane_numbers(LANES) == lane, cost, costs)
    return costs


SQUARED_ANY = Cost(
    overloaded(SQUARED.of_row, Sparse, squared_sparse), overloaded(SQUARED.of_tile, Sparse, _squared_lanes)
)
"""The Euclidean reference for dense and sparse rows alike."""


@helper
def expanded_costs(table: Sparse, i: int, panels: Array, norms: Array, p: int) -> tuple[Lanes, Lanes]:
    """``|x|^2 + |c|^2 - 2 x.c`` for the centers in panel ``p`` of (panels, d, LANES), and ``|x|^2 + |c|^2``."""
    scale, square, dots = scale_of(table, i), 0.0, simd.full(LANES, 0.0)
    for s in range(table.starts[i], table.starts[i + 1]):
        x = simd.read(table.values, s) * scale
        centers = simd.load(panels, (p * table.d + table.indices[s]) * LANES, LANES)
        dots = simd.fma(simd.convert(centers, np.float64), x, dots)
        square += x * x
    squares = simd.load(norms, p * LANES, LANES) + square
    return simd.fma(dots, -2, squares), squares
