"""k-means++ on wide rows: one pass over quantized rows bounds the costs to a pool of candidates."""

from typing import NamedTuple

import numpy as np

from kmeansjit.assign.grouped import BLOCK
from kmeansjit.assign.layout import Layout
from kmeansjit.assign.panels import Filling, PanelSet, fill_panels, panel_cycles, row_codes
from kmeansjit.assign.quantize import MOST_QUANTIZED_FEATURES, Codes, quantize_rows, row_scratch
from kmeansjit.assign.scorers import FLOATS, Panels, Strip, squared_upper_bound
from kmeansjit.assign.screened import INT8
from kmeansjit.compiler import (
    LANES,
    STRIP,
    Array,
    Op,
    Team,
    helper,
    kernel,
    share,
    shared_stride,
    simd,
    subroutine,
    workers_for,
)
from kmeansjit.compiler.buffers import aligned, ceil_div, padded_range
from kmeansjit.compiler.target import BYTE_DOT
from kmeansjit.contracts import Coverage, Floats, Indices
from kmeansjit.costs import SQUARED, Centers, CompiledMetric
from kmeansjit.data.subsets import copy_rows, row_indices
from kmeansjit.data.table import NOTHING, Dense, prefetch_dense
from kmeansjit.seeding.greedy import Greedy, GreedyCoverage, take_greedy_steps
from kmeansjit.seeding.nearest import NODE_ROWS, NearestCosts, draw_rows, refresh_all

_TRUSTED_SLACK = 0.25
"""A gain is estimated from its bounds only if they are closer than this share of the row's cost."""
_POOL = 32
"""Candidates scored in one pass over the rows. It serves about three greedy steps."""
_COVERED_NODES = 2
"""Claimed at a time. Few of their rows are improved, but each of those may wait for memory."""
_squared_row = SQUARED.of_row


class Pool(NamedTuple):
    """The ``candidates`` are rows, with copies in ``centers`` and ``panels``. Each cost ``drawn_at`` when it was
    drawn, and the first ``n_used[0]`` have had their turn. ``places`` lists those on trial.

    ``lower`` (panels, rows, LANES) bounds each row's cost to each from below, and ``improvers`` (panels, rows) has a
    bit for each one that may lower the row's cost. The rest is scratch.
    """

    table: Dense
    codes: Codes
    nearest: NearestCosts
    candidates: Array
    drawn_at: Array
    n_used: Array
    places: Array
    centers: Centers
    panels: Panels
    lower: Array
    improvers: Array
    rows: Array
    everyone: Array
    raw: Array


@kernel
def score_pool(score: Op, lower_bound: Op, node: int, worker: int, pool: Pool) -> None:
    table, codes, nearest, _, _, _, _, _, panels, lower, improvers, _, everyone, raw = pool
    scale = panels.scaling.scale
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
def cover_from_pool(node: int, worker: int, pool: Pool, places: Array, commit: bool, gains: Array) -> None:
    """Like ``tiled._cover_tiles``, for the candidates at these places.

    Committed costs are exact. Gains only rank candidates, so the middle of close bounds serves for them.
    """
    table, codes, nearest, _, _, _, _, centers, panels, lower, improvers, rows, _, _ = pool
    first, to_scaled, mine = node * NODE_ROWS, panels.scaling.scale * panels.scaling.scale, rows[worker]
    for trial in range(len(places)):
        p, lane, count, saved = places[trial] // LANES, places[trial] % LANES, 0, 0.0
        for start in range(first, min(first + NODE_ROWS, table.n), LANES):
            found = simd.bits(
                simd.load(improvers, p * improvers.shape[1] + start, LANES) * np.int32(1 << 31 - lane) < 0
            )
            while found:
                mine[count], count = start + simd.lowest_bit(found), count + 1
                found &= found - 1
        for m in range(count):
            i = mine[m]
            low, current = lower[p, i, lane], nearest.costs[i]
            if commit:
                prefetch_dense(table, mine[min(m + 2, count - 1)])
            if low > current * to_scaled:
                continue
            high = squared_upper_bound(low, codes, i, panels, p, lane)
            trusted = not commit and high - low < _TRUSTED_SLACK * current * to_scaled
            value = (low + high) / 2 / to_scaled if trusted else _squared_row(table, i, centers, places[trial])
            if value < current and commit:
                nearest.costs[i] = value
            saved += nearest.weights[i] * max(current - value, 0.0)
        gains[node, trial] = saved
    if commit:
        refresh_all(node, worker, nearest)


class _Search(NamedTuple):
    """A scorer's ops, and what they work on."""

    quantize: Op
    score: Op
    lower_bound: Op
    team: Team
    pool: Pool
    filling: Filling


