"""The distance from every row to every center, accurate to the output's dtype."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.assign.panels import panel_cycles, row_codes
from kmeansjit.assign.quantize import TINY, Codes, copy_exactly, quantize_sparse
from kmeansjit.assign.scaling import unscaled
from kmeansjit.assign.scorers import FLOATS, LARGEST_BOUND, SPARSE, Panels, Strip, term_scores
from kmeansjit.assign.tiles import in_panels
from kmeansjit.compiler import LANES, STRIP, Array, Lanes, Op, helper, kernel, simd, workers_for
from kmeansjit.compiler.buffers import aligned, ceil_div, padded_range
from kmeansjit.costs import Centers, CompiledMetric
from kmeansjit.costs.sparse import NORM, expanded_costs
from kmeansjit.costs.terms import ROUGH_SQUARED, unchanged
from kmeansjit.data.table import Sparse, Table, row_width, scale_of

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
    quantize: Op,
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
    part_rows: int,
) -> None:
    """``out[i, j]`` becomes a distance. Costs near the ends of float32's range are taken again by the reference.

    ``failed[0]`` becomes a row whose distance is NaN or negative, if there is one.
    """
    first, base, k, mine = part * part_rows, worker * BLOCK, out.shape[1], raw[worker]
    size = min(part_rows, table.n - first)
    for r in range(size):
        quantize(table, first + r, panels.scaling, codes, base + r, mine)
    for p in range(len(panels.words)):
        width = min(LANES, k - p * LANES)
        for at in range(0, size, STRIP):
            strip = Strip(first + at, base + at, everyone, 0, min(STRIP, size - at))
            simd.store(mine, 0, score(table, codes, strip, panels, p, mine))
            for t in range(strip.size):
                i, costs = strip.first + t, simd.load(mine, t * LANES, LANES)
                distances = to_distance(costs, centers.params)
                simd.store_first(out, i * k + p * LANES, width, distances)
                sound = simd.bits(costs > TINY) & simd.bits(costs < LARGEST_BOUND) & simd.bits(distances >= 0)
                unsure = ~sound & ((1 << width) - 1)
                while unsure:
                    j = p * LANES + simd.lowest_bit(unsure)
                    out[i, j] = to_distance(cost(table, i, centers, j), centers.params)
                    unsure &= unsure - 1
                    if not out[i, j] >= 0:
                        failed[0] = i


def all_distances(
    table: Table, compiled: CompiledMetric, centers: Centers, as_costs: bool = False
) -> tuple[NDArray[Any], int]:
    """(n, k) in the output dtype, and a row that has a NaN among them, or -1."""
    k, dtype, params = len(centers.values), compiled.output_dtype, centers.params
    out, failed = np.empty((table.n, k), dtype), np.full(1, -1)
    if compiled.sparse or (dtype == np.float32 and (centers.values.astype(dtype) != centers.values).any()):
        dtype = np.dtype(float)
    if compiled.sparse:
        ops = quantize_sparse, squared_sparse_scores
        params = np.concatenate([centers.norms[NORM], np.zeros(LANES)])
    elif compiled.whole_rows:
        ops = copy_exactly, unknown_scores
    else:
        ops = copy_exactly, term_scores(compiled.terms or ROUGH_SQUARED, dtype)
    n_workers = workers_for(table.n * ceil_div(k, LANES) * panel_cycles(row_width(table), 2 / compiled.feature_work))
    part_rows = min(ceil_div(table.n, STRIP * n_workers) * STRIP, BLOCK)
    n_workers = min(n_workers, n_parts := ceil_div(table.n, part_rows))
    codes = row_codes((SPARSE if compiled.sparse else FLOATS)._replace(dtype=dtype), n_workers * BLOCK, table.d)
    codes.words[:] = 0
    words = in_panels(centers.values, dtype)
    panels = Panels(words, params, params, params, unscaled(table.d), 0.0)
    measure_blocks.using(*ops, unchanged if as_costs else compiled.to_output, compiled.cost.of_row)(
        n_parts, n_workers, table, codes, centers, panels,
        padded_range(STRIP), aligned((n_workers, STRIP, LANES), dtype), out, failed, part_rows,
    )  # fmt: skip
    return out, int(failed[0])
