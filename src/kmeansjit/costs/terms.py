"""Costs that plugins define, by feature or by whole row, for one row and for a tile."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from kmeansjit.compiler import LANES, STRIP, Array, Lanes, Op, helper, simd
from kmeansjit.compiler.intrinsics.launch import call_row_function
from kmeansjit.costs.reference import Centers, Cost
from kmeansjit.data.table import Dense

_AHEAD = 8
"""Rows of a matrix of costs that are fetched before their use."""
TERM_STRIP = STRIP // 2
"""Centers scored at a time by a plugin's term, which needs more spare registers than a dot product."""


class Terms(NamedTuple):
    """A cost by feature: ``step`` is from ``term_step``, and ``finish`` from ``unary``."""

    step: Op
    finish: Op


class RowFunction(NamedTuple):
    """Stands in for ``params`` where the cost is a function of whole rows.

    Without an ``address``, ``values`` is a matrix of costs of this ``width``, and each row is an index into it.
    """

    values: Array
    address: int
    width: int


@helper
def unchanged(value: Lanes, params: Any) -> Lanes:
    return value


@cache
def unary(function: Op, takes_params: bool, whole_rows: bool = False) -> Op:
    """``function`` as ``(value, params)``. If it takes a parameter, that is the first."""

    def plain(value: Lanes, params: Any) -> Lanes:
        return function(value)

    def by_feature(value: Lanes, params: Array) -> Lanes:
        return function(value, params[0])

    def by_row(value: Lanes, params: RowFunction) -> Lanes:
        return function(value, params.values[0])

    return helper(plain if not takes_params else by_row if whole_rows else by_feature)


@cache
def term_step(term: Op, fold: str, takes_params: bool) -> Op:
    """``step(total, x, c, params, f)``: distinct one feature's term into ``total``, lane by lane."""

    def plain(x: Lanes, c: Lanes, params: Array, f: int) -> Lanes:
        return term(x, c)

    def with_params(x: Lanes, c: Lanes, params: Array, f: int) -> Lanes:
        return term(x, c, params[f])

    evaluate = helper(with_params if takes_params else plain)

    def add(total: Lanes, x: Lanes, c: Lanes, params: Array, f: int) -> Lanes:
        # Params are never empty, so this multiplies by 1. That moves the sum off the adders, which terms keep busy.
        return simd.fma(evaluate(x, c, params, f), min(len(params), 1), total)

    def keep_larger(total: Lanes, x: Lanes, c: Lanes, params: Array, f: int) -> Lanes:
        value = evaluate(x, c, params, f)
        return simd.maximum(value, total) + simd.minimum(0, value)  # the second part carries a NaN through

    return helper(add if fold == "sum" else keep_larger)


@cache
def skipping_gaps(step: Op) -> Op:
    """The second half of ``params`` has the value that marks a gap in each feature of ``x``."""

    def skip(total: Lanes, x: Lanes, c: Lanes, params: Array, f: int) -> Lanes:
        return simd.where(x == params[(len(params) >> 1) + f], total, step(total, x, c, params, f))

    return helper(skip)


@cache
def flipped(terms: Terms) -> Terms:
    """For kernels that hold centers where others hold rows."""
    step = terms.step

    def flip(total: Lanes, c: Lanes, x: Lanes, params: Array, f: int) -> Lanes:
        return step(total, x, c, params, f)

    return Terms(helper(flip), terms.finish)


@helper
def _term_starts(picks: Array, p: int, d: int) -> tuple[int, ...]:
    return simd.offsets_of(picks, p, d, TERM_STRIP)


@helper
def _four_starts(picks: Array, p: int, d: int) -> tuple[int, ...]:
    """A squared gap needs few registers, and this many centers to hide the latency of its sums."""
    return simd.offsets_of(picks, p, d, 4)


