"""Seeding's ledger: each row's cost to the nearest center chosen so far, and draws in proportion to it."""

from typing import NamedTuple

import numpy as np

from kmeansjit.kernels import simd
from kmeansjit.kernels.boxes import FAN, Boxes, corners, keep_unmarked
from kmeansjit.kernels.codes import Codes
from kmeansjit.kernels.jit import Array, Kernel, Op, helper, kernel
from kmeansjit.kernels.scorers import Panels, Strip, squared_ceiling
from kmeansjit.kernels.simd import LANES, STRIP
from kmeansjit.kernels.table import Centers, Table

NODE_ROWS = FAN * LANES

_TRUSTED_SLACK = 0.25
"""A gain is estimated from its bracket only if that is narrower than this share of the row's cost."""


class Ledger(NamedTuple):
    """``costs`` and ``weights`` by row, padded with zeros to whole parts. Tiles and nodes hold the sum of
    weight * cost (mass) and the largest cost (peak) beneath them."""

    costs: Array
    weights: Array
    tile_mass: Array
    tile_peak: Array
    node_mass: Array
    node_peak: Array


@helper
def _refresh_tile(ledger: Ledger, t: int) -> None:
    costs = simd.load(ledger.costs, t * LANES, LANES)
    ledger.tile_mass[t] = simd.sum_lanes(costs * simd.load(ledger.weights, t * LANES, LANES))
    ledger.tile_peak[t] = simd.greatest_lane(costs)


@helper
def _refresh_node(ledger: Ledger, node: int) -> None:
    ledger.node_mass[node] = simd.sum_lanes(simd.load(ledger.tile_mass, node * FAN, FAN))
    ledger.node_peak[node] = simd.greatest_lane(simd.load(ledger.tile_peak, node * FAN, FAN))


@helper
def _descend(masses: Array, factors: Array, start: int, count: int, target: float) -> tuple[int, float]:
    """The entry with mass in which ``target`` falls, and how far into it. Rounding ends at the last such."""
    chosen = start
    for at in range(start, start + count):
        mass = masses[at] * factors[at] if len(factors) else masses[at]
        if mass > 0:
            chosen = at
            if target < mass:
                break
            target -= mass
    return chosen, target


@helper
def _draw_rows(part: int, worker: int, ledger: Ledger, uniforms: Array, running: Array, out: Array) -> None:
    """One row for each uniform number, with chance in proportion to its mass; -1 if no mass is left."""
    total, plain = 0.0, ledger.weights[:0]
    for node in range(len(running)):
        running[node] = total
        total += ledger.node_mass[node]
    for draw in range(len(uniforms)):
        target, node, stop = min(uniforms[draw], 1 - 2.0**-50) * total, 0, len(running)
        while stop - node > 1:
            middle = (node + stop) // 2
            node, stop = (middle, stop) if running[middle] <= target else (node, middle)
        t, target = _descend(ledger.tile_mass, plain, node * FAN, FAN, target - running[node])
        out[draw] = _descend(ledger.costs, ledger.weights, t * LANES, LANES, target)[0] if total > 0 else -1


@helper
def _mark_out_of_reach(
    boxes: Array, parent: int, peaks: Array, centers: Centers, picks: Array, count: int, marks: Array
) -> int:
    """Mark, for each pick, the boxes in which it lowers no row's cost. Returns the marks that all picks share."""
    shared = -1
    for p in range(count):
        marks[p] = 0
        if len(boxes):
            total = simd.full(FAN, 0.0)
            for f in range(boxes.shape[2]):
                low, high = corners(boxes, parent, f)
                center = np.float64(centers.values[picks[p], f])
                gap = simd.maximum(simd.maximum(low - center, center - high), 0)
                total = simd.fma(gap, gap, total)
            marks[p] = simd.bits(simd.load(peaks, parent * FAN, FAN) <= total * (1 - 1e-12))
        shared &= marks[p]
    return shared


