"""Tries removing, adding and moving centers, each time re-optimizing only the clusters nearby.

Trials only read what is shared, so they run side by side. Their sums are rough, and their centers are means
whatever the metric: a trial only proposes, and its gain is that of the best centers it met.
"""

from typing import NamedTuple

import numpy as np

from kmeansjit.kernels import simd
from kmeansjit.kernels.codes import Frame
from kmeansjit.kernels.jit import Array, Op, helper, kernel
from kmeansjit.kernels.simd import LANES
from kmeansjit.kernels.table import Centers, Dense, scale_of, weight_of
from kmeansjit.kernels.tiles import nearest_in_tile

_LEAST_ITERATIONS, _MOST_ITERATIONS = 3, 12
_SLOW_PROGRESS = 0.01
"""A trial ends when an iteration gains less than this share of one cluster's cost."""


class Clusters(NamedTuple):
    """Rows by cluster, in ``frame``: cluster ``j`` has ``tiles[firsts[j] : firsts[j + 1]]``.

    ``weights`` and ``masses`` (weight * cost) are by lane, and 0 in padding. ``sums`` is (k, d + 1): the weighted
    rows, then the weights. ``neighbors`` is (k, most): the clusters that most rows would join, then -1. A row
    that would cost more than ``cap`` is trimmed: it costs that much, and moves no center.
    """

    tiles: Array
    firsts: Array
    weights: Array
    masses: Array
    sums: Array
    costs: Array
    utilities: Array
    neighbors: Array
    frame: Frame
    cap: float


class Moves(NamedTuple):
    """Trial ``m`` takes center ``removed[m]`` away and adds one to cluster ``split[m]``; either may be -1.

    ``draws[m]`` picks a row of that cluster, and the new center starts ``strides[m]`` of the way to it.
    The trial's outcome is its ``gains[m]``, with the clusters ``members[m]`` at ``centers[m]``. Place 0 is the
    center removed or added; unused places hold -1.
    """

    removed: Array
    split: Array
    draws: Array
    strides: Array
    gains: Array
    members: Array
    centers: Array


class Scratch(NamedTuple):
    """By worker: a trial's centers, sums and labels."""

    centers: Array
    sums: Array
    labels: Array


class Shortlists(NamedTuple):
    """``tiles`` holds the centers, or nothing if they are so few that rows may meet them all.

    The rest is scratch by worker: ``costs`` (workers, tiles * LANES), and ``lists`` (workers, 3, k + STRIP), which
    holds valid indices. Each worker's first list is zero between clusters.
    """

    tiles: Array
    costs: Array
    lists: Array


@helper
def _shortlist(cost: Op, centers: Centers, own: Array, tiles: Array, costs: Array, out: Array) -> int:
    """List the centers nearest to ``own[0]``, but for itself: a few times ``LANES`` of them. Returns their number."""
    k, count, least = len(centers.values), 0, simd.full(LANES, np.inf)
    for t in range(len(tiles)):
        one = simd.convert(simd.first_layer(cost(tiles, t, centers, own, 0)), np.float64)
        simd.store(costs, t * LANES, one)
        least = simd.minimum(one, least)
    limit = simd.greatest_lane(least)
    for first in range(0, k, LANES):
        near = ~simd.bits(simd.load(costs, first, LANES) > limit) & ((1 << min(LANES, k - first)) - 1)
        while near:
            out[count] = other = first + simd.lowest_bit(near)
            count += other != own[0]
            near &= near - 1
    return count


@kernel
def survey_clusters(
    cost: Op,
    j: int,
    worker: int,
    table: Dense,
    order: Array,
    starts: Array,
    centers: Centers,
    clusters: Clusters,
    cycle: Array,
    shortlists: Shortlists,
) -> None:
    """Fill in cluster ``j``, whose rows are ``order[starts[j] : starts[j + 1]]``, dealt out to its tiles in turn.

    The first tile's rows find the neighbors, and the others meet only those. ``cycle`` counts to k twice and on.
    """
    d, k, frame, n_tiles = table.d, len(centers.values), clusters.frame, clusters.firsts[j + 1] - clusters.firsts[j]
    lists, n_near, error, utility = shortlists.lists[worker], 0, 0.0, 0.0
    votes, near, candidates, n_candidates = lists[0], lists[1], cycle[j + 1 :], k - 1
    if len(shortlists.tiles):
        candidates = lists[2]
        n_candidates = _shortlist(cost, centers, cycle[j:], shortlists.tiles, shortlists.costs[worker], candidates)
    for f in range(d + 1):
        clusters.sums[j, f] = 0
    for turn in range(n_tiles):
        t, size = clusters.firsts[j] + turn, (starts[j + 1] - starts[j] - turn + n_tiles - 1) // n_tiles
        for lane in range(LANES):
            i = order[starts[j] + turn + min(lane, size - 1) * n_tiles]
            clusters.weights[t, lane] = weight = weight_of(table, i) if lane < size else 0.0
            clusters.sums[j, d] += weight
            for f in range(d):
                value = (simd.read(table.values, i * d + f) * scale_of(table, i) - frame.shift[f]) * frame.scale
                clusters.tiles[t, f, lane] = value
                clusters.sums[j, f] += weight * value
        for others in range(2):
            picks, count = (cycle[j:], 1) if not others else (near, n_near) if turn else (candidates, n_candidates)
            nearest, least = nearest_in_tile(cost, clusters.tiles, t, centers, picks, count)
            masses = simd.minimum(clusters.cap, simd.convert(least, np.float64)) * simd.load(
                clusters.weights, t * LANES, LANES
            )
            utility += simd.sum_lanes(masses) * others
            if not others:
                error += simd.sum_lanes(masses)
                simd.store(clusters.masses, t * LANES, masses)
            for lane in range(size * others):
                near[n_near] = other = max(simd.lane_of(nearest, lane), 0)
                n_near += votes[other] == 0
                votes[other] += 1
    clusters.costs[j], clusters.utilities[j], votes[j] = error, utility - error, 0
    for place in range(clusters.neighbors.shape[1]):
        favorite = j
        for at in range(n_near):
            favorite = near[at] if votes[near[at]] > votes[favorite] else favorite
        clusters.neighbors[j, place], votes[favorite] = favorite if favorite != j else -1, 0
    for at in range(n_near):
        votes[near[at]] = 0


