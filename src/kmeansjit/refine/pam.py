"""What swapping a row for a medoid would gain, by FasterPAM's sums (Schubert and Rousseeuw, 2021).

One pass over the rows weighs a candidate against all medoids at once. Costs are taken as they are needed, for a panel
of candidates at a time with one in each lane, so no matrix of all pairs is held.
"""

from typing import Any, NamedTuple

import numpy as np

from kmeansjit.compiler import LANES, STRIP, Array, Lanes, Op, helper, kernel, simd, workers_for
from kmeansjit.compiler.buffers import aligned, ceil_div, frozen, padded_range, per_worker
from kmeansjit.contracts import Floats, Indices
from kmeansjit.costs import Centers, CompiledMetric
from kmeansjit.costs.terms import cost_across
from kmeansjit.data.subsets import take
from kmeansjit.data.table import Table

_PART_ROWS, _MOST_PARTS = 2048, 32


class Ranks(NamedTuple):
    """Each row's nearest medoid and the next, its costs to them, and its weight. No cost is over ``cap``."""

    labels: Array
    runners: Array
    first: Array
    second: Array
    weights: Array
    cap: float


@helper
def _stored(costs: Array, t: int, points: Centers, everyone: Array, i: int) -> Lanes:
    return simd.load(costs, i * LANES, LANES)


@kernel
def sum_changes(
    across: Op, task: int, worker: int, panels: Array, points: Centers, everyone: Array, ranks: Ranks, changes: Array
) -> None:
    """``changes`` (panels, parts, k + 1, LANES) comes as zeros. Swapping a candidate for medoid ``j`` changes the
    inertia by rows ``j`` and ``k``, summed over the parts."""
    (_, n_parts, height, _), n = changes.shape, len(ranks.labels)
    t, i, stop = task // n_parts, task % n_parts * n // n_parts, (task % n_parts + 1) * n // n_parts
    shared = simd.load(changes, task * height * LANES, LANES)
    while i < stop:
        costs = across(panels, t, points, everyone, i)
        for _ in range(min(simd.depth_of(costs), stop - i)):
            own, costs = simd.convert(simd.first_layer(costs), changes), simd.rotated(costs)
            gap, at = simd.minimum(own, ranks.second[i]) - ranks.first[i], (task * height + ranks.labels[i]) * LANES
            shared = simd.fma(simd.minimum(gap, 0), ranks.weights[i], shared)
            simd.store(changes, at, simd.fma(simd.maximum(gap, 0), ranks.weights[i], simd.load(changes, at, LANES)))
            i += 1
    simd.store(changes, ((task + 1) * height - 1) * LANES, shared)


@kernel
def store_costs(
    across: Op, part: int, worker: int, panels: Array, points: Centers, everyone: Array, out: Array
) -> None:
    """``out`` (n, LANES) gets each row's costs to the first panel."""
    i, stop = part * _PART_ROWS, min((part + 1) * _PART_ROWS, len(out))
    while i < stop:
        costs = across(panels, 0, points, everyone, i)
        for _ in range(min(simd.depth_of(costs), stop - i)):
            simd.store(out, i * LANES, simd.first_layer(costs))
            i, costs = i + 1, simd.rotated(costs)


@helper
def _offer(ranks: Ranks, i: int, j: int, cost: float) -> None:
    if cost < ranks.first[i]:
        ranks.runners[i], ranks.second[i] = ranks.labels[i], ranks.first[i]
        ranks.labels[i], ranks.first[i] = j, cost
    elif cost < ranks.second[i]:
        ranks.runners[i], ranks.second[i] = j, cost


@kernel
def rank_again(
    across: Op,
    part: int,
    worker: int,
    medoids: Array,
    points: Centers,
    everyone: Array,
    ranks: Ranks,
    k: int,
    moved: int,
    costs: Array,
    lane: int,
    scratch: Array,
) -> None:
    """Medoid ``moved`` has become the candidate in this ``lane`` of ``costs``. Rows that it served meet all medoids."""
    mine = scratch[worker]
    for i in range(part * _PART_ROWS, min((part + 1) * _PART_ROWS, len(ranks.labels))):
        if ranks.labels[i] != moved and ranks.runners[i] != moved:
            _offer(ranks, i, moved, costs[i, lane])
            continue
        for t in range(len(medoids)):
            simd.store(mine, t * LANES, simd.first_layer(across(medoids, t, points, everyone, i)))
        ranks.labels[i], ranks.runners[i], ranks.first[i], ranks.second[i] = 0, 0, ranks.cap, ranks.cap
        for j in range(k):
            _offer(ranks, i, j, mine[j])


