"""Seeding's view of one block: two implementations of the ``Coverage`` contract."""

import numpy as np

from kmeansjit.contracts import Coverage, Floats, Indices
from kmeansjit.engines import pricing
from kmeansjit.engines.buffers import aligned, ceil_div, cut, per_worker
from kmeansjit.engines.choice import SMALL_CYCLES, Chooser
from kmeansjit.engines.coding import MOST_CODED_FEATURES, PanelSet, row_codes, row_scratch
from kmeansjit.engines.engine import padded_range
from kmeansjit.engines.layout import Layout
from kmeansjit.engines.measure import Measure
from kmeansjit.engines.tables import NOTHING, dense, row_indices, take
from kmeansjit.kernels.boxes import FAN, PART_ROWS
from kmeansjit.kernels.codes import Codes, encode_rows
from kmeansjit.kernels.coverage import (
    NODE_ROWS,
    Greedy,
    Ledger,
    add_best_rows,
    cover_from_pool,
    cover_tiles,
    draw_rows,
    score_pool,
)
from kmeansjit.kernels.groups import BLOCK
from kmeansjit.kernels.intrinsics.target import BYTE_DOT
from kmeansjit.kernels.scorers import BYTES
from kmeansjit.kernels.simd import LANES, STRIP
from kmeansjit.kernels.table import Centers, Table
from kmeansjit.kernels.threads import workers_for

_SHORT_PASS = 250_000
"""Cycles below which returning to Python between passes costs more than threads win back."""
_LONGEST_CALL = 1e8
"""Cycles after which a kernel returns, so that Ctrl-C is heard."""
_POOL = 32
"""Candidates scored in one pass over the rows. It serves about three greedy steps."""
_POOL_FROM_FEATURES = 20
"""From here on, the pool measured up to three times as fast as tiles, and never slower. At 14 it was slower."""
_BOXES_UP_TO_FEATURES, _BOXES_FROM_ROWS = 12, 30_000


class _Ledgered(Coverage):
    """Until a row is added, every cost is infinite."""

    def __init__(self, table: Table, layout: Layout, measure: Measure) -> None:
        self._input, self._layout, self._measure, self._n_added = table, layout, measure, 0
        n, self._n_parts = layout.table.n, ceil_div(layout.table.n, PART_ROWS)
        n_nodes = ceil_div(n, NODE_ROWS)
        costs, weights = aligned((2, n_nodes * NODE_ROWS), float, zeroed=True)
        costs[:n], weights[:n] = np.inf, layout.table.weights if len(layout.table.weights) else 1
        tiles, nodes = np.zeros((2, n_nodes * FAN)), np.zeros((2, self._n_parts * FAN))
        tiles[1, : ceil_div(n, LANES)] = nodes[1, :n_nodes] = np.inf
        self._ledger, self._running = Ledger(costs, weights, *tiles, *nodes), np.empty(n_nodes)

    def _input_rows(self, places: Indices) -> Indices:
        return places if self._layout.sources is None else self._layout.sources[places]

    def draw(self, count: int, rng: np.random.Generator) -> Indices:
        places = np.empty(count, np.intp)
        draw_rows(1, 1, self._ledger, rng.random(count), self._running, places)
        return self._input_rows(places if count and places[0] >= 0 else places[:0])

    def farthest(self) -> int:
        first = int(self._ledger.tile_peak.argmax()) * LANES
        return int(self._input_rows(first + self._ledger.costs[first : first + LANES].argmax(keepdims=True))[0])


class TileCoverage(_Ledgered):
    """Reference costs over tiles. With a spatial layout, a candidate visits only the boxes that it can improve."""

    _capacity = 0

    def _cycles(self, count: int) -> float:
        """For a pass with this many candidates, for which it also makes room."""
        *_, n, d = self._layout.table
        if count > self._capacity:
            self._capacity, self._everyone = count, padded_range(count)
            self._most_workers = workers_for(n * pricing.direct(d, count, self._measure.heft))
            self._lists = per_worker(self._most_workers, (4, count + STRIP), np.int32)
        visited = min(1, 2 * d / (1 + self._n_added)) if self._layout.in_order else 1
        return n * visited * pricing.direct(d, count, self._measure.heft)

    def _cover(self, indices: Indices, commit: bool) -> Floats:
        layout, n_workers = self._layout, min(workers_for(self._cycles(len(indices))), self._most_workers)
        centers, gains = (
            self._measure.centers(take(self._input, row_indices(indices, self._input.n))),
            np.empty((self._n_parts, len(indices))),
        )
        cover_tiles.using(self._measure.cost.of_tile)(
            self._n_parts, n_workers, layout.tiles, layout.boxes, self._ledger, centers, self._everyone, self._lists,
            commit, gains,
        )  # fmt: skip
        return gains

    def add_best(self, n_trials: int, most: int, rng: np.random.Generator) -> Indices:
        if (cycles := self._cycles(n_trials)) > _SHORT_PASS and self._n_parts > 1:
            return super().add_best(n_trials, most, rng)
        layout, measure, count = self._layout, self._measure, min(most, 1 + int(_LONGEST_CALL / cycles))
        chosen, gains = np.full(count, -1), np.empty((self._n_parts, n_trials))
        greedy = Greedy(rng.random((count, n_trials)), chosen, np.empty(n_trials, np.intp), self._running, gains)
        centers = Centers(np.zeros((n_trials, layout.table.d), measure.dtype), NOTHING, measure.params)
        add_best_rows.using(measure.cost.of_tile)(
            1, 1, layout.tiles, layout.boxes, self._ledger, centers, self._everyone, self._lists, greedy
        )
        self._n_added += count
        return self._input_rows(chosen[chosen >= 0])

    def gains(self, indices: Indices) -> Floats:
        return np.asarray(np.add.reduce(self._cover(indices, False)) * self._measure.cost_scale)

    def add(self, indices: Indices) -> None:
        self._cover(indices, True)
        self._n_added += len(indices)


