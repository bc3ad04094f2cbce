"""One table under assignment: its engine, its labels and its running sums."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeansjit.assign.assigner import Assigner
from kmeansjit.assign.dense import Screen
from kmeansjit.assign.distances import all_distances
from kmeansjit.assign.engine import Engine
from kmeansjit.assign.layout import Layout
from kmeansjit.assign.probed import PROBED_CLUSTERS, ProbedEngine
from kmeansjit.assign.routed import RoutedEngine
from kmeansjit.backends.fused import label_and_sum
from kmeansjit.compiler import in_threads, interruptibly, workers_for
from kmeansjit.constraints.limits import SizeLimits
from kmeansjit.constraints.listed import ListedEngine, count_choices
from kmeansjit.constraints.sized import SizedEngine
from kmeansjit.constraints.trimming import trimmed_rows
from kmeansjit.contracts import Floats, Indices, Step, Tree
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.ordering import grouped_by
from kmeansjit.data.subsets import gathered, take
from kmeansjit.data.table import Dense, Table, dense
from kmeansjit.update.functions import call_on_cluster
from kmeansjit.update.gaps import present_means
from kmeansjit.update.medians import cluster_medians
from kmeansjit.update.sums import COST, COUNT, LOST_DIGITS, MAGNITUDE, WEIGHT, ClusterSums, tally

_ALWAYS_TRIMMED, _TRIMMING_PERIOD = 4096, 8
_SUSPECT_COST = 1e200
"""A value past the largest allowed is at least its own rounding away from a center, and that squared is more."""
_WATCHED_VALUES = 1 << 21
"""An iterative center of a larger cluster can take a second, in which no kernel can pause."""
_QUICK_SECONDS = 0.1
_MATRIX_SIZE = 1 << 16
"""Costs held at a time, to stay in cache."""


class Labeling(NamedTuple):
    """How rows get their labels. They descend any ``tree``, unless their ``leaves`` are given.

    ``lean`` stores nothing as large as the rows. Among many centers, ``probed`` settles for near ones."""

    algorithm: str = "auto"
    trim: float = 0.0
    limits: SizeLimits | None = None
    tree: Tree | None = None
    lean: bool = False
    leaves: Indices | None = None
    probed: bool = False

    def special_engine(self, rows: Layout, compiled: CompiledMetric, k: int) -> Engine | None:
        if self.probed and k >= PROBED_CLUSTERS:
            return ProbedEngine(rows, compiled, k)
        if self.tree is not None:
            return RoutedEngine(rows, compiled, k, self.tree, self.leaves)
        if self.limits is None or len(self.limits.least) != k:
            return None
        return (ListedEngine if count_choices(rows.table, k) else SizedEngine)(rows, compiled, self.limits)


class AssignedBlock:
    """Implements ``contracts.Block``. Costs are the reference's, before ``cost_scale``."""

    engine: Engine
    input_rows: Indices | None = None
    """Where each row is in the input, unless none was set aside."""
    first_row = 0
    labels: Indices
    """The engine's, with -1 for trimmed rows."""
    cutoff = math.inf
    """The highest cost of a row that is not trimmed."""
    latest_means: Floats = np.empty((0, 0))
    _scratch: Floats = np.empty((0, 0))
    _was_quick = False
    report: Floats
    """Rows ``COUNT``, ``WEIGHT`` and ``COST``, by cluster."""

    def __init__(self, table: Table, compiled: CompiledMetric, labeling: Labeling) -> None:
        self.rows = Layout(table, kept=not labeling.lean)
        self.rows.may_deduplicate = not labeling.trim  # copies of a row may lie on both sides of the cut
        self.assigner = Assigner(self.rows, compiled, labeling.algorithm, labeling.special_engine)
        self._compiled, self.metric, self._labeling = compiled, compiled.metric, labeling
        self.centers = np.empty((0, table.d))

    def assign(self, centers: Floats) -> Step:
        """``centers`` must be read-only, and never change."""
        if len(centers) != len(self.centers):
            self.assigner.age = 0
            self._sums: ClusterSums | None = None
            self._earlier: Indices = np.empty(0, np.int32)
        self.centers, runner = centers, None if self._labeling.trim else self._run_fused
        self.labels = self.assigner.assign(self._compiled.centers(centers), runner)
        self.engine = self.assigner.engine
        changed = self._sum_squares() if self._compiled.euclidean else self._sum_costs()
        return Step(sum(self.report[COST].tolist()), changed, self.report[WEIGHT], self.report[COST])

    def _sums_of(self, table: Table) -> ClusterSums:
        if self._sums is None or self._sums.table is not table:
            self._sums = ClusterSums(table, self.centers)
        return self._sums

    def _run_fused(self, screen: Screen, n_workers: int) -> Any:
        return label_and_sum(self._sums_of(screen.table), screen, n_workers)

    def _trim(self, costs: Floats | None) -> None:
        """Without costs, the same rows stay out."""
        if costs is not None:
            engine, share = self.engine, self._labeling.trim
            self._trimmed, self.cutoff = trimmed_rows(engine.layout, costs, engine.labels, share)
        self.labels = self.engine.labels.copy()
        self.labels[self._trimmed] = -1

    def _sum_squares(self) -> bool:
        """Choosing the trimmed rows costs several iterations, so a long run does it only now and then, and whenever
        it would otherwise end. Either kind of step lowers the inertia."""
        table, centers, stale = self.engine.table, self.centers, False
        if self._labeling.trim:
            ongoing = centers is self.latest_means and table.n >= _ALWAYS_TRIMMED
            stale = ongoing and self.assigner.age > 2 and self.assigner.age % _TRIMMING_PERIOD > 0
            self._trim(None if stale else self.costs(centers))
        changed = self._update_sums()
        if stale and not changed:
            self._trim(self.costs(centers))
            changed = self._update_sums()
        if self.rows.check is not None:  # an invalid row gets no label, or a cost that shows
            if not (self.report[COUNT].sum() == table.n and self.report[COST : MAGNITUDE + 1].max() < _SUSPECT_COST):
                self.rows.check_now()
            self.rows.check = None
        inertia, magnitude = np.add.reduce(self.report[COST : MAGNITUDE + 1], axis=1).tolist()
        if magnitude > LOST_DIGITS * inertia:
            self.report = tally(table, self.labels, self.costs(centers), len(centers))
        return changed

    def _sum_costs(self) -> bool:
        engine = self.engine
        self._check(engine.labels >= 0)
        costs = self.costs(self.centers) if engine.costs is None else engine.costs
        self._check((costs >= 0) & (costs < np.inf))
        if self._labeling.trim:
            self._trim(costs)
        self.report = tally(engine.table, self.labels, costs, len(self.centers))
        changed, self._earlier = not np.array_equal(self.labels, self._earlier), self.labels.copy()
        return changed

    def _check(self, fine: NDArray[np.bool]) -> None:
        if not fine.all():
            self.centers = self.centers[:0]
            row = int(self.engine.layout.restore(fine.astype(np.int32)).argmin())
            row = row if self.input_rows is None else self.input_rows[row]
            raise self._compiled.no_finite_cost(self.first_row + row)

    def _update_sums(self) -> bool:
        changed, self.latest_means, report = self._sums_of(self.engine.table).update(self.labels, self.centers)
        if self._compiled.euclidean:
            self.report = report
        return changed

    def costs(self, centers: Floats) -> Floats:
        """Of each of the engine's rows to ``centers[label]``."""
        return self._compiled.costs(self.engine.table, self._compiled.centers(centers), self.engine.labels)

    def sizes(self) -> Indices:
        if (repeats := self.engine.layout.repeats) is None:
            return self.report[COUNT].astype(np.intp)
        if self.rows.table.weights.size == 0:  # each row then weighs as much as it has repeats
            return self.report[WEIGHT].astype(np.intp)
        return np.bincount(self.engine.labels, repeats, len(self.centers)).astype(np.intp)

    def renumber(self, order: Indices) -> None:
        rank = order.argsort().astype(np.int32)
        self.engine.labels = gathered(rank, self.engine.labels)
        self.engine.renumber(order, rank)
        if self._sums is not None:
            self._sums.renumber(order, rank)

    def means(self) -> tuple[Floats, Floats]:
        if not self._compiled.euclidean:
            self._update_sums()
        return self.latest_means, self.report[WEIGHT]

    def present_means(self, centers: Floats) -> Floats:
        table = self.engine.table
        assert isinstance(table, Dense)
        return present_means(table, self.labels, self._compiled.fills, centers)

    def medians(self) -> Floats:
        table, medians = self.engine.table, self.centers.copy()
        order, starts = grouped_by(self.labels, len(medians))
        largest = int(np.diff(starts).max()) + 8
        affordable = max(table.n * (4 + table.d) // (4 * largest), 2)  # scratch memory, by the sixth promise
        scratch = np.empty((n_workers := min(workers_for(20 * table.n * table.d), affordable), 2, largest))
        cluster_medians(medians.size, n_workers, table, order, starts, self._compiled.fills, scratch, medians)
        return medians

    def map_clusters(self, function: Callable[[Floats, Floats, Floats], Floats], centers: Floats) -> Floats:
        table, found = self.engine.table, centers.copy()
        order, starts = grouped_by(self.labels, len(centers))

        def find(j: int) -> None:
            rows = order[starts[j] : starts[j + 1]]
            weights = table.weights[rows] if len(table.weights) else np.ones(len(rows))
            found[j] = function(take(table, rows), weights, found[j].copy())

        in_threads(find, (np.diff(starts) * (3 * table.d * self._compiled.feature_work)).tolist())
        return found

    def call_on_clusters(self, function: tuple[int, Any], params: Floats, centers: Floats, authored: bool) -> Floats:
        """``map_clusters`` for a function from ``center_function``, with no Python between clusters.

        An ``authored`` one may take any time, so it is watched for Ctrl-C unless its last call was quick.
        """
        table, found = self.engine.table, np.array(centers, float, order="C")
        order, starts = grouped_by(self.labels, len(centers))
        largest = max(int((starts[1:] - starts[:-1]).max()), 1)
        n_workers = min(workers_for(3 * table.n * table.d * self._compiled.feature_work), max(table.n // largest, 2))
        if len(self._scratch) < n_workers or self._scratch.shape[1] < largest * (table.d + 1):
            self._scratch = np.empty((n_workers, min(largest + largest // 8, table.n) * (table.d + 1)))
        params, scratch = params.reshape(-1), self._scratch

        def call() -> None:
            call_on_cluster(len(found), n_workers, table, order, starts, function[0], params, scratch, found)

        began, long = time.monotonic(), largest * table.d > _WATCHED_VALUES or (authored and not self._was_quick)
        interruptibly(call) if long else call()
        self._was_quick = time.monotonic() < began + _QUICK_SECONDS
        return found

    def _cost_matrix(self, rows: Floats, centers: Floats) -> Floats:
        compiled = self._compiled
        return all_distances(dense(rows.astype(compiled.dtype)), compiled, compiled.centers(centers), as_costs=True)[0]

    def total_costs(self, rows: Floats, weights: Floats, candidates: Floats) -> Floats:
        step, totals = 1 + _MATRIX_SIZE // len(candidates), np.zeros(len(candidates))
        for at in range(0, len(rows), step):
            totals += np.einsum("i,ij->j", weights[at : at + step], self._cost_matrix(rows[at : at + step], candidates))
        return totals

    def costs_to(self, rows: Floats, center: Floats) -> Floats:
        compiled, labels = self._compiled, np.zeros(len(rows), np.int32)
        return compiled.costs(dense(rows.astype(compiled.dtype)), compiled.centers(center[None]), labels)
