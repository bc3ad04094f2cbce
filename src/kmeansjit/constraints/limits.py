"""Limits on the clusters' sizes, and the prices and quotas by which both solvers meet them."""

from typing import Any, NamedTuple

import numpy as np

from kmeansjit.compiler import Array
from kmeansjit.compiler.buffers import ceil_div
from kmeansjit.contracts import Indices
from kmeansjit.data.table import CHUNK

MOST_SIZED_CLUSTERS = 65_536


class SizeLimits(NamedTuple):
    """The fewest and the most rows of each cluster."""

    least: Indices
    most: Indices

    def scaled(self, n: int, count: int) -> SizeLimits:
        """For ``count`` of ``n`` rows, rounded outward."""
        return SizeLimits(self.least * count // n, -(-self.most * count // n))


def size_limits(size_min: Any, size_max: Any, k: int, n: int) -> SizeLimits:
    """Each is None, a number or one for each cluster. Limits that n rows cannot meet are refused."""
    if k > MOST_SIZED_CLUSTERS:
        raise ValueError(f"size limits work with at most {MOST_SIZED_CLUSTERS} clusters, not {k}")
    least = np.resize(0 if size_min is None else size_min, k)
    most = np.resize(n if size_max is None else size_max, k)
    if size_max is not None and (crossed := least > most).any():
        j = int(crossed.argmax())
        raise ValueError(f"size_min={least[j]} is above size_max={most[j]} for cluster {j}, so {n} rows cannot make it")
    if least.sum() > n or most.sum() < n:
        name, total = ("size_min", least.sum()) if least.sum() > n else ("size_max", most.sum())
        raise ValueError(f"{n} rows cannot make {k} clusters whose {name} sums to {total}")
    return SizeLimits(least, np.minimum(most, n))


class Flow(NamedTuple):
    """Cluster ``j`` is meant to have ``quotas[j]`` rows, from ``least[j]`` to ``most[j]``, and has ``excess[j]`` more.

    Every row sits where its cost plus the price is least. Node ``k`` stands for the slack between the limits.
    ``prices`` has the k + 1 nodes, padded to whole chunks. ``giving`` is as long: 0 where a quota can fall, else inf.
    """

    prices: Array
    quotas: Array
    excess: Array
    giving: Array
    least: Array
    most: Array


def padded_nodes(k: int) -> int:
    """The clusters and the slack, in whole chunks."""
    return ceil_div(k + 1, CHUNK) * CHUNK


def flow_within(limits: SizeLimits) -> Flow:
    k, (least, most) = len(limits.least), (np.array(side, np.intp) for side in limits)
    width = padded_nodes(k)
    return Flow(np.zeros(width), np.zeros(k, np.intp), np.zeros(k + 1, np.intp), np.full(width, np.inf), least, most)


def set_quotas(flow: Flow, labels: Indices) -> int:
    """A price is above 0 only at the upper limit, and below 0 only at the lower. Returns the misplaced rows' count."""
    sizes = np.bincount(labels, minlength=(k := len(flow.quotas)))
    prices, free = flow.prices[:k], sizes.clip(flow.least, flow.most)
    flow.quotas[:] = np.where(prices > 0, flow.most, np.where(prices < 0, flow.least, free))
    flow.excess[:k], flow.excess[k] = sizes - flow.quotas, flow.quotas.sum() - len(labels)
    flow.giving[:k] = np.where(flow.quotas > flow.least, 0, np.inf)
    return int(np.abs(flow.excess).sum()) // 2


def settle_prices(flow: Flow) -> None:
    """Once no row is misplaced: measure prices from the slack's, and clear what rounding left on free clusters."""
    k = len(flow.quotas)
    low, high = np.where(flow.quotas > flow.least, 0, -np.inf), np.where(flow.quotas < flow.most, 0, np.inf)
    flow.prices[:k], flow.prices[k] = (flow.prices[:k] - flow.prices[k]).clip(low, high), 0


def unreachable() -> ValueError:
    return ValueError("the size limits cannot be met at a finite cost under this metric")
