"""Ways to bound the cost of a few rows to a panel of ``LANES`` centers, from below and from above."""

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
    encode_bytes,
    encode_floats,
    encode_plain,
    encode_sparse,
)
from kmeansjit.kernels.jit import Array, Lanes, Op, helper, kernel
from kmeansjit.kernels.simd import LANES, STRIP
from kmeansjit.kernels.table import Dense, Sparse, Table, scale_of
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

    ``score(table, codes, strip, panels, p, out)`` writes (STRIP, LANES) raw scores. ``floor(raw, codes, slot,
    panels, p)`` turns one row of them into lower bounds, and ``ceiling(floor, codes, slot, panels, p, lane)``
    one of those into an upper bound.
    """

    encode_row: Op
    encode_center: Op
    score: Op
    floor: Op
    ceiling: Op


def _dense_dots(multiply_add: Op) -> Op:
    def score(table: Dense, codes: Codes, strip: Strip, panels: Panels, p: int, out: Array) -> None:
        steps = panels.words.shape[1]
        starts = simd.shifted(simd.offsets_of(strip.picks, strip.at, steps + 1, STRIP), strip.base * (steps + 1))
        dots = simd.broadcast(codes.words, simd.shifted(starts, steps), LANES)
        for s in range(steps):
            centers = simd.load(panels.words, (p * steps + s) * LANES, LANES)
            dots = multiply_add(dots, centers, simd.broadcast(codes.words, simd.shifted(starts, s), LANES))
        simd.store(out, 0, dots)

    return helper(score)


@helper
def _add_float_products(total: Lanes, centers: Lanes, rows: Lanes) -> Lanes:
    return simd.fma(centers, rows, total)


@helper
def _sparse_dots(table: Sparse, codes: Codes, strip: Strip, panels: Panels, p: int, out: Array) -> None:
    for t in range(strip.size):
        i = strip.first + strip.picks[strip.at + t]
        scale, dots = scale_of(table, i) * panels.frame.scale, simd.full(LANES, np.float32(0))
        for s in range(table.starts[i], table.starts[i + 1]):
            centers = simd.load(panels.words, (p * table.d + table.indices[s]) * LANES, LANES)
            dots = simd.fma(centers, simd.read(table.values, s) * scale, dots)
        simd.store(out, t * LANES, dots)


@helper
def _squared_floor(dots: Lanes, codes: Codes, slot: int, panels: Panels, p: int) -> Lanes:
    """``|y.z - y'.z'| <= |y - y'| |z| + |y'| |z - z'|`` for codes y' and z'. A NaN becomes 0."""
    facts, at, shrink = panels.facts, p * FACTS * LANES, np.float32(1 - panels.rounding)
    error = codes.facts[slot, ERROR]
    most = dots * simd.load(facts, at + STEP * LANES, LANES) * codes.facts[slot, STEP]
    most = simd.fma(simd.load(facts, at + LENGTH * LANES, LANES), error, most)
    most = simd.fma(simd.load(facts, at + ERROR * LANES, LANES), codes.facts[slot, LENGTH] + error, most)
    own = codes.facts[slot, SQUARE] * shrink - np.float32(TINY)
    return simd.maximum(simd.fma(most, -2, simd.fma(simd.load(facts, at + SQUARE * LANES, LANES), shrink, own)), 0)


@helper
def _squared_ceiling(floor: float, codes: Codes, slot: int, panels: Panels, p: int, lane: int) -> float:
    error, facts = codes.facts[slot, ERROR], panels.facts
    slack = error * facts[p, LENGTH, lane] + (codes.facts[slot, LENGTH] + error) * facts[p, ERROR, lane]
    ceiling = floor + 4 * slack + 2.5 * panels.rounding * (codes.facts[slot, SQUARE] + facts[p, SQUARE, lane])
    return ceiling + 3 * TINY if facts[p, STEP, lane] > 0 and error < np.inf else np.inf


FLOATS = Scorer(encode_floats, encode_floats, _dense_dots(_add_float_products), _squared_floor, _squared_ceiling)
BYTES = Scorer(encode_bytes, encode_bytes, _dense_dots(simd.add_byte_products), _squared_floor, _squared_ceiling)
SPARSE = Scorer(encode_sparse, encode_floats, _sparse_dots, _squared_floor, _squared_ceiling)


@helper
def _term_floor(costs: Lanes, codes: Codes, slot: int, panels: Panels, p: int) -> Lanes:
    floors = simd.minimum(simd.maximum(simd.fma(costs, 1 - panels.rounding, -TINY), 0), LARGEST_FLOOR)
    return simd.where(simd.load(panels.members, p * LANES, LANES) < 0, np.inf, floors)


@helper
def _term_ceiling(floor: float, codes: Codes, slot: int, panels: Panels, p: int, lane: int) -> float:
    """A floor of 0 may stand for a NaN, which only the reference can tell."""
    return (floor + 3 * TINY) * (1 + 3 * panels.rounding) if 0 < floor < LARGEST_FLOOR / 2 else np.inf


def term_scorer(step: Op) -> Scorer:
    """Its raw scores are the costs themselves."""

    def score(table: Dense, codes: Codes, strip: Strip, panels: Panels, p: int, out: Array) -> None:
        d = table.d
        starts = simd.shifted(simd.offsets_of(strip.picks, strip.at, d + 1, STRIP), strip.base * (d + 1))
        costs = simd.full_like(simd.broadcast(codes.words, starts, LANES), 0)
        for f in range(d):
            rows = simd.broadcast(codes.words, simd.shifted(starts, f), LANES)
            costs = step(costs, rows, simd.load(panels.words, (p * d + f) * LANES, LANES), panels.params, f)
        simd.store(out, 0, costs)

    return Scorer(encode_plain, encode_plain, helper(score), _term_floor, _term_ceiling)


@kernel
def fill_panels(
    encode: Op, p: int, worker: int, centers: Table, panels: Panels, codes: Codes, unframed: Frame, scratch: Array
) -> None:
    """Encode panel ``p``'s members, by way of ``codes``, which has ``LANES`` rows for each worker."""
    base = worker * LANES
    for lane in range(LANES):
        j = panels.members[p * LANES + lane]
        if j >= 0:
            encode(centers, j, panels.frame, codes, base + lane, scratch[worker])
        for fact in range(FACTS):
            panels.facts[p, fact, lane] = codes.facts[base + lane, fact] if j >= 0 else 0
        if j < 0:
            panels.facts[p, SQUARE, lane] = np.inf
    rows, stride = codes.words.shape
    pack_tile(Dense(codes.words, centers.weights, centers.scales, rows, stride), base, unframed, panels.words, p)
