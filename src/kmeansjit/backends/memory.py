"""The back end for arrays and sparse matrices that fit in memory."""

from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kmeansjit.backends.block import AssignedBlock, no_finite_cost
from kmeansjit.backends.inputs import LARGEST_VALUE, as_table
from kmeansjit.backends.labeling import label_once
from kmeansjit.contracts import CenterRule, Coverage, Floats, Indices, Metric, Request, Rows, Step, Survey, Tree
from kmeansjit.engines.buffers import frozen
from kmeansjit.engines.choice import USUAL_PASSES, check_algorithm
from kmeansjit.engines.coverage import coverage_of
from kmeansjit.engines.measure import Measure
from kmeansjit.engines.ordering import grouped_by, stratified
from kmeansjit.engines.survey import TileSurvey
from kmeansjit.engines.tables import NOTHING, dense, subset, take
from kmeansjit.kernels.table import Sparse, Table

Summary = TypeVar("Summary")

_NOISE = 1e-28
"""Scaled and sparse rows that are equal can differ from their mean by rounding: this share of its squared length."""


def memory_rows(request: Request) -> "MemoryRows":
    """Check an array-like or a sparse matrix, and hold it."""
    table = as_table(request.X, request.metric, request.sample_weight)
    measure = Measure(request.metric, table)
    check_algorithm(request.algorithm, measure, table.d)
    return MemoryRows(table, request.metric, measure, request.algorithm)


