"""Ways to bound the cost of a few rows to a panel of ``LANES`` centers, from below and from above.

A true distance is symmetric, so a panel may as well hold rows and be scored against a few centers.
"""

from typing import NamedTuple

import numpy as np

from kmeansjit.kernels import simd
from kmeansjit.kernels.codes import (
    ERROR,
    FACTS,
    LENGTH,
    SQUARE,
    STEP,
    TINY,
    Codes,
    Frame,
    encode_floats,
    encode_integers,
    encode_sparse,
)
from kmeansjit.kernels.jit import Array, Lanes, Op, helper, kernel
from kmeansjit.kernels.simd import LANES, STRIP
from kmeansjit.kernels.table import Dense, Sparse, prefetch_dense, scale_of
from kmeansjit.kernels.tiles import pack_tile

LARGEST_FLOOR = 1e36
"""Where a plugin's costs stop being told apart in float32."""


class Panels(NamedTuple):
    """Centers in lanes: ``words`` is (panels, steps, LANES), ``facts`` (panels, FACTS, LANES).

    ``members[panel * LANES + lane]`` is a center's index, or -1 in padding, whose square is infinite.
    ``rounding`` bounds the relative float32 error of a score. ``params`` are a plugin metric's.
    """

    words: Array
    facts: Array
    members: Array
    params: Array
    frame: Frame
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
    """The ops that make up a scorer. Costs are in the frame's units.

    ``score(table, codes, strip, panels, p, spare)`` returns raw scores, a layer for each row of the strip, and may
    use the (STRIP, LANES) array ``spare``. ``floor(raw, codes, strip, panels, p)`` turns them into lower bounds.
    """

    encode_row: Op
    encode_center: Op
    score: Op
    floor: Op


@helper
def strip_starts(strip: Strip, stride: int) -> tuple[int, ...]:
    return simd.shifted(simd.offsets_of(strip.picks, strip.at, stride, STRIP), strip.base * stride)


@helper
def _strip_fact(codes: Codes, strip: Strip, fact: int) -> Lanes:
    return simd.broadcast(codes.facts, simd.shifted(strip_starts(strip, FACTS), fact), LANES)


@helper
def panel_fact(panels: Panels, p: int, fact: int) -> Lanes:
    return simd.load(panels.facts, (p * FACTS + fact) * LANES, LANES)


def _dense_dots(multiply_add: Op) -> Op:
    def score(table: Dense, codes: Codes, strip: Strip, panels: Panels, p: int, spare: Array) -> Lanes:
        steps = panels.words.shape[1]
        starts = strip_starts(strip, steps + 1)
        dots = simd.broadcast(codes.words, simd.shifted(starts, steps), LANES)
        for s in range(steps):
            centers = simd.load(panels.words, (p * steps + s) * LANES, LANES)
            dots = multiply_add(dots, centers, simd.broadcast(codes.words, simd.shifted(starts, s), LANES))
        return simd.convert(dots, np.float32)

    return helper(score)


@helper
def _add_float_products(total: Lanes, centers: Lanes, rows: Lanes) -> Lanes:
    return simd.fma(centers, rows, total)


@helper
def _sparse_dots(table: Sparse, codes: Codes, strip: Strip, panels: Panels, p: int, spare: Array) -> Lanes:
    for t in range(strip.size):
        i = strip.first + strip.picks[strip.at + t]
        scale, dots = scale_of(table, i) * panels.frame.scale, simd.full(LANES, np.float32(0))
        for s in range(table.starts[i], table.starts[i + 1]):
            centers = simd.load(panels.words, (p * table.d + table.indices[s]) * LANES, LANES)
            dots = simd.fma(centers, simd.read(table.values, s) * scale, dots)
        simd.store(spare, t * LANES, dots)
    return simd.load(spare, simd.spaced(0, LANES, STRIP), LANES)


@helper
def _rounded_floor(dots: Lanes, codes: Codes, strip: Strip, panels: Panels, p: int) -> Lanes:
    """For codes so fine that ``panels.rounding`` covers their error. A NaN becomes 0."""
    shrink = np.float32(1 - panels.rounding)
    lanes = simd.fma(panel_fact(panels, p, SQUARE), shrink, -TINY)
    squares = simd.fma(_strip_fact(codes, strip, SQUARE), shrink, lanes)
    dots = dots * (panel_fact(panels, p, STEP) * -2)
    return simd.maximum(simd.fma(dots, _strip_fact(codes, strip, STEP), squares), 0)


