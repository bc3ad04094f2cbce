"""Lays rows out by cluster, and finds each cluster's cost and neighbors, and what removing it would cost."""

from typing import NamedTuple

import numpy as np

from kmeansjit.assign.scaling import Scaling
from kmeansjit.compiler import LANES, STRIP, Array, Op, kernel, simd
from kmeansjit.costs import Centers, nearest_in_tile
from kmeansjit.data.table import Dense, scale_of, weight_of


class Clusters(NamedTuple):
    """Rows by cluster, in ``scaling``: cluster ``j`` has ``tiles[firsts[j] : firsts[j + 1]]``.

    ``weights`` and ``masses`` (weight * cost) are by lane, and 0 in padding. ``sums`` is (k, d + 1): the weighted
    rows, then the weights. ``neighbors`` is (k, most): the clusters that most rows would join, then -1. A row
    that would cost more than ``cap`` is trimmed: it costs that much, and moves no center. The first ``n_fixed``
    centers never move. A value in ``fills`` is a gap, which sums take from the center of the row's cluster, in
    ``origins``. Features that ``codes`` marks hold categories, which are never averaged.
    """

    tiles: Array
    firsts: Array
    weights: Array
    masses: Array
    sums: Array
    costs: Array
    utilities: Array
    neighbors: Array
    scaling: Scaling
    cap: float
    n_fixed: int
    origins: Array
    fills: Array
    codes: Array


class Shortlists(NamedTuple):
    """``near`` has each center's near ones and then ``STRIP`` valid indices, or no rows if all centers may be met.

    ``lists`` (workers, 2, k + STRIP) is scratch that holds valid indices. A worker's first is zero between clusters.
    """

    near: Array
    lists: Array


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
    d, k, scaling, n_tiles = table.d, len(centers.values), clusters.scaling, clusters.firsts[j + 1] - clusters.firsts[j]
    lists, n_near, error, utility = shortlists.lists[worker], 0, 0.0, 0.0
    votes, near, candidates, n_candidates = lists[0], lists[1], cycle[j + 1 :], k - 1
    if len(shortlists.near):
        candidates, n_candidates = shortlists.near[j], shortlists.near.shape[1] - STRIP
    for f in range(d + 1):
        clusters.sums[j, f] = 0
    for turn in range(n_tiles):
        t, size = clusters.firsts[j] + turn, (starts[j + 1] - starts[j] - turn + n_tiles - 1) // n_tiles
        for lane in range(LANES):
            i = order[starts[j] + turn + min(lane, size - 1) * n_tiles]
            clusters.weights[t, lane] = weight = weight_of(table, i) if lane < size else 0.0
            clusters.sums[j, d] += weight
            for f in range(d):
                value = (simd.read(table.values, i * d + f) * scale_of(table, i) - scaling.shift[f]) * scaling.scale
                clusters.tiles[t, f, lane] = value
                clusters.sums[j, f] += weight * (
                    clusters.origins[j, f] if clusters.tiles[t, f, lane] == clusters.fills[f] else value
                )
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
