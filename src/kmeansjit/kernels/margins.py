"""Assignment with a bound for each tile of rows and each center: Elkan's bounds (2003), a vector at a time.

Each row has a ``reach``, at least its distance to its own center. A center's margin says that it is farther than
that from every row of the tile, by at least so much. A margin shrinks by what the center drifts and by what the
tile's reaches grow, and the center is scored again when none is left. Near rows should share a tile.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from kmeansjit.kernels import simd
from kmeansjit.kernels.codes import SQUARE, STEP, TINY, Codes
from kmeansjit.kernels.jit import Array, Lanes, Op, helper, kernel
from kmeansjit.kernels.scorers import LARGEST_FLOOR, Panels, Strip, panel_fact
from kmeansjit.kernels.simd import LANES, REGISTER_BYTES, STRIP
from kmeansjit.kernels.table import CHUNK, Centers, Dense, prefetch_dense

_UP, _DOWN = 1 + 2.0**-21, 1 - 2.0**-21
"""Factors that outweigh a few float32 roundings."""
_PREFETCHED_STEPS = 16
"""Of the next tile, enough to start the hardware's own prefetcher."""
_LARGEST_DRIFT = 1e37
"""More than any finite bound, yet it never makes NaN of an infinite one."""


class Margins(NamedTuple):
    """``values`` is (bundles, k in whole vectors); ``bundle`` tiles share a row, to fit in memory.

    ``reach`` and ``nearest`` are (tiles, LANES). Centers keep the places that they first had, and the one in
    place ``j`` has the label ``names[j]``. It has moved ``drift[j]`` since the margins were set; padding has NaN.
    """

    values: Array
    reach: Array
    nearest: Array
    drift: Array
    names: Array
    bundle: int
    part_bundles: int


class Scratch(NamedTuple):
    """One worker's memory. ``picks`` lists the centers scored, ``floors`` has their lower bounds by lane, and
    ``gaps`` their margins. ``aged`` and ``renewed`` are a row of margins before and after."""

    picks: Array
    rivals: Array
    floors: Array
    gaps: Array
    aged: Array
    renewed: Array
    raw: Array
    least: Array
    winners: Array


class Spacing(NamedTuple):
    """How floors on costs become distances.

    ``reach(best, tiles, t, widest)`` bounds each lane's distance to its nearest center, given its lowest floor.
    ``gap(floors, reach, tiles)`` is positive only out of reach, and ``margin(gaps, farthest)`` turns least gaps
    into distances.
    """

    reach: Op
    gap: Op
    margin: Op


@helper
def _squared_reach(best: Lanes, tiles: Panels, t: int, widest: float) -> Lanes:
    """A cost is within ``2 * rounding * (|y|^2 + |z|^2)`` of its floor, where the center's ``|z|^2`` is at most
    ``widest``, and at most ``2 |y|^2 + 2 cost``."""
    own, slack = panel_fact(tiles, t, SQUARE), 2.1 * tiles.rounding
    best = best + 3 * TINY
    ceiling = simd.minimum(simd.fma(own + widest, slack, best), simd.fma(own, 3 * slack, best) * (1 + 2.2 * slack))
    coded = panel_fact(tiles, t, STEP) > (0 if widest < np.inf else np.inf)
    return simd.where(coded, simd.root(ceiling) * _UP, np.inf)


@helper
def _squared_gap(floors: Lanes, reach: Lanes, tiles: Panels) -> Lanes:
    return floors - reach * reach * _UP


@helper
def _squared_margin(gaps: Lanes, farthest: float) -> Lanes:
    """The root is concave, so a gap between squares is worth least at the greatest reach."""
    return gaps / (simd.root(gaps + farthest * farthest) + farthest) * (_DOWN * _DOWN)


SQUARED_SPACING = Spacing(_squared_reach, _squared_gap, _squared_margin)


@helper
def _plain_margin(gaps: Lanes, farthest: float) -> Lanes:
    return gaps * _DOWN


