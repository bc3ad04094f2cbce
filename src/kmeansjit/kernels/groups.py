"""Euclidean assignment with a lower bound for each row and group of centers (Ding et al., "Yinyang K-Means", 2015).

A block of rows is scored only against the groups that its bounds cannot rule out. Scores bracket the true
costs, and where brackets overlap the reference cost decides.
"""

from typing import NamedTuple

import numpy as np

from kmeansjit.kernels import simd
from kmeansjit.kernels.codes import Codes
from kmeansjit.kernels.jit import Array, Lanes, Op, helper, kernel
from kmeansjit.kernels.scorers import Panels, Strip, squared_ceiling
from kmeansjit.kernels.simd import LANES, STRIP
from kmeansjit.kernels.table import Centers, Table

BLOCK = 256
"""Rows handled together: their codes stay in L2 while each panel passes through L1."""


class Bounds(NamedTuple):
    """``upper`` (blocks, BLOCK) bounds each row's distance to its center from above; ``lower`` (blocks, groups,
    BLOCK) its distance to every other center of a group from below. Since they were set, centers have moved at
    most ``drift``, and a group's at most ``group_drift``.

    If ``cold``, there are no bounds yet; if ``fresh``, no codes. Codes that are not ``kept``, and bounds
    that are not ``repeated``, exist only for each worker's current block.
    """

    upper: Array
    lower: Array
    drift: Array
    group_drift: Array
    group_of: Array
    group_panels: int
    cold: bool
    fresh: bool
    kept: bool
    repeated: bool


class Scratch(NamedTuple):
    """Working memory, with one leading entry for each worker. ``_Block`` says what the parts are."""

    ints: Array
    floats: Array
    least: Array
    log: Array
    log_floors: Array
    raw: Array
    row: Array


class _Block(NamedTuple):
    """One block at work. By row: ``home``, its center's group, or -1 if its bounds hold; ``reach`` and
    ``ceiling``, upper bounds on the nearest center's distance and cost; how many ``rivals`` may be nearest; the
    ``winner``'s place in the panels. The log lists (row, panel, mask of rivals) and the floors that go with it.
    """

    first: int
    size: int
    upper: Array
    lower: Array
    home: Array
    picks: Array
    rivals: Array
    winner: Array
    reach: Array
    ceiling: Array
    least: Array
    log: Array
    log_floors: Array


@helper
def _loosen(block: _Block, bounds: Bounds, labels: Array) -> int:
    """Allow for the centers' drift, and set ``home``. Returns nonzero if any row's label is in doubt."""
    for r in range(BLOCK):
        block.home[r], block.ceiling[r] = -1, np.inf
        if r < block.size:
            j = 0 if bounds.cold else labels[block.first + r]
            block.home[r] = bounds.group_of[j]
            block.upper[r] = np.inf if bounds.cold else (block.upper[r] + bounds.drift[j]) * np.float32(1 + 2**-22)
    any_open = 0
    for r in range(0, BLOCK, LANES):
        nearest = simd.full(LANES, np.float32(np.inf))
        for g in range(len(block.lower)):
            lower = (simd.load(block.lower, g * BLOCK + r, LANES) - bounds.group_drift[g]) * (1 - 2**-22)
            if bounds.cold:
                lower = simd.full_like(lower, 0)
            simd.store(block.lower, g * BLOCK + r, lower)
            nearest = simd.minimum(lower, nearest)
        in_doubt = nearest <= simd.load(block.upper, r, LANES)
        simd.store(block.home, r, simd.where(in_doubt, simd.load(block.home, r, LANES), -1))
        any_open |= simd.bits(in_doubt)
    return any_open


@helper
def _pick_rows(block: _Block, g: int, at_home: bool) -> int:
    """List the rows that must be scored against group ``g``, and clear their bounds for it."""
    count = 0
    for start in range(0, block.size, LANES):
        wanted = simd.bits(simd.load(block.home, start, LANES) == g)
        if not at_home:
            lower = simd.load(block.lower, g * BLOCK + start, LANES)
            wanted = ~wanted & simd.bits(lower <= simd.load(block.reach, start, LANES))
        while wanted:
            r = start + simd.lowest_bit(wanted)
            block.picks[count], block.lower[g, r] = r, np.inf
            wanted &= wanted - 1
            count += 1
    simd.store(block.picks, count, simd.full(STRIP, block.picks[0]))
    return count


@helper
def _review(
    block: _Block,
    codes: Codes,
    strip: Strip,
    panels: Panels,
    p: int,
    g: int,
    floors: Array,
    leasts: Lanes,
    n_logged: int,
) -> int:
    """Where a panel is out of a row's reach, lower its bound for the group. Log the rest."""
    distances = simd.root(leasts) * (1 - panels.rounding)
    for t in range(strip.size):
        r, least = block.picks[strip.at + t], simd.lane_of(leasts, t)
        if least > block.ceiling[r]:
            block.lower[g, r] = min(block.lower[g, r], simd.lane_of(distances, t))
            continue
        own = simd.load(floors, t * LANES, LANES)
        lane = simd.lowest_bit(simd.bits(own == least))
        block.ceiling[r] = min(block.ceiling[r], squared_ceiling(least, codes, strip.base + r, panels, p, lane))
        block.log[n_logged, 0], block.log[n_logged, 1] = r, p
        simd.store(block.log_floors, n_logged * LANES, own)
        n_logged += 1
    return n_logged


