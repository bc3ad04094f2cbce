"""Assignment within limits on the clusters' sizes."""

import math
from typing import NamedTuple

import numpy as np

from kmeansjit.contracts import Indices
from kmeansjit.engines import pricing
from kmeansjit.engines.buffers import aligned, ceil_div, cut, per_worker
from kmeansjit.engines.engine import Engine, padded_range
from kmeansjit.engines.layout import Layout
from kmeansjit.engines.measure import Measure
from kmeansjit.engines.ordering import scattered
from kmeansjit.engines.tables import subset
from kmeansjit.kernels.simd import LANES, STRIP
from kmeansjit.kernels.table import CHUNK, Centers
from kmeansjit.kernels.transport import BALANCED, PAUSED, STUCK, Arcs, Flow, balance, label_at_prices, list_arcs

MOST_SIZED_CLUSTERS = 2048
"""Each pair of clusters takes 44 bytes or more."""
_THINNING, _THINNED_FROM, _FAR_OFF = 8, 30_000, 0.02
"""With many rows, and over this share of them misplaced, prices are first found on every eighth row."""


class SizeLimits(NamedTuple):
    n_clusters: int
    least: int
    most: int


class SizedEngine(Engine):
    """Labels of least total cost within the limits. Prices carry over, so later assignments move few rows."""

    has_rivals = False

    def __init__(self, layout: Layout, measure: Measure, limits: SizeLimits) -> None:
        super().__init__(layout, measure, k := limits.n_clusters)
        (*_, n, d), width = self.table, ceil_div(k + 1, CHUNK) * CHUNK
        self.labels[:], listed = -1, max(min(n // k**2, math.isqrt(n // k)), 2)  # sorting against refilling
        keys, rows = np.empty((k, k, listed)), np.empty((k, k, listed), np.int32)
        self._arcs = Arcs(keys, rows, np.zeros((k, k), np.int32), np.empty((k, k)), np.full((k + 1, width), np.inf))
        scratch = np.empty(width), np.zeros(width, np.int32), np.empty(k + 1, np.intp), np.empty(k + 1)
        self._flow = Flow(
            np.zeros(width), np.zeros(k, np.intp), np.zeros(k + 1, np.intp), limits.least, limits.most, *scratch
        )
        self._cut, self._everyone = cut(ceil_div(n, LANES), LANES * pricing.direct(d, k, measure.heft)), padded_range(k)
        n_workers = self._cut.n_workers
        self._scratch = aligned((n_workers, d, LANES), measure.dtype), per_worker(n_workers, (LANES + CHUNK,), np.intp)
        self._n_paths = 1 + int(1e8 / (k * k / 4 + 8 * pricing.rowwise(d, k) * measure.heft))

    def _list(self, centers: Centers, sources: Indices, targets: Indices, count: int) -> None:
        list_arcs.using(self.measure.cost.of_tile)(
            count,
            self._cut.n_workers,
            self.table,
            centers,
            self.labels,
            sources,
            targets,
            count,
            self._arcs,
            *self._scratch,
        )

    def _set_quotas(self) -> None:
        """A price is above 0 only at the upper limit, and below 0 only at the lower."""
        flow, k, sizes = self._flow, self.k, np.bincount(self.labels, minlength=self.k)
        prices, free = flow.prices[:k], sizes.clip(flow.least, flow.most)
        flow.quotas[:] = np.where(prices > 0, flow.most, np.where(prices < 0, flow.least, free))
        flow.excess[:k], flow.excess[k] = sizes - flow.quotas, flow.quotas.sum() - self.table.n
        self._arcs.front[:k, k] = np.where(flow.quotas < flow.most, 0, np.inf)
        self._arcs.front[k, :k] = np.where(flow.quotas > flow.least, 0, np.inf)

    def _label(self, centers: Centers) -> int:
        """At the present prices. Returns how many rows are misplaced, or 0 if one has no finite cost."""
        (n_parts, n_workers, size), prices = self._cut, self._flow.prices
        label_at_prices.using(self.measure.cost.of_tile)(
            n_parts, n_workers, self.table, self.layout.tiles, centers, self._everyone, prices, size, self.labels
        )
        if self.labels.min() < 0:
            return 0
        self._set_quotas()
        return int(np.abs(self._flow.excess).sum()) // 2

    def _guess_prices(self, centers: Centers) -> None:
        flow, n, count = self._flow, self.table.n, self.table.n // _THINNING
        limits = SizeLimits(self.k, flow.least * count // n, ceil_div(flow.most * count, n))
        thinned = SizedEngine(Layout(subset(self.table, scattered(n, count))), self.measure, limits)
        thinned._flow.prices[:] = flow.prices
        thinned.assign(centers)
        flow.prices[:] = thinned._flow.prices

    def assign(self, centers: Centers) -> None:
        flow, k, n, outcome = self._flow, self.k, self.table.n, np.zeros(2, np.intp)
        if (misplaced := self._label(centers)) > _FAR_OFF * n and n >= max(_THINNED_FROM, 200 * k):
            self._guess_prices(centers)
            misplaced = self._label(centers)
        if not misplaced:
            return
        self._list(centers, self._everyone, self._everyone, k)
        while outcome[0] != BALANCED:
            balance.using(self.measure.row_cost)(
                1, 1, self.table, centers, self._arcs, flow, self._n_paths, self.labels, outcome
            )
            if outcome[0] == STUCK:
                raise ValueError("the size limits cannot be met at a finite cost under this metric")
            if outcome[0] not in {BALANCED, PAUSED}:
                self._list(centers, np.full(STRIP, outcome[0], np.int32), np.full(STRIP, outcome[1], np.int32), 1)
        prices = flow.prices[:k] - flow.prices[k]
        flow.prices[:k] = prices.clip(
            np.where(flow.quotas > flow.least, 0, -np.inf), np.where(flow.quotas < flow.most, 0, np.inf)
        )
        flow.prices[k] = 0

    def renumber(self, order: Indices, rank: Indices) -> None:
        self._flow.prices[: self.k] = self._flow.prices[order]
