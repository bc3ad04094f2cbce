"""Seeding: each row's cost to the nearest seed, and what it would be with each of a panel of candidates."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from kmeansjit_cuda.kernels.intrinsics import ALIGNMENT, load_four, unrolled
from kmeansjit_cuda.kernels.reference import Cost
from kmeansjit_cuda.kernels.table import weight_of
from kmeansjit_cuda.kernels.tiles import NARROW, STAGED, WIDE, panel_sums, tile_kernel
from kmeansjit_cuda.kernels.together import over_warp, plus, thread_number
from kmeansjit_cuda.runtime.jit import THREADS, WARP, Kernel, device

UNCHANGED = NARROW
"""The row of a ledger that has no candidate added."""
WARP_ROWS = 4 * WARP
KEEP, BEST, ALL = range(3)
"""Which of the last candidates become seeds."""
_VERSIONS = NARROW + 1


class Ledger(NamedTuple):
    """``costs`` is (NARROW + 1, padded n), and 0 for a row without weight. ``totals`` has its weighted sums over each
    warp's rows, and ``sums`` over all. Row ``current[0]`` is in force. ``candidates`` are the rows in ``panel``."""

    costs: Any
    totals: Any
    sums: Any
    current: Any
    candidates: Any
    panel: Any


@device
def _record(version: int, ledger: Ledger, first: int, costs: Any, weights: Any) -> None:
    total = 0.0
    for r in range(4):
        ledger.costs[version, first + r] = costs[r]
        total += weights[r] * costs[r]
    total = over_warp(plus, total)
    if first % WARP_ROWS == 0:
        ledger.totals[version, first // WARP_ROWS] = total


@device
def _try(
    c: int, cost: Cost, ledger: Ledger, first: int, count: int, rule: int, sums: Any, now: Any, weights: Any
) -> None:
    if c < count:
        then = cuda.local.array(4, sums.dtype)
        for r in range(4):
            then[r] = min(now[r], max(sums.dtype.type(0), cost.finish(sums[c, r], cost.params[0])))
            now[r] = then[r] if rule == ALL else now[r]
        _record(c, ledger, first, then, weights)


@tile_kernel
def cover_tiles(
    cost: Cost, width: Any, tiles: Any, n: int, weights: Any, ledger: Ledger, count: int, rule: int
) -> None:
    """Fills the ledger for ``count`` candidates: each alone, or under ``ALL`` each with those before it."""
    first, version = 4 * thread_number(), ledger.current[0]
    staged, sums = cuda.shared.array(STAGED, tiles.dtype, alignment=ALIGNMENT), cuda.local.array((WIDE, 4), tiles.dtype)
    now, own = cuda.local.array(4, tiles.dtype), cuda.local.array(4, np.float64)
    panel_sums(cost, width, tiles, first, ledger.panel, 0, staged, sums)
    before = load_four(ledger.costs, max(version, 0) * tiles.shape[1] + first)
    for r in range(4):
        own[r] = weight_of(weights, first + r) if first + r < n else 0.0
        now[r] = 0.0 if own[r] == 0 else before[r] if version >= 0 else math.inf
    _record(UNCHANGED, ledger, first, now, own)
    unrolled(NARROW, _try, (cost, ledger, first, count, rule, sums, now, own))


@device
def _walk(masses: Any, start: int, stop: int, weights: Any, target: float) -> tuple[int, float]:
    """The place at which the running mass passes ``target``, or the last with any, and what is left of the target."""
    place, left = start, 0.0
    for at in range(start, stop):
        mass = masses[at] * weights[min(at, len(weights) - 1)] if len(weights) else masses[at]
        if mass > 0 and target >= 0:
            place, left, target = at, target, target - mass
    return place, left


@Kernel
def choose_candidates(tiles: Any, weights: Any, ledger: Ledger, count: int, rule: int, spots: Any, chosen: Any) -> None:
    """One block. Applies ``rule`` to the last ``count`` candidates, and draws a new one at each spot from 0 to 1.

    Under ``BEST``, ``chosen[0]`` becomes the seed. Candidates are -1 once every cost is 0.
    """
    parts, me = cuda.shared.array((_VERSIONS, THREADS), np.float64), cuda.threadIdx.x
    n_totals, current, none = ledger.totals.shape[1], ledger.current[0], weights[:0]
    stretch = -(-n_totals // THREADS)
    for version in range(_VERSIONS):
        part = 0.0
        for at in range(
            me * stretch, min((me + 1) * stretch, n_totals) if version < count or version in (current, UNCHANGED) else 0
        ):
            part += ledger.totals[version, at]
        parts[version, me] = part
    cuda.syncthreads()
    for version in range(me, _VERSIONS, THREADS):
        total = 0.0
        for at in range(THREADS):
            total += parts[version, at]
        ledger.sums[version] = total
    cuda.syncthreads()
    if count:
        current = UNCHANGED if rule == KEEP else count - 1 if rule == ALL else 0
        for version in range(count if rule == BEST else 0):
            current = version if ledger.sums[version] < ledger.sums[current] else current
        if me == 0:
            ledger.current[0] = current
            if rule == BEST:
                chosen[0] = ledger.candidates[current]
    cuda.syncthreads()
    for draw in range(me, len(spots), THREADS):
        at, left = _walk(parts[current], 0, THREADS, none, spots[draw] * min(ledger.sums[current], 1e308))
        at, left = _walk(ledger.totals[current], at * stretch, min((at + 1) * stretch, n_totals), none, left)
        at, left = _walk(ledger.costs[current], at * WARP_ROWS, (at + 1) * WARP_ROWS, weights, left)
        ledger.candidates[draw] = at if ledger.sums[current] > 0 else -1
    cuda.syncthreads()
    for at in range(me, len(tiles) * NARROW, THREADS):
        ledger.panel[0, at // NARROW, at % NARROW] = tiles[at // NARROW, max(ledger.candidates[at % NARROW], 0)]
