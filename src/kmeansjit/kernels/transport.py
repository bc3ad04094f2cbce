"""The cheapest assignment within size limits, by successive shortest paths between clusters.

Each cluster has a price, and every row sits where its cost plus the price is least. Moving one row along a
cheapest chain of clusters, from one with too many to one with too few, keeps that true at new prices. Node ``k``
stands for the slack between the limits. Only each pair's few cheapest rows are listed, so there is no n x k graph.
"""

from typing import NamedTuple

import numpy as np

from kmeansjit.kernels import simd
from kmeansjit.kernels.jit import Array, Op, helper, kernel
from kmeansjit.kernels.simd import LANES
from kmeansjit.kernels.table import CHUNK, Centers, Dense, load_chunk, scale_of, weight_of

BALANCED, PAUSED, STUCK = -1, -2, -3


class Arcs(NamedTuple):
    """For moves from cluster ``a`` to ``b``: ``rows[a, b, : counts[a, b]]`` and what each would add to the cost
    (``keys``), cheapest last. Unlisted rows add at least ``bounds[a, b]``. ``front[a, b]`` is the least of all
    that; it is (k + 1, k + 1 in whole chunks)."""

    keys: Array
    rows: Array
    counts: Array
    bounds: Array
    front: Array


class Flow(NamedTuple):
    """Cluster ``j`` is meant to have ``quotas[j]`` rows, from ``least`` to ``most``, and has ``excess[j]`` more.

    The last four arrays are scratch.
    """

    prices: Array
    quotas: Array
    excess: Array
    least: int
    most: int
    distances: Array
    parents: Array
    reached: Array
    reached_at: Array


@kernel
def label_at_prices(
    cost: Op,
    part: int,
    worker: int,
    table: Dense,
    tiles: Array,
    centers: Centers,
    everyone: Array,
    prices: Array,
    part_tiles: int,
    labels: Array,
) -> None:
    """A row keeps its label where that ties but for rounding, so that equal rows do not trade places."""
    k = len(centers.values)
    for t in range(part * part_tiles, min((part + 1) * part_tiles, len(tiles))):
        count, least, p = min(LANES, table.n - t * LANES), simd.full(LANES, np.inf), 0
        weights = (
            simd.load_first(table.weights, t * LANES, count, LANES) if len(table.weights) else simd.full(LANES, 1.0)
        )
        before, nearest = simd.load_first(labels, t * LANES, count, LANES), simd.full(LANES, np.int32(-1))
        while p < k:
            costs = cost(tiles, t, centers, everyone, p)
            for _ in range(min(simd.depth_of(costs), k - p)):
                own, costs = simd.convert(simd.first_layer(costs), np.float64) * weights, simd.rotated(costs)
                value = own + prices[p] - simd.where(before == p, (own + abs(prices[p])) * 2.0**-44 + 1e-300, 0)
                nearest, least = simd.where(value < least, p, nearest), simd.minimum(value, least)
                p += 1
        simd.store_first(labels, t * LANES, count, nearest)


@helper
def _offer(arcs: Arcs, a: int, b: int, i: int, key: float) -> None:
    """List a row if it is below the bound. A full list drops its dearest, and lowers the bound to that."""
    if not key < arcs.bounds[a, b]:
        return
    keys, rows, at = arcs.keys[a, b], arcs.rows[a, b], arcs.counts[a, b]
    if at < len(keys):
        arcs.counts[a, b] += 1
        while at > 0 and keys[at - 1] < key:
            keys[at], rows[at] = keys[at - 1], rows[at - 1]
            at -= 1
    else:
        arcs.bounds[a, b], at = max(keys[0], key), 0
        if key >= keys[0]:
            return
        while at + 1 < len(keys) and keys[at + 1] > key:
            keys[at], rows[at] = keys[at + 1], rows[at + 1]
            at += 1
    keys[at], rows[at], arcs.front[a, b] = key, i, min(key, arcs.front[a, b])


@kernel
def list_arcs(
    cost: Op,
    part: int,
    worker: int,
    table: Dense,
    centers: Centers,
    labels: Array,
    sources: Array,
    targets: Array,
    n_targets: int,
    arcs: Arcs,
    tiles: Array,
    members: Array,
) -> None:
    """List afresh the moves from ``sources[part]`` to each target. ``tiles`` and ``members`` are scratch by worker."""
    a, mine, start, count = np.intp(sources[part]), members[worker], 0, 0
    for p in range(n_targets):
        arcs.counts[a, targets[p]], arcs.bounds[a, targets[p]], arcs.front[a, targets[p]] = 0, np.inf, np.inf
    while start < table.n or count:
        while start < table.n and count < LANES:
            found = simd.bits(load_chunk(labels, start, table.n - start) == a) & (
                (1 << min(CHUNK, table.n - start)) - 1
            )
            while found:
                mine[count], count = start + simd.lowest_bit(found), count + 1
                found &= found - 1
            start += CHUNK
        size, weights = min(count, LANES), simd.full(LANES, 0.0)
        count -= size
        for lane in range(LANES if size else 0):
            i = mine[count + min(lane, size - 1)]
            weights = simd.where(simd.lane_numbers(LANES) == lane, weight_of(table, i), weights)
            for f in range(table.d):
                tiles[worker, f, lane] = simd.read(table.values, i * table.d + f) * scale_of(table, i)
        own, p = simd.full(LANES, 0.0), -1
        while size and p < n_targets:
            costs = cost(tiles, worker, centers, sources if p < 0 else targets, part if p < 0 else p)
            for _ in range(1 if p < 0 else min(simd.depth_of(costs), n_targets - p)):
                one, costs = simd.convert(simd.first_layer(costs), np.float64) * weights, simd.rotated(costs)
                if p < 0:
                    own = one
                elif targets[p] != a:
                    cheap = simd.bits(one - own < arcs.bounds[a, targets[p]]) & ((1 << size) - 1)
                    while cheap:
                        lane = simd.lowest_bit(cheap)
                        _offer(arcs, a, targets[p], mine[count + lane], simd.lane_of(one - own, lane))
                        cheap &= cheap - 1
                p += 1