class PooledCoverage(_Ledgered):
    """Draws candidates ahead, and bounds all their costs in one pass over narrow codes.

    Costs only fall, so keeping a candidate with chance (cost now) / (cost when drawn) makes it a fair draw.
    """

    def __init__(self, table: Table, layout: Layout, measure: Measure) -> None:
        super().__init__(table, layout, measure)
        in_bytes = BYTE_DOT and not measure.sparse and table.d <= MOST_CODED_FEATURES
        scorer = BYTES if in_bytes else measure.scorer
        self._set = PanelSet(scorer, layout, measure, _POOL)
        self._codes = layout.form(scorer, self._encode)
        self._n_workers = workers_for(table.n * pricing.panel(self._set.width, 4))
        self._floors = aligned((_POOL // LANES, table.n + STRIP, LANES), np.float32)
        self._hopes = np.empty((_POOL // LANES, table.n), np.uint32)
        self._pool: list[int] = []
        self._waiting: Indices = np.empty(0, np.intp)
        self._drawn_at = np.empty(0)
        self._raw, self._rows = self._set.raw_scores(self._n_workers), np.empty((self._n_workers, NODE_ROWS), np.intp)

    def _encode(self) -> Codes:
        table, scorer = self._input, self._set.scorer
        codes = row_codes(scorer, ceil_div(table.n + STRIP, BLOCK) * BLOCK, table.d, self._set.dtype)
        n_parts, n_workers, size = cut(table.n, 50 + self._set.width)
        encode = encode_rows.using(scorer.encode_row)
        encode(n_parts, n_workers, table, self._layout.frame, codes, size, row_scratch(n_workers, table.d))
        return codes

    def _score(self, indices: Indices) -> None:
        table, scorer = self._input, self._set.scorer
        self._pool, self._centers = indices.tolist(), self._measure.centers(take(table, row_indices(indices, table.n)))
        self._waiting = self._waiting[:0]
        self._set.fill(dense(self._centers.values), np.arange(len(indices)))
        score_pool.using(scorer.score, scorer.floor)(
            len(self._running), self._n_workers, table, self._codes, self._set.panels, self._ledger,
            padded_range(STRIP), self._raw, self._floors, self._hopes,
        )  # fmt: skip

    def draw(self, count: int, rng: np.random.Generator) -> Indices:
        if count > _POOL:
            return super().draw(count, rng)
        chances = rng.random(len(self._waiting)) * self._drawn_at[: len(self._waiting)]
        kept = np.flatnonzero(chances < self._ledger.costs[self._waiting])[:count]
        if len(kept) < count:
            if not len(pool := super().draw(_POOL, rng)):
                return pool
            self._score(pool)
            self._waiting, self._drawn_at, kept = pool, self._ledger.costs[pool], np.arange(count)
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
        places, wanted = [self._pool.index(i) for i in indices.tolist()], np.zeros(len(self._hopes), np.intp)
        for place in places:
            wanted[place // LANES] |= 1 << place % LANES
        gains, measure = np.empty((len(self._running), _POOL)), self._measure
        cover_from_pool.using(measure.row_cost, measure.prefetch)(
            len(gains), self._n_workers, self._input, self._codes, self._set.panels, self._ledger, self._centers,
            self._floors, self._hopes, wanted, self._rows, commit, gains,
        )  # fmt: skip
        return np.asarray(gains.sum(axis=0)[places] * measure.cost_scale)

    def gains(self, indices: Indices) -> Floats:
        return self._cover(indices, False)

    def add(self, indices: Indices) -> None:
        self._cover(indices, True)


def coverage_of(chooser: Chooser) -> Coverage:
    """Chosen by shape and metric alone, so that ``algorithm`` never changes what is drawn."""
    table, measure = chooser.plain.table, chooser.measure
    large = measure.euclidean and table.n * table.d > SMALL_CYCLES
    if measure.sparse or (large and table.d >= _POOL_FROM_FEATURES):
        return PooledCoverage(table, chooser.plain, measure)
    boxed = measure.euclidean and table.d <= _BOXES_UP_TO_FEATURES and table.n >= _BOXES_FROM_ROWS
    return TileCoverage(table, chooser.spatial if boxed else chooser.plain, measure)