@helper
def _cover_tiles(
    cost: Op,
    part: int,
    worker: int,
    tiles: Array,
    boxes: Boxes,
    ledger: Ledger,
    centers: Centers,
    everyone: Array,
    lists: Array,
    commit: bool,
    gains: Array,
) -> None:
    """Lower the ledger's costs by ``centers`` if ``commit``; else put what each would save in ``gains[part]``.

    ``boxes`` may be empty. ``lists`` is (workers, 4, centers + STRIP) of scratch.
    """
    k = len(centers.values)
    for_node, for_tile, node_marks, tile_marks = lists[worker, 0], lists[worker, 1], lists[worker, 2], lists[worker, 3]
    for p in range(k):
        gains[part, p] = 0
    idle_nodes = _mark_out_of_reach(boxes.of_nodes, part, ledger.node_peak, centers, everyone, k, node_marks)
    for node in range(part * FAN, min((part + 1) * FAN, (len(tiles) + FAN - 1) // FAN)):
        if idle_nodes >> node % FAN & 1:
            continue
        n_near = keep_unmarked(everyone, k, node_marks, node % FAN, for_node)
        idle_tiles = _mark_out_of_reach(boxes.of_tiles, node, ledger.tile_peak, centers, for_node, n_near, tile_marks)
        for t in range(node * FAN, min((node + 1) * FAN, len(tiles))):
            if idle_tiles >> t % FAN & 1:
                continue
            count, p = keep_unmarked(for_node, n_near, tile_marks, t % FAN, for_tile), 0
            simd.store(for_tile, count, simd.full(STRIP, np.int32(0)))  # a cost may score a few picks past the last
            current = simd.load(ledger.costs, t * LANES, LANES)
            while p < count:
                costs = cost(tiles, t, centers, for_tile, p)
                for _ in range(min(simd.depth_of(costs), count - p)):
                    lowered = simd.minimum(simd.convert(simd.first_layer(costs), np.float64), current)
                    costs = simd.rotated(costs)
                    if commit:
                        current = lowered
                    else:
                        saved = (current - lowered) * simd.load(ledger.weights, t * LANES, LANES)
                        gains[part, for_tile[p]] += simd.sum_lanes(saved)
                    p += 1
            if commit:
                simd.store(ledger.costs, t * LANES, current)
                _refresh_tile(ledger, t)
        if commit:
            _refresh_node(ledger, node)


draw_rows, cover_tiles = Kernel(_draw_rows), Kernel(_cover_tiles)


class Greedy(NamedTuple):
    """Step ``s`` draws with ``uniforms[s]``, and leaves the row that it adds in ``chosen[s]``. The rest is scratch."""

    uniforms: Array
    chosen: Array
    drawn: Array
    running: Array
    gains: Array


@kernel
def add_best_rows(
    cost: Op,
    part: int,
    worker: int,
    tiles: Array,
    boxes: Boxes,
    ledger: Ledger,
    centers: Centers,
    everyone: Array,
    lists: Array,
    greedy: Greedy,
) -> None:
    """Many greedy steps on one thread, for when each is too short to return from. ``centers`` is scratch.

    A step that finds no cost left chooses -1, and is the last.
    """
    n_trials, gains = greedy.uniforms.shape[1], greedy.gains
    for step in range(len(greedy.uniforms)):
        _draw_rows(0, 0, ledger, greedy.uniforms[step], greedy.running, greedy.drawn)
        greedy.chosen[step] = greedy.drawn[0]
        if greedy.drawn[0] < 0:
            return
        for commit in range(n_trials == 1, 2):
            trial = Centers(centers.values[: 1 if commit else n_trials], centers.norms, centers.params)
            for p in range(len(trial.values)):
                i = greedy.chosen[step] if commit else greedy.drawn[p]
                for f in range(tiles.shape[1]):
                    trial.values[p, f] = tiles[i // LANES, f, i % LANES]
            for section in range(len(gains)):
                _cover_tiles(cost, section, 0, tiles, boxes, ledger, trial, everyone, lists, commit == 1, gains)
            most = -1.0
            for p in range(0 if commit else n_trials):
                total = 0.0
                for section in range(len(gains)):
                    total += gains[section, p]
                if total > most:
                    most, greedy.chosen[step] = total, greedy.drawn[p]


@kernel
def score_pool(
    score: Op,
    floor: Op,
    node: int,
    worker: int,
    table: Table,
    codes: Codes,
    panels: Panels,
    ledger: Ledger,
    everyone: Array,
    raw: Array,
    floors: Array,
    hopes: Array,
) -> None:
    """``floors`` (panels, rows, LANES) bounds each row's cost to a pool of candidates from below. ``hopes``
    (panels, rows) has a bit for each candidate that may lower the row's cost."""
    first, size = node * NODE_ROWS, min(NODE_ROWS, table.n - node * NODE_ROWS)
    for at in range(0, size, STRIP):
        strip = Strip(first + at, first + at, everyone, 0, min(STRIP, size - at))
        for p in range(len(panels.words)):
            lows = floor(score(table, codes, strip, panels, p, raw[worker]), codes, strip, panels, p)
            simd.store(floors, (p * floors.shape[1] + strip.first) * LANES, lows)
            for i in range(strip.first, strip.first + strip.size):
                low = simd.load(floors, (p * floors.shape[1] + i) * LANES, LANES)
                hopes[p, i] = simd.bits(low <= ledger.costs[i] * panels.frame.scale * panels.frame.scale * (1 + 2**-22))


@kernel
def cover_from_pool(
    cost: Op,
    prefetch: Op,
    node: int,
    worker: int,
    table: Table,
    codes: Codes,
    panels: Panels,
    ledger: Ledger,
    centers: Centers,
    floors: Array,
    hopes: Array,
    wanted: Array,
    rows: Array,
    commit: bool,
    gains: Array,
) -> None:
    """Like ``cover_tiles``, for the candidates that have a bit in ``wanted`` (panels,).

    Committed costs are exact. Gains only rank candidates, so the middle of a narrow bracket serves for them.
    """
    first, to_frame, mine = node * NODE_ROWS, panels.frame.scale * panels.frame.scale, rows[worker]
    for j in range(gains.shape[1]):
        gains[node, j] = 0
    for p in range(len(wanted)):
        count = 0
        for i in range(first, min(first + NODE_ROWS, table.n) if wanted[p] else first):
            mine[count] = i
            count += hopes[p, i] & wanted[p] != 0
        for m in range(count):
            i = mine[m]
            mask = hopes[p, i] & wanted[p]
            if commit:
                prefetch(table, mine[min(m + 2, count - 1)])
            while mask:
                lane = simd.lowest_bit(mask)
                mask &= mask - 1
                low, current, j = floors[p, i, lane], ledger.costs[i], p * LANES + lane
                if low > current * to_frame:
                    continue
                high = squared_ceiling(low, codes, i, panels, p, lane)
                trusted = not commit and high - low < _TRUSTED_SLACK * current * to_frame
                value = (low + high) / 2 / to_frame if trusted else cost(table, i, centers, j)
                if value < current and commit:
                    ledger.costs[i] = value
                gains[node, j] += ledger.weights[i] * max(current - value, 0.0)
    if commit:
        for t in range(node * FAN, (node + 1) * FAN):
            _refresh_tile(ledger, t)
        _refresh_node(ledger, node)
