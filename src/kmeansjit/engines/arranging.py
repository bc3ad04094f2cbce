"""Builds the spatial layout: equal rows folded into one where that pays, and near rows next to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.contracts import Indices
from kmeansjit.engines.buffers import ceil_div, frozen
from kmeansjit.engines.layout import Layout, gathered
from kmeansjit.engines.ordering import scattered
from kmeansjit.engines.tables import exact_dtype, subset, take
from kmeansjit.kernels.folding import Folds, fold_rows
from kmeansjit.kernels.table import Dense, Table
from kmeansjit.kernels.threads import workers_for

_FOLD_FROM_ROWS, _FOLD_REPEATS = 100_000, 4
"""Folding costs about as much as sorting, so it pays only if rows occur this many times on average."""
_FOLD_PART_ROWS = 1 << 20
"""Parts fold apart from each other, so larger ones merge more but feed fewer threads."""


def _distinct_estimate(table: Table) -> float:
    """Chao's estimate (1984), from the rows that a sample holds once and twice."""
    sample = take(table, scattered(table.n, int(8 * table.n**0.5)))
    counts = np.unique(np.einsum("ij,j->i", sample, np.sqrt(np.arange(2, table.d + 2) + 0.1)), return_counts=True)[1]
    once, twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    return float(len(counts) + once * (once - 1) / (2 * twice + 2))


def _spread(values: NDArray[Any], spots: Indices, size: int) -> NDArray[Any]:
    out = np.empty(size, values.dtype)
    out[spots] = values
    return out


def equal_rows(table: Table, n_distinct: float, n_parts: int = 1) -> Folds:
    """Which rows are equal, within each part. ``n_distinct`` is an estimate."""
    n, part_rows, n_workers = table.n, ceil_div(table.n, n_parts), min(workers_for(20 * table.n), n_parts)
    values, weights = np.empty((n, table.d), exact_dtype(table._replace(scales=()))), np.empty(len(table.weights))
    firsts, repeats, places = (np.empty(n, np.int32) for _ in range(3))
    folds = Folds(values, firsts, weights, repeats, places, np.empty(n_parts, np.intp), part_rows)
    slots = np.empty((n_workers, 1 << int(min(8 * n_distinct, part_rows, _FOLD_PART_ROWS / 2)).bit_length()), np.int32)
    fold_rows(n_parts, n_workers, table, folds, slots)
    return folds


def _folded(table: Table, n_distinct: float) -> Layout:
    n = table.n
    _, firsts, weights, repeats, places, counts, part_rows = equal_rows(table, n_distinct, ceil_div(n, _FOLD_PART_ROWS))
    used = np.concatenate([part * part_rows + np.arange(count) for part, count in enumerate(counts)])
    sources, repeats = firsts[used], repeats[used]
    layout = Layout(subset(table, sources)._replace(weights=frozen(weights[used] if len(weights) else repeats * 1.0)))
    layout.sources, layout.repeats = sources, repeats
    layout.restore = lambda values: gathered(_spread(values, used, n), places)
    return layout


def folded_layout(plain: Layout) -> Layout:
    """``plain`` itself, unless folding pays."""
    table = plain.table
    worth_a_look = isinstance(table, Dense) and table.n >= _FOLD_FROM_ROWS
    if worth_a_look and (n_distinct := _distinct_estimate(table)) * _FOLD_REPEATS < table.n:
        return _folded(table, n_distinct)
    return plain


def spatial_layout(base: Layout) -> Layout:
    order, restore = base.order, base.restore
    layout = Layout(subset(base.table, order))
    layout.sources = order if base.sources is None else base.sources[order]
    layout.repeats = None if base.repeats is None else base.repeats[order]
    layout.restore = lambda values: restore(_spread(values, order, len(order)))
    layout.in_order = True
    return layout
