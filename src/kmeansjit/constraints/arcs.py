"""The cheapest moves of rows between clusters, which are the arcs that size limits are met along.

Only each pair's few cheapest rows are listed, so there is no n x k graph. With many clusters, each also lists only
its cheapest targets, so there is no k x k graph either.
"""

from typing import NamedTuple

import numpy as np

from kmeansjit.compiler import LANES, Array, Lanes, Op, helper, kernel, simd
from kmeansjit.costs import Centers
from kmeansjit.data.selection import select
from kmeansjit.data.table import CHUNK, Dense, load_chunk, scale_of, weight_of


class Arcs(NamedTuple):
    """Slot ``s`` of cluster ``a`` is for moves to ``targets[a, s]``; with a slot for every cluster, that is ``s``.

    It lists ``rows[a, s, : counts[a, s]]`` and what each would add to the cost (``keys``), cheapest last. Other rows
    add at least ``bounds[a, s]``. ``front[a, s]`` is the least of all that, and is padded to whole chunks.
    For a target with no slot, a key plus the target's price is at least ``rest[a]``. Prices only rise, so that lasts.
    """

    targets: Array
    keys: Array
    rows: Array
    counts: Array
    bounds: Array
    front: Array
    rest: Array


class Listing(NamedTuple):
    """Scratch, by worker. ``wide`` has a slot for every cluster."""

    wide: Arcs
    tiles: Array
    members: Array
    scores: Array
    tags: Array


@helper
def cheapest_row(arcs: Arcs, a: int, s: int) -> int:
    """-1 if the list has run out."""
    return arcs.rows[a, s, arcs.counts[a, s] - 1] if arcs.counts[a, s] else -1


@helper
def _offer(arcs: Arcs, a: int, s: int, i: int, key: float) -> None:
    """List a row if it is below the bound. A full list drops its costliest, and lowers the bound to that."""
    if not key < arcs.bounds[a, s]:
        return
    keys, rows, at = arcs.keys[a, s], arcs.rows[a, s], arcs.counts[a, s]
    if at < len(keys):
        arcs.counts[a, s] += 1
        while at > 0 and keys[at - 1] < key:
            keys[at], rows[at] = keys[at - 1], rows[at - 1]
            at -= 1
    else:
        arcs.bounds[a, s], at = max(keys[0], key), 0
        if key >= keys[0]:
            return
        while at + 1 < len(keys) and keys[at + 1] > key:
            keys[at], rows[at] = keys[at + 1], rows[at + 1]
            at += 1
    keys[at], rows[at], arcs.front[a, s] = key, i, min(key, arcs.front[a, s])


@helper
def _offer_tile(arcs: Arcs, a: int, s: int, members: Array, start: int, keys: Lanes) -> None:
    """Offer the rows from ``members[start]`` on, cheapest first, so that the bound soon shuts out the rest."""
    while simd.bits(keys < arcs.bounds[a, s]):
        least = simd.least_lane(keys)
        lane = simd.lowest_bit(simd.bits(keys == least))
        _offer(arcs, a, s, members[start + lane], least)
        keys = simd.where(simd.lane_numbers(LANES) == lane, np.inf, keys)


@helper
def _keep_cheapest(listing: Listing, worker: int, prices: Array, arcs: Arcs, a: int) -> None:
    """Fill ``a``'s slots with the cheapest of the worker's wide arcs."""
    wide, scores, tags, n_slots = listing.wide, listing.scores[worker], listing.tags[worker], arcs.targets.shape[1]
    for b in range(len(arcs.targets)):
        scores[b], tags[b] = wide.front[worker, b] + prices[b], b
    select(scores, tags, 0, len(arcs.targets), n_slots)
    arcs.rest[a] = scores[n_slots]
    for s in range(n_slots):
        arcs.targets[a, s] = b = tags[s]
        arcs.counts[a, s], arcs.bounds[a, s] = wide.counts[worker, b], wide.bounds[worker, b]
        arcs.front[a, s] = wide.front[worker, b]
        for at in range(wide.counts[worker, b]):
            arcs.keys[a, s, at], arcs.rows[a, s, at] = wide.keys[worker, b, at], wide.rows[worker, b, at]


