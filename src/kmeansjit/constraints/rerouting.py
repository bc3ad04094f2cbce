"""Successive shortest paths among many small clusters, along each row's own list of cheap centers.

First each surplus row goes to the nearest cluster with room. Then searches from the slack fill all that lack rows.
A search that reaches a row's bound pauses, to be told that row's cheapest centers among those not yet reached.
"""

from typing import NamedTuple

import numpy as np

from kmeansjit.compiler import Array, helper, kernel, subroutine
from kmeansjit.constraints.ascent import Lists
from kmeansjit.constraints.heap import Heap, empty_heap, least_key, offer, pop
from kmeansjit.constraints.limits import Flow
from kmeansjit.contracts import Floats, Indices

BALANCED, PAUSED, STUCK, ASKING = range(4)
OUTCOME, SOURCE, N_SEEN, N_ASKED, SINK, N_LACKING, WORK = range(7)
"""Places in ``Search.state``. ``N_ASKED`` counts the rows that this search has asked about."""
_LEAST_ASKED, _MOST_WORK = 4, 10**6
"""Rows that are asked about at a time, at first; and rows that are visited before Ctrl-C gets to be heard."""


class Search(NamedTuple):
    """Dijkstra's search. The keys of ``clusters`` are distances, and ``seen`` lists those that have one. Cluster ``b``
    gets row ``carried[b]`` from ``parents[b]``, at the cost ``arrival[b]``, or is a start and has -1. The keys of
    ``bounds`` are the least distances through rows' unlisted choices. ``limit[0]`` is that of the best sink so far.

    Each cluster's rows form a ring through ``after`` and ``before``, whose head is at n + its number. Equal rows have
    one of ``sets``, and its ``spokesmen`` entry is the one whose choices are followed.
    """

    state: Array
    limit: Array
    clusters: Heap
    bounds: Heap
    seen: Array
    reached: Array
    parents: Array
    carried: Array
    arrival: Array
    after: Array
    before: Array
    sets: Array
    spokesmen: Array
    weights: Array
    asked: Array


