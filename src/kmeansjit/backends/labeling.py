"""Labels, costs and distances of rows that are seen only once."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.assign.assigner import label_once
from kmeansjit.assign.direct import are_few, label_few
from kmeansjit.assign.distances import all_distances
from kmeansjit.assign.ranking import rank_centers
from kmeansjit.contracts import Floats, Indices, Metric, Tree
from kmeansjit.costs import Centers, CompiledMetric
from kmeansjit.data.binding import BoundMetric
from kmeansjit.data.checks import LARGEST_VALUE, check_values
from kmeansjit.data.dataset import Dataset, read, without_direction


@dataclass(frozen=True)
class Labeler:
    """A metric, ready to compare new rows with fitted centers. The centers may be edited between calls.

    With a ``tree``, a row's label is the leaf that it reaches. Rows that cost more than ``cutoff`` get -1, and so do
    those that ``nan_policy`` leaves out. For precomputed costs, ``medoids`` has each center's column.
    Messages count rows from ``first_row``.
    """

    metric: Metric
    tree: Tree | None = None
    cutoff: float = math.inf
    nan_policy: str = "raise"
    first_row: int = 0
    medoids: Indices | None = None
    _compiled: dict[Any, CompiledMetric] = field(default_factory=dict, repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Labeler, (self.metric, self.tree, self.cutoff, self.nan_policy, self.first_row, self.medoids)

    @property
    def omit(self) -> bool:
        return self.nan_policy == "omit"

    def _read(self, X: Any, centers: Any, weights: Any = None, **how: bool) -> tuple[Dataset, CompiledMetric, Centers]:
        mask = self.nan_policy == "mask"
        dataset = read(X, self.metric, weights, self.omit, first_row=self.first_row, mask=mask, fitting=False, **how)
        table, centers, bound = dataset.table, self.metric.restored(centers), dataset.metric
        d = bound.matrix.shape[1] if isinstance(bound, BoundMetric) and bound.precomputed else table.d
        if centers.ndim != 2 or d != centers.shape[1]:
            hint = "; give each row's costs to all rows of the fit" * bound.precomputed
            raise ValueError(f"X has {d} features, but the centers have shape {centers.shape}{hint}")
        if isinstance(bound, BoundMetric):
            compiled = CompiledMetric(bound, table)
            return dataset, compiled, compiled.centers(np.c_[self.medoids] if bound.precomputed else centers)
        if (key := (type(table), table.values.dtype, table.d)) not in self._compiled:
            self._compiled[key] = CompiledMetric(self.metric, table)
        return dataset, self._compiled[key], self._compiled[key].centers(centers)

    def _nearest(
        self, X: Any, dataset: Dataset, compiled: CompiledMetric, centers: Centers
    ) -> tuple[Indices, Floats | None]:
        """With the rows' costs if they come free. Omitted rows get the label 0."""
        table, costs = dataset.table, None
        if self.tree is None and are_few(table, compiled, len(centers.values)):
            labels, costs = label_few(table, compiled, centers)
        else:
            labels = label_once(table, compiled, centers, self.tree)
        if len(dataset.omitted):
            labels[dataset.omitted] = 0
        if labels[row := labels.argmin()] < 0:
            check_values(table, X, self.omit, self.first_row)
            raise compiled.no_finite_cost(self.first_row + int(row))
        return labels, costs

    @property
    def _must_check(self) -> bool:
        """A Euclidean cost carries a NaN or an infinity through, so such input needs no pass of its own."""
        return not self.metric.is_euclidean or self.tree is not None

    def labels(self, X: Any, centers: Any, allow_zeros: bool = False) -> Indices:
        if self.cutoff < math.inf:
            return self.labels_and_inertia(X, centers, None)[0]
        dataset, compiled, prepared = self._read(X, centers, check=self._must_check, allow_zeros=allow_zeros)
        labels = self._nearest(X, dataset, compiled, prepared)[0]
        if len(dataset.omitted):
            labels[dataset.omitted] = -1
        return labels

    def costs(self, X: Any, centers: Any) -> Floats:
        """Rows labeled -1 cost 0. A row with no direction costs NaN, since only its weight can say if that is wrong."""
        dataset, compiled, prepared = self._read(X, centers, allow_zeros=True)
        costs = self._weighted_costs(X, dataset, compiled, prepared)[1]
        if self.metric.unit_rows:
            costs[without_direction(dataset.table)] = np.nan
        return costs

    def labels_and_inertia(self, X: Any, centers: Any, sample_weight: Any) -> tuple[Indices, float]:
        check = self._must_check or sample_weight is not None or self.cutoff < math.inf  # which could hide a cost
        dataset, compiled, prepared = self._read(X, centers, sample_weight, check=check)
        if check or len(dataset.omitted) or are_few(dataset.table, compiled, len(centers)):
            labels, costs = self._weighted_costs(X, dataset, compiled, prepared)
            inertia = float(np.add.reduce(costs))
        else:
            labels = self._nearest(X, dataset, compiled, prepared)[0]
            inertia = compiled.total_cost(dataset.table, prepared, labels) * compiled.cost_scale
        if not inertia < LARGEST_VALUE:
            check_values(dataset.table, X, self.omit, self.first_row)
        return labels, inertia

    def _weighted_costs(
        self, X: Any, dataset: Dataset, compiled: CompiledMetric, prepared: Centers
    ) -> tuple[Indices, Floats]:
        table, (labels, costs) = dataset.table, self._nearest(X, dataset, compiled, prepared)
        costs = compiled.costs(table, prepared, labels) if costs is None else costs
        if compiled.cost_scale != 1:
            costs *= compiled.cost_scale
        if self.cutoff < math.inf or len(dataset.omitted):
            out = costs > self.cutoff
            out[dataset.omitted] = True
            labels[out], costs[out] = -1, 0
        return labels, costs * table.weights if len(table.weights) else costs

    def distances(self, X: Any, centers: Any) -> NDArray[np.floating[Any]]:
        dataset, compiled, prepared = self._read(X, centers)
        distances, failed = all_distances(dataset.table, compiled, prepared)
        if len(dataset.omitted):
            distances[dataset.omitted] = 0
            failed = int(sound.argmin()) if not (sound := (distances >= 0).all(axis=1)).all() else -1
            distances[dataset.omitted] = np.nan
        if failed >= 0:
            raise compiled.no_finite_cost(self.first_row + failed)
        return distances.astype(dataset.dtype, copy=False)

    def nearest(self, X: Any, centers: Any, m: int) -> tuple[Indices, NDArray[np.floating[Any]]]:
        """An omitted row gets -1 and NaN."""
        dataset, compiled, prepared = self._read(X, centers, check=self._must_check)
        indices, costs = rank_centers(dataset.table, compiled, prepared, m)
        indices[dataset.omitted], costs[dataset.omitted] = 0, 0
        if indices[row := int(indices[:, -1].argmin()), -1] < 0 or not costs.max() < LARGEST_VALUE:
            check_values(dataset.table, X, self.omit, self.first_row)
        if indices[row, -1] < 0:
            raise compiled.no_finite_cost(self.first_row + row)
        distances = compiled.distances(costs.reshape(-1)).reshape(-1, m).astype(dataset.dtype, copy=False)
        indices[dataset.omitted], distances[dataset.omitted] = -1, np.nan
        return indices, distances

    def nearest_side_by_side(self, X: Any, centers: Any, m: int) -> Floats:
        """In one array, as blocks are joined."""
        return np.hstack(self.nearest(X, centers, m), dtype=float)
