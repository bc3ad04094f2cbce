"""One table under assignment: its engine, its labels and its running sums."""

import numpy as np
from numpy.typing import NDArray

from kmeansjit.contracts import Floats, Indices, Metric, Step, Tree
from kmeansjit.engines.choice import Chooser
from kmeansjit.engines.engine import Engine
from kmeansjit.engines.layout import gathered
from kmeansjit.engines.measure import Measure
from kmeansjit.engines.moments import Moments, tally
from kmeansjit.engines.ordering import grouped_by
from kmeansjit.engines.routed import RoutedEngine
from kmeansjit.engines.tables import take
from kmeansjit.engines.tiled import DirectEngine
from kmeansjit.kernels.medians import cluster_medians
from kmeansjit.kernels.moments import COST, COUNT, DOUBT, WEIGHT
from kmeansjit.kernels.table import Table
from kmeansjit.kernels.threads import workers_for

_LOST_DIGITS = 2.0**20
"""If the sums behind an inertia are this much larger than it is, it is summed again row by row."""
_REVIEWS = frozenset({1, 3, 8, 20})
"""An engine is judged after this many assignments."""


def no_finite_cost(metric: Metric, row: int) -> ValueError:
    name = getattr(metric.term, "__name__", "squared distance")
    return ValueError(f"row {row} of X has no finite cost: the metric's {name!r} raised, overflowed or gave NaN")


class AssignedBlock:
    """Implements ``contracts.Block``. Costs are the reference's, before the measure's ``cost_scale``."""

    engine: Engine
    tree: Tree | None = None
    """If set, rows descend it to their labels."""
    latest_means: Floats = np.empty((0, 0))
    report: Floats
    """Rows ``COUNT``, ``WEIGHT`` and ``COST``, by cluster."""

    def __init__(self, table: Table, metric: Metric, measure: Measure, algorithm: str) -> None:
        self.chooser, self._metric, self._measure = Chooser(table, measure, algorithm), metric, measure
        self.centers = np.empty((0, table.d))
        self._moments: Moments | None = None
        self._age = 0

    def _prepare(self, k: int) -> None:
        chooser = self.chooser
        if k != len(self.centers):
            routed = self.tree and RoutedEngine(chooser.plain, self._measure, k, self.tree)
            self.engine, self._age, self._moments = routed or chooser.make(chooser.kind(k), k), 0, None
            self._earlier = self.engine.labels[:0]
        elif self._age in _REVIEWS and type(self.engine) not in {DirectEngine, RoutedEngine}:
            old = self.engine
            kind = chooser.judge(old, self._age)
            if kind is not type(old):
                self.engine, self._age = chooser.make(kind, k), 0
                self._moments = self._moments if self.engine.layout is old.layout else None
        self._age += 1

    def assign(self, centers: Floats) -> Step:
        """``centers`` must be read-only, and never change."""
        self._prepare(len(centers))
        engine, self.centers, prepared = self.engine, centers, self._measure.centers(centers)
        engine.assign(prepared)
        if self._measure.euclidean:
            changed = self._update_moments()
            inertia, doubt = np.add.reduce(self.report[COST : DOUBT + 1], axis=1).tolist()
            if doubt > _LOST_DIGITS * inertia:
                self.report = tally(engine.table, engine.labels, self.costs(centers), len(centers))
                inertia = float(self.report[COST].sum())
        else:
            self._check(engine.labels >= 0)
            self._check(np.isfinite(costs := self.costs(centers) if engine.costs is None else engine.costs))
            self.report = tally(engine.table, engine.labels, costs, len(centers))
            changed = not np.array_equal(engine.labels, self._earlier)
            self._earlier, inertia = engine.labels.copy(), float(self.report[COST].sum())
        return Step(inertia, changed, self.report[WEIGHT], self.report[COST])

    def _check(self, fine: NDArray[np.bool]) -> None:
        if not fine.all():
            self.centers = self.centers[:0]
            raise no_finite_cost(self._metric, int(self.engine.layout.restore(fine.astype(np.int32)).argmin()))

    def _update_moments(self) -> bool:
        self._moments = self._moments or Moments(self.engine.table, self.centers)
        changed, self.latest_means, report = self._moments.update(self.engine.labels, self.centers)
        if self._measure.euclidean:
            self.report = report
        return changed

    def costs(self, centers: Floats) -> Floats:
        """Of each of the engine's rows to ``centers[label]``."""
        return self._measure.costs(self.engine.table, self._measure.centers(centers), self.engine.labels)

    def sizes(self) -> Indices:
        if (repeats := self.engine.layout.repeats) is None:
            return self.report[COUNT].astype(np.intp)
        return np.bincount(self.engine.labels, repeats, len(self.centers)).astype(np.intp)

    def renumber(self, order: Indices) -> None:
        rank = order.argsort().astype(np.int32)
        self.engine.labels = gathered(rank, self.engine.labels)
        self.engine.renumber(order, rank)
        if self._moments is not None:
            self._moments.renumber(order, rank)

    def means(self) -> tuple[Floats, Floats]:
        if not self._measure.euclidean:
            self._update_moments()
        return self.latest_means, self.report[WEIGHT]

    def medians(self) -> Floats:
        table, medians = self.engine.table, self.centers.copy()
        order, starts = grouped_by(self.engine.labels, len(medians))
        n_workers = workers_for(20 * table.n * table.d)
        scratch = np.empty((n_workers, 2, np.diff(starts).max() + 8))
        cluster_medians(medians.size, n_workers, table, order, starts, scratch, medians)
        return medians

    def members(self, cluster: int) -> tuple[Floats, Floats]:
        table, rows = self.engine.table, np.flatnonzero(self.engine.labels == cluster)
        return take(table, rows), table.weights[rows] if len(table.weights) else np.ones(len(rows))