@cache
def term_spacing(to_distance: Op) -> Spacing:
    def reach(best: Lanes, tiles: Panels, t: int, widest: float) -> Lanes:
        ceiling = simd.where(best < LARGEST_FLOOR / 2, (best + 3 * TINY) * (1 + 3 * tiles.rounding), np.inf)
        return simd.minimum(to_distance(ceiling, tiles.params) * (1 + tiles.rounding), np.inf)

    def gap(floors: Lanes, reach: Lanes, tiles: Panels) -> Lanes:
        return simd.maximum(to_distance(floors, tiles.params) * (1 - tiles.rounding) - reach, -1)

    return Spacing(helper(reach), helper(gap), _plain_margin)


@kernel
def measure_drift(
    to_distance: Op, part: int, worker: int, shifts: Array, params: Array, factor: float, drift: Array
) -> None:
    """Costs of the centers' moves become float32 distances, rounded up. Only a center that stayed gets 0."""
    for j in range(len(shifts)):
        distance = to_distance(shifts[j], params) * factor + (1e-37 if shifts[j] else 0.0)
        drift[j] = distance if distance < _LARGEST_DRIFT else _LARGEST_DRIFT


@helper
def _list_centers(aged: Array, width: int, above: float, up_to: float, picks: Array, count: int) -> int:
    """Append the centers whose margins are not at most ``above``, and at most ``up_to``."""
    for start in range(0, width, CHUNK):
        margins = simd.load(aged, start, CHUNK)
        wanted = simd.where(margins <= above, np.nan, margins) <= up_to
        if REGISTER_BYTES == 64 or simd.bits(wanted):  # without AVX-512, compressing is dearer than a branch
            simd.store(picks, count, simd.compress(wanted, simd.lane_numbers(CHUNK) + start))
            count += simd.count_bits(simd.bits(wanted))
    return count


@helper
def _settle(
    cost: Op, table: Dense, centers: Centers, rows: Array, j: int, lanes: int, names: Array, mine: Scratch
) -> None:
    """Let the reference compare center ``j`` with the best so far, in these lanes. A NaN wins for good."""
    while lanes:
        lane = simd.lowest_bit(lanes)
        lanes &= lanes - 1
        value, least = cost(table, rows[lane], centers, names[j]), mine.least[lane]
        if value < least or (value == least and value < np.inf and names[j] < names[mine.winners[lane]]):
            mine.least[lane], mine.winners[lane] = value, j
        elif value != value:
            mine.least[lane], mine.winners[lane] = value, -1


@helper
def _label_tile(
    gap: Op,
    cost: Op,
    table: Dense,
    centers: Centers,
    tiles: Panels,
    t: int,
    margins: Margins,
    mine: Scratch,
    n_rivals: int,
    doubtful: int,
    labels: Array,
) -> int:
    """Each lane takes its one rival, or the reference's choice. Returns how many costs that took."""
    reach, winners = simd.load(margins.reach, t * LANES, LANES), simd.full(LANES, np.int32(-1))
    rows, seen, n_costs = tiles.members[t * LANES :], 0, 0
    for r in range(n_rivals):
        near = gap(simd.load(mine.floors, mine.rivals[r] * LANES, LANES), reach, tiles) <= 0
        winners = simd.where(near, mine.picks[mine.rivals[r]], winners)
        doubtful |= seen & simd.bits(near)
        seen |= simd.bits(near)
    simd.store(mine.winners, 0, winners)
    if doubtful:
        simd.store(mine.least, 0, simd.full(LANES, np.inf))
        lanes = doubtful
        while lanes:
            prefetch_dense(table, rows[simd.lowest_bit(lanes)])
            mine.winners[simd.lowest_bit(lanes)] = -1
            lanes &= lanes - 1
        for r in range(n_rivals):
            lanes = doubtful & simd.bits(gap(simd.load(mine.floors, mine.rivals[r] * LANES, LANES), reach, tiles) <= 0)
            _settle(cost, table, centers, rows, mine.picks[mine.rivals[r]], lanes, margins.names, mine)
            n_costs += simd.count_bits(lanes)
        winners = simd.load(mine.winners, 0, LANES)
    changed = simd.bits(winners != simd.load(margins.nearest, t * LANES, LANES))
    simd.store(margins.nearest, t * LANES, winners)
    while changed:
        lane = simd.lowest_bit(changed)
        labels[rows[lane]] = margins.names[mine.winners[lane]] if mine.winners[lane] >= 0 else -1
        changed &= changed - 1
    return n_costs


