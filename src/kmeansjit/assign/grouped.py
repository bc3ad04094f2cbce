"""The ``grouped`` engine: a lower bound for each row and group of centers (Ding et al., "Yinyang K-Means", 2015).

A block of rows is scored only against the groups that its bounds cannot rule out. A score bounds the true cost from
both sides, and where the bounds of two centers overlap, the reference cost decides.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeansjit.assign.engine import SET_UP_CALLS, Engine, Job, Price
from kmeansjit.assign.grouping import near_ones_together
from kmeansjit.assign.layout import Layout
from kmeansjit.assign.panels import PanelSet, panel_cycles, quantizing_cycles, row_codes
from kmeansjit.assign.prices import PRICES
from kmeansjit.assign.quantize import Codes, row_scratch
from kmeansjit.assign.scorers import FLOATS, Panels, Scorer, Strip, scorer_of, squared_upper_bound
from kmeansjit.compiler import LANES, STRIP, Array, Lanes, Op, helper, kernel, simd, workers_for
from kmeansjit.compiler.buffers import aligned, ceil_div
from kmeansjit.contracts import Floats, Indices
from kmeansjit.costs import Centers, CompiledMetric
from kmeansjit.costs.sparse import SQUARED_ANY
from kmeansjit.data.subsets import part_of
from kmeansjit.data.table import Sparse, Table, dense, prefetch_row, row_width, stored_values

BLOCK = 256
"""Rows handled together: their codes stay in L2 while each panel passes through L1."""
_KEPT_POWER, _LEAN_POWER = 0.65, 0.25
"""Where bounds by tile leave a share of the pairs to score, bounds by group, or one bound, leave about these powers."""
_PROBED_ROWS, _SPARSE_ROUNDING = 32, 1e-4
"""The second is about the error of a float32 score, as a share of the squared lengths."""
_FREE_GROUPS = 8
"""Bounds that every row may keep. It may keep one more for every two values that it stores."""
_LOGGED_EACH = 64
"""Panels that may hold the average row's nearest center, for all that is known when they are scored."""
SCORED, EXACT, TIED = range(3)
"""What a block counts: (row, panel) pairs scored, reference costs taken, and ties between those."""


class Bounds(NamedTuple):
    """``upper`` (blocks, BLOCK) bounds each row's distance to its center from above; ``lower`` (blocks, groups,
    BLOCK) its distance to every other center of a group from below. Since they were set, centers have moved at
    most ``center_shift``, and a group's at most ``group_shift``.

    If ``cold``, there are no bounds yet; if ``fresh``, no codes. Codes that are not ``kept``, and bounds
    that are not ``repeated``, exist only for each worker's current block.
    """

    upper: Array
    lower: Array
    center_shift: Array
    group_shift: Array
    group_of: Array
    group_panels: int
    cold: bool
    fresh: bool
    kept: bool
    repeated: bool


class Scratch(NamedTuple):
    """Working memory, with one leading entry for each worker. ``Block`` says what the parts are."""

    ints: Array
    floats: Array
    least: Array
    log: Array
    log_costs: Array
    raw: Array
    row: Array


class Block(NamedTuple):
    """One block at work. By row: ``home``, its center's group, or -1 if its bounds hold; ``radius`` and
    ``upper_cost``, upper bounds on the nearest center's distance and cost; how many ``candidates`` may be nearest; the
    ``winner``'s place in the panels. The log lists (row, panel, mask of candidates) and their lower bounds.
    """

    first: int
    size: int
    upper: Array
    lower: Array
    home: Array
    picks: Array
    candidates: Array
    winner: Array
    radius: Array
    upper_cost: Array
    least: Array
    log: Array
    log_costs: Array
    labels: Array


