"""Ways to bound the cost of a few rows to a panel of ``LANES`` centers, from below and from above.

A true distance is symmetric, so a panel may as well hold rows and be scored against a few centers.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from kmeansjit.assign.prices import TERM_SPEED
from kmeansjit.assign.quantize import (
    ERROR,
    LENGTH,
    SQUARE,
    STATS,
    STEP,
    TINY,
    Codes,
    copy_exactly,
    quantize_floats,
    quantize_sparse,
)
from kmeansjit.assign.scaling import Scaling
from kmeansjit.compiler import LANES, STRIP, Array, Lanes, Op, helper, simd
from kmeansjit.costs import CompiledMetric
from kmeansjit.costs.terms import Terms, each_lane, flipped
from kmeansjit.data.table import Dense, Sparse, scale_of

_HALF = LANES // 2
LARGEST_BOUND = 1e36
"""Where a plugin's costs stop being told apart in float32."""


class Panels(NamedTuple):
    """Centers in lanes: ``words`` is (panels, steps, LANES), ``stats`` (panels, STATS, LANES).

    ``members[panel * LANES + lane]`` is a center's index, or -1 in padding, whose square is infinite.
    ``rounding`` bounds the relative float32 error of a score. ``params`` are a plugin metric's.
    """

    words: Array
    stats: Array
    members: Array
    params: Array
    scaling: Scaling
    rounding: float


class Strip(NamedTuple):
    """Rows ``first + picks[at : at + size]`` of a table, whose codes are at ``base + picks[...]``.

    ``size`` is at most ``STRIP``, and that many picks are valid.
    """

    first: int
    base: int
    picks: Array
    at: int
    size: int


class Scorer(NamedTuple):
    """One way to store rows and centers, and to score them. Costs are those between scaled rows.

    ``score(table, codes, strip, panels, p, spare)`` returns raw scores, a layer for each row of the strip, and may
    use the (STRIP, LANES) array ``spare``. ``lower_bound(raw, codes, strip, panels, p)`` bounds the costs by them.
    ``speed`` counts the features scored in the time of one float32 product. Integer codes lie within a limit of their
    offset. If ``lower_bound`` ignores their error, it is at most ``step_error * sqrt(d)`` of the squared lengths.
    """

    quantize_row: Op
    quantize_center: Op
    score: Op
    lower_bound: Op
    dtype: np.dtype[Any] = np.dtype(np.float32)
    speed: float = 1
    row_limit: int = 0
    center_limit: int = 0
    center_offset: int = 0
    step_error: float = 0


@helper
def strip_starts(strip: Strip, stride: int) -> tuple[int, ...]:
    return simd.shifted(simd.offsets_of(strip.picks, strip.at, stride, STRIP), strip.base * stride)


@helper
def strip_stat(codes: Codes, strip: Strip, stat: int) -> Lanes:
    return simd.broadcast(codes.stats, simd.shifted(strip_starts(strip, STATS), stat), LANES)


@helper
def panel_stat(panels: Panels, p: int, stat: int) -> Lanes:
    return simd.load(panels.stats, (p * STATS + stat) * LANES, LANES)


def dense_dots(multiply_add: Op) -> Op:
    def score(table: Dense, codes: Codes, strip: Strip, panels: Panels, p: int, spare: Array) -> Lanes:
        starts, n_steps = strip_starts(strip, codes.words.shape[1]), panels.words.shape[1]
        dots = simd.broadcast(codes.words, simd.shifted(starts, n_steps), LANES)
        for s in range(n_steps):
            centers = simd.load(panels.words, (p * n_steps + s) * LANES, LANES)
            dots = multiply_add(dots, centers, simd.broadcast(codes.words, simd.shifted(starts, s), LANES))
        return simd.convert(dots, np.float32)

    return helper(score)


@helper
def _add_float_products(total: Lanes, centers: Lanes, rows: Lanes) -> Lanes:
    return simd.fma(centers, rows, total)


@helper
def _add_stored(dots: Lanes, table: Sparse, s: int, scale: float, panels: Panels, p: int) -> Lanes:
    centers = simd.load(panels.words, (p * table.d + table.indices[s]) * LANES, LANES)
    return simd.fma(centers, simd.read(table.values, s) * scale, dots)


@helper
def _sparse_dots(table: Sparse, codes: Codes, strip: Strip, panels: Panels, p: int, spare: Array) -> Lanes:
    for t in range(strip.size):
        i = strip.first + strip.picks[strip.at + t]
        scale, dots = scale_of(table, i) * panels.scaling.scale, simd.full(LANES, np.float32(0))
        start, stop, others = table.starts[i], table.starts[i + 1], dots
        for s in range(start, stop - 1, 2):  # two sums, because each addition waits for the last
            dots = _add_stored(dots, table, s, scale, panels, p)
            others = _add_stored(others, table, s + 1, scale, panels, p)
        if stop > start:
            dots = _add_stored(dots, table, stop - 1, scale * ((stop - start) % 2), panels, p)
        simd.store(spare, t * LANES, dots + others)
    return simd.load(spare, simd.spaced(0, LANES, STRIP), LANES)


