"""The cheapest assignment within size limits, by successive shortest paths between clusters.

Each cluster has a price, and every row sits where its cost plus the price is least. Moving one row along a
cheapest chain of clusters, from one with too many to one with too few, keeps that true at new prices. Node ``k``
stands for the slack between the limits.
"""

from typing import NamedTuple

import numpy as np

from kmeansjit.compiler import LANES, Array, Op, helper, kernel, simd
from kmeansjit.constraints.arcs import Arcs, cheapest_row, move_row
from kmeansjit.constraints.limits import Flow
from kmeansjit.costs import Centers
from kmeansjit.data.table import CHUNK, Dense, weight_of

BALANCED, PAUSED, STUCK, RUN_OUT, TOO_FEW_TARGETS = range(5)
OUTCOME, CLUSTER, SLOT, N_REACHED = range(4)
"""Places in ``Search.state``."""


class Lots(NamedTuple):
    """Equal rows, which move in bulk. Cluster ``j`` has ``amounts[j, u]`` rows of lot ``u``, at ``costs[u, j]`` each.

    ``costs`` is padded like the prices, with infinity.
    """

    amounts: Array
    costs: Array


class Search(NamedTuple):
    """Dijkstra's search, which can be left and resumed.

    ``distances`` is as long as the prices, and NaN once a node is reached. If clusters list only some targets, it is
    twice as long, and the second half has the least distance through each one's other targets.
    A node's parent is a node, from which it gets row ``carried[node]``, or ``-1 - u`` for lot ``u`` of ``holders[u]``.
    """

    state: Array
    distances: Array
    parents: Array
    carried: Array
    holders: Array
    reached: Array
    reached_at: Array
    keys: Array


@kernel
def label_at_prices(
    cost: Op,
    t: int,
    worker: int,
    table: Dense,
    tiles: Array,
    centers: Centers,
    everyone: Array,
    prices: Array,
    labels: Array,
) -> None:
    """A row keeps its label where that ties but for rounding, so that equal rows do not trade places."""
    k = len(centers.values)
    count, least, p = min(LANES, table.n - t * LANES), simd.full(LANES, np.inf), 0
    weights = simd.load_first(table.weights, t * LANES, count, LANES) if len(table.weights) else simd.full(LANES, 1.0)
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
def _weighted_costs(cost: Op, table: Dense, i: int, centers: Centers, out: Array) -> None:
    for j in range(len(centers.values)):
        out[j] = cost(table, i, centers, j) * weight_of(table, i)


@kernel
def cost_lots(cost: Op, u: int, worker: int, table: Dense, firsts: Array, centers: Centers, lots: Lots) -> None:
    """Fill in the costs of lot ``u``, to which row ``firsts[u]`` belongs."""
    _weighted_costs(cost, table, firsts[u], centers, lots.costs[u])


@helper
def _relax_all(search: Search, prices: Array, keys: Array, row: int, paid: float, distance: float, parent: int) -> None:
    """Follow arcs to every node, from one at this ``distance`` whose rows now pay ``paid``."""
    for j in range(0, len(prices), CHUNK):
        reduced = simd.load(keys, row * len(prices) + j, CHUNK) + simd.load(prices, j, CHUNK) - paid
        through, known = simd.maximum(reduced, 0) + distance, simd.load(search.distances, j, CHUNK)
        simd.store(search.parents, j, simd.where(through < known, parent, simd.load(search.parents, j, CHUNK)))
        simd.store(search.distances, j, simd.minimum(through, known))


@helper
def _relax_slots(search: Search, prices: Array, arcs: Arcs, row: int, a: int) -> None:
    """Follow the arcs of cluster ``a``, which are in this ``row``."""
    for s in range(arcs.targets.shape[1]):
        b = arcs.targets[row, s]
        through = max(arcs.front[row, s] + prices[b] - prices[a], 0) + search.reached_at[a]
        if through < search.distances[b]:
            search.distances[b], search.parents[b], search.carried[b] = through, a, cheapest_row(arcs, row, s)


@helper
def _leave(search: Search, flow: Flow, arcs: Arcs, lots: Lots, a: int) -> None:
    """Follow every arc from node ``a``. A lot costs the same to enter from each of its holders, so one is enough."""
    k, prices, distance = len(flow.quotas), flow.prices, search.reached_at[a]
    if a == k:
        _relax_all(search, prices, flow.giving, 0, prices[k], distance, k)
        return
    through = max(prices[k] - prices[a], 0) + distance
    if flow.quotas[a] < flow.most[a] and through < search.distances[k]:
        search.distances[k], search.parents[k] = through, a
    for u in range(len(lots.costs)):
        if lots.amounts[a, u] and search.holders[u] < 0:
            search.holders[u] = a
            _relax_all(search, prices, lots.costs, u, lots.costs[u, a] + prices[a], distance, -1 - u)
    if arcs.targets.shape[1] == k:
        _relax_all(search, prices, arcs.front, a, prices[a], distance, a)
    else:
        _relax_slots(search, prices, arcs, a, a)
        search.distances[len(prices) + a] = max(arcs.rest[a] - prices[a], 0) + distance


