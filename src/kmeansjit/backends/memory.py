"""The back end for arrays and sparse matrices that fit in memory."""

from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.assign.assigner import ENGINES, USUAL_PASSES, check_algorithm, label_once
from kmeansjit.assign.probed import ProbedEngine
from kmeansjit.backends.block import AssignedBlock, Labeling
from kmeansjit.compiler import stride_for, workers_for
from kmeansjit.compiler.buffers import ceil_div, frozen
from kmeansjit.constraints.limits import SizeLimits, size_limits
from kmeansjit.contracts import CenterRule, Coverage, Floats, Indices, Metric, Request, Rows, Step, Survey, Tree
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.checks import check_values, invalid_values, sealed_centers
from kmeansjit.data.dataset import Dataset, read
from kmeansjit.data.deduplicate import sum_hashes
from kmeansjit.data.ordering import grouped_by
from kmeansjit.data.subsets import matrix_of, row_indices, stratified, subset, take
from kmeansjit.data.table import NOTHING, Sparse, Table, dense, is_compact, row_width, stored_values
from kmeansjit.refine.merging import MergingSurvey
from kmeansjit.refine.survey import TileSurvey
from kmeansjit.seeding.coverage import coverage_of
from kmeansjit.seeding.sampling import Rates, draw_at, sampling_rates, stratified_draws
from kmeansjit.update.sums import NOISE

_FREE_COLUMNS = 4
"""Sparse rows with up to this many columns, plus twice what they store, take about as much memory when dense."""
_DEFERRED_FROM = 1 << 21
"""Fewer values are checked in a fraction of a millisecond."""
_SURVEYED_EACH, _LEAST_SURVEYED, _THINNED_FEATURES = 192, 2048, 48
"""Trials on wide rows take so many for each cluster, by cost and by cluster. They only propose, and read them often.
A plugin's term counts as several features."""
_NEAREST = Labeling()
_ROUNDED = 1e-4
"""A row that was decoded, rounded to float32 and encoded again is within this share of the rows' extent."""
_COMPARED = 1 << 12
"""Values at a time, because most unequal centers differ early."""


class NoRowsError(ValueError):
    """Every row is absent. Sparse rows with no direction still cost ``idle_cost``."""

    idle_cost = 0.0


def _size_limits(request: Request, table: Table) -> SizeLimits | None:
    if request.size_min is None and request.size_max is None:
        return None
    k, n = request.n_clusters, int(np.count_nonzero(table.weights)) if len(table.weights) else table.n
    request.refuse("size limits", "trim")
    if isinstance(table, Sparse):
        raise TypeError("size limits need dense X; pass X.toarray()")
    return size_limits(request.size_min, request.size_max, k, n)


def memory_rows(request: Request, first_row: int = 0, lean: bool = False) -> MemoryRows:
    """Check an array-like or a sparse matrix, and hold it. Messages count rows from ``first_row``."""
    X, weights, metric, omit = *request[:3], request.nan_policy == "omit"
    whole_clusters = getattr(metric.center, "needs_whole_clusters", False)
    sized = request.size_min is not None or request.size_max is not None
    dense_only = (
        whole_clusters or sized or (request.algorithm in ENGINES and not ENGINES[request.algorithm].takes_sparse)
    )
    plain = metric.is_euclidean and not (
        metric.unit_rows or metric.encode or metric.fit or sized or request.trim or request.nan_policy != "raise"
    )
    defers = (
        request.may_defer_check and plain and weights is None and type(X) is np.ndarray and X.size >= _DEFERRED_FROM
    )
    mask = request.nan_policy == "mask"
    dataset = read(X, metric, weights, omit, not defers, first_row, dense_only, mask=mask)
    compiled = CompiledMetric(dataset.metric, dataset.table)
    check_algorithm(request.algorithm, compiled, dataset.table.d)
    if compiled.sparse and whole_clusters:
        raise TypeError("sparse X works only with centers that are means; pass X.toarray()")
    labeling = Labeling(request.algorithm, request.trim, _size_limits(request, dataset.table), lean=lean)
    rows = MemoryRows(dataset, labeling, compiled)
    rows._block.rows.check = partial(check_values, dataset.table, X, False, first_row) if defers else None
    return rows


