"""The ``bounded`` engine: Elkan's bounds (2003), kept for each tile of near rows and each center.

Each row has an upper bound on the distance to its own center. A center's margin for a tile is the least, over the
tile's rows, of the lower bound to that center minus the row's upper bound. It shrinks by the center's shift and by
the growth of those upper bounds, and the center is scored again when none is left.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from kmeansjit.assign.engine import SET_UP_CALLS, Engine, Job, Price
from kmeansjit.assign.layout import Layout
from kmeansjit.assign.panels import PanelSet, quantizing_cycles, row_codes
from kmeansjit.assign.prices import PRICES
from kmeansjit.assign.quantize import SQUARE, STEP, TINY, Codes, quantize_rows, row_scratch
from kmeansjit.assign.scorers import LARGEST_BOUND, Panels, Scorer, Strip, panel_stat, tile_scorer_of
from kmeansjit.compiler import LANES, STRIP, Array, Lanes, Op, helper, kernel, simd, stride_for, workers_for
from kmeansjit.compiler.buffers import aligned, ceil_div, per_worker
from kmeansjit.contracts import Floats, Indices
from kmeansjit.costs import Centers, CompiledMetric
from kmeansjit.data.table import CHUNK, Dense, dense, prefetch_dense

_UP, _DOWN = 1 + 2.0**-21, 1 - 2.0**-21
"""Factors that outweigh a few float32 roundings."""
_PREFETCHED_STEPS = 16
"""Of the next tile, enough to start the hardware's own prefetcher."""
_SORTING_CALLS = 20
"""Putting near rows together runs as much Python as this many assignments."""
_PADDING = max(LANES, CHUNK)
_FREE_BYTES = 16
"""Bytes of margins that every row may have. It may have as many more as its codes leave of 7 for each feature."""


class Margins(NamedTuple):
    """``values`` is (bundles, k in whole vectors); ``bundle`` tiles share a row, to fit in memory.

    ``upper`` and ``nearest`` are (tiles, LANES). Centers keep the places that they first had, and the one in
    place ``j`` has the label ``names[j]``. It has since moved by ``center_shift[j]``, which is NaN in padding.
    """

    values: Array
    upper: Array
    nearest: Array
    center_shift: Array
    names: Array
    bundle: int
    part_bundles: int


class Scratch(NamedTuple):
    """One worker's memory. ``picks`` lists the centers scored, ``lower`` has their lower bounds by lane, and
    ``gaps`` their margins. ``aged`` and ``renewed`` are a row of margins before and after."""

    picks: Array
    candidates: Array
    lower: Array
    gaps: Array
    aged: Array
    renewed: Array
    raw: Array
    least: Array
    winners: Array


class Separation(NamedTuple):
    """How lower bounds on costs become bounds on distances.

    ``upper(best, tiles, t, widest)`` bounds each lane's distance to its nearest center, given its least lower bound.
    ``gap(lower, upper, tiles)`` is positive only for a center that is farther than that, and
    ``margin(gaps, farthest)`` turns least gaps into distances.
    """

    upper: Op
    gap: Op
    margin: Op


@helper
def _squared_upper(best: Lanes, tiles: Panels, t: int, widest: float) -> Lanes:
    """A cost is within ``2 * rounding * (|y|^2 + |z|^2)`` of its lower bound, where the center's ``|z|^2`` is at most
    ``widest``, and at most ``2 |y|^2 + 2 cost``."""
    own, slack = panel_stat(tiles, t, SQUARE), 2.1 * tiles.rounding
    best = best + 3 * TINY
    upper_cost = simd.minimum(simd.fma(own + widest, slack, best), simd.fma(own, 3 * slack, best) * (1 + 2.2 * slack))
    coded = panel_stat(tiles, t, STEP) > (0 if widest < np.inf else np.inf)
    return simd.where(coded, simd.root(upper_cost) * _UP, np.inf)


@helper
def _squared_gap(lower: Lanes, upper: Lanes, tiles: Panels) -> Lanes:
    return lower - upper * upper * _UP


@helper
def _squared_margin(gaps: Lanes, farthest: float) -> Lanes:
    """The root is concave, so a gap between squares is worth least at the greatest upper bound."""
    return gaps / (simd.root(gaps + farthest * farthest) + farthest) * (_DOWN * _DOWN)


_SQUARED_SEPARATION = Separation(_squared_upper, _squared_gap, _squared_margin)


@helper
def _plain_margin(gaps: Lanes, farthest: float) -> Lanes:
    return gaps * _DOWN