class Swaps:
    """``centers``, as swaps change them. The first ``n_fixed`` stay. Gains are shares of the first inertia."""

    def __init__(self, table: Table, compiled: CompiledMetric, centers: Floats, cap: float, n_fixed: int) -> None:
        self.centers, self._n_fixed, n, dtype = centers.copy(), n_fixed, table.n, compiled.dtype
        self._across, self._by_lane = cost_across(compiled.terms, compiled.whole_rows), not compiled.whole_rows
        self._rows = frozen(take(table, np.arange(n)).astype(dtype, copy=False))
        self._points = Centers(self._rows, np.empty(0), compiled.params), padded_range(n)
        self.row_cycles = 10 + table.d * compiled.feature_work * LANES / 32
        """Of one row and one panel."""
        weights = (table.weights / table.weights.mean() if len(table.weights) else np.ones(n)).astype(dtype)
        labels, (first, second) = np.zeros((2, n), np.int32), np.empty((2, n), dtype)
        self._ranks = Ranks(labels[0], labels[1], first, second, weights, cap)
        self._medoids, self._costs = self._panels(centers), aligned((n, LANES), dtype)
        self._n_parts = ceil_div(n, _PART_ROWS)
        self._scratch = per_worker(
            workers_for(n * len(centers) * self.row_cycles), (len(centers) + STRIP * LANES,), dtype
        )
        self._rank(0, 0, len(self._scratch))
        self._unit = 1 / max(float(np.vecdot(first, weights, dtype=float)), 1e-300)

    def _panels(self, values: Any) -> Any:
        """Lanes past the last value repeat earlier ones."""
        panels = np.resize(values.astype(self._rows.dtype), (ceil_div(len(values), LANES), LANES, values.shape[1]))
        return np.ascontiguousarray(panels.swapaxes(1, 2)) if self._by_lane else panels

    def _rank(self, moved: int, lane: int, n_workers: int) -> None:
        state = self._ranks, len(self.centers), moved, self._costs, lane, self._scratch
        rank_again.using(self._across)(self._n_parts, n_workers, self._medoids, *self._points, *state)

    def _gains(self, across: Op, panels: Any, n_panels: int, n_parts: int, dtype: Any, cycles: float) -> Floats:
        """(panels, free medoids, LANES)."""
        changes = aligned((n_panels, n_parts, len(self.centers) + 1, LANES), dtype, zeroed=True)
        each = cycles * len(self._rows) / n_parts
        sum_changes.using(across).each(n_panels * n_parts, each, panels, *self._points, self._ranks, changes)
        changes = np.add.reduce(changes, axis=1, dtype=float)
        return np.fmax((changes[:, self._n_fixed : -1] + changes[:, -1:]) * -self._unit, -np.inf)

    def weigh(self, candidates: Indices) -> tuple[Floats, Indices]:
        """About what each of these rows would gain at best, and in place of which medoid."""
        panels = self._panels(self._rows[candidates])
        n_parts = min(ceil_div(_MOST_PARTS, len(panels)), self._n_parts)
        gains = self._gains(self._across, panels, len(panels), n_parts, self._rows.dtype, self.row_cycles)
        return gains.max(axis=1).ravel()[: len(candidates)], gains.argmax(axis=1).ravel()[: len(candidates)]

    def make(self, candidates: Indices, least_gain: float) -> float:
        """Swap in the best of up to ``LANES`` rows, again and again while that gains enough. Returns the total gain."""
        panel, total, n = self._panels(self._rows[candidates]), 0.0, len(self._rows)
        store = store_costs.using(self._across)
        store.each(self._n_parts, _PART_ROWS * self.row_cycles, panel, *self._points, self._costs)
        n_parts, n_workers = min(self._n_parts, _MOST_PARTS), min(workers_for(n * self.row_cycles), len(self._scratch))
        while True:
            gains = self._gains(_stored, self._costs, 1, n_parts, float, 12)[0]
            j, lane = divmod(int(gains.argmax()), LANES)
            if not gains[j, lane] > least_gain:
                return total
            total, j = total + gains[j, lane], j + self._n_fixed
            self.centers[j] = row = self._rows[candidates[lane % len(candidates)]]
            (self._medoids.swapaxes(1, 2) if self._by_lane else self._medoids)[divmod(j, LANES)] = row
            self._rank(j, lane, n_workers)