class MemoryRows(Rows):
    """Rows of weight 0, and sparse rows with no direction, are set aside and labeled at the end."""

    one_block = True

    def __init__(self, dataset: Dataset, labeling: Labeling = _NEAREST, compiled: CompiledMetric | None = None) -> None:
        compiled = compiled or CompiledMetric(dataset.metric, dataset.table)
        self._input, self.compiled, self._labeling, table = dataset, compiled, labeling, dataset.table
        self.input_rows: Indices | None = None
        """Where each row is in the input, unless none was set aside."""
        self._idle_cost = 0.0
        if (len(table.weights) and not table.weights.all()) or (len(table.scales) and not table.scales.all()):
            weights = table.weights if len(table.weights) else np.ones(table.n)
            aimed = table.scales > 0 if len(table.scales) else np.ones(table.n, bool)
            self.input_rows, self._idle_cost = np.flatnonzero(aimed & (weights > 0)), float(weights[~aimed].sum())
            if not len(self.input_rows):
                error = NoRowsError("no row of X is left: each has NaN, weight 0, or no direction")
                error.idle_cost = self._idle_cost
                raise error
            table = subset(table, self.input_rows)
            table = table._replace(weights=NOTHING) if (table.weights == 1).all() else table
        self.table, self.metric, self.dtype = table, dataset.metric, dataset.dtype
        self.n_rows, self.n_features, self.n_input_rows = table.n, table.d, dataset.table.n
        self.sparse = compiled.sparse
        self.is_plain = not (labeling.trim or labeling.limits or labeling.tree)
        """Whether each takes its nearest center."""
        self.total_weight = float(table.weights.sum()) if len(table.weights) else float(table.n)
        self._unassign()

    def _unassign(self) -> None:
        self._block = AssignedBlock(self.table, self.compiled, self._labeling)
        self._block.input_rows, self._block.first_row = self.input_rows, self._input.first_row
        self._step: Step | None = None

    def _like(self, table: Table) -> MemoryRows:
        """Size limits belong to all the rows, and not to a part."""
        labeling = Labeling(self._labeling.algorithm, self._labeling.trim)
        return MemoryRows(Dataset(table, self.metric, self.dtype), labeling, self.compiled)

    def approximate(self) -> MemoryRows:
        if ProbedEngine.refusal(self.compiled, self.n_features):
            return self
        labeling = Labeling(self._labeling.algorithm, self._labeling.trim, probed=True)
        return MemoryRows(Dataset(self.table, self.metric, self.dtype), labeling, self.compiled)

    def routed(self, tree: Tree, labels: Indices | None = None) -> MemoryRows:
        """The same rows, labeled by the leaves that they reach. Those ``labels`` may be known already."""
        return MemoryRows(self._input, Labeling(tree=tree, leaves=labels), self.compiled)

    def take(self, indices: Indices) -> Floats:
        return take(self.table, row_indices(indices, self.n_rows))

    def matrix(self) -> Any:
        return matrix_of(self.table) if self.sparse else super().matrix()

    def weigh(self, indices: Indices) -> Floats:
        indices = row_indices(indices, self.n_rows)
        return self.table.weights[indices] if len(self.table.weights) else np.ones(len(indices))

    def draw(self, count: int, rng: np.random.Generator) -> Indices:
        count = min(count, self.n_rows)
        if self._evenly_weighted:
            return rng.integers(self.n_rows, size=1) if count == 1 else rng.choice(self.n_rows, count, replace=False)
        arrivals = rng.standard_exponential(self.n_rows) / self.table.weights
        first = arrivals.argpartition(count - 1)[:count]
        return first[arrivals[first].argsort()]

    def _owned(self, centers: Floats) -> Floats:
        """A checked copy that nobody can change, unless these already are the block's own."""
        if centers is self._block.centers or centers is self._block.latest_means:
            return centers
        return sealed_centers(centers, self.n_features)

    def assign(self, centers: Floats) -> Step:
        centers, last = self._owned(centers), self._block.centers
        if self._step is not None and _equal(centers, last):
            return self._step._replace(any_changed=False)
        self._step = None
        step, scale = self._block.assign(centers), self.compiled.cost_scale
        if scale != 1:
            step = step._replace(inertia=step.inertia * scale + self._idle_cost, costs=step.costs * scale)
        self._step, self.cutoff = step, self._block.cutoff * scale
        return step

    def summarize[Summary](self, rule: CenterRule[Summary], centers: Floats) -> Summary:
        return rule.accumulate(self._block, centers)

    def shift(self, before: Floats, after: Floats) -> Floats:
        if before.shape != after.shape or before.shape[1:] != (self.n_features,):
            raise ValueError(f"cannot pair centers of shapes {before.shape} and {after.shape}")
        return self.compiled.shifts(before, after) * self.compiled.cost_scale

    def _own_costs(self, centers: Floats) -> Floats:
        if np.shape(centers) != self._block.centers.shape:
            raise ValueError("assign the rows to as many centers first")
        return self._block.costs(centers)

    def costliest(self, centers: Floats, count: int) -> tuple[Floats, Floats]:
        engine, costs = self._block.engine, self._own_costs(centers)
        if self.compiled.sparse or len(self.table.scales):
            costs[costs <= NOISE * np.einsum("ij,ij->i", centers, centers)[engine.labels]] = 0
        if self._labeling.trim and _shares_a_cluster(engine.table, self._block.labels):
            costs[self._block.labels < 0] = 0  # trimmed rows are the last resort
        found: dict[bytes, int] = {}
        while len(found) < count and costs.max() > 0:
            threshold = np.partition(costs, -min(4 * count, len(costs)))[-min(4 * count, len(costs))]
            places = np.flatnonzero(costs >= threshold if threshold > 0 else costs > 0)
            sources = places if engine.layout.sources is None else engine.layout.sources[places]
            for place in places[np.lexsort((sources, -costs[places]))]:
                found.setdefault((take(engine.table, place[None]) + 0.0).tobytes(), place)
                if len(found) == count:
                    break
            costs[places] *= -1
        places = np.fromiter(found.values(), np.intp)
        return take(engine.table, places), -costs[places] * self.compiled.cost_scale

    def check_values(self) -> None:
        self._block.rows.check_now()

    def expect(self, n_passes: int) -> None:
        if n_passes:
            self._block.assigner.job.horizon = min(n_passes, USUAL_PASSES)
        else:
            self.check_values()
            self._unassign()

    def renumber(self, order: Indices) -> None:
        self._step = None
        self._block.renumber(order)

    def labels(self, centers: Floats) -> Indices:
        own, table, omitted = self._in_order(self._block.labels), self._input.table, self._input.omitted
        if self.input_rows is None:
            return own
        labels, aside = np.full(table.n, -1, np.int32), np.ones(table.n, bool)
        labels[self.input_rows], aside[self.input_rows], aside[omitted] = own, False, False
        if len(rows := np.flatnonzero(aside)):
            compiled, table = self.compiled, subset(table, rows)
            labels[rows] = found = label_once(table, compiled, compiled.centers(centers), self._labeling.tree)
            if found.min() < 0:
                raise compiled.no_finite_cost(int(rows[found.argmin()]))
            if self._labeling.trim:
                labels[rows[compiled.costs(table, compiled.centers(centers), found) > self._block.cutoff]] = -1
        return labels

    def label_checksum(self) -> int:
        """64 bits that differ, but for chance, if any label does."""
        labels = self._block.labels if self._block.engine.layout.sources is None else self._in_order(self._block.labels)
        sums = np.empty(ceil_div(len(labels), size := stride_for(3)), np.uint64)
        sum_hashes(len(sums), workers_for(3 * len(labels)), labels, size, sums)
        return int(sums.sum())

    def sizes(self, centers: Floats) -> Indices:
        if self.n_rows + len(self._input.omitted) == self._input.table.n:
            return self._block.sizes()
        return np.bincount(self.labels(centers) + 1, minlength=len(centers) + 1)[1:]

    def costs(self, centers: Floats) -> Floats:
        """A trimmed row has the cost to its nearest center, and an omitted one NaN."""
        compiled, table, omitted, labels = self.compiled, self._input.table, self._input.omitted, self.labels(centers)
        if len(rows := np.flatnonzero(labels < 0)):
            labels[rows] = label_once(subset(table, rows), compiled, compiled.centers(centers)).clip(0)
        costs = compiled.costs(table, compiled.centers(centers), labels) * compiled.cost_scale
        costs[omitted] = np.nan
        return costs

    def medoids(self, centers: Floats) -> Indices:
        """For each center, the first input row with weight that it is but for rounding, or -1."""
        rows = take(self.table, np.arange(self.n_rows))
        plain = CompiledMetric(Metric(center="mean"), points := dense(np.ascontiguousarray(centers)))
        found = label_once(points, plain, plain.centers(rows)).astype(np.intp)
        slack = _ROUNDED * np.abs(rows).max() if self.metric.encode or self.metric.unit_rows else 0
        same = np.abs(rows[found] - centers).max(axis=1) <= slack
        return np.where(same, found if self.input_rows is None else self.input_rows[found], -1)

    def bounding_box(self) -> tuple[Floats, Floats]:
        if isinstance(table := self.table, Sparse):
            values = stored_values(table)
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
        return coverage_of(self._block.rows, self.compiled)

    def coverage_beside(self, centers: Floats) -> Coverage:
        """One to which these centers have been added."""
        coverage, prepared = coverage_of(self._block.rows, self.compiled), self.compiled.centers(centers)
        if (labels := label_once(self.table, self.compiled, prepared)).min() < 0:
            row = int(labels.argmin())
            raise self.compiled.no_finite_cost(row if self.input_rows is None else int(self.input_rows[row]))
        coverage.begin_at(self.compiled.costs(self.table, prepared, labels), len(centers))
        return coverage

    @cached_property
    def _evenly_weighted(self) -> bool:
        """Then rows are drawn as if they had no weights, so that the weights' unit changes nothing."""
        return not len(weights := self.table.weights) or bool(weights.min() == weights.max())

    @cached_property
    def _running_weight(self) -> Floats:
        return np.cumsum(self.table.weights)

    def _in_order(self, values: NDArray[Any]) -> NDArray[Any]:
        return self._block.engine.layout.restore(values)

    def _stand_ins(self, rows: Indices, weights: Floats) -> Table:
        return subset(self.table, rows)._replace(weights=frozen(weights))

    def drawn_by_weight(self, count: int, rng: np.random.Generator) -> Table:
        """A stratified sample, in time proportional to ``count``."""
        if count >= self.n_rows:
            return self.table
        if self._evenly_weighted:
            return self._stand_ins(
                stratified(self.n_rows, rng.random(count)), np.full(count, self.total_weight / count)
            )
        rows, repeats = stratified_draws(self._running_weight, count, rng)
        return self._stand_ins(rows, np.multiply(repeats, self.total_weight / count, dtype=float))

    def _draw_at(self, rates: Rates, rng: np.random.Generator) -> tuple[Indices, Floats]:
        block = self._block
        each = np.minimum(costs := block.costs(block.centers), block.cutoff, out=costs)
        each *= rates.by_cost * self.compiled.cost_scale
        each += rates.by_cluster.take(block.engine.labels)
        return draw_at(self._in_order(each), self.table.weights, rng)

    def drawn_at(self, rates: Rates, rng: np.random.Generator) -> Table:
        """A sample by the costs and labels of the last assignment. A trimmed row counts as one at the cutoff."""
        return self._stand_ins(*self._draw_at(rates, rng))

    def sample(self, count: int, rng: np.random.Generator, centers: Floats | None = None) -> Rows:
        if centers is not None and count < self.n_rows:
            return self._like(self.drawn_at(sampling_rates(self.assign(centers), self.total_weight, count), rng))
        sample = self._like(self.drawn_by_weight(count, rng))
        if self._block.rows.check and (count >= self.n_rows or any(True for _ in invalid_values(sample.table))):
            self.check_values()
        sample._block.rows.parent = self._block.rows if count < self.n_rows else None
        return sample

    def even_sample(self, count: int, rng: np.random.Generator) -> tuple[MemoryRows, MemoryRows, SizeLimits]:
        """Of rows under size limits, whatever their weights: without limits, with them, and the limits, scaled."""
        limits, table = self._labeling.limits, self.table
        assert limits is not None
        if self.n_rows <= 1.5 * count:
            free = self._like(table)
            return free, MemoryRows(free._input, self._labeling, self.compiled), limits
        free, limits = self._like(subset(table, stratified(table.n, rng.random(count)))), limits.scaled(table.n, count)
        return free, MemoryRows(free._input, self._labeling._replace(limits=limits), self.compiled), limits

    def split(self, centers: Floats) -> list[Rows | None]:
        self.assign(centers)
        order, starts = grouped_by(self._in_order(self._block.labels), len(centers))
        return [self._like(subset(self.table, order[a:b])) if a < b else None for a, b in pairwise(starts.tolist())]

    def survey(self, centers: Floats) -> Survey:
        return self.survey_beside(centers, 0)

    def survey_beside(self, centers: Floats, n_fixed: int) -> Survey:
        if len(centers) < 2:
            raise ValueError("a survey needs two or more centers")
        table, compiled, block, step = self.table, self.compiled, self._block, self.assign(centers)
        centers = block.means()[0] if compiled.euclidean else block.centers  # trials move to means
        centers = np.vstack([block.centers[:n_fixed], centers[n_fixed:]]) if n_fixed else centers
        if self.sparse and table.d > _FREE_COLUMNS + 2 * row_width(table):
            return MergingSurvey(table, compiled, self._in_order(block.labels), centers, step.weights)
        if self.sparse:
            table = dense(take(table, np.arange(table.n)), table.weights)
            compiled = CompiledMetric(self.metric, table)
        mean_cost = float(np.add.reduce(step.costs)) / self.total_weight / compiled.cost_scale
        labels, count = self._in_order(block.engine.labels), max(_SURVEYED_EACH * len(centers), _LEAST_SURVEYED)
        count = min(count, table.n // 4) if is_compact(table) else count  # a survey holds its rows in float32
        slow = table.d * (1 if compiled.euclidean else compiled.feature_work) >= _THINNED_FEATURES
        if not self.sparse and (slow or is_compact(table)) and table.n > 2 * count:
            rows, weights = self._draw_at(sampling_rates(step, self.total_weight, count), np.random.default_rng(0))
            table, labels = self._stand_ins(rows, weights), labels[rows]
        return TileSurvey(table, compiled, labels, centers, mean_cost, block.cutoff, n_fixed)

    def from_points(self, points: Floats, weights: Floats | None = None) -> Rows:
        narrow = self.compiled.euclidean and np.asarray(points).dtype == np.float32
        table = dense(
            np.array(points, np.float32 if narrow else self.compiled.dtype, order="C"),
            NOTHING if weights is None else np.array(weights, float),
        )
        return MemoryRows(Dataset(table, self.metric, self.dtype))


def _shares_a_cluster(table: Table, labels: Indices) -> bool:
    """Whether any cluster has two distinct rows."""
    order, starts = grouped_by(labels, labels.max() + 1)
    step = 1 + _COMPARED // table.d
    for at in range(starts[0], len(order), step):
        rows = order[at : at + step]
        if (take(table, rows) != take(table, order[starts[labels[rows]]])).any():
            return True
    return False


def _equal(a: Floats, b: Floats) -> bool:
    if a is b or a.shape != b.shape:
        return a is b
    step = 1 + _COMPARED // a.shape[1]
    return all(a[at : at + step].tobytes() == b[at : at + step].tobytes() for at in range(0, len(a), step))