@cache
def _term_separation(to_distance: Op) -> Separation:
    def upper(best: Lanes, tiles: Panels, t: int, widest: float) -> Lanes:
        upper_cost = simd.where(best < LARGEST_BOUND / 2, (best + 3 * TINY) * (1 + 3 * tiles.rounding), np.inf)
        return simd.minimum(to_distance(upper_cost, tiles.params) * (1 + tiles.rounding), np.inf)

    def gap(lower: Lanes, upper: Lanes, tiles: Panels) -> Lanes:
        return simd.maximum(to_distance(lower, tiles.params) * (1 - tiles.rounding) - upper, -1)

    return Separation(helper(upper), helper(gap), _plain_margin)


@helper
def _list_centers(aged: Array, width: int, above: float, up_to: float, picks: Array, count: int) -> int:
    """Append the centers whose margins are not at most ``above``, and at most ``up_to``."""
    listed = 0
    for start in range(0, width, CHUNK):
        margins = simd.load(aged, start, CHUNK)
        wanted = simd.where(margins <= above, np.nan, margins) <= up_to
        if simd.REGISTER_BYTES == 64:
            simd.store(picks, count, simd.compress(wanted, simd.lane_numbers(CHUNK) + start))
            count += simd.count_bits(simd.bits(wanted))
            continue
        listed |= simd.bits(wanted) << start % 64  # compressing is slow here, and so is a branch for each chunk
        while listed and (start % 64 == 64 - CHUNK or start + CHUNK >= width):
            picks[count], count = start // 64 * 64 + simd.lowest_bit(listed), count + 1
            listed &= listed - 1
    return count


@helper
def _decide_exactly(
    cost: Op, table: Dense, centers: Centers, rows: Array, j: int, lanes: int, names: Array, mine: Scratch
) -> None:
    """Let the reference compare center ``j`` with the best so far, in these lanes. A NaN wins for good."""
    while lanes:
        lane = simd.lowest_bit(lanes)
        lanes &= lanes - 1
        value, least = cost(table, rows[lane], centers, names[j]), mine.least[lane]
        if value < least or (value == least and value < np.inf and names[j] < names[mine.winners[lane]]):
            mine.least[lane], mine.winners[lane] = value, j
        elif value != value:
            mine.least[lane], mine.winners[lane] = value, -1


@helper
def _label_tile(
    gap: Op,
    cost: Op,
    table: Dense,
    centers: Centers,
    tiles: Panels,
    t: int,
    margins: Margins,
    mine: Scratch,
    n_candidates: int,
    unsure: int,
    labels: Array,
) -> int:
    """Each lane takes its one candidate, or the reference's choice. Returns how many costs that took."""
    upper, winners = simd.load(margins.upper, t * LANES, LANES), simd.full(LANES, np.int32(-1))
    rows, seen, n_costs = tiles.members[t * LANES :], 0, 0
    for r in range(n_candidates):
        near = gap(simd.load(mine.lower, mine.candidates[r] * LANES, LANES), upper, tiles) <= 0
        winners = simd.where(near, mine.picks[mine.candidates[r]], winners)
        unsure |= seen & simd.bits(near)
        seen |= simd.bits(near)
    simd.store(mine.winners, 0, winners)
    if unsure:
        simd.store(mine.least, 0, simd.full(LANES, np.inf))
        lanes = unsure
        while lanes:
            prefetch_dense(table, rows[simd.lowest_bit(lanes)])
            mine.winners[simd.lowest_bit(lanes)] = -1
            lanes &= lanes - 1
        for r in range(n_candidates):
            lanes = unsure & simd.bits(gap(simd.load(mine.lower, mine.candidates[r] * LANES, LANES), upper, tiles) <= 0)
            _decide_exactly(cost, table, centers, rows, mine.picks[mine.candidates[r]], lanes, margins.names, mine)
            n_costs += simd.count_bits(lanes)
        winners = simd.load(mine.winners, 0, LANES)
    changed = simd.bits(winners != simd.load(margins.nearest, t * LANES, LANES))
    simd.store(margins.nearest, t * LANES, winners)
    while changed:
        lane = simd.lowest_bit(changed)
        labels[rows[lane]] = margins.names[mine.winners[lane]] if mine.winners[lane] >= 0 else -1
        changed &= changed - 1
    return n_costs