def search_among(k: int, sets: Indices, weights: Floats) -> Search:
    n, by_cluster = len(sets), (np.empty(k, np.int32), np.zeros(k, bool), *np.empty((2, k), np.int32), np.empty(k))
    rings, spokesmen = np.empty((2, n + k), np.int32), np.full(sets.max() + 1, -1, np.int32)
    state, asked = (np.zeros(WORK + 1, np.intp), np.empty(1)), np.empty(n // 16 + _LEAST_ASKED + 1, np.int32)
    return Search._make([*state, empty_heap(k), empty_heap(n), *by_cluster, *rings, sets, spokesmen, weights, asked])


@helper
def _link(search: Search, i: int, j: int) -> None:
    head = len(search.sets) + j
    search.after[i], search.before[i] = search.after[head], head
    search.before[search.after[head]] = i
    search.after[head] = i


@kernel
def link_rows(item: int, worker: int, search: Search, labels: Array) -> None:
    for head in range(len(labels), len(search.after)):
        search.after[head] = search.before[head] = head
    for i in range(len(labels)):
        _link(search, i, labels[i])


@subroutine
def _reach(search: Search, flow: Flow, b: int, distance: float, a: int, i: int, cost: float) -> None:
    """Note a shorter way to ``b``. While surplus rows are placed, any cluster with room is a sink."""
    state, known = search.state, search.clusters.keys[b] < np.inf
    if not known:
        search.seen[state[N_SEEN]], state[N_SEEN] = b, state[N_SEEN] + 1
    search.parents[b], search.carried[b], search.arrival[b] = a, i, cost
    offer(search.clusters, b, distance, known)
    if state[SOURCE] < len(flow.quotas) and (flow.excess[b] < 0 or flow.quotas[b] < flow.most[b]):
        through = distance if flow.excess[b] < 0 else distance + max(-flow.prices[b], 0)
        if through < search.limit[0]:
            search.limit[0], state[SINK] = through, b


@helper
def _follow(search: Search, flow: Flow, i: int, a: int, paid: float, lists: Lists, at: int, least: float) -> None:
    """Follow the choices in ``lists[at]`` of row ``i``, which pays that much in cluster ``a``.

    No distance is below ``least``, so that a bound which was too hopeful cannot reopen a cluster.
    """
    distance = search.clusters.keys[a]
    for s in range(lists.choices.shape[1]):
        b, cost = int(lists.choices[at, s]), lists.costs[at, s]
        through = max(cost + flow.prices[b] - paid + distance, least)
        if through < min(search.clusters.keys[b], search.limit[0]):
            _reach(search, flow, b, through, a, i, cost)
    through = max(lists.bounds[at] - paid + distance, least)
    if through < search.limit[0]:
        offer(search.bounds, i, through, False)


@helper
def _leave(search: Search, flow: Flow, lists: Lists, labels: Array, a: int) -> None:
    i, weights, search.reached[a] = int(search.after[len(labels) + a]), search.weights, True
    while i < len(labels):
        other = search.spokesmen[search.sets[i]]
        if (
            other < 0
            or other == i
            or not search.reached[labels[other]]
            or (len(weights) and weights[other] != weights[i])
        ):
            search.spokesmen[search.sets[i]] = i
            _follow(search, flow, i, a, lists.own[i] + flow.prices[a], lists, i, search.clusters.keys[a])
        i, search.state[WORK] = int(search.after[i]), search.state[WORK] + 1


@subroutine
def _carry(search: Search, flow: Flow, lists: Lists, labels: Array, b: int) -> int:
    """Move a row along each arc of the path to ``b``. Returns where it starts."""
    while search.parents[b] >= 0:
        a, i, listed = int(search.parents[b]), int(search.carried[b]), False
        for s in range(lists.choices.shape[1]):
            listed |= lists.choices[i, s] == a
        if not listed:
            lists.bounds[i] = min(lists.bounds[i], lists.own[i] + flow.prices[a])
        search.after[search.before[i]], search.before[search.after[i]] = search.after[i], search.before[i]
        _link(search, i, b)
        labels[i], lists.own[i], b = b, search.arrival[b], a
    return b


@helper
def _begin(search: Search, flow: Flow) -> bool:
    """Start a search, unless no row is misplaced."""
    state, k = search.state, len(flow.quotas)
    for at in range(state[N_SEEN]):
        search.clusters.keys[search.seen[at]], search.reached[search.seen[at]] = np.inf, False
    state[N_SEEN] = state[N_ASKED] = state[N_LACKING] = search.clusters.size[0] = search.bounds.size[0] = 0
    search.limit[0] = np.inf
    while state[SOURCE] < k and flow.excess[state[SOURCE]] <= 0:
        state[SOURCE] += 1
    for a in range(state[SOURCE], state[SOURCE] + 1) if state[SOURCE] < k else range(k):
        state[N_LACKING] += flow.excess[a] < 0
        if state[SOURCE] < k or flow.quotas[a] > flow.least[a]:
            _reach(search, flow, a, 0.0 if state[SOURCE] < k else max(flow.prices[a], 0), -1, -1, 0.0)
    return state[SOURCE] < k or state[N_LACKING] > 0


@helper
def _augment(search: Search, flow: Flow, lists: Lists, labels: Array) -> None:
    """Raise the prices so that the paths are free, and move rows along them. The slack's price stays 0."""
    state, distances, limit, k = search.state, search.clusters.keys, search.limit[0], len(flow.quotas)
    for at in range(state[N_SEEN]):
        flow.prices[search.seen[at]] += max(limit - distances[search.seen[at]], 0)
    if state[SOURCE] < k:
        flow.excess[_carry(search, flow, lists, labels, state[SINK])] -= 1
        (flow.excess if flow.excess[state[SINK]] < 0 else flow.quotas)[state[SINK]] += 1
        return
    for b in range(k):
        start, intact = b, search.reached[b] and flow.excess[b] < 0
        while intact and search.parents[start] >= 0:
            intact, start = labels[search.carried[start]] == search.parents[start], int(search.parents[start])
        if intact and flow.quotas[start] > flow.least[start]:
            amount = min(-flow.excess[b], flow.quotas[b] - flow.least[b]) if start == b else 1
            flow.quotas[_carry(search, flow, lists, labels, b)] -= amount
            flow.excess[b] += amount
    for b in range(k):
        flow.prices[b] -= limit
    for i in range(len(labels)):
        lists.bounds[i] -= limit
    state[WORK] += len(labels) // 64


@kernel
def reroute(item: int, worker: int, search: Search, flow: Flow, lists: Lists, answers: Lists, labels: Array) -> None:
    """Move rows until the outcome is ``BALANCED`` or ``STUCK``, or until it is ``PAUSED`` between two searches.

    After ``ASKING``, list the rows ``asked``, up to a -1, among the clusters not ``reached``, and give that as
    ``answers``. Such rows' own lists are spent, so it pauses soon, to have them made anew.
    """
    state, asked, resumed = search.state, search.asked, search.state[OUTCOME] == ASKING
    for at in range(len(answers.bounds) if resumed else 0):
        i, a = int(asked[at]), int(labels[asked[at]])
        for s in range(answers.choices.shape[1]):  # if rounding put a choice past the bound, it would ask again forever
            answers.bounds[at] = max(answers.bounds[at], answers.costs[at, s] + flow.prices[answers.choices[at, s]])
        _follow(search, flow, i, a, lists.own[i] + flow.prices[a], answers, at, search.bounds.keys[i])
    state[WORK], state[OUTCOME] = 0, BALANCED
    while resumed or _begin(search, flow):
        resumed = False
        while min(least_key(search.clusters), least_key(search.bounds)) < search.limit[0]:
            if least_key(search.bounds) < least_key(search.clusters):
                count = min(min(_LEAST_ASKED + state[N_ASKED] // 2, len(asked) - 1), search.bounds.size[0])
                for at in range(count):
                    asked[at] = pop(search.bounds)
                asked[count], state[N_ASKED], state[OUTCOME] = -1, state[N_ASKED] + count, ASKING
                return
            a = pop(search.clusters)
            _leave(search, flow, lists, labels, a)
            if state[SOURCE] == len(flow.quotas) and flow.excess[a] < 0:
                state[N_LACKING] -= 1
                search.limit[0] = np.inf if state[N_LACKING] else search.clusters.keys[a]
        if search.limit[0] == np.inf:
            state[OUTCOME] = STUCK
            return
        _augment(search, flow, lists, labels)
        if state[N_ASKED] or state[WORK] > _MOST_WORK:
            state[OUTCOME] = PAUSED
            return