@helper
def _loosen(block: Block, bounds: Bounds) -> int:
    """Allow for the centers' shifts, and set ``home``. Returns nonzero if any row's label is in doubt."""
    for r in range(BLOCK):
        block.home[r] = -1
        if r < block.size:
            j = 0 if bounds.cold else block.labels[r]
            block.home[r] = bounds.group_of[j]
            block.upper[r] = (
                np.inf if bounds.cold else (block.upper[r] + bounds.center_shift[j]) * np.float32(1 + 2**-22)
            )
    any_open = 0
    for r in range(0, BLOCK, LANES):
        nearest = simd.full(LANES, np.float32(np.inf))
        for g in range(len(block.lower)):
            lower = (simd.load(block.lower, g * BLOCK + r, LANES) - bounds.group_shift[g]) * (1 - 2**-22)
            if bounds.cold:
                lower = simd.full_like(lower, 0)
            simd.store(block.lower, g * BLOCK + r, lower)
            nearest = simd.minimum(lower, nearest)
        in_doubt = nearest <= simd.load(block.upper, r, LANES)
        simd.store(block.home, r, simd.where(in_doubt, simd.load(block.home, r, LANES), -1))
        any_open |= simd.bits(in_doubt)
    return any_open


@helper
def _pick_rows(block: Block, g: int, at_home: bool) -> int:
    """List the rows that must be scored against group ``g``, and clear their bounds for it."""
    count = 0
    for start in range(0, block.size, LANES):
        wanted = simd.bits(simd.load(block.home, start, LANES) == g)
        if not at_home:
            lower = simd.load(block.lower, g * BLOCK + start, LANES)
            wanted = ~wanted & simd.bits(lower <= simd.load(block.radius, start, LANES))
        while wanted:
            r = start + simd.lowest_bit(wanted)
            block.picks[count], block.lower[g, r] = r, np.inf
            wanted &= wanted - 1
            count += 1
    return count


@helper
def _review(
    block: Block, codes: Codes, strip: Strip, panels: Panels, p: int, g: int, lower: Lanes, raw: Array, n_logged: int
) -> int:
    """Where a whole panel is too far for a row, update its lower bound for the group. Log the other pairs."""
    simd.store(raw, 0, lower)
    leasts = simd.least_of_layers(lower)
    distances = simd.root(leasts) * (1 - panels.rounding)
    for t in range(strip.size):
        r, least = block.picks[strip.at + t], simd.lane_of(leasts, t)
        if least > block.upper_cost[r]:
            block.lower[g, r] = min(block.lower[g, r], simd.lane_of(distances, t))
            continue
        own = simd.load(raw, t * LANES, LANES)
        lane = simd.lowest_bit(simd.bits(own == least))
        block.upper_cost[r] = min(
            block.upper_cost[r], squared_upper_bound(least, codes, strip.base + r, panels, p, lane)
        )
        block.radius[r] = np.sqrt(block.upper_cost[r]) * np.float32(1 + panels.rounding)
        block.log[n_logged, 0], block.log[n_logged, 1] = r, p
        simd.store(block.log_costs, n_logged * LANES, own)
        n_logged += 1
    return n_logged


@helper
def _count_candidates(block: Block, panels: Panels, n_logged: int) -> None:
    for r in range(block.size):
        block.candidates[r], block.least[r] = not block.upper_cost[r] < np.inf, np.inf
    for entry in range(n_logged):
        r, p = block.log[entry, 0], block.log[entry, 1]
        mask = simd.bits(simd.load(block.log_costs, entry * LANES, LANES) <= block.upper_cost[r])
        mask &= simd.bits(simd.load(panels.members, p * LANES, LANES) > -1)
        block.log[entry, 2] = mask
        block.candidates[r] += simd.count_bits(mask)
        block.winner[r] = p * LANES + simd.lowest_bit(mask) if mask else block.winner[r]


@helper
def _decide_exactly(
    cost: Op, table: Table, centers: Centers, block: Block, panels: Panels, n_logged: int, work: Array
) -> None:
    """Let the reference choose among candidates."""
    for entry in range(n_logged):
        r, p, mask = block.log[entry, 0], block.log[entry, 1], block.log[entry, 2]
        if entry + 4 < n_logged and block.candidates[block.log[entry + 4, 0]] > 1 and block.log[entry + 4, 2]:
            prefetch_row(table, block.first + block.log[entry + 4, 0])
        while mask and block.candidates[r] > 1:
            place = p * LANES + simd.lowest_bit(mask)
            value = cost(table, block.first + r, centers, panels.members[place])
            work[TIED] += value == block.least[r]
            tied = value == block.least[r] and panels.members[place] < panels.members[block.winner[r]]
            if value < block.least[r] or tied or value != value:
                block.least[r], block.winner[r] = value, place
            mask &= mask - 1
            work[EXACT] += 1


