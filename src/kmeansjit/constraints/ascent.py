"""Nearly right prices for many clusters, from each row's few cheapest centers.

In each sweep, every cluster takes the price at which it would meet its limits if the others kept theirs. That is ascent
on the dual problem, as in an auction (Bertsekas, 1988). It is cheap and shared among threads, but not exact.
"""

from typing import NamedTuple

import numpy as np

from kmeansjit.compiler import Array, kernel, stride_for, workers_for
from kmeansjit.constraints.limits import Flow
from kmeansjit.contracts import Floats
from kmeansjit.data.ordering import grouped_by
from kmeansjit.data.selection import select

_SWEEPS = 20
"""On token embeddings, twice as many placed only another 1% of the misplaced rows, and momentum none."""


class Lists(NamedTuple):
    """Row ``i`` would cost ``costs[i]`` in the clusters ``choices[i]``, and costs ``own[i]`` in its own. In any other,
    its cost plus the price is at least ``bounds[i]``. All costs are weighted."""

    choices: Array
    costs: Array
    bounds: Array
    own: Array


@kernel
def choose(i: int, worker: int, lists: Lists, prices: Array, labels: Array, seconds: Array) -> None:
    """Give a row its cheapest choice. ``seconds[i]``, unless empty, is what it would pay at best without that."""
    best, second, slot = np.inf, np.inf, 0
    for s in range(lists.choices.shape[1]):
        paid = lists.costs[i, s] + prices[lists.choices[i, s]]
        slot, best, second = s if paid < best else slot, min(best, paid), min(second, max(best, paid))
    labels[i], lists.own[i] = lists.choices[i, slot], lists.costs[i, slot]
    if len(seconds):
        seconds[i] = second


class _Bids(NamedTuple):
    """Cluster ``j`` is listed at the flat places ``order[starts[j] : starts[j + 1]]``. ``scratch`` is by worker."""

    order: Array
    starts: Array
    labels: Array
    seconds: Array
    scratch: Array


@kernel
def _fair_price(j: int, worker: int, lists: Lists, flow: Flow, bids: _Bids, sizes: Array, out: Array) -> None:
    """A row's bid is the highest price at which it would choose the cluster."""
    if flow.prices[j] == 0 and flow.least[j] <= sizes[j] <= flow.most[j]:
        out[j] = 0
        return
    keys, tags, m, count, n_willing = bids.scratch[worker, 0], bids.scratch[worker, 1], lists.choices.shape[1], 0, 0
    for place in bids.order[bids.starts[j] : bids.starts[j + 1]]:
        i = np.uint32(place) // np.uint32(m)
        other = bids.seconds[i] if bids.labels[i] == j else lists.own[i] + flow.prices[bids.labels[i]]
        keys[count] = lists.costs[i, place - i * m] - min(other, lists.bounds[i])
        n_willing, count = n_willing + (keys[count] < 0), count + 1
    wanted, out[j] = min(max(n_willing, flow.least[j]), flow.most[j]), 0.0
    if wanted != n_willing and count:
        select(keys, tags, 0, count, min(wanted, count - 1))
        lowest_taken = keys[0]
        for s in range(min(wanted, count)):
            lowest_taken = max(lowest_taken, keys[s])
        out[j] = -(lowest_taken + keys[min(wanted, count - 1)]) / 2
    elif wanted != n_willing:
        out[j] = flow.prices[j]


def ascend(lists: Lists, flow: Flow, labels: Array, floor: Floats) -> None:
    """Move the prices, to no less than ``floor``. It leaves ``labels`` and ``lists.own`` stale."""
    (n, m), k = lists.choices.shape, len(flow.quotas)
    (order, starts), cycles = grouped_by(lists.choices.reshape(-1), k), 100 + 25 * n * m / k
    n_workers = min(workers_for(k * cycles), max(2 * n // (largest := int(np.diff(starts).max()) + 8), 1))
    bids = _Bids(order, starts, labels, np.empty(n), np.empty((n_workers, 2, largest)))
    fair = np.empty(k)
    for _ in range(_SWEEPS):
        choose.each(n, 5 * m, lists, flow.prices, labels, bids.seconds)
        _fair_price(k, n_workers, lists, flow, bids, np.bincount(labels, minlength=k), fair, stride=stride_for(cycles))
        if np.array_equal(np.maximum(fair, floor, out=fair), flow.prices[:k]):
            break
        flow.prices[:k] = fair