@subroutine
def _score(search: _Search) -> None:
    quantize, score, lower_bound, team, pool, filling = search
    values, none = pool.centers.values, pool.centers.norms
    share(team, _POOL, shared_stride(20 + pool.table.d), copy_rows, pool.table, pool.candidates, values)
    points = Dense(values, none, none, _POOL, pool.table.d)
    share(team, _POOL // LANES, 1, fill_panels, quantize, points, pool.panels, filling)
    share(team, (pool.table.n + NODE_ROWS - 1) // NODE_ROWS, 1, score_pool, score, lower_bound, pool)


@helper
def _draw(search: _Search, greedy: Greedy, step: int) -> None:
    """Costs only fall, so keeping a candidate with chance (cost now) / (cost when drawn) makes it a fair draw."""
    pool, count, uniforms = search.pool, 0, greedy.uniforms[step]
    while count < len(greedy.drawn) and pool.n_used[0] < _POOL:
        pool.places[count] = place = pool.n_used[0]
        count += uniforms[_POOL + place] * pool.drawn_at[place] < pool.nearest.costs[pool.candidates[place]]
        pool.n_used[0] += 1
    if count < len(greedy.drawn):
        draw_rows(0, 0, pool.nearest, simd.span(uniforms, 0, _POOL), greedy.running, pool.candidates)
        if pool.candidates[0] < 0:
            greedy.drawn[0] = -1
            return
        _score(search)
        for place in range(_POOL):
            pool.places[place], pool.drawn_at[place] = place, pool.nearest.costs[pool.candidates[place]]
        pool.n_used[0] = len(greedy.drawn)
    for trial in range(len(greedy.drawn)):
        greedy.drawn[trial] = pool.candidates[pool.places[trial]]


@subroutine
def _cover(search: _Search, greedy: Greedy, best: int) -> int:
    """With ``best`` at -2, it adds all."""
    places = simd.span(search.pool.places, max(best, 0), len(greedy.drawn) if best < 0 else 1)
    share(
        search.team, len(greedy.gains), _COVERED_NODES, cover_from_pool, search.pool, places, best != -1, greedy.gains
    )
    return len(greedy.gains)


@kernel
def _search_pool(
    quantize: Op,
    score: Op,
    lower_bound: Op,
    part: int,
    worker: int,
    team: Team,
    pool: Pool,
    filling: Filling,
    greedy: Greedy,
    commit: bool,
) -> None:
    """Greedy steps; or with none to take, one pass for candidates that the caller put in the pool."""
    search = _Search(quantize, score, lower_bound, team, pool, filling)
    if len(greedy.chosen):
        take_greedy_steps(_draw, _cover, search, greedy)
    else:
        _score(search)
        _cover(search, greedy, -2 if commit else -1)


class PooledCoverage(GreedyCoverage):
    """Draws candidates ahead, and bounds all their Euclidean costs in one pass over quantized rows."""

    _spare_uniforms = 2 * _POOL

    def __init__(self, table: Dense, layout: Layout, compiled: CompiledMetric) -> None:
        super().__init__(table, layout, compiled)
        scorer = INT8 if BYTE_DOT and table.d <= MOST_QUANTIZED_FEATURES else FLOATS
        self._n_items, self._n_workers = len(self._running), workers_for(table.n * panel_cycles(table.d, 4))
        self._set = PanelSet(scorer, layout, compiled, _POOL, self._n_workers)
        self._set.panels.members[:] = np.arange(_POOL)
        self._pool = Pool(
            table,
            layout.form(scorer, self._quantize),
            self._nearest,
            np.zeros(_POOL, np.intp),
            np.empty(_POOL),
            np.full(1, _POOL),
            np.arange(_POOL),
            Centers(np.empty((_POOL, table.d)), NOTHING, NOTHING),
            self._set.panels,
            aligned((_POOL // LANES, table.n + STRIP, LANES), np.float32),
            np.zeros((_POOL // LANES, table.n + LANES), np.int32),
            np.empty((self._n_workers, NODE_ROWS), np.intp),
            padded_range(STRIP),
            self._set.raw_scores(self._n_workers),
        )
        self._search = _search_pool.using(scorer.quantize_center, scorer.score, scorer.lower_bound)

    def _quantize(self) -> Codes:
        table, scorer = self._input, self._set.scorer
        codes = row_codes(scorer, ceil_div(table.n + STRIP, BLOCK) * BLOCK, table.d)
        scratch = row_scratch(workers_for(table.n * (cycles := 50 + table.d)), table.d)
        quantize_rows.using(scorer.quantize_row).each(table.n, cycles, table, self._layout.scaling, codes, scratch)
        return codes

    def _cycles(self, count: int) -> float:
        return self._input.n * panel_cycles(self._input.d, 4) * count / LANES

    def _take_steps(self, greedy: Greedy, cycles: float, commit: bool = False) -> None:
        self._search.lead(self._n_workers, self._pool, self._set.filling, greedy, commit)

    def add_best(self, n_trials: int, most: int, rng: np.random.Generator) -> Indices:
        return (Coverage if n_trials > _POOL else GreedyCoverage).add_best(self, n_trials, most, rng)

    def _cover(self, indices: Indices, commit: bool) -> Floats:
        pool, indices, found = self._pool, row_indices(indices, self._input.n), [np.empty(0)]
        pool.places[:], pool.n_used[0] = np.arange(_POOL), _POOL
        for start in range(0, len(indices), _POOL):
            picks = np.array(indices[start : start + _POOL], np.intp)
            pool.candidates[:], gains = np.resize(picks, _POOL), np.empty((self._n_items, len(picks)))
            self._take_steps(Greedy(gains[:0], picks[:0], picks, self._running, gains), 0, commit)
            found.append(np.add.reduce(gains))
        return np.concatenate(found)