class MemoryRows(Rows):
    """Rows of weight 0, and sparse rows with no direction, are set aside and labeled at the end."""

    one_block = True

    def __init__(self, table: Table, metric: Metric, measure: Measure, algorithm: str) -> None:
        self._input, self._measure, self._algorithm = table, measure, algorithm
        self.input_rows: Indices | None = None
        """Where each row is in the input, unless none was set aside."""
        self._idle_cost = 0.0
        if (len(table.weights) and not table.weights.all()) or (len(table.scales) and not table.scales.all()):
            weights = table.weights if len(table.weights) else np.ones(table.n)
            aimed = table.scales > 0 if len(table.scales) else np.ones(table.n, bool)
            self.input_rows, self._idle_cost = np.flatnonzero(aimed & (weights > 0)), float(weights[~aimed].sum())
            if not len(self.input_rows):
                raise ValueError("every row of X is all zeros, so none has a direction for cosine")
            table = subset(table, self.input_rows)
            table = table._replace(weights=NOTHING) if (table.weights == 1).all() else table
        self.table, self.metric, self.dtype = table, metric, measure.output_dtype
        self.n_rows, self.n_features = table.n, table.d
        self.total_weight = float(table.weights.sum()) if len(table.weights) else float(table.n)
        self._block = AssignedBlock(table, metric, measure, algorithm)
        self._step: Step | None = None

    def _like(self, table: Table) -> "MemoryRows":
        return MemoryRows(table, self.metric, self._measure, self._algorithm)

    def routed(self, tree: Tree) -> "MemoryRows":
        """The same rows, labeled by the leaves that they reach."""
        rows = self._like(self._input)
        rows._block.tree = tree
        return rows

    def take(self, indices: Indices) -> Floats:
        return take(self.table, self._checked(indices))

    def weigh(self, indices: Indices) -> Floats:
        indices = self._checked(indices)
        return self.table.weights[indices] if len(self.table.weights) else np.ones(len(indices))

    def _checked(self, indices: Indices) -> Indices:
        indices = np.asarray(indices).reshape(-1)
        if len(indices) and not (indices.dtype.kind in "iu" and 0 <= indices.min() <= indices.max() < self.n_rows):
            raise IndexError(f"row indices must be integers from 0 to {self.n_rows - 1}")
        return indices

    def draw(self, count: int, rng: np.random.Generator) -> Indices:
        count = min(count, self.n_rows)
        if not len(self.table.weights):
            return rng.integers(self.n_rows, size=1) if count == 1 else rng.choice(self.n_rows, count, replace=False)
        arrivals = rng.standard_exponential(self.n_rows) / self.table.weights
        first = arrivals.argpartition(count - 1)[:count]
        return first[arrivals[first].argsort()]

    def _owned(self, centers: Floats) -> Floats:
        """A checked copy that nobody can change, unless these already are the block's own."""
        if centers is self._block.centers or centers is self._block.latest_means:
            return centers
        owned = np.array(centers, np.float64, order="C")
        if owned.ndim != 2 or owned.shape[1] != self.n_features or not len(owned):
            raise ValueError(f"centers have shape {owned.shape}, but the rows have {self.n_features} features")
        if not np.abs(owned).max() <= LARGEST_VALUE:
            raise ValueError(f"a center has NaN, infinity or a value past {LARGEST_VALUE:g}")
        owned.flags.writeable = False
        return owned

    def assign(self, centers: Floats) -> Step:
        centers, last = self._owned(centers), self._block.centers
        if self._step is not None and centers.shape == last.shape and _equal(centers, last):
            return self._step._replace(any_changed=False)
        self._step = None
        step, scale = self._block.assign(centers), self._measure.cost_scale
        if scale != 1:
            step = step._replace(inertia=step.inertia * scale + self._idle_cost, costs=step.costs * scale)
        self._step = step
        return step

    def summarize(self, rule: CenterRule[Summary], centers: Floats) -> Summary:
        return rule.accumulate(self._block, centers)

    def shift(self, before: Floats, after: Floats) -> Floats:
        if before.shape != after.shape or before.shape[1:] != (self.n_features,):
            raise ValueError(f"cannot pair centers of shapes {before.shape} and {after.shape}")
        return self._measure.shifts(before, after) * self._measure.cost_scale

    def _own_costs(self, centers: Floats) -> Floats:
        if np.shape(centers) != self._block.centers.shape:
            raise ValueError("assign the rows to as many centers first")
        return self._block.costs(centers)

    def costliest(self, centers: Floats, count: int) -> tuple[Floats, Floats]:
        engine, costs = self._block.engine, self._own_costs(centers)
        if self._measure.sparse or len(self.table.scales):
            costs[costs <= _NOISE * np.einsum("ij,ij->i", centers, centers)[engine.labels]] = 0
        found: dict[bytes, int] = {}
        while len(found) < count and costs.max() > 0:
            floor = np.partition(costs, -min(4 * count, len(costs)))[-min(4 * count, len(costs))]
            places = np.flatnonzero(costs >= floor if floor > 0 else costs > 0)
            sources = places if engine.layout.sources is None else engine.layout.sources[places]
            for place in places[np.lexsort((sources, -costs[places]))]:
                found.setdefault((take(engine.table, place[None]) + 0.0).tobytes(), place)
                if len(found) == count:
                    break
            costs[places] *= -1
        places = np.fromiter(found.values(), np.intp)
        return take(engine.table, places), -costs[places] * self._measure.cost_scale

    def expect(self, n_passes: int) -> None:
        self._block.chooser.horizon = min(n_passes, USUAL_PASSES)

    def renumber(self, order: Indices) -> None:
        self._step = None
        self._block.renumber(order)

    def labels(self, centers: Floats) -> Indices:
        if self.input_rows is None:
            return self._in_order(self._block.engine.labels)
        labels = label_once(self._input, self._measure, self._measure.centers(centers), self._block.tree)
        if labels.min() < 0:
            raise no_finite_cost(self.metric, int(labels.argmin()))
        return labels

    def sizes(self, centers: Floats) -> Indices:
        if self.input_rows is None:
            return self._block.sizes()
        return np.bincount(self.labels(centers), minlength=len(centers))

    def costs(self, centers: Floats) -> Floats:
        measure = self._measure
        return measure.costs(self._input, measure.centers(centers), self.labels(centers)) * measure.cost_scale

    def bounding_box(self) -> tuple[Floats, Floats]:
        if isinstance(table := self.table, Sparse):
            values = table.values * (np.repeat(table.scales, np.diff(table.starts)) if len(table.scales) else 1.0)
            low = np.where(np.bincount(table.indices, minlength=table.d) < table.n, 0, np.inf)
            high = -low
            np.minimum.at(low, table.indices, values)
            np.maximum.at(high, table.indices, values)
            return low, high
        low, high, step = np.full(table.d, np.inf), np.full(table.d, -np.inf), 1 + 2**18 // table.d
        for start in range(0, self.n_rows, step):
            rows = take(table, np.arange(start, min(start + step, self.n_rows)))
            low, high = np.minimum(low, rows.min(axis=0)), np.maximum(high, rows.max(axis=0))
        return low, high

    def coverage(self) -> Coverage:
        return coverage_of(self._block.chooser)

    @cached_property
    def _running_weight(self) -> Floats:
        return np.cumsum(self.table.weights)

    def _in_order(self, values: NDArray[Any]) -> NDArray[Any]:
        return self._block.engine.layout.restore(values)

    def sample(self, count: int, rng: np.random.Generator, centers: Floats | None = None) -> Rows:
        """Half of the draws go by weight and half by cost (Bachem et al., "Lightweight Coresets", 2018).

        Draws are stratified. Without ``centers``, they take time in proportion to their number.
        """
        table, count = self.table, min(count, self.n_rows)
        inertia = 0 if centers is None else self.assign(centers).costs.sum() / self._measure.cost_scale
        if centers is not None and inertia > 0:
            chances = self._in_order(self._block.costs(centers) / (2 * inertia) + 1 / (2 * self.total_weight))
            rows, repeats = _draws(np.cumsum(chances * table.weights if len(table.weights) else chances), count, rng)
            weights = repeats / (count * chances[rows])
        elif len(table.weights):
            rows, repeats = _draws(self._running_weight, count, rng)
            weights = repeats * (self.total_weight / count)
        else:
            rows, weights = stratified(table.n, rng.random(count)), np.full(count, table.n / count)
        sample = self._like(subset(table, rows)._replace(weights=frozen(weights)))
        sample._block.chooser.plain.parent = self._block.chooser.plain
        return sample

    def split(self, centers: Floats) -> list[Rows | None]:
        self.assign(centers)
        order, starts = grouped_by(self._in_order(self._block.engine.labels), len(centers))
        return [self._like(subset(self.table, order[a:b])) if a < b else None for a, b in pairwise(starts.tolist())]

    def survey(self, centers: Floats) -> Survey:
        if self._measure.sparse:
            raise self._lacks("survey")
        mean_cost = float(np.add.reduce(self.assign(centers).costs)) / self.total_weight / self._measure.cost_scale
        centers = self._block.means()[0] if self.metric.unit_rows else self._block.centers  # trials move to means
        return TileSurvey(self.table, self._measure, self._in_order(self._block.engine.labels), centers, mean_cost)

    def offers(self, *operations: str) -> bool:
        return not (self._measure.sparse and "survey" in operations)

    def holding(self, points: Floats, weights: Floats | None = None) -> Rows:
        table = dense(np.array(points, self._measure.dtype), NOTHING if weights is None else np.array(weights, float))
        return MemoryRows(table, self.metric, Measure(self.metric, table), "auto")


def _draws(running: Floats, count: int, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """One draw from each equal stretch of the running chances: the rows drawn, and how often."""
    drawn = running.searchsorted((np.arange(count) + rng.random(count)) * (running[-1] / count))
    return np.unique(np.minimum(drawn, len(running) - 1), return_counts=True)


def _equal(a: Floats, b: Floats) -> bool:
    step = 1 + 2**14 // a.shape[1]  # most unequal arrays differ early
    return a is b or all(a[at : at + step].tobytes() == b[at : at + step].tobytes() for at in range(0, len(a), step))