@cache
def term_cost(terms: Terms) -> Cost:
    (step, finish), starts_of = (
        terms,
        _four_starts if terms.step in {_add_squared_gap, PRESENT_SQUARED.step} else _term_starts,
    )

    def of_row(table: Dense, i: int, centers: Centers, j: int) -> float:
        total = simd.convert(simd.full(1, 0.0), centers.values)
        for f in range(table.d):
            x = simd.convert(simd.full(1, simd.read(table.values, i * table.d + f)), total)
            total = step(total, x, simd.load(centers.values, j * table.d + f, 1), centers.params, f)
        return simd.sum_lanes(simd.convert(finish(total, centers.params), np.float64))

    def of_tile(tiles: Array, t: int, centers: Centers, picks: Array, p: int) -> Lanes:
        d = tiles.shape[1]
        starts = starts_of(picks, p, d)
        total = simd.full_like(simd.broadcast(centers.values, starts, LANES), 0)
        for f in range(d):
            x = simd.convert(simd.load(tiles, (t * d + f) * LANES, LANES), total)
            total = step(total, x, simd.broadcast(centers.values, simd.shifted(starts, f), LANES), centers.params, f)
        return finish(total, centers.params)

    return Cost(helper(of_row), helper(of_tile))


@helper
def _add_squared_gap(total: Lanes, x: Lanes, c: Lanes, params: Array, f: int) -> Lanes:
    return simd.fma(x - c, x - c, total)


ROUGH_SQUARED = Terms(_add_squared_gap, unchanged)
"""A squared distance in the centers' dtype, for uses that need not match the reference bit for bit."""
PRESENT_SQUARED = Terms(skipping_gaps(_add_squared_gap), unchanged)


@helper
def _whole_cost(function: RowFunction, x: Array, at: int, stride: int, c: Array, c_at: int, d: int) -> float:
    if function.address:
        return call_row_function(function.address, x, at, stride, c, c_at, d, function.values)
    column = min(max(int(simd.read(c, c_at)), 0), function.width - 1)
    return function.values[min(max(int(simd.read(x, at)) * function.width, 0) + column, len(function.values) - 1)]


@helper
def _whole_row(table: Dense, i: int, centers: Centers, j: int) -> float:
    return np.float64(_whole_cost(centers.params, table.values, i * table.d, 1, centers.values, j * table.d, table.d))


@helper
def each_lane(function: RowFunction, tiles: Array, t: int, points: Array, at: int) -> Lanes:
    d, costs = tiles.shape[1], simd.convert(simd.full(LANES, 0.0), points)
    for lane in range(LANES):
        cost = _whole_cost(function, tiles, t * d * LANES + lane, LANES, points, at, d)
        costs = simd.where(simd.lane_numbers(LANES) == lane, cost, costs)
    return costs


@helper
def _whole_tile(tiles: Array, t: int, centers: Centers, picks: Array, p: int) -> Lanes:
    return each_lane(centers.params, tiles, t, centers.values, picks[p] * tiles.shape[1])


WHOLE_ROWS = Cost(_whole_row, _whole_tile)


@helper
def _whole_across(panels: Array, t: int, points: Centers, everyone: Array, i: int) -> Lanes:
    d, function, costs = panels.shape[2], points.params, simd.convert(simd.full(LANES, 0.0), panels)
    for lane in range(0, LANES if function.width and i + _AHEAD < len(points.values) else 0, LANES // 4 + 1):
        simd.prefetch(
            function.values, np.intp(points.values[i + _AHEAD, 0]) * function.width + np.intp(panels[t, lane, 0])
        )
    for lane in range(LANES):
        cost = _whole_cost(function, points.values, i * d, 1, panels, (t * LANES + lane) * d, d)
        costs = simd.where(simd.lane_numbers(LANES) == lane, cost, costs)
    return costs


def cost_across(terms: Terms | None, whole_rows: bool) -> Op:
    """``(panels, t, points, everyone, i)``: the costs of rows ``i`` and on to panel ``t``, with a center in each lane.

    ``panels`` is (panels, d, LANES), but (panels, LANES, d) for whole rows. No ``terms`` mean squared distances.
    """
    return _whole_across if whole_rows else term_cost(flipped(terms) if terms else ROUGH_SQUARED).of_tile