@helper
def _coarse_floor(dots: Lanes, codes: Codes, strip: Strip, panels: Panels, p: int) -> Lanes:
    """``|y.z - y'.z'| <= |y - y'| |z| + |y'| |z - z'|`` for codes y' and z', where ``|y'| <= |y| + |y - y'|``."""
    shrink, lost = np.float32(1 - panels.rounding), panel_fact(panels, p, ERROR) * -2
    lanes = simd.fma(panel_fact(panels, p, SQUARE), shrink, -TINY)
    floors = simd.fma(_strip_fact(codes, strip, SQUARE), shrink, lanes)
    floors = simd.fma(_strip_fact(codes, strip, ERROR), simd.fma(panel_fact(panels, p, LENGTH), -2, lost), floors)
    floors = simd.fma(_strip_fact(codes, strip, LENGTH), lost, floors)
    dots = dots * (panel_fact(panels, p, STEP) * -2)
    return simd.maximum(simd.fma(dots, _strip_fact(codes, strip, STEP), floors), 0)


@helper
def squared_ceiling(floor: float, codes: Codes, slot: int, panels: Panels, p: int, lane: int) -> float:
    """An upper bound on a squared distance, from its floor."""
    error, facts = codes.facts[slot, ERROR], panels.facts
    slack = error * facts[p, LENGTH, lane] + (codes.facts[slot, LENGTH] + error) * facts[p, ERROR, lane]
    ceiling = floor + 4 * slack + 2.5 * panels.rounding * (codes.facts[slot, SQUARE] + facts[p, SQUARE, lane])
    return ceiling + 3 * TINY if facts[p, STEP, lane] > 0 and error < np.inf else np.inf


FLOATS = Scorer(encode_floats, encode_floats, _dense_dots(_add_float_products), _rounded_floor)
SHORTS = Scorer(encode_integers, encode_integers, _dense_dots(simd.add_short_products), _rounded_floor)
BYTES = Scorer(encode_integers, encode_integers, _dense_dots(simd.add_byte_products), _coarse_floor)
SPARSE = Scorer(encode_sparse, encode_floats, _sparse_dots, _rounded_floor)


@helper
def term_floor(costs: Lanes, codes: Codes, strip: Strip, panels: Panels, p: int) -> Lanes:
    """A NaN becomes 0."""
    floors = simd.maximum(simd.fma(simd.convert(costs, np.float32), 1 - panels.rounding, -TINY), 0)
    return simd.minimum(floors, LARGEST_FLOOR)


@kernel
def fill_panels(
    encode: Op,
    part: int,
    worker: int,
    centers: Dense,
    panels: Panels,
    codes: Codes,
    unframed: Frame,
    scratch: Array,
    size: int,
) -> None:
    for p in range(part * size, min((part + 1) * size, len(panels.words))):
        _fill_panel(encode, p, worker, centers, panels, codes, unframed, scratch)


@helper
def _fill_panel(
    encode: Op, p: int, worker: int, centers: Dense, panels: Panels, codes: Codes, unframed: Frame, scratch: Array
) -> None:
    """Encode panel ``p``'s members, by way of ``codes``, which has ``LANES`` rows for each worker."""
    base = worker * LANES
    for lane in range(LANES):
        prefetch_dense(centers, panels.members[min(p * LANES + lane + 1 + 128 // centers.d, len(panels.members) - 1)])
        j = panels.members[p * LANES + lane]
        if j >= 0:
            encode(centers, j, panels.frame, codes, base + lane, scratch[worker])
        for fact in range(FACTS):
            panels.facts[p, fact, lane] = codes.facts[base + lane, fact] if j >= 0 else 0
        if j < 0:
            panels.facts[p, SQUARE, lane] = np.inf
    rows, stride = codes.words.shape
    unscaled = centers.scales[:0]  # the codes hold their rows' scales already
    pack_tile(Dense(codes.words, centers.weights, unscaled, rows, stride), base, unframed, panels.words, p)