@kernel
def assign_tiles(
    score: Op,
    lower_bound: Op,
    upper_of: Op,
    gap: Op,
    margin: Op,
    cost: Op,
    part: int,
    worker: int,
    table: Dense,
    centers: Centers,
    tiles: Panels,
    codes: Codes,
    margins: Margins,
    scratch: Scratch,
    labels: Array,
    work: Array,
) -> None:
    """``tiles`` holds the rows, and ``codes`` the centers. ``work[part]`` counts the (tile, center) pairs scored
    and the reference costs taken."""
    mine = Scratch(
        scratch.picks[worker], scratch.candidates[worker], scratch.lower[worker], scratch.gaps[worker],
        scratch.aged[worker], scratch.renewed[worker], scratch.raw[worker], scratch.least[worker],
        scratch.winners[worker],
    )  # fmt: skip
    width, n_scored, n_costs = margins.values.shape[1], 0, 0
    for b in range(part * margins.part_bundles, min((part + 1) * margins.part_bundles, len(margins.values))):
        moved = 0
        for j in range(0, width, LANES):
            center_shift = simd.load(margins.center_shift, j, LANES)
            aged = simd.load(margins.values, b * width + j, LANES) * _DOWN - center_shift
            simd.store(mine.aged, j, aged)
            simd.store(margins.values, b * width + j, aged)
            moved |= simd.bits(aged <= 0) & simd.bits(center_shift > 0)
        if not moved:
            continue
        n_due = _list_centers(mine.aged, width, np.nan, 0.0, mine.picks, 0)
        for t in range(b * margins.bundle, min((b + 1) * margins.bundle, len(tiles.words))):
            best, widest = simd.full(LANES, np.float32(np.inf)), np.float32(0)
            before, upper, growth = simd.load(margins.upper, t * LANES, LANES) * _DOWN, best, np.float32(0)
            start, count = 0, n_due
            for stage in range(2):  # the centers that are due show how upper bounds grow, and so who else is due
                simd.store(mine.picks, count, simd.full(STRIP, mine.picks[0]))
                for at in range(start, count, STRIP):
                    strip = Strip(0, 0, mine.picks, at, min(STRIP, count - at))
                    lower = lower_bound(score(table, codes, strip, tiles, t, mine.raw), codes, strip, tiles, t)
                    simd.store(mine.lower, at * LANES, lower)
                    best = simd.minimum(simd.least_layer(lower), best)
                for at in range(start, count):
                    widest = max(widest, abs(codes.stats[mine.picks[at], SQUARE]))
                upper = upper_of(best, tiles, t, widest)
                growth = simd.greatest_lane(simd.minimum(upper * _UP - before, np.inf))
                start = count
                if stage == 0:
                    count = _list_centers(mine.aged, width, 0.0, np.float64(growth), mine.picks, start)
                if count == start:
                    break
            simd.store(margins.upper, t * LANES, upper)
            for at in range(0, min(tiles.words.shape[1], _PREFETCHED_STEPS) * LANES, 16):
                simd.prefetch(tiles.words, (t + 1) * tiles.words.shape[1] * LANES + at)
            for at in range(0, count, STRIP):
                gaps = gap(simd.load(mine.lower, simd.spaced(at * LANES, LANES, STRIP), LANES), upper, tiles)
                gaps = simd.least_of_layers(gaps)
                simd.store(mine.gaps, at, simd.where(gaps > 0, margin(gaps, simd.greatest_lane(upper)), -np.inf))
            for j in range(0, width, LANES):
                simd.store(mine.renewed, j, simd.load(mine.aged, j, LANES) - growth)
            n_candidates = 0
            for at in range(count):
                mine.renewed[mine.picks[at]], mine.candidates[n_candidates] = mine.gaps[at], at
                n_candidates += mine.gaps[at] < 0
            for j in range(0, width, LANES):
                renewed = simd.load(mine.renewed, j, LANES)
                if t > b * margins.bundle:
                    renewed = simd.minimum(renewed, simd.load(margins.values, b * width + j, LANES))
                simd.store(margins.values, b * width + j, renewed)
            unsure = simd.bits(best == 0) | simd.bits(upper == np.inf)  # either may hide a NaN
            n_costs += _label_tile(gap, cost, table, centers, tiles, t, margins, mine, n_candidates, unsure, labels)
            n_scored += count
    work[part, 0], work[part, 1] = n_scored, n_costs


def bundle_of(d: int, k: int, code_bytes: int = 4) -> int:
    """How many tiles must share their margins."""
    return ceil_div(4 * k, LANES * (_FREE_BYTES + (7 - min(code_bytes, 4)) * d))


def sorting_cycles(job: Job) -> float:
    """The set-up of an engine that needs near rows together, for each row."""
    if "order" in vars(job.rows.deduplicated(build=False)):
        return SET_UP_CALLS * job.call
    return (SET_UP_CALLS + _SORTING_CALLS) * job.call + PRICES.sort_row + PRICES.sort_value * job.d


def _cycles(d: int, k: int, speed: float, scored: float, exact: float) -> float:
    """With so many centers ``scored`` for the average tile, and reference costs taken for the average row."""
    scoring = (scored + 6) * (PRICES.bounded_center + d / speed * PRICES.bounded_tile_value)
    by_tile = PRICES.bounded_tile + k * PRICES.bounded_margin + scoring
    return d * min(4 / speed, 8) * PRICES.read_byte + by_tile / LANES + exact * (PRICES.exact_pair + d)


