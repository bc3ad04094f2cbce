"""k-means++ on wide or sparse rows: one pass over quantized rows bounds the costs to a pool of candidates."""

from typing import NamedTuple

import numpy as np

from kmeansjit.assign.boxes import FAN
from kmeansjit.assign.grouped import BLOCK
from kmeansjit.assign.layout import Layout
from kmeansjit.assign.panels import PanelSet, panel_cycles, row_codes
from kmeansjit.assign.quantize import MOST_QUANTIZED_FEATURES, Codes, quantize_rows, row_scratch
from kmeansjit.assign.scorers import Panels, Strip, scorer_of, squared_upper_bound
from kmeansjit.assign.screened import INT8
from kmeansjit.compiler import LANES, STRIP, Array, Op, kernel, simd, workers_for
from kmeansjit.compiler.buffers import aligned, ceil_div, padded_range
from kmeansjit.compiler.target import BYTE_DOT
from kmeansjit.contracts import Floats, Indices
from kmeansjit.costs import Centers, CompiledMetric
from kmeansjit.data.subsets import row_indices, take
from kmeansjit.data.table import Table, dense, prefetch_row
from kmeansjit.seeding.nearest import NODE_ROWS, KeptCoverage, NearestCosts, refresh_node, refresh_tile

_TRUSTED_SLACK = 0.25
"""A gain is estimated from its bounds only if they are closer than this share of the row's cost."""
_POOL = 32
"""Candidates scored in one pass over the rows. It serves about three greedy steps."""


class Pool(NamedTuple):
    """``panels`` holds the candidates. ``lower`` (panels, rows, LANES) bounds each row's cost to each from below, and
    ``improvers`` (panels, rows) has a bit for each one that may lower the row's cost. ``rows`` is scratch."""

    table: Table
    codes: Codes
    panels: Panels
    nearest: NearestCosts
    lower: Array
    improvers: Array
    rows: Array


@kernel
def score_pool(score: Op, lower_bound: Op, node: int, worker: int, pool: Pool, everyone: Array, raw: Array) -> None:
    (table, codes, panels, nearest, lower, improvers, _), scale = pool, pool.panels.scaling.scale
    first, size = node * NODE_ROWS, min(NODE_ROWS, table.n - node * NODE_ROWS)
    for at in range(0, size, STRIP):
        strip = Strip(first + at, first + at, everyone, 0, min(STRIP, size - at))
        for p in range(len(panels.words)):
            lows = lower_bound(score(table, codes, strip, panels, p, raw[worker]), codes, strip, panels, p)
            simd.store(lower, (p * lower.shape[1] + strip.first) * LANES, lows)
            for i in range(strip.first, strip.first + strip.size):
                low = simd.load(lower, (p * lower.shape[1] + i) * LANES, LANES)
                improvers[p, i] = simd.bits(low <= nearest.costs[i] * scale * scale * (1 + 2**-22))


@kernel
def cover_from_pool(
    cost: Op, node: int, worker: int, pool: Pool, centers: Centers, wanted: Array, commit: bool, gains: Array
) -> None:
    """Like ``cover_tiles``, for the candidates that have a bit in ``wanted`` (panels,).

    Committed costs are exact. Gains only rank candidates, so the middle of close bounds serves for them.
    """
    table, codes, panels, nearest, lower, improvers, rows = pool
    first, to_scaled, mine = node * NODE_ROWS, panels.scaling.scale * panels.scaling.scale, rows[worker]
    for j in range(gains.shape[1]):
        gains[node, j] = 0
    for p in range(len(wanted)):
        count = 0
        for i in range(first, min(first + NODE_ROWS, table.n) if wanted[p] else first):
            mine[count] = i
            count += improvers[p, i] & wanted[p] != 0
        for m in range(count):
            i = mine[m]
            mask = improvers[p, i] & wanted[p]
            if commit:
                prefetch_row(table, mine[min(m + 2, count - 1)])
            while mask:
                lane = simd.lowest_bit(mask)
                mask &= mask - 1
                low, current, j = lower[p, i, lane], nearest.costs[i], p * LANES + lane
                if low > current * to_scaled:
                    continue
                high = squared_upper_bound(low, codes, i, panels, p, lane)
                trusted = not commit and high - low < _TRUSTED_SLACK * current * to_scaled
                value = (low + high) / 2 / to_scaled if trusted else cost(table, i, centers, j)
                if value < current and commit:
                    nearest.costs[i] = value
                gains[node, j] += nearest.weights[i] * max(current - value, 0.0)
    if commit:
        for t in range(node * FAN, (node + 1) * FAN):
            refresh_tile(nearest, t)
        refresh_node(nearest, node)