@helper
def _close(block: Block, panels: Panels, bounds: Bounds, n_logged: int) -> None:
    """Write the labels, and the bounds that had to wait for the winner."""
    for entry in range(n_logged):
        r, p = block.log[entry, 0], block.log[entry, 1]
        won = simd.lane_numbers(LANES) == block.winner[r] - p * LANES
        least = simd.least_lane(simd.where(won, np.inf, simd.load(block.log_costs, entry * LANES, LANES)))
        g = np.uint32(p) // np.uint32(bounds.group_panels)
        block.lower[g, r] = min(block.lower[g, r], np.sqrt(least) * np.float32(1 - panels.rounding))
    for r in range(block.size):
        if block.home[r] >= 0:
            failed = block.candidates[r] > 1 and not block.least[r] < np.inf
            block.labels[r] = -1 if failed else panels.members[block.winner[r]]
            block.upper[r] = block.radius[r]


@helper
def _score_groups(
    score: Op,
    lower_bound: Op,
    sift: Op,
    opening: Any,
    worker: int,
    table: Table,
    codes: Codes,
    panels: Panels,
    bounds: Bounds,
    base: int,
    block: Block,
    raw: Array,
    work: Array,
) -> int:
    """A row's own group comes first, to tighten its radius. Returns the log's length, or -1 if that ran out."""
    n_logged = 0
    for r in range(BLOCK):
        block.radius[r], block.upper_cost[r] = np.inf if block.home[r] >= 0 else np.nan, np.inf
    for stage in range(2):
        for g in range(len(block.lower)):
            count = _pick_rows(block, g, stage == 0)
            count = sift(opening, worker, block, g, count) if stage and count else count
            simd.store(block.picks, count, simd.full(STRIP, block.picks[0]))
            for p in range(g * bounds.group_panels, min((g + 1) * bounds.group_panels, len(panels.words))):
                if n_logged + count > len(block.log):
                    return -1
                work[SCORED] += count
                for at in range(0, count, STRIP):
                    strip = Strip(block.first, base, block.picks, at, min(STRIP, count - at))
                    lower = lower_bound(score(table, codes, strip, panels, p, raw), codes, strip, panels, p)
                    n_logged = _review(block, codes, strip, panels, p, g, lower, raw, n_logged)
    return n_logged


@helper
def _as_they_are(
    score: Op, lower_bound: Op, table: Table, codes: Codes, opening: int, bounds: Bounds, worker: int, block: Block
) -> None:
    return


@helper
def keep_all(opening: Any, worker: int, block: Block, g: int, count: int) -> int:
    return count


@kernel
def assign_blocks(
    quantize: Op,
    score: Op,
    lower_bound: Op,
    cost: Op,
    open_block: Op,
    sift: Op,
    item: int,
    worker: int,
    table: Table,
    codes: Codes,
    centers: Centers,
    panels: Panels,
    bounds: Bounds,
    opening: Any,
    scratch: Scratch,
    parts: Array,
    labels: Array,
    work: Array,
) -> None:
    """Label block ``parts[item]``, and count that in ``work[item]``.

    With what ``opening`` holds, ``open_block`` may set first bounds and homes, and ``sift`` may drop picks for a group.
    If the log runs out of room, the block starts again without bounds, a few rows at a time.
    """
    part, ints, floats, counts = parts[item], scratch.ints[worker], scratch.floats[worker], work[item]
    first, size, slot = part * BLOCK, min(BLOCK, table.n - part * BLOCK), part if bounds.repeated else worker
    base = (part if bounds.kept else worker) * BLOCK
    block = Block(
        first, size, bounds.upper[slot], bounds.lower[slot], ints[0], ints[1], ints[2], ints[3], floats[0], floats[1],
        scratch.least[worker], scratch.log[worker], scratch.log_costs[worker], simd.span(labels, first, size),
    )  # fmt: skip
    simd.fill(counts, 0)
    in_doubt = _loosen(block, bounds)
    for r in range(size if bounds.fresh else 0):
        if bounds.kept or block.home[r] >= 0:
            quantize(table, first + r, panels.scaling, codes, base + r, scratch.row[worker])
    if not in_doubt:
        return
    open_block(score, lower_bound, table, codes, opening, bounds, worker, block)
    start, stop, homes = 0, size, ints[4]
    simd.copy_into(homes, block.home)
    while start < size:
        n_logged = _score_groups(
            score,
            lower_bound,
            sift,
            opening,
            worker,
            table,
            codes,
            panels,
            bounds,
            base,
            block,
            scratch.raw[worker],
            counts,
        )
        if n_logged >= 0:
            _count_candidates(block, panels, n_logged)
            _decide_exactly(cost, table, centers, block, panels, n_logged, counts)
            _close(block, panels, bounds, n_logged)
            start = stop
        stop = start + len(block.log) // len(panels.words)
        for r in range(size if start < size else 0):
            block.home[r] = homes[r] if start <= r < stop else -1
            for g in range(len(block.lower) if block.home[r] >= 0 else 0):
                block.lower[g, r] = 0