@helper
def _nearest(distances: Array) -> tuple[int, float]:
    least, nearest = simd.full(CHUNK, np.inf), simd.full(CHUNK, np.int32(0))
    for j in range(0, len(distances), CHUNK):
        known = simd.load(distances, j, CHUNK)
        nearest, least = simd.where(known < least, simd.lane_numbers(CHUNK) + j, nearest), simd.minimum(known, least)
    distance = simd.least_lane(least)
    return int(simd.lane_of(nearest, simd.lowest_bit(simd.bits(least == distance)))), distance


@helper
def _shortest_path(search: Search, flow: Flow, arcs: Arcs, wide: Arcs, lots: Lots, source: int) -> int:
    """The nearest node that lacks rows, with prices raised so that the path is free. Or -1, with a reason in state."""
    state, prices, n_reached = search.state, flow.prices, 0
    if state[OUTCOME] == TOO_FEW_TARGETS:
        state[OUTCOME], n_reached = PAUSED, state[N_REACHED]
        _relax_slots(search, prices, wide, 0, state[CLUSTER])
    else:
        for j in range(0, len(search.distances), CHUNK):
            simd.store(search.distances, j, simd.full(CHUNK, np.inf))
        for u in range(len(search.holders)):
            search.holders[u] = -1
        search.distances[source] = 0
    while True:
        node, distance = _nearest(search.distances)
        search.distances[node] = np.nan
        if distance == np.inf or node >= len(prices):
            state[OUTCOME] = STUCK if distance == np.inf else TOO_FEW_TARGETS
            state[CLUSTER], state[N_REACHED] = node - len(prices), n_reached
            return -1
        if flow.excess[node] < 0:
            break
        search.reached[n_reached], search.reached_at[node] = node, distance
        n_reached += 1
        _leave(search, flow, arcs, lots, node)
    for r in range(n_reached):
        prices[search.reached[r]] += distance - search.reached_at[search.reached[r]]
    return node


@helper
def _capacity(search: Search, flow: Flow, arcs: Arcs, lots: Lots, source: int, b: int) -> int:
    """How many rows the path from ``source`` to ``b`` can carry. If a list has run out, 0, and state says which."""
    k, amount = len(flow.quotas), min(flow.excess[source], -flow.excess[b])
    while b != source:
        a = search.parents[b]
        if a < 0:
            amount, a = min(amount, lots.amounts[search.holders[-1 - a], -1 - a]), search.holders[-1 - a]
        elif max(a, b) == k:
            amount = min(amount, flow.most[a] - flow.quotas[a] if b == k else flow.quotas[b] - flow.least[b])
        else:
            if arcs.targets.shape[1] == k:
                search.carried[b] = cheapest_row(arcs, a, b)
            if search.carried[b] < 0:
                for s in range(arcs.targets.shape[1]):  # there is none if the cluster was listed afresh meanwhile
                    if arcs.targets[a, s] == b:
                        search.state[OUTCOME], search.state[CLUSTER], search.state[SLOT] = RUN_OUT, a, s
                return 0
            amount = 1
        b = a
    return amount


@kernel
def balance(
    cost: Op,
    part: int,
    worker: int,
    table: Dense,
    centers: Centers,
    search: Search,
    flow: Flow,
    arcs: Arcs,
    wide: Arcs,
    lots: Lots,
    n_paths: int,
    labels: Array,
) -> None:
    """Move rows until the outcome is ``BALANCED``, ``PAUSED`` after ``n_paths``, or ``STUCK``. The lots' labels are -1.

    After ``RUN_OUT``, list that slot and call again. After ``TOO_FEW_TARGETS``, list that cluster, as worker 0.
    """
    k, state = len(flow.quotas), search.state
    state[OUTCOME] = TOO_FEW_TARGETS if state[OUTCOME] == TOO_FEW_TARGETS else PAUSED
    for source in range(k + 1):
        while flow.excess[source] > 0:
            b = _shortest_path(search, flow, arcs, wide, lots, source) if n_paths else -1
            if b < 0:
                return
            amount, n_paths = _capacity(search, flow, arcs, lots, source, b), n_paths - 1
            if state[OUTCOME] == RUN_OUT:
                return
            flow.excess[source] -= amount
            flow.excess[b] += amount
            while amount and b != source:
                a = search.parents[b]
                if a < 0:
                    u, a = -1 - a, search.holders[-1 - a]
                    lots.amounts[a, u] -= amount
                    lots.amounts[b, u] += amount
                elif max(a, b) == k:
                    flow.quotas[min(a, b)] += amount if b == k else -amount
                    flow.giving[min(a, b)] = 0 if flow.quotas[min(a, b)] > flow.least[min(a, b)] else np.inf
                else:
                    _weighted_costs(cost, table, search.carried[b], centers, search.keys)
                    own = search.keys[b]
                    for j in range(k):
                        search.keys[j] -= own
                    move_row(arcs, search.carried[b], b, search.keys, flow.prices, labels)
                b = a
    state[OUTCOME] = BALANCED