class PooledCoverage(KeptCoverage):
    """Draws candidates ahead, and bounds all their costs in one pass over quantized rows.

    Costs only fall, so keeping a candidate with chance (cost now) / (cost when drawn) makes it a fair draw.
    """

    def __init__(self, table: Table, layout: Layout, compiled: CompiledMetric) -> None:
        super().__init__(table, layout, compiled)
        in_bytes = BYTE_DOT and not compiled.sparse and table.d <= MOST_QUANTIZED_FEATURES
        scorer = INT8 if in_bytes else scorer_of(compiled)
        self._set = PanelSet(scorer, layout, compiled, _POOL)
        self._n_workers = workers_for(table.n * panel_cycles(self._set.width, 4))
        lower = aligned((_POOL // LANES, table.n + STRIP, LANES), np.float32)
        improvers, rows = np.empty((len(lower), table.n), np.uint32), np.empty((self._n_workers, NODE_ROWS), np.intp)
        codes = layout.form(scorer, self._quantize)
        self._scored = Pool(table, codes, self._set.panels, self._nearest, lower, improvers, rows)
        self._pool: list[int] = []
        self._waiting: Indices = np.empty(0, np.intp)
        self._drawn_at = np.empty(0)
        self._scratch = padded_range(STRIP), self._set.raw_scores(self._n_workers)

    def _quantize(self) -> Codes:
        table, scorer = self._input, self._set.scorer
        codes = row_codes(scorer, ceil_div(table.n + STRIP, BLOCK) * BLOCK, table.d)
        scratch = row_scratch(workers_for(table.n * (cycles := 50 + self._set.width)), table.d)
        quantize_rows.using(scorer.quantize_row).each(table.n, cycles, table, self._layout.scaling, codes, scratch)
        return codes

    def _score(self, indices: Indices) -> None:
        table, scorer = self._input, self._set.scorer
        self._pool, self._centers = indices.tolist(), self._compiled.centers(take(table, row_indices(indices, table.n)))
        self._waiting = self._waiting[:0]
        self._set.fill(dense(self._centers.values), np.arange(len(indices)))
        score = score_pool.using(scorer.score, scorer.lower_bound)
        score(len(self._running), self._n_workers, self._scored, *self._scratch)

    def draw(self, count: int, rng: np.random.Generator) -> Indices:
        if count > _POOL:
            return super().draw(count, rng)
        chances = rng.random(len(self._waiting)) * self._drawn_at[: len(self._waiting)]
        kept = np.flatnonzero(chances < self._nearest.costs[self._waiting])[:count]
        if len(kept) < count:
            if not len(pool := super().draw(_POOL, rng)):
                return pool
            self._score(pool)
            self._waiting, self._drawn_at, kept = pool, self._nearest.costs[pool], np.arange(count)
        drawn, used = self._waiting[kept], kept.max(initial=-1) + 1
        self._waiting, self._drawn_at = self._waiting[used:], self._drawn_at[used:]
        return drawn

    def _cover(self, indices: Indices, commit: bool) -> Floats:
        if len(indices) > _POOL:
            return np.concatenate(
                [self._cover(indices[at : at + _POOL], commit) for at in range(0, len(indices), _POOL)]
            )
        if not set(indices.tolist()).issubset(self._pool):
            self._score(indices)
        places, wanted = [self._pool.index(i) for i in indices.tolist()], np.zeros(_POOL // LANES, np.intp)
        for place in places:
            wanted[place // LANES] |= 1 << place % LANES
        gains, compiled = np.empty((len(self._running), _POOL)), self._compiled
        cover = cover_from_pool.using(compiled.cost.of_row)
        cover(len(gains), self._n_workers, self._scored, self._centers, wanted, commit, gains)
        return gains.sum(axis=0)[places]