class Pass:
    """The bounds and the scratch memory with which ``assign_blocks`` labels a table."""

    def __init__(
        self, table: Table, panel_set: PanelSet, group_panels: int, group_of: Indices, kept: bool, repeated: bool
    ) -> None:
        self._table, self._set = table, panel_set
        n_blocks, n_panels = ceil_div(table.n, BLOCK), len(panel_set.panels.words)
        self.n_workers = workers = min(workers_for(table.n * n_panels * panel_cycles(panel_set.width, 4)), n_blocks)
        n_bounded, n_groups = n_blocks if repeated else workers, ceil_div(n_panels, group_panels)
        n_logged = max(BLOCK * min(n_panels, _LOGGED_EACH), STRIP * n_panels)
        self.bounds = Bounds(
            aligned((n_bounded, BLOCK), np.float32, zeroed=True),
            aligned((n_bounded, n_groups, BLOCK), np.float32),
            np.zeros(len(group_of), np.float32),
            np.zeros(n_groups, np.float32),
            group_of,
            group_panels,
            cold=True,
            fresh=True,
            kept=kept,
            repeated=repeated,
        )
        self._scratch = Scratch(
            aligned((workers, 5, BLOCK + LANES), np.int32, zeroed=True),
            aligned((workers, 2, BLOCK), np.float32),
            aligned((workers, BLOCK), float),
            aligned((workers, n_logged, 3), np.intp),
            aligned((workers, n_logged, LANES), np.float32),
            panel_set.raw_scores(workers),
            row_scratch(workers, table.d),
        )

    def run(
        self,
        codes: Codes,
        centers: Centers,
        labels: Indices,
        parts: Indices,
        ops: tuple[Op, Op] = (_as_they_are, keep_all),
        opening: Any = 0,
    ) -> NDArray[np.intp]:
        """Label these blocks, and return what each one counted."""
        scorer, work = self._set.scorer, np.empty((len(parts), 8), np.intp)  # a cache line for each
        assign_blocks.using(scorer.quantize_row, scorer.score, scorer.lower_bound, SQUARED_ANY.of_row, *ops)(
            len(parts), self.n_workers, self._table, codes, centers, self._set.panels, self.bounds, opening,
            self._scratch, parts, labels, work,
        )  # fmt: skip
        return work[:, : TIED + 1]


def grouped_cycles(width: float, speed: float, panels: float, exact: float) -> float:
    """With so many ``panels`` scored, and reference costs taken, for the average row."""
    checking = PRICES.grouped_row + min(panels, 1) * PRICES.grouped_open_row
    return checking + panels * panel_cycles(width, speed) + exact * (PRICES.exact_pair + width)


def faster_scorer(coarse: Scorer, d: int, panels: float, exact: float) -> tuple[Scorer, float]:
    """Float32, or a ``coarse`` one that took so many reference costs for the average row; with a row's cycles."""
    cycles = {coarse: grouped_cycles(d, coarse.speed, panels, exact), FLOATS: grouped_cycles(d, 1, panels, 0)}
    return min(cycles.items(), key=lambda pair: pair[1])


def _blurred_share(table: Table) -> float:
    """Of the centers, about how many float32 cannot tell apart, for sparse rows that are far from the origin."""
    few = part_of(table, min(table.n, _PROBED_ROWS))
    assert isinstance(few, Sparse)
    sums = np.bincount(np.unique(few.indices, return_inverse=True)[1], values := stored_values(few))
    offset, total = float((sums**2).sum()) / few.n, float((values**2).sum())
    return (offset / max(offset + (total - offset) / _SPARSE_ROUNDING, offset, 1e-300)) ** 0.5


