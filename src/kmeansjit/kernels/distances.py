"""The distance from every row to every center, accurate to the output's dtype."""

import numpy as np

from kmeansjit.kernels import simd
from kmeansjit.kernels.codes import TINY, Codes
from kmeansjit.kernels.jit import Array, Lanes, Op, helper, kernel
from kmeansjit.kernels.scorers import LARGEST_FLOOR, Panels, Strip
from kmeansjit.kernels.simd import LANES, STRIP
from kmeansjit.kernels.sparse import expanded_costs
from kmeansjit.kernels.table import CHUNK, Centers, Sparse, Table, load_chunk, scale_of

BLOCK = 64
"""Rows at a time: few enough that their output lines stay cached from one panel to the next."""


@helper
def unknown_scores(table: Table, codes: Codes, strip: Strip, panels: Panels, p: int, out: Array) -> Lanes:
    """Zeros, which send every pair to the reference."""
    return simd.full_like(simd.load(out, simd.spaced(0, LANES, STRIP), LANES), 0)


@helper
def squared_sparse_scores(table: Sparse, codes: Codes, strip: Strip, panels: Panels, p: int, out: Array) -> Lanes:
    """From float64 dot products and the squared norms in ``panels.params``; 0 where that loses digits."""
    for t in range(strip.size):
        i = strip.first + strip.picks[strip.at + t]
        costs, squares = expanded_costs(table, i, panels.words, panels.params, p)
        simd.store(out, t * LANES, simd.where(costs < squares * (2.0**-10 if scale_of(table, i) else 2.0), 0, costs))
    return simd.load(out, simd.spaced(0, LANES, STRIP), LANES)


@kernel
def measure_blocks(
    encode: Op,
    score: Op,
    to_distance: Op,
    cost: Op,
    part: int,
    worker: int,
    table: Table,
    codes: Codes,
    centers: Centers,
    panels: Panels,
    everyone: Array,
    raw: Array,
    out: Array,
    failed: Array,
) -> None:
    """``out[i, j]`` becomes a distance. Costs near the ends of float32's range are taken again by the reference.

    ``failed[0]`` becomes a row whose distance is NaN or negative, if there is one.
    """
    first, base, k, mine = part * BLOCK, worker * BLOCK, out.shape[1], raw[worker]
    size = min(BLOCK, table.n - first)
    for r in range(size):
        encode(table, first + r, panels.frame, codes, base + r, mine)
    for p in range(len(panels.words)):
        width = min(LANES, k - p * LANES)
        for at in range(0, size, STRIP):
            strip = Strip(first + at, base + at, everyone, 0, min(STRIP, size - at))
            simd.store(mine, 0, score(table, codes, strip, panels, p, mine))
            for t in range(strip.size):
                i, costs = strip.first + t, simd.load(mine, t * LANES, LANES)
                distances = to_distance(costs, centers.params)
                simd.store_first(out, i * k + p * LANES, width, distances)
                sound = simd.bits(costs > TINY) & simd.bits(costs < LARGEST_FLOOR) & simd.bits(distances >= 0)
                doubtful = ~sound & ((1 << width) - 1)
                while doubtful:
                    j = p * LANES + simd.lowest_bit(doubtful)
                    out[i, j] = to_distance(cost(table, i, centers, j), centers.params)
                    doubtful &= doubtful - 1
                    if not out[i, j] >= 0:
                        failed[0] = i


@kernel
def sum_by_group(part: int, worker: int, distances: Array, groups: Array, weights: Array, sums: Array) -> None:
    """Add each row of ``distances`` (n, width), weighted, to ``sums[groups[g, i]]``, for each grouping ``g``.

    A part is one grouping and one chunk of columns. Groupings use different rows of ``sums``.
    """
    (n, width), g, start = distances.shape, part % len(groups), part // len(groups) * CHUNK
    for i in range(n):
        own, at = load_chunk(distances, i * width + start, width - start), groups[g, i] * sums.shape[1] + start
        simd.store(sums, at, simd.load(sums, at, CHUNK) + simd.convert(own, np.float64) * weights[i])


@kernel
def costs_to_distances(to_distance: Op, part: int, worker: int, params: Array, values: Array) -> None:
    for i in range(len(values)):
        values[i] = to_distance(values[i], params)
