"""Labels, costs and distances of rows that are seen only once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.backends.block import no_finite_cost
from kmeansjit.backends.inputs import as_table, check_values
from kmeansjit.contracts import Indices, Metric, Tree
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


class Labeler:
    """A metric, ready to compare new rows with fitted centers. The centers may be edited between calls.

    With a ``tree``, a row's label is the leaf that it reaches.
    """

    def __init__(self, metric: Metric, tree: Tree | None = None) -> None:
        self.metric, self.tree = metric, tree
        self._measures: dict[Any, Measure] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Labeler, (self.metric, self.tree)

    def _read(self, X: Any, centers: Any, weights: Any = None, check: bool = True) -> tuple[Table, Measure, Centers]:
        table = as_table(X, self.metric, weights, check)
        if centers.ndim != 2 or table.d != centers.shape[1]:
            raise ValueError(f"X has {table.d} features, but the centers have shape {centers.shape}")
        if (key := (type(table), table.values.dtype, table.d)) not in self._measures:
            self._measures[key] = Measure(self.metric, table)
        return table, self._measures[key], self._measures[key].centers(centers)

    def _labels(self, X: Any, table: Table, measure: Measure, centers: Centers) -> Indices:
        labels = label_once(table, measure, centers, self.tree)
        if labels[row := labels.argmin()] < 0:
            check_values(table, X)
            raise no_finite_cost(self.metric, int(row))
        return labels

    def labels(self, X: Any, centers: Any) -> Indices:
        """A Euclidean cost carries a NaN or an infinity through, so such input needs no pass of its own."""
        return self._labels(X, *self._read(X, centers, check=self.metric.term is not None or self.tree is not None))

    def labels_and_inertia(self, X: Any, centers: Any, sample_weight: Any) -> tuple[Indices, float]:
        table, measure, prepared = self._read(X, centers, sample_weight)
        costs = measure.costs(table, prepared, labels := self._labels(X, table, measure, prepared))
        return labels, float((costs * table.weights if len(table.weights) else costs).sum()) * measure.cost_scale

    def distances(self, X: Any, centers: Any) -> NDArray[np.floating[Any]]:
        distances, failed = all_distances(*self._read(X, centers))
        if failed >= 0:
            raise no_finite_cost(self.metric, failed)
        return distances