@helper
def fine_lower_bound(dots: Lanes, codes: Codes, strip: Strip, panels: Panels, p: int) -> Lanes:
    """For codes so fine that ``panels.rounding`` covers their error. A NaN becomes 0."""
    shrink = np.float32(1 - panels.rounding)
    lanes = simd.fma(panel_stat(panels, p, SQUARE), shrink, -TINY)
    squares = simd.fma(strip_stat(codes, strip, SQUARE), shrink, lanes)
    dots = dots * (panel_stat(panels, p, STEP) * -2)
    return simd.maximum(simd.fma(dots, strip_stat(codes, strip, STEP), squares), 0)


@helper
def squared_upper_bound(lower_bound: float, codes: Codes, slot: int, panels: Panels, p: int, lane: int) -> float:
    """An upper bound on a squared distance, from its lower bound."""
    error, stats = codes.stats[slot, ERROR], panels.stats
    slack = error * stats[p, LENGTH, lane] + (codes.stats[slot, LENGTH] + error) * stats[p, ERROR, lane]
    upper_cost = lower_bound + 4 * slack + 2.5 * panels.rounding * (codes.stats[slot, SQUARE] + stats[p, SQUARE, lane])
    return upper_cost + 3 * TINY if stats[p, STEP, lane] > 0 and error < np.inf else np.inf


@helper
def low_threshold(scores: Array, count: int) -> float:
    """A value that at least ``count`` of the scores do not exceed, and seldom many more. They fill whole vectors."""
    n_sets, limit = (count - 1) // _HALF + 1, 0.0
    for first in range(n_sets):  # each set of the vectors shows its share of the count among its lanes' least
        leasts, missing = simd.full(LANES, np.float32(np.inf)), (count + first) // n_sets
        for at in range(first * LANES, len(scores), n_sets * LANES):
            leasts = simd.minimum(simd.load(scores, at, LANES), leasts)
        while missing > 0:
            least = simd.least_lane(leasts)
            limit, missing = max(limit, least), missing - simd.count_bits(simd.bits(leasts == least))
            leasts = simd.where(leasts == least, np.inf, leasts)
    return limit


FLOATS = Scorer(quantize_floats, quantize_floats, dense_dots(_add_float_products), fine_lower_bound)
SPARSE = Scorer(quantize_sparse, quantize_floats, _sparse_dots, fine_lower_bound)


@helper
def _term_lower_bound(costs: Lanes, codes: Codes, strip: Strip, panels: Panels, p: int) -> Lanes:
    """A NaN becomes 0."""
    lower_costs = simd.maximum(simd.fma(simd.convert(costs, np.float32), 1 - panels.rounding, -TINY), 0)
    return simd.minimum(lower_costs, LARGEST_BOUND)


@cache
def term_scores(terms: Terms, dtype: np.dtype[Any]) -> Op:
    """Raw scores that are the costs themselves. In float64, only half a panel's sums fit in the registers."""
    step, finish = terms

    def costs_from(table: Dense, codes: Codes, strip: Strip, panels: Panels, first: int, like: Lanes) -> Lanes:
        starts = strip_starts(strip, table.d + 1)
        costs = simd.full_like(simd.broadcast(codes.words, starts, like), 0)
        for f in range(table.d):
            rows = simd.broadcast(codes.words, simd.shifted(starts, f), like)
            costs = step(costs, rows, simd.load(panels.words, first + f * LANES, like), panels.params, f)
        return finish(costs, panels.params)

    some = helper(costs_from)

    def at_once(table: Dense, codes: Codes, strip: Strip, panels: Panels, p: int, spare: Array) -> Lanes:
        return some(table, codes, strip, panels, p * table.d * LANES, simd.full(LANES, 0.0))

    def by_halves(table: Dense, codes: Codes, strip: Strip, panels: Panels, p: int, spare: Array) -> Lanes:
        for lane in range(0, LANES, _HALF):
            costs = some(table, codes, strip, panels, p * table.d * LANES + lane, simd.full(_HALF, 0.0))
            simd.store(spare, simd.spaced(lane, LANES, STRIP), costs)
        return simd.load(spare, simd.spaced(0, LANES, STRIP), LANES)

    return helper(by_halves if dtype == np.float64 else at_once)


@helper
def _whole_scores(table: Dense, codes: Codes, strip: Strip, panels: Panels, p: int, spare: Array) -> Lanes:
    """For rows in the panel. Layers past the strip's size repeat the first."""
    for s in range(STRIP):
        at = (strip.base + strip.picks[strip.at + min(s, strip.size - 1)]) * (table.d + 1)
        if s < strip.size:
            simd.store(spare, s * LANES, each_lane(panels.params, panels.words, p, codes.words, at))
        else:
            simd.store(spare, s * LANES, simd.load(spare, 0, LANES))
    return simd.load(spare, simd.spaced(0, LANES, STRIP), LANES)


def scorer_of(compiled: CompiledMetric) -> Scorer:
    """In float32 for Euclidean metrics, and otherwise by the metric's own functions."""
    return _scorer(compiled, compiled.terms)


def tile_scorer_of(compiled: CompiledMetric) -> Scorer:
    """The same with rows in the panels, for distances, which are symmetric but for gaps."""
    return _scorer(compiled, flipped(compiled.terms) if compiled.terms and len(compiled.fills) else compiled.terms)


def _scorer(compiled: CompiledMetric, terms: Terms | None) -> Scorer:
    if compiled.euclidean:
        return SPARSE if compiled.sparse else FLOATS
    score = _whole_scores if terms is None else term_scores(terms, compiled.dtype)
    speed = TERM_SPEED / compiled.feature_work
    return Scorer(copy_exactly, copy_exactly, score, _term_lower_bound, compiled.dtype, speed)
