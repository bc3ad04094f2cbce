"""The back end. Rows, labels and costs stay on the device."""

from itertools import pairwise
from typing import Any

import numpy as np

from kmeansjit import Metric, porting
from kmeansjit.contracts import CenterRule, Coverage, Floats, Indices, Request, Rows, Step, Survey
from kmeansjit_cuda import clusters, costs, drawing, on_device
from kmeansjit_cuda.assigner import Assigner, ceil_div, fill_costs
from kmeansjit_cuda.assignment import Assignment
from kmeansjit_cuda.coverage import DeviceCoverage
from kmeansjit_cuda.dataset import Dataset, plain
from kmeansjit_cuda.kernels.drawing import CHUNK, Chances, strike_rows, turn_costs_to_rates
from kmeansjit_cuda.kernels.sums import COUNT, SHIFT, WEIGHT
from kmeansjit_cuda.kernels.table import bound_features
from kmeansjit_cuda.runtime.buffers import NOTHING, Buffer, empty, exported, upload
from kmeansjit_cuda.source import Source, gathered, on_host

_NOISE, _UNIT_NOISE = 2e-31, 1e-28
"""Equal rows can differ from their mean by rounding: this share of its squared length, or more if they are scaled."""
_BOUNDING_THREADS = 1 << 16
_LEAST_SAMPLE = 1 << 16
"""Of rows that do not fit, a sample has at most a block's, or this many."""


def device_rows(request: Request) -> DeviceRows:
    request.refuse("a GPU", "algorithm", "nan_policy", "memory_limit", "trim", "size_min", "size_max")
    costs.check(metric := request.metric)
    source, rule = Source.of(request.X), metric.center
    assert isinstance(rule, CenterRule)
    if rule.needs_whole_clusters and (source.block_rows or not isinstance(rule, porting.Median)):
        why = "it finds means, and medians of rows that fit in its memory"
        raise ValueError(f"the centers of {metric!r} are not supported for a GPU: {why}")
    return (DeviceRows if source.block_rows else ResidentRows)(source, request.sample_weight, metric)


