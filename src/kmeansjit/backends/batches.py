"""Mini-batch k-means (Sculley, 2010) as a back end: each assignment sees new rows, and means remember the old."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.contracts import CenterRule, Floats, Indices, Rows, Step
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.table import Table
from kmeansjit.small import stream

_SETTLED_ROWS = 10
"""Rows for each cluster between one look for starved centers and the next."""


class Memory:
    """What outlives a batch: the weight that each center has seen, and the rows since centers were last judged."""

    def __init__(self, n_clusters: int) -> None:
        self.counts, self.rows_seen = np.zeros(n_clusters), 0

    def __reduce__(self) -> tuple[Any, ...]:
        return SimpleNamespace, (), vars(self)


def compiled_step(
    compiled: CompiledMetric, table: Table, centers: Any, memory: Memory, starving: float, rng: np.random.Generator
) -> stream.Stream:
    """What ``Batches`` and the driver do with one batch, in one call."""
    judged = memory.rows_seen + table.n >= _SETTLED_ROWS * len(centers)
    radius = getattr(compiled.metric.center, "radius", 0)
    seed = int(rng.bit_generator.random_raw()) >> 1
    found = stream.step(compiled, table, centers, memory.counts, float(radius), float(starving * judged), seed)
    memory.counts, memory.rows_seen = found.counts, 0 if judged else memory.rows_seen + table.n
    return found


class Batches(Rows):
    """A step's inertia is that of its batch. A center whose count is below ``starving`` times the largest is
    reported empty, so that the driver moves it to a row of the batch, unless its few rows are far from all others."""

    def __init__(
        self, like: Rows, next_batch: Callable[[], Any], memory: Memory, starving: float, rng: np.random.Generator
    ) -> None:
        self.metric, self.dtype, self.n_rows, self.n_features = like.metric, like.dtype, like.n_rows, like.n_features
        self._batch, self._next_batch, self._memory, self._starving, self._rng = like, next_batch, memory, starving, rng

    def assign(self, centers: Floats) -> Step:
        self._batch = batch = self._next_batch()
        batch.expect(1)
        step, memory, self.total_weight = batch.assign(centers), self._memory, batch.total_weight
        self._before, memory.counts = memory.counts, memory.counts + step.weights
        memory.rows_seen += batch.n_rows
        weights = memory.counts + step.weights.max()  # positive, and never the same twice
        if memory.rows_seen >= _SETTLED_ROWS * len(centers):
            starved = np.flatnonzero(stream.is_starved(memory.counts, memory.counts.max(), self._starving))
            starved = starved[~self._is_needed(starved, centers, step)][: batch.n_rows // 2]
            weights[starved], memory.rows_seen = 0, 0
            memory.counts[starved] = memory.counts[weights > 0].min()
        return step._replace(weights=weights, any_changed=True)

    def _is_needed(self, starved: Indices, centers: Floats, step: Step) -> NDArray[np.bool]:
        """Whether each one's rows, moved to the nearest center that stays, would cost more than an average cluster."""
        counts = self._memory.counts
        if not counts[starved].any() or not self._batch.offers("from_points", "costs"):
            return np.zeros(len(starved), bool)
        moved, staying = self._batch.from_points(centers[starved]), np.delete(centers, starved, axis=0)
        moved.expect(1)
        moved.assign(staying)
        gaps = np.asarray(moved.on_host(moved.costs(staying)))
        return stream.is_needed(counts[starved], gaps, counts.mean(), step.inertia / self.total_weight)

    def summarize(self, rule: CenterRule[Any], centers: Floats) -> Any:
        return rule.merge((centers, self._before), self._batch.summarize(rule, centers))

    def costliest(self, centers: Floats, count: int) -> tuple[Floats, Floats]:
        """Any rows will do; the costliest of a batch would be outliers, and starve again."""
        rows = self.take(self.draw(count, self._rng))
        return rows, np.ones(len(rows))

    def take(self, indices: Indices) -> Floats:
        return self._batch.take(indices)

    def draw(self, count: int, rng: np.random.Generator) -> Indices:
        return self._batch.draw(count, rng)

    def shift(self, before: Floats, after: Floats) -> Floats:
        return self._batch.shift(before, after)

    def labels(self, centers: Floats) -> Any:
        return self._batch.labels(centers)

    def sizes(self, centers: Floats) -> Indices:
        return self._batch.sizes(centers)


class CompiledBatches(Batches):
    """Each assignment takes a whole compiled step on the table from ``next_batch``, and leaves nothing to refill."""

    def assign(self, centers: Floats) -> Step:
        compiled, table = self._batch.compiled, self._next_batch()  # type: ignore[attr-defined]
        self._found = compiled_step(compiled, table, centers, self._memory, self._starving, self._rng)
        weights, costs = self._found.report
        self.total_weight = float(np.add.reduce(weights))
        return Step(float(np.add.reduce(costs)), True, self._found.counts + self.total_weight, costs)

    def summarize(self, rule: CenterRule[Any], centers: Floats) -> Any:
        return self._found.moved, self._found.counts
