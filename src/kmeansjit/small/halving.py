"""Halves many clusters at a time. Each cluster's rows lie together in one working copy, which is split in place."""

import copy
import math

import numpy as np

from kmeansjit.compiler import Array, helper, kernel, simd, workers_for
from kmeansjit.contracts import Floats, Step
from kmeansjit.data.table import NOTHING, Dense, as_floats, dense
from kmeansjit.small.recipe import Recipe
from kmeansjit.small.sampled import fit_sampled
from kmeansjit.small.search import HEADER, INERTIA, Fitted, step_of


@helper
def _swap(values: Array, a: int, b: int, count: int) -> None:
    own, other = simd.span(values, a * count, count), simd.span(values, b * count, count)
    for f in range(count):
        own[f], other[f] = other[f], own[f]


@kernel
def _partition(item: int, worker: int, table: Dense, order: Array, spans: Array, sizes: Array, labels: Array) -> None:
    """Put the span's ``sizes[item]`` rows of label 0 first. ``labels`` is used up, to list those out of place."""
    first, middle, n_misplaced = spans[item, 1], spans[item, 1] + sizes[item], 0
    for side in range(2):
        start, n_misplaced = middle if side else first, 0
        for i in range(start, first + spans[item, 4] if side else middle):
            label, labels[start + n_misplaced] = labels[i], i
            n_misplaced += label != side
    for m in range(n_misplaced):
        a, b = labels[first + m], labels[middle + m]
        _swap(table.values, a, b, table.d)
        _swap(order, a, b, 1)
        if len(table.weights):
            _swap(table.weights, a, b, 1)
        if len(table.scales):
            _swap(table.scales, a, b, 1)


class Halver:
    """Row ``p`` of the working copy is row ``order[p]``. Large clusters are searched on ``sample_size`` rows, and where
    that misses costly ones, ``careful`` searches them all."""

    def __init__(self, table: Dense, recipe: Recipe, careful: Recipe, sample_size: int, tolerated_miss: float) -> None:
        values = as_floats(table).values
        self._table = dense(
            values.copy() if values is table.values else values, table.weights.copy(), table.scales.copy()
        )
        self.order, self._labels = np.arange(table.n, dtype=np.int32), np.empty(table.n, np.int32)
        self.recipe, self._careful, self._sampling = recipe, careful, (sample_size, tolerated_miss)

    def one_cluster(self) -> tuple[Floats, Step] | None:
        """The center of all rows, and their assignment to it. None leaves that to the driver."""
        recipe = copy.copy(self.recipe)  # whose room for two clusters serves one
        recipe.k, recipe.settings = 1, recipe.settings._replace(k=1, n_init=1)
        fitted = recipe.fit_one(self._table, NOTHING, 0)
        return fitted and (fitted.centers.astype(float), step_of(fitted.summaries[0], 1))

    def halve(self, parts: list[range], seed: int) -> tuple[Fitted, dict[int, Floats]] | None:
        """Of the clusters with these rows. None leaves them to the driver."""
        table, b, recipe = self._table, len(parts), self.recipe
        spans = np.array([(m, part.start, part.start * table.d, table.d, len(part)) for m, part in enumerate(parts)])
        out = Fitted(np.zeros((2 * b, table.d), recipe.dtype), self._labels, np.zeros((b, recipe.width)), NOTHING)
        queue, histories = spans[(-spans[:, 4]).argsort(kind="stable")], {}
        n_large = 0 if len(table.weights) else sum(len(part) > 2 * self._sampling[0] for part in parts)
        if n_large:
            histories = fit_sampled(recipe, table, queue[:n_large], *self._sampling, seed, out, None)
            histories |= self._careful.fit_many(
                table, queue[np.isnan(out.summaries[queue[:, 0], INERTIA])], NOTHING, seed, out
            )
        histories |= recipe.fit_many(table, queue[n_large:], NOTHING, seed, out)
        if math.isnan(sum(out.summaries[:, INERTIA].tolist())):
            return None
        firsts = out.summaries[:, HEADER].astype(np.intp)
        _partition(b, workers_for(sum(map(len, parts)) * (8 + table.d)), table, self.order, spans, firsts, self._labels)
        return out, histories