class GroupedEngine(Engine):
    """Euclidean scores in float32, from dense or sparse rows."""

    takes_sparse = True
    scorer_for = staticmethod(scorer_of)

    @staticmethod
    def usual_exact_costs(k: int) -> float:
        return 0

    @classmethod
    def price(cls, job: Job) -> Price | None:
        rows, d, panels = job.rows, job.d, ceil_div(job.k, LANES)
        scored = panels * job.scored_share**_KEPT_POWER
        if job.compiled.sparse:
            if cls not in job.counted:
                job.counted[cls] = _blurred_share(rows.table)
            scoring = grouped_cycles(
                row_width(rows.table), 1, scored if rows.repeated else panels, job.k * job.counted[cls]
            )
            return Price(0, d * LANES * panels / job.n + scoring)
        if rows.kept and not (rows.keeps_floats or cls.scorer_for(job.compiled).row_limit):
            return None
        speed, exact = cls.scorer_for(job.compiled).speed, job.counted.get(cls, cls.usual_exact_costs(job.k))
        first, each = (
            quantizing_cycles(d) + grouped_cycles(d, speed, panels, exact),
            grouped_cycles(d, speed, scored, exact),
        )
        if rows.repeated and not rows.kept:  # one bound for each row, and codes made anew
            each = PRICES.grouped_row + first * job.scored_share**_LEAN_POWER
        return Price(SET_UP_CALLS * job.call + first - each, job.call + each)

    def __init__(self, layout: Layout, compiled: CompiledMetric, k: int) -> None:
        super().__init__(layout, compiled, k)
        self._set = PanelSet(self.scorer_for(compiled), layout, compiled, k)
        self._last: Floats | None = None
        n_panels, self._parts = ceil_div(k, LANES), np.arange(ceil_div(self.table.n, BLOCK))
        group_panels = ceil_div(n_panels, _FREE_GROUPS + int(self._set.width) // 2) if layout.kept else n_panels
        self._pass = Pass(self.table, self._set, group_panels, np.zeros(k, np.int32), layout.kept, layout.repeated)

    def _load(self, centers: Centers) -> None:
        bounds, ordered = self._pass.bounds, self.layout.kept and not self.compiled.sparse
        if self._last is None:
            self._set.panels.members[: self.k] = members = (
                near_ones_together(centers.values) if ordered else np.arange(self.k)
            )
            bounds.group_of[members] = np.arange(self.k) // (LANES * bounds.group_panels)
        else:
            self._set.bound_shifts(self._last, centers.values, bounds.center_shift)
            bounds.group_shift[:] = 0
            np.maximum.at(bounds.group_shift, bounds.group_of, bounds.center_shift)
        if self.compiled.sparse:
            self._set.fill_for_sparse(centers)
        else:
            self._set.fill(dense(centers.values))

    def assign(self, centers: Centers) -> None:
        scorer, layout, one = self._set.scorer, self.layout, self._pass
        self._load(centers)
        one.bounds = one.bounds._replace(cold=self._last is None, fresh=scorer not in layout.forms or not layout.kept)
        n_slots = len(self._parts) if layout.kept else one.n_workers
        codes = layout.form(scorer, lambda: row_codes(scorer, n_slots * BLOCK, self.table.d))
        self._work, self._last = one.run(codes, centers, self.labels, self._parts), centers.values

    def revise(self, job: Job, age: int) -> None:
        scored, exact, _ = (np.add.reduce(self._work) / self.table.n).tolist()
        if not self.compiled.sparse:  # after the first assignment, bounds spare many rows
            job.counted[type(self)] = exact * (job.scored_share**_KEPT_POWER if age == 1 and job.rows.repeated else 1)
        if age > 1:  # and more of them as the centers slow down
            power = _KEPT_POWER if job.rows.kept else _LEAN_POWER
            job.scored_share = (scored / len(self._set.panels.words)) ** (1 / power) * min(1, age / 8)

    def renumber(self, order: Indices, rank: Indices) -> None:
        members = self._set.panels.members[: self.k]
        members[:] = rank[members]
        self._pass.bounds.group_of[:] = self._pass.bounds.group_of[order]
        self._last = None if self._last is None else self._last[order]
