"""Assignment within size limits for clusters of many rows, from the cheapest moves between each two clusters."""

import math

import numpy as np

from kmeansjit.assign.direct import direct_cycles
from kmeansjit.assign.engine import Engine
from kmeansjit.assign.layout import Layout
from kmeansjit.assign.rowwise import rowwise_cycles
from kmeansjit.compiler import LANES, STRIP, workers_for
from kmeansjit.compiler.buffers import aligned, ceil_div, padded_range, per_worker
from kmeansjit.constraints import transport
from kmeansjit.constraints.arcs import Arcs, Listing, list_arcs
from kmeansjit.constraints.limits import SizeLimits, flow_within, padded_nodes, set_quotas, settle_prices, unreachable
from kmeansjit.constraints.lots import EqualRows
from kmeansjit.constraints.transport import Lots, Search, balance, label_at_prices
from kmeansjit.contracts import Indices
from kmeansjit.costs import Centers, CompiledMetric
from kmeansjit.data.subsets import scattered, subset
from kmeansjit.data.table import CHUNK

_ARC_BYTES, _BYTES_FOR_ROW, _BYTES_FOR_CENTER_VALUE = 48, 32, 256
"""What an arc that lists two rows takes, and the part of the promised working memory that arcs may have."""
_THINNING, _THINNED_FROM, _FAR_OFF = 8, 30_000, 0.02
"""With many rows, and over this share of them misplaced, prices are first found on every eighth row."""


def _arcs(n_sources: int, n_slots: int, n_listed: int) -> Arcs:
    shape = n_sources, n_slots
    targets = np.tile(np.arange(n_slots, dtype=np.int32), (n_sources, 1))
    lists = np.empty((*shape, n_listed)), np.empty((*shape, n_listed), np.int32), np.empty(shape, np.int32)
    return Arcs(
        targets, *lists, np.empty(shape), np.full((n_sources, padded_nodes(n_slots)), np.inf), np.empty(n_sources)
    )


def _with_lists(arcs: Arcs, n_listed: int) -> Arcs:
    """With lists of this length, yet to be filled. Few rows move once centers settle, and short lists fill faster."""
    shape = *arcs.counts.shape, n_listed
    return arcs if shape == arcs.keys.shape else arcs._replace(keys=np.empty(shape), rows=np.empty(shape, np.int32))


class SizedEngine(Engine):
    """Labels of least total cost within the limits. Prices carry over, so later assignments move few rows."""

    replaceable = False

    def __init__(self, layout: Layout, compiled: CompiledMetric, limits: SizeLimits) -> None:
        super().__init__(layout, compiled, k := len(limits.least))
        (*_, n, d), width, self._equal = self.table, padded_nodes(k), EqualRows(self.table, k)
        self.labels[:], n_listed = -1, max(min(n // k**2, math.isqrt(n // k)), 2)  # sorting against refilling
        self._most_listed = n_listed
        n_slots = min((_BYTES_FOR_ROW * n // k + _BYTES_FOR_CENTER_VALUE * d) // _ARC_BYTES, k)
        self._arcs, self._everyone = _arcs(k, n_slots, n_listed), padded_range(k)
        self._flow = flow_within(limits)
        self._search = Search(
            state=np.zeros(4, np.intp),
            distances=np.empty(width if n_slots == k else 2 * width),
            parents=np.zeros(width, np.int32),
            carried=np.empty(k, np.intp),
            holders=np.empty(self._equal.n_lots, np.intp),
            reached=np.empty(k + 1, np.intp),
            reached_at=np.empty(k + 1),
            keys=np.full(width, np.inf),
        )
        self._tile_cycles = LANES * direct_cycles(d, k, compiled.feature_work)
        n_workers = min(workers_for(ceil_div(n, LANES) * self._tile_cycles), n_slots)
        self._listing = Listing(
            _arcs(n_workers if n_slots < k else 0, k, n_listed),
            aligned((n_workers, d, LANES), compiled.dtype),
            per_worker(n_workers, (LANES + CHUNK,), np.intp),
            np.empty((n_workers, k)),
            np.empty((n_workers, k), np.int32),
        )
        self._n_paths = 1 + int(1e8 / (k * k / 4 + 8 * rowwise_cycles(d, k) * compiled.feature_work))

    def _list(self, centers: Centers, source: int = -1, slot: int = -1) -> None:
        """-1 means all."""
        sources = self._everyone if source < 0 else np.full(STRIP, source, np.int32)
        targets = self._everyone if slot < 0 else np.full(STRIP, self._arcs.targets[source, slot])
        parts = (self.k, len(self._listing.tiles)) if source < 0 else (1, 1)
        rows, arcs = (self.table, centers, self.labels, self._flow.prices), (slot, self._arcs, self._listing)
        list_arcs.using(self.compiled.cost.of_tile)(*parts, *rows, sources, targets, *arcs)

    def _label(self, centers: Centers) -> int:
        """At the present prices. Returns how many rows are misplaced, or 0 if one has no finite cost."""
        label, tiles, prices = label_at_prices.using(self.compiled.cost.of_tile), self.layout.tiles, self._flow.prices
        label.each(len(tiles), self._tile_cycles, self.table, tiles, centers, self._everyone, prices, self.labels)
        if self.labels.min() < 0:
            return 0
        return set_quotas(self._flow, self.labels)

    def _guess_prices(self, centers: Centers) -> None:
        flow, n, count = self._flow, self.table.n, self.table.n // _THINNING
        limits = SizeLimits(flow.least, flow.most).scaled(n, count)
        thinned = SizedEngine(Layout(subset(self.table, scattered(n, count))), self.compiled, limits)
        thinned._flow.prices[:] = flow.prices
        thinned.assign(centers)
        flow.prices[:] = thinned._flow.prices

    def _balance(self, centers: Centers, lots: Lots) -> None:
        state, network = self._search.state, (self._search, self._flow, self._arcs, self._listing.wide, lots)
        self._list(centers)
        state[transport.OUTCOME] = outcome = transport.PAUSED
        while outcome != transport.BALANCED:
            balance.using(self.compiled.cost.of_row)(1, 1, self.table, centers, *network, self._n_paths, self.labels)
            outcome, cluster, slot, _ = state.tolist()
            if outcome == transport.STUCK:
                raise unreachable()
            if outcome in {transport.RUN_OUT, transport.TOO_FEW_TARGETS}:
                self._list(centers, cluster, slot if outcome == transport.RUN_OUT else -1)

    def assign(self, centers: Centers) -> None:
        flow, k, n, misplaced = self._flow, self.k, self.table.n, self._label(centers)
        if misplaced - self._equal.n_split > _FAR_OFF * n and n >= max(_THINNED_FROM, 200 * k):
            self._guess_prices(centers)
            misplaced = self._label(centers)
        if not misplaced:
            return
        self._arcs = _with_lists(self._arcs, n_listed := min(2 + misplaced // k, self._most_listed))
        self._listing = self._listing._replace(wide=_with_lists(self._listing.wide, n_listed))
        with self._equal.set_apart(self.labels, self.compiled, centers, len(flow.prices)) as lots:
            self._balance(centers, lots)
        settle_prices(flow)

    def renumber(self, order: Indices, rank: Indices) -> None:
        self._flow.prices[: self.k] = self._flow.prices[order]