@helper
def _gather(labels: Array, a: int, start: int, members: Array, count: int) -> tuple[int, int]:
    """Add ``a``'s rows from ``start`` on, until they fill a tile. Returns the new ``start`` and ``count``."""
    while start < len(labels) and count < LANES:
        left = len(labels) - start
        found = simd.bits(load_chunk(labels, start, left) == a) & ((1 << min(CHUNK, left)) - 1)
        while found:
            members[count], count = start + simd.lowest_bit(found), count + 1
            found &= found - 1
        start += CHUNK
    return start, count


@kernel
def list_arcs(
    cost: Op,
    part: int,
    worker: int,
    table: Dense,
    centers: Centers,
    labels: Array,
    prices: Array,
    sources: Array,
    targets: Array,
    slot: int,
    arcs: Arcs,
    listing: Listing,
) -> None:
    """List afresh the moves from ``sources[part]``: to ``targets[0]`` in ``slot``, or to all clusters if that is -1."""
    a, k, mine, start, count = np.intp(sources[part]), len(arcs.targets), listing.members[worker], 0, 0
    choosing, first, n_targets = slot < 0 and arcs.targets.shape[1] < k, max(slot, 0), k if slot < 0 else 1
    out, at = (listing.wide, worker) if choosing else (arcs, a)
    for s in range(first, first + n_targets):
        out.counts[at, s], out.bounds[at, s], out.front[at, s] = 0, np.inf, np.inf
    while start < table.n or count:
        start, count = _gather(labels, a, start, mine, count)
        size, weights = min(count, LANES), simd.full(LANES, 0.0)
        count -= size
        for lane in range(LANES if size else 0):
            i = mine[count + min(lane, size - 1)]
            weights = simd.where(simd.lane_numbers(LANES) == lane, weight_of(table, i), weights)
            for f in range(table.d):
                listing.tiles[worker, f, lane] = simd.read(table.values, i * table.d + f) * scale_of(table, i)
        own, p = simd.full(LANES, 0.0), -1
        while size and p < n_targets:
            costs = cost(listing.tiles, worker, centers, sources if p < 0 else targets, part if p < 0 else p)
            for _ in range(1 if p < 0 else min(simd.depth_of(costs), n_targets - p)):
                one, costs = simd.convert(simd.first_layer(costs), np.float64) * weights, simd.rotated(costs)
                if p < 0:
                    own = one
                elif targets[p] != a:
                    keys = simd.where(simd.lane_numbers(LANES) < size, simd.minimum(one - own, np.inf), np.inf)
                    _offer_tile(out, at, first + p, mine, count, keys)
                p += 1
    if choosing:
        _keep_cheapest(listing, worker, prices, arcs, a)


@helper
def move_row(arcs: Arcs, i: int, b: int, keys: Array, prices: Array, labels: Array) -> None:
    """Row ``i`` joins ``b``. ``keys`` are what it would then add by moving to each cluster, and are overwritten."""
    a, labels[i], keys[b] = labels[i], b, np.inf
    for s in range(arcs.targets.shape[1]):
        count, target = np.intp(arcs.counts[a, s]), arcs.targets[b, s]
        if count and arcs.rows[a, s, count - 1] == i:
            while count and labels[arcs.rows[a, s, count - 1]] != a:
                count -= 1
            arcs.counts[a, s] = count
            arcs.front[a, s] = arcs.keys[a, s, count - 1] if count else arcs.bounds[a, s]
        _offer(arcs, b, s, i, keys[target])
        keys[target] = np.inf
    if arcs.targets.shape[1] < len(arcs.targets):
        least = simd.full(CHUNK, arcs.rest[b])
        for j in range(0, len(keys), CHUNK):
            least = simd.minimum(simd.load(keys, j, CHUNK) + simd.load(prices, j, CHUNK), least)
        arcs.rest[b] = simd.least_lane(least)