@helper
def _shortest_path(arcs: Arcs, flow: Flow, source: int) -> int:
    """Dijkstra's search to the nearest node that lacks rows, or -1. Prices rise so that the path is free."""
    width, node, distance, n_reached = arcs.front.shape[1], source, 0.0, 0
    for j in range(0, width, CHUNK):
        simd.store(flow.distances, j, simd.full(CHUNK, np.inf))
    while flow.excess[node] >= 0:
        flow.reached[n_reached], flow.reached_at[n_reached], flow.distances[node] = node, distance, np.nan
        n_reached += 1
        least, nearest = simd.full(CHUNK, np.inf), simd.full(CHUNK, np.int32(0))
        for j in range(0, width, CHUNK):
            reduced = simd.load(arcs.front, node * width + j, CHUNK) + simd.load(flow.prices, j, CHUNK)
            through, known = (
                simd.maximum(reduced - flow.prices[node], 0) + distance,
                simd.load(flow.distances, j, CHUNK),
            )
            simd.store(flow.parents, j, simd.where(through < known, node, simd.load(flow.parents, j, CHUNK)))
            known = simd.minimum(through, known)
            simd.store(flow.distances, j, known)
            nearest, least = (
                simd.where(known < least, simd.lane_numbers(CHUNK) + j, nearest),
                simd.minimum(known, least),
            )
        distance = simd.least_lane(least)
        if distance == np.inf:
            return -1
        node = simd.lane_of(nearest, simd.lowest_bit(simd.bits(least == distance)))
    for r in range(n_reached):
        flow.prices[flow.reached[r]] += distance - flow.reached_at[r]
    return node


@helper
def _move_row(cost: Op, table: Dense, centers: Centers, arcs: Arcs, a: int, b: int, labels: Array) -> None:
    i = arcs.rows[a, b, arcs.counts[a, b] - 1]
    labels[i], own = b, cost(table, i, centers, b) * weight_of(table, i)
    for other in range(len(centers.values)):
        count = np.intp(arcs.counts[a, other])
        if count and arcs.rows[a, other, count - 1] == i:
            while count and labels[arcs.rows[a, other, count - 1]] != a:
                count -= 1
            arcs.counts[a, other] = count
            arcs.front[a, other] = arcs.keys[a, other, count - 1] if count else arcs.bounds[a, other]
        if other != b:
            _offer(arcs, b, other, i, cost(table, i, centers, other) * weight_of(table, i) - own)


@kernel
def balance(
    cost: Op,
    part: int,
    worker: int,
    table: Dense,
    centers: Centers,
    arcs: Arcs,
    flow: Flow,
    n_paths: int,
    labels: Array,
    outcome: Array,
) -> None:
    """``outcome`` becomes ``BALANCED``, ``PAUSED`` after ``n_paths``, ``STUCK``, or a pair whose list has run out."""
    k = len(centers.values)
    for source in range(k + 1):
        while flow.excess[source] > 0:
            sink = _shortest_path(arcs, flow, source) if n_paths else source
            if sink < 0 or not n_paths:
                outcome[0] = STUCK if n_paths else PAUSED
                return
            n_paths, b = n_paths - 1, sink
            while b != source:
                a = flow.parents[b]
                if a < k and b < k and arcs.counts[a, b] == 0:
                    outcome[0], outcome[1] = a, b
                    return
                b = a
            b = sink
            while b != source:  # from the end, so that no cluster gains a row before it has given its own
                a = flow.parents[b]
                if a < k and b < k:
                    _move_row(cost, table, centers, arcs, a, b, labels)
                else:
                    j = min(a, b)
                    flow.quotas[j] += 1 if b == k else -1
                    arcs.front[j, k] = 0 if flow.quotas[j] < flow.most else np.inf
                    arcs.front[k, j] = 0 if flow.quotas[j] > flow.least else np.inf
                b = a
            flow.excess[source] -= 1
            flow.excess[sink] += 1
    outcome[0] = BALANCED