@kernel
def assign_tiles(
    score: Op,
    floor: Op,
    reach_of: Op,
    gap: Op,
    margin: Op,
    cost: Op,
    part: int,
    worker: int,
    table: Dense,
    centers: Centers,
    tiles: Panels,
    codes: Codes,
    margins: Margins,
    scratch: Scratch,
    labels: Array,
    effort: Array,
) -> None:
    """``tiles`` holds the rows, and ``codes`` the centers. ``effort[part]`` counts the (tile, center) pairs scored
    and the reference costs taken."""
    mine = Scratch(
        scratch.picks[worker], scratch.rivals[worker], scratch.floors[worker], scratch.gaps[worker],
        scratch.aged[worker], scratch.renewed[worker], scratch.raw[worker], scratch.least[worker],
        scratch.winners[worker],
    )  # fmt: skip
    width, n_scored, n_costs = margins.values.shape[1], 0, 0
    for b in range(part * margins.part_bundles, min((part + 1) * margins.part_bundles, len(margins.values))):
        moved = 0
        for j in range(0, width, LANES):
            drift = simd.load(margins.drift, j, LANES)
            aged = simd.load(margins.values, b * width + j, LANES) * _DOWN - drift
            simd.store(mine.aged, j, aged)
            simd.store(margins.values, b * width + j, aged)
            moved |= simd.bits(aged <= 0) & simd.bits(drift > 0)
        if not moved:
            continue
        n_due = _list_centers(mine.aged, width, np.nan, 0.0, mine.picks, 0)
        for t in range(b * margins.bundle, min((b + 1) * margins.bundle, len(tiles.words))):
            best, widest = simd.full(LANES, np.float32(np.inf)), np.float32(0)
            before, reach, growth = simd.load(margins.reach, t * LANES, LANES) * _DOWN, best, np.float32(0)
            start, count = 0, n_due
            for stage in range(2):  # the centers that are due show how far the reaches grow, and so who else is due
                simd.store(mine.picks, count, simd.full(STRIP, mine.picks[0]))
                for at in range(start, count, STRIP):
                    strip = Strip(0, 0, mine.picks, at, min(STRIP, count - at))
                    floors = floor(score(table, codes, strip, tiles, t, mine.raw), codes, strip, tiles, t)
                    simd.store(mine.floors, at * LANES, floors)
                    best = simd.minimum(simd.least_layer(floors), best)
                for at in range(start, count):
                    widest = max(widest, abs(codes.facts[mine.picks[at], SQUARE]))
                reach = reach_of(best, tiles, t, widest)
                growth = simd.greatest_lane(simd.minimum(reach * _UP - before, np.inf))
                start = count
                if stage == 0:
                    count = _list_centers(mine.aged, width, 0.0, np.float64(growth), mine.picks, start)
                if count == start:
                    break
            simd.store(margins.reach, t * LANES, reach)
            for at in range(0, min(tiles.words.shape[1], _PREFETCHED_STEPS) * LANES, 16):
                simd.prefetch(tiles.words, (t + 1) * tiles.words.shape[1] * LANES + at)
            for at in range(0, count, STRIP):
                gaps = gap(simd.load(mine.floors, simd.spaced(at * LANES, LANES, STRIP), LANES), reach, tiles)
                gaps = simd.least_of_layers(gaps)
                simd.store(mine.gaps, at, simd.where(gaps > 0, margin(gaps, simd.greatest_lane(reach)), -np.inf))
            for j in range(0, width, LANES):
                simd.store(mine.renewed, j, simd.load(mine.aged, j, LANES) - growth)
            n_rivals = 0
            for at in range(count):
                mine.renewed[mine.picks[at]], mine.rivals[n_rivals] = mine.gaps[at], at
                n_rivals += mine.gaps[at] < 0
            for j in range(0, width, LANES):
                renewed = simd.load(mine.renewed, j, LANES)
                if t > b * margins.bundle:
                    renewed = simd.minimum(renewed, simd.load(margins.values, b * width + j, LANES))
                simd.store(margins.values, b * width + j, renewed)
            doubtful = simd.bits(best == 0) | simd.bits(reach == np.inf)  # either may hide a NaN
            n_costs += _label_tile(gap, cost, table, centers, tiles, t, margins, mine, n_rivals, doubtful, labels)
            n_scored += count
    effort[part, 0], effort[part, 1] = n_scored, n_costs