@helper
def _count_rivals(block: _Block, panels: Panels, n_logged: int) -> None:
    for r in range(block.size):
        block.rivals[r], block.least[r] = not block.ceiling[r] < np.inf, np.inf
    for entry in range(n_logged):
        r, p = block.log[entry, 0], block.log[entry, 1]
        mask = simd.bits(simd.load(block.log_floors, entry * LANES, LANES) <= block.ceiling[r])
        mask &= simd.bits(simd.load(panels.members, p * LANES, LANES) > -1)
        block.log[entry, 2] = mask
        block.rivals[r] += simd.count_bits(mask)
        block.winner[r] = p * LANES + simd.lowest_bit(mask) if mask else block.winner[r]


@helper
def _settle(
    cost: Op, prefetch: Op, table: Table, centers: Centers, block: _Block, panels: Panels, n_logged: int
) -> int:
    """Let the reference choose among rivals. Returns how many costs that took."""
    n_costs = 0
    for entry in range(n_logged):
        r, p, mask = block.log[entry, 0], block.log[entry, 1], block.log[entry, 2]
        if entry + 4 < n_logged and block.rivals[block.log[entry + 4, 0]] > 1 and block.log[entry + 4, 2]:
            prefetch(table, block.first + block.log[entry + 4, 0])
        while mask and block.rivals[r] > 1:
            place = p * LANES + simd.lowest_bit(mask)
            value = cost(table, block.first + r, centers, panels.members[place])
            tied = value == block.least[r] and panels.members[place] < panels.members[block.winner[r]]
            if value < block.least[r] or tied or value != value:
                block.least[r], block.winner[r] = value, place
            mask &= mask - 1
            n_costs += 1
    return n_costs


@helper
def _close(block: _Block, panels: Panels, bounds: Bounds, n_logged: int, labels: Array) -> None:
    """Write the labels, and the bounds that had to wait for the winner."""
    for entry in range(n_logged):
        r, p = block.log[entry, 0], block.log[entry, 1]
        won = simd.lane_numbers(LANES) == block.winner[r] - p * LANES
        least = simd.least_lane(simd.where(won, np.inf, simd.load(block.log_floors, entry * LANES, LANES)))
        g = np.uint32(p) // np.uint32(bounds.group_panels)
        block.lower[g, r] = min(block.lower[g, r], np.sqrt(least) * np.float32(1 - panels.rounding))
    for r in range(block.size):
        if block.home[r] >= 0:
            failed = block.rivals[r] > 1 and not block.least[r] < np.inf
            labels[block.first + r] = -1 if failed else panels.members[block.winner[r]]
            block.upper[r] = np.sqrt(block.ceiling[r]) * np.float32(1 + panels.rounding)


@kernel
def assign_blocks(
    encode: Op,
    score: Op,
    floor: Op,
    cost: Op,
    prefetch: Op,
    part: int,
    worker: int,
    table: Table,
    codes: Codes,
    centers: Centers,
    panels: Panels,
    bounds: Bounds,
    scratch: Scratch,
    labels: Array,
    effort: Array,
) -> None:
    """Label block ``part``. ``effort[part]`` counts the (row, panel) pairs scored and the reference costs taken."""
    first, slot = part * BLOCK, part if bounds.repeated else worker
    ints, floats, raw, base = (
        scratch.ints[worker],
        scratch.floats[worker],
        scratch.raw[worker],
        (part if bounds.kept else worker) * BLOCK,
    )
    block = _Block(
        first, min(BLOCK, table.n - first), bounds.upper[slot], bounds.lower[slot], ints[0], ints[1], ints[2], ints[3],
        floats[0], floats[1], scratch.least[worker], scratch.log[worker], scratch.log_floors[worker],
    )  # fmt: skip
    effort[part, 0] = effort[part, 1] = n_logged = n_scored = 0
    in_doubt = _loosen(block, bounds, labels)
    for r in range(block.size if bounds.fresh else 0):
        if bounds.kept or block.home[r] >= 0:
            encode(table, first + r, panels.frame, codes, base + r, scratch.row[worker])
    if not in_doubt:
        return
    grow = np.float32(1 + panels.rounding)
    for stage in range(2):  # each row's own group first: that tightens its reach before the others are tested
        for g in range(len(block.lower)):
            count = _pick_rows(block, g, stage == 0)
            for p in range(g * bounds.group_panels, min((g + 1) * bounds.group_panels, len(panels.words))):
                n_scored += count
                for at in range(0, count, STRIP):
                    strip = Strip(first, base, block.picks, at, min(STRIP, count - at))
                    floors = floor(score(table, codes, strip, panels, p, raw), codes, strip, panels, p)
                    simd.store(raw, 0, floors)
                    n_logged = _review(block, codes, strip, panels, p, g, raw, simd.least_of_layers(floors), n_logged)
        for r in range(BLOCK if stage == 0 else 0):
            block.reach[r] = np.sqrt(block.ceiling[r]) * grow if block.home[r] >= 0 else np.float32(np.nan)
    _count_rivals(block, panels, n_logged)
    effort[part, 0], effort[part, 1] = n_scored, _settle(cost, prefetch, table, centers, block, panels, n_logged)
    _close(block, panels, bounds, n_logged, labels)