class DeviceRows(Rows):
    """What rows that are sent in blocks can do too. It is also the one ``Block`` that a center rule reads.

    Rows of weight 0 stay, and are passed over.
    """

    def __init__(self, source: Source, weights: Any, metric: Metric) -> None:
        self._dataset = dataset = Dataset(source, weights, metric)
        self.metric, self.n_rows, self.n_features, self.dtype = metric, dataset.n, dataset.d, source.output_dtype
        self._by_weight, self._assigner = Chances(dataset.n, dataset.weights, NOTHING, 1.0, 0.0), Assigner(dataset)
        self.total_weight = float(drawing.chunk_totals(self._by_weight).sum() if len(dataset.weights) else dataset.n)
        self._last: Assignment | None = None

    @property
    def _assignment(self) -> Assignment:
        if self._last is None or self._last.means is None:
            raise ValueError("assign the rows to centers first")
        return self._last

    def _like(self, values: Buffer, weights: Any) -> ResidentRows:
        rows = ResidentRows(Source(values), weights, self.metric)
        rows.dtype = self.dtype
        return rows

    def on_host(self, values: Any) -> Any:
        return on_host(values) if on_device(values) else values

    def take(self, indices: Indices) -> Floats:
        return self._dataset.take(upload(porting.row_indices(indices, self.n_rows), np.int64))

    def weigh(self, indices: Indices) -> Floats:
        indices, weights = porting.row_indices(indices, self.n_rows), self._dataset.weights
        return gathered(weights, upload(indices, np.int64)).read() if len(weights) else np.ones(len(indices))

    def draw(self, count: int, rng: np.random.Generator) -> Indices:
        if not len(self._dataset.weights):
            return rng.choice(self.n_rows, min(count, self.n_rows), replace=False)
        picked = drawing.drawn(self._by_weight, rng.random(2 * count))[0].read()
        return picked[np.sort(np.unique(picked, return_index=True)[1])][:count]

    def assign(self, centers: Floats) -> Step:
        if np.ndim(centers) != 2 or np.shape(centers)[1] != self.n_features or not len(centers):
            raise ValueError(f"centers have shape {np.shape(centers)}, but the rows have {self.n_features} features")
        if self._last is None or self._last.k != len(centers):
            self._last = None  # its memory is needed first
            self._last = Assignment(self._dataset, self._assigner, len(centers))
        return self._last.assign(centers)

    def summarize(self, rule: CenterRule[Any], centers: Floats) -> Any:
        return rule.accumulate(self, centers)  # type: ignore[arg-type]

    def means(self) -> tuple[Floats, Floats]:
        return self._assignment.means, self._assignment.facts[WEIGHT]

    def shift(self, before: Floats, after: Floats) -> Floats:
        dataset, last = self._dataset, self._last
        if before.shape != after.shape or before.shape[1:] != (self.n_features,):
            raise ValueError(f"cannot pair centers of shapes {before.shape} and {after.shape}")
        if self.metric.is_euclidean and last is not None and before is last.centers and after is last.means:
            return last.facts[SHIFT] * dataset.cost_scale
        pairs, shifts = upload(np.arange(len(after)), np.int32), empty(len(after))
        fill_costs(dataset, plain(upload(before, np.float64)), upload(after, np.float64), pairs, shifts)
        return shifts.read()

    def _costs(self, centers: Floats) -> Buffer:
        """Padded with zeros to whole chunks."""
        if np.shape(centers) != self._assignment.means.shape:
            raise ValueError("assign the rows to as many centers first")
        found, there = empty(ceil_div(self.n_rows, CHUNK) * CHUNK).fill(0), upload(centers, np.float64)
        for rows, table in self._dataset.blocks():
            fill_costs(self._dataset, table, there, self._assignment.labels[rows], found[rows])
        return found

    def costliest(self, centers: Floats, count: int) -> tuple[Floats, Floats]:
        dataset, waiting, labels = self._dataset, self._costs(centers), self._assignment.labels
        share = (_UNIT_NOISE if self.metric.unit_rows else _NOISE) * self.metric.is_euclidean
        noise, worst, their_costs = upload(share * np.vecdot(centers, centers)), centers[:0], np.empty(0)
        fresh = worst
        while len(worst) < count:
            for rows, table in dataset.blocks():
                strike_rows.over(len(table.X), table, labels[rows], noise, upload(fresh), waiting[rows])
            places, found = drawing.greatest(waiting, 4 * count)
            if not len(places):
                break
            candidates = self.take(places) + 0.0
            firsts = np.sort(np.unique(candidates, axis=0, return_index=True)[1])[: count - len(worst)]
            worst, their_costs = np.vstack([worst, fresh := candidates[firsts]]), np.append(their_costs, found[firsts])
        return worst, their_costs

    def labels(self, centers: Floats) -> Any:
        return exported(self._assignment.labels)

    def sizes(self, centers: Floats) -> Indices:
        return self._assignment.facts[COUNT].astype(np.intp)

    def costs(self, centers: Floats) -> Any:
        return exported(self._costs(centers)[: self.n_rows])

    def bounding_box(self) -> tuple[Floats, Floats]:
        lows, highs, shape = [], [], (ceil_div(min(_BOUNDING_THREADS, self.n_rows), self.n_features), self.n_features)
        for _, table in self._dataset.blocks():
            bound_features.over(shape[0] * shape[1], table, low := empty(*shape), high := empty(*shape))
            lows.append(low.read().min(axis=0))
            highs.append(high.read().max(axis=0))
        return np.min(lows, axis=0), np.max(highs, axis=0)

    def sample(self, count: int, rng: np.random.Generator, centers: Floats | None = None) -> Rows:
        """Draws are stratified, and a row may be drawn more than once."""
        dataset, chances = self._dataset, self._by_weight
        count = min(count, max(dataset.source.block_rows or count, _LEAST_SAMPLE))
        if count >= self.n_rows:
            return self._like(dataset.source.take(upload(np.arange(self.n_rows)), dataset.real), dataset.weights)
        if centers is not None:
            by_cost, by_cluster = porting.sampling_rates(self.assign(centers), self.total_weight, count)
            rates = self._costs(centers)
            turn_costs_to_rates.over(self.n_rows, self._assignment.labels, by_cost, upload(by_cluster), rates)
            chances = chances._replace(costs=rates, plain=0.0, by_cost=1.0)
        picked, weights = drawing.drawn(chances, (np.arange(count) + rng.random(count)) / count)
        return self._like(dataset.source.take(picked, dataset.real), weights)

    def from_points(self, points: Floats, weights: Floats | None = None) -> Rows:
        return self._like(upload(points, np.float64), weights)


class ResidentRows(DeviceRows):
    one_block = True

    def medians(self) -> Floats:
        return clusters.medians(self._dataset, self._assignment)

    def coverage(self) -> Coverage:
        return DeviceCoverage(self._dataset)

    def split(self, centers: Floats) -> list[Rows | None]:
        filled, dataset = self.assign(centers).weights > 0, self._dataset
        rows = clusters.Sorted(dataset, self._assignment)
        values = dataset.source.take(rows.order, dataset.real)
        parts = [slice(*ends) for ends in pairwise(rows.starts.tolist())]
        return [
            self._like(values[own], rows.weights[own]) if has else None for own, has in zip(parts, filled, strict=True)
        ]

    def survey(self, centers: Floats) -> Survey:
        if len(centers) < 2:
            raise ValueError("a survey needs two or more centers")
        self.assign(centers)
        start = self._assignment.means if self.metric.is_euclidean else np.array(centers, np.float64)
        return clusters.DeviceSurvey(self._dataset, self._assignment, start)
