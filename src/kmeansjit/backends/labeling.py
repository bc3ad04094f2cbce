"""Labels, costs and distances of rows that are seen only once."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.backends.inputs import check_values
from kmeansjit.backends.reading import Reading, read, without_direction
from kmeansjit.contracts import Floats, Indices, Metric, Tree
from kmeansjit.engines.choice import Chooser
from kmeansjit.engines.distances import all_distances
from kmeansjit.engines.layout import frame_around
from kmeansjit.engines.measure import Measure
from kmeansjit.engines.routed import label_by_tree
from kmeansjit.engines.tables import part_of
from kmeansjit.engines.tiled import RowwiseEngine
from kmeansjit.kernels.table import Centers, Table

_TRIAL_ROWS = 2048
"""Of a large input, this many rows go first, to show whether the engine suits the data."""


def label_once(table: Table, measure: Measure, centers: Centers, tree: Tree | None = None) -> Indices:
    """Rows with no finite cost get -1."""
    if tree is not None:
        return label_by_tree(table, measure, tree)
    k, chooser = len(centers.values), Chooser(table, measure, kept=False)
    if (kind := chooser.kind(k)) is not RowwiseEngine and measure.euclidean and not measure.sparse:
        chooser.plain.frame = frame_around(centers.values)
        if table.n >= 32 * _TRIAL_ROWS:
            trial = Chooser(part_of(table, _TRIAL_ROWS), measure, kept=False).plain
            trial.frame = chooser.plain.frame
            (tried := kind(trial, measure, k)).assign(centers)
            kind = chooser.judge(tried, 1)
    (engine := kind(chooser.plain, measure, k)).assign(centers)
    return engine.labels


@dataclass(frozen=True)
class Labeler:
    """A metric, ready to compare new rows with fitted centers. The centers may be edited between calls.

    With a ``tree``, a row's label is the leaf that it reaches. Rows that cost more than ``cutoff`` get -1, and so do
    those with NaN if they are to be omitted. Messages count rows from ``first_row``.
    """

    metric: Metric
    tree: Tree | None = None
    cutoff: float = math.inf
    omit: bool = False
    first_row: int = 0
    _measures: dict[Any, Measure] = field(default_factory=dict, repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Labeler, (self.metric, self.tree, self.cutoff, self.omit, self.first_row)

    def _read(self, X: Any, centers: Any, weights: Any = None, **how: bool) -> tuple[Reading, Measure, Centers]:
        reading = read(X, self.metric, weights, self.omit, first_row=self.first_row, **how)
        table, centers = reading.table, self.metric.restored(centers)
        if centers.ndim != 2 or table.d != centers.shape[1]:
            raise ValueError(f"X has {table.d} features, but the centers have shape {centers.shape}")
        if (key := (type(table), table.values.dtype, table.d)) not in self._measures:
            self._measures[key] = Measure(self.metric, table)
        return reading, self._measures[key], self._measures[key].centers(centers)

    def _nearest(self, X: Any, reading: Reading, measure: Measure, centers: Centers) -> Indices:
        """Omitted rows get 0."""
        labels = label_once(reading.table, measure, centers, self.tree)
        if len(reading.omitted):
            labels[reading.omitted] = 0
        if labels[row := labels.argmin()] < 0:
            check_values(reading.table, X, self.omit, self.first_row)
            raise measure.no_finite_cost(self.first_row + int(row))
        return labels

    def labels(self, X: Any, centers: Any, aimless: bool = False) -> Indices:
        """A Euclidean cost carries a NaN or an infinity through, so such input needs no pass of its own."""
        if self.cutoff < math.inf:
            return self.labels_and_inertia(X, centers, None)[0]
        check = not self.metric.is_euclidean or self.tree is not None
        reading, measure, prepared = self._read(X, centers, check=check, aimless=aimless)
        labels = self._nearest(X, reading, measure, prepared)
        if len(reading.omitted):
            labels[reading.omitted] = -1
        return labels

    def costs(self, X: Any, centers: Any) -> Floats:
        """Rows labeled -1 cost 0. A row with no direction costs NaN, since only its weight can say if that is wrong."""
        reading, measure, prepared = self._read(X, centers, aimless=True)
        costs = self._weighted_costs(X, reading, measure, prepared)[1]
        if self.metric.unit_rows:
            costs[without_direction(reading.table)] = np.nan
        return costs

    def labels_and_inertia(self, X: Any, centers: Any, sample_weight: Any) -> tuple[Indices, float]:
        labels, costs = self._weighted_costs(X, *self._read(X, centers, sample_weight))
        return labels, float(costs.sum())

    def _weighted_costs(self, X: Any, reading: Reading, measure: Measure, prepared: Centers) -> tuple[Indices, Floats]:
        table, labels = reading.table, self._nearest(X, reading, measure, prepared)
        costs = measure.costs(table, prepared, labels) * measure.cost_scale
        out = costs > self.cutoff
        out[reading.omitted] = True
        labels[out], costs[out] = -1, 0
        return labels, costs * table.weights if len(table.weights) else costs

    def distances(self, X: Any, centers: Any) -> NDArray[np.floating[Any]]:
        reading, measure, prepared = self._read(X, centers)
        distances, failed = all_distances(reading.table, measure, prepared)
        if len(reading.omitted):
            distances[reading.omitted] = 0
            failed = int(sound.argmin()) if not (sound := (distances >= 0).all(axis=1)).all() else -1
            distances[reading.omitted] = np.nan
        if failed >= 0:
            raise measure.no_finite_cost(self.first_row + failed)
        return distances.astype(reading.dtype, copy=False)
