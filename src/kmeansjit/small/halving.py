"""Halves many clusters at a time. Each cluster's rows lie together in one working copy, which is split in place."""

import copy
import math

import numpy as np

from kmeansjit.compiler import Array, helper, kernel, simd, workers_for
from kmeansjit.contracts import Floats, Step
from kmeansjit.data.subsets import gathered
from kmeansjit.data.table import NOTHING, Dense, as_floats, dense
from kmeansjit.small.recipe import Recipe
from kmeansjit.small.sampled import fit_sampled
from kmeansjit.small.search import HEADER, INERTIA, Fitted, step_of

_PIECES = 32


@helper
def _swap(values: Array, a: int, b: int, count: int) -> None:
    own, other = simd.span(values, a * count, count), simd.span(values, b * count, count)
    for f in range(count):
        own[f], other[f] = other[f], own[f]


@kernel
def _list_misplaced(item: int, worker: int, spans: Array, sizes: Array, labels: Array, counts: Array) -> None:
    """Each span's first ``sizes[span]`` rows are to be those of label 0. An item is one side of a span, whose
    ``labels`` are used up to list its rows that belong on the other side."""
    span, side, count = item // 2, item % 2, 0
    start = spans[span, 1] + side * sizes[span]
    for i in range(start, spans[span, 1] + (spans[span, 4] if side else sizes[span])):
        label, labels[start + count] = labels[i], i
        count += label != side
    counts[span, side] = count


@kernel
def _swap_misplaced(
    item: int, worker: int, table: Dense, order: Array, spans: Array, sizes: Array, labels: Array, counts: Array
) -> None:
    """An item is one of a span's ``_PIECES``."""
    span, piece = item // _PIECES, item % _PIECES
    first, count = spans[span, 1], counts[span, 0]
    for m in range(count * piece // _PIECES, count * (piece + 1) // _PIECES):
        a, b = labels[first + m], labels[first + sizes[span] + m]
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
        self.order, self._labels = np.arange(table.n, dtype=np.int32), np.empty(table.n, np.int32)
        values = gathered(values, self.order) if (values := as_floats(table).values) is table.values else values
        self._table = dense(values, table.weights.copy(), table.scales.copy())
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
        n, counts = sum(map(len, parts)), np.empty((b, 2), np.intp)
        _list_misplaced(2 * b, workers_for(2 * n), spans, firsts, self._labels, counts)
        cycles = n * (8 + table.d) / (b * _PIECES)
        _swap_misplaced.each(b * _PIECES, cycles, table, self.order, spans, firsts, self._labels, counts)
        return out, histories