class BoundedEngine(Engine):
    """Scores in float32, or by the metric's own terms."""

    any_metric = needs_distance = copies_rows = True
    scorer_for = staticmethod(tile_scorer_of)
    usual_exact_costs = 0.0

    @classmethod
    def price(cls, job: Job) -> Price | None:
        if not (job.rows.kept if cls.scorer_for(job.compiled).row_limit else job.rows.keeps_floats):
            return None
        k, speed, exact = job.k, cls.scorer_for(job.compiled).speed, job.counted.get(cls, cls.usual_exact_costs)
        first_pass = _cycles(job.d, k, speed, k, 0) - _cycles(job.d, k, speed, 0, 0)
        each = _cycles(job.d, k, speed, min(k, 2 + k * job.scored_share + LANES * k / job.n), exact)
        return Price(sorting_cycles(job) + 1.5 * quantizing_cycles(job.d) + first_pass, job.call + each)

    def __init__(self, layout: Layout, compiled: CompiledMetric, k: int) -> None:
        super().__init__(layout, compiled, k)
        (*_, n, d), scorer, width = self.table, self.scorer_for(compiled), ceil_div(k, _PADDING) * _PADDING
        self._set = layout.form((BoundedEngine, scorer), lambda: self._tiles(scorer))
        self._codes = row_codes(scorer, k, d)
        self._codes.stats[:, STEP], self._codes.stats[:, SQUARE] = 1, 0
        n_tiles, bundle = ceil_div(n, LANES), bundle_of(d, k, scorer.dtype.itemsize)
        n_bundles, cycles = ceil_div(n_tiles, bundle), _cycles(d, k, scorer.speed, k / 4, 0)
        size, self._n_workers = stride_for(bundle * LANES * cycles), workers_for(n_tiles * LANES * cycles)
        self._n_parts = ceil_div(n_bundles, size)
        self._margins = Margins(
            aligned((n_bundles, width), np.float32, zeroed=True),
            aligned((n_tiles, LANES), np.float32, zeroed=True),
            np.full((n_tiles, LANES), -2, np.int32),
            np.pad(np.ones(k, np.float32), (0, width - k), constant_values=np.nan),
            np.arange(k, dtype=np.int32),
            bundle,
            size,
        )
        workers, listed = self._n_workers, width + _PADDING
        lists = (per_worker(workers, (listed,), np.int32) for _ in range(2))
        lower = aligned((workers, listed * LANES), np.float32, zeroed=True)
        margins = (per_worker(workers, (listed,), np.float32) for _ in range(3))
        best = per_worker(workers, (LANES,), float), per_worker(workers, (LANES,), np.int32)
        self._scratch = Scratch._make([*lists, lower, *margins, self._set.raw_scores(workers), *best])
        self._work = np.empty((self._n_parts, 2), np.intp)
        self._spare = row_scratch(workers_for(k * quantizing_cycles(d)), d)
        self._last: Floats | None = None
        self._renamed = self._ties_stale = False

    def _tiles(self, scorer: Scorer) -> PanelSet:
        tiles = PanelSet(scorer, self.layout, self.compiled, self.table.n)
        tiles.panels.members[: self.table.n], tiles.panels.members[self.table.n :] = (
            self.layout.order,
            self.layout.order[-1],
        )
        tiles.fill(self.table)
        return tiles

    def assign(self, centers: Centers) -> None:
        scorer, tiles, compiled = self._set.scorer, self._set.panels, self.compiled
        values = centers.values[self._margins.names] if self._renamed else centers.values
        if self._last is not None:
            self._set.bound_shifts(self._last, values, self._margins.center_shift)
        if self._ties_stale:  # a tile is skipped if its centers have not moved
            self._margins.center_shift[:] += np.float32(1e-37)
        quantize = quantize_rows.using(scorer.quantize_row)
        stride = stride_for(quantizing_cycles(self.table.d))
        quantize(self.k, len(self._spare), dense(values), tiles.scaling, self._codes, self._spare, stride=stride)
        separation = _SQUARED_SEPARATION if compiled.euclidean else _term_separation(compiled.to_output)
        assign_tiles.using(scorer.score, scorer.lower_bound, *separation, compiled.cost.of_row)(
            self._n_parts, self._n_workers, self.table, centers, tiles, self._codes, self._margins, self._scratch,
            self.labels, self._work,
        )  # fmt: skip
        self._last, self._ties_stale = values, False

    def revise(self, job: Job, age: int) -> None:
        scored, exact = np.add.reduce(self._work).tolist()
        job.counted[type(self)] = exact / self.table.n
        if age > 1:  # bounds prune more as the centers slow down
            job.scored_share = scored / len(self._margins.upper) / self.k * min(1, age / 8)

    def renumber(self, order: Indices, rank: Indices) -> None:
        self._margins.names[:] = rank[self._margins.names]
        self._renamed = self._ties_stale = True