@helper
def _enlist(members: Array, count: int, j: int) -> int:
    for place in range(count):
        if members[place] == j:
            return count
    if j < 0 or count == len(members):
        return count
    members[count] = j
    return count + 1


@helper
def _start_center(clusters: Clusters, j: int, draw: float, stride: float, centers: Array, out: Array) -> None:
    """``out[0]`` goes from center ``j`` toward one of its rows, drawn in proportion to mass."""
    target, t, lane = draw * clusters.costs[j], clusters.firsts[j], 0
    while t + 1 < clusters.firsts[j + 1] and target >= simd.sum_lanes(simd.load(clusters.masses, t * LANES, LANES)):
        target, t = target - simd.sum_lanes(simd.load(clusters.masses, t * LANES, LANES)), t + 1
    while lane + 1 < LANES and target >= clusters.masses[t, lane]:
        target, lane = target - clusters.masses[t, lane], lane + 1
    for f in range(centers.shape[1]):
        out[0, f] = clusters.tiles[t, f, lane] * stride + centers[j, f] * (1 - stride)


@helper
def _relabel(
    cost: Op,
    clusters: Clusters,
    members: Array,
    count: int,
    local: Centers,
    picks: Array,
    n_picks: int,
    sums: Array,
    labels: Array,
    first_time: bool,
) -> float:
    """Assign the members' rows to the local centers, keeping ``sums`` in step. Returns their cost."""
    d, total, at = clusters.tiles.shape[1], simd.full(LANES, 0.0), 0
    for place in range(members[0] < 0, count):
        for t in range(clusters.firsts[members[place]], clusters.firsts[members[place] + 1]):
            if first_time:
                simd.store(labels, at, simd.full(LANES, np.int32(place)))
            nearest, least = nearest_in_tile(cost, clusters.tiles, t, local, picks, n_picks)
            weights = simd.load(clusters.weights, t * LANES, LANES)
            total = simd.fma(simd.minimum(clusters.cap, simd.convert(least, np.float64)), weights, total)
            if simd.bits(nearest < 0):
                return np.inf
            nearest = simd.where(least > clusters.cap, len(members), nearest)  # a spare row of the sums
            moved = simd.bits(nearest != simd.load(labels, at, LANES)) & simd.bits(weights > 0)
            while moved:
                lane = simd.lowest_bit(moved)
                moved &= moved - 1
                old, new, weight = labels[at + lane], simd.lane_of(nearest, lane), clusters.weights[t, lane]
                for f in range(d):
                    sums[old, f] -= weight * clusters.tiles[t, f, lane]
                    sums[new, f] += weight * clusters.tiles[t, f, lane]
                sums[old, d] -= weight
                sums[new, d] += weight
            simd.store(labels, at, nearest)
            at += LANES
    return simd.sum_lanes(total)


@kernel
def try_moves(
    cost: Op, m: int, worker: int, clusters: Clusters, centers: Centers, moves: Moves, everyone: Array, scratch: Scratch
) -> None:
    removed, split, members, d = moves.removed[m], moves.split[m], moves.members[m], clusters.tiles.shape[1]
    values, sums = scratch.centers[worker], scratch.sums[worker]
    for place in range(len(members)):
        members[place] = -1
    members[0], count = removed, 1
    for rank in range(-1, clusters.neighbors.shape[1]):
        for core in (split, removed):
            if core >= 0:
                count = _enlist(members, count, core if rank < 0 else np.intp(clusters.neighbors[core, rank]))
    before = 0.0
    for place in range(count):
        j = members[place]
        before += clusters.costs[j] if j >= 0 else 0.0
        for f in range(d + 1):
            sums[place, f] = clusters.sums[j, f] if j >= 0 else 0.0
        for f in range(d):
            values[place, f] = centers.values[max(j, 0), f]
    if split >= 0:
        _start_center(clusters, split, moves.draws[m], moves.strides[m], centers.values, values)
    local, unused, best = Centers(values, centers.norms, centers.params), np.intp(split < 0), np.inf
    for iteration in range(_MOST_ITERATIONS):
        after = _relabel(
            cost, clusters, members, count, local, everyone[unused:], count - unused, sums, scratch.labels[worker],
            iteration == 0,
        )  # fmt: skip
        for place in range(count):
            for f in range(d):
                if after < best:
                    moves.centers[m, place, f] = values[place, f]
                if sums[place, d] > 1e-9 * clusters.sums[max(split, removed), d]:
                    values[place, f] = sums[place, f] / sums[place, d]
        progress, best = best - after, min(best, after)
        if iteration + 1 >= _LEAST_ITERATIONS and not progress > _SLOW_PROGRESS * before / count:
            break
    moves.gains[m] = before - best
