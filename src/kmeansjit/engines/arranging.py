"""Builds the spatial layout: equal rows folded into one where that pays, and near rows next to each other."""

import numpy as np

from kmeansjit.contracts import Indices
from kmeansjit.engines.buffers import ceil_div, frozen
from kmeansjit.engines.layout import Layout, gathered
from kmeansjit.engines.tables import exact_dtype, subset, take
from kmeansjit.kernels.folding import Folds, fold_rows
from kmeansjit.kernels.ordering import ROUTE_ROWS, Tree, grow_level, route_rows, sort_by_key
from kmeansjit.kernels.simd import LANES
from kmeansjit.kernels.table import Dense, Table
from kmeansjit.kernels.threads import workers_for

_DEEPEST_TREE = 16
"""Levels whose splits still fit in L2."""
_FOLD_FROM_ROWS, _FOLD_REPEATS = 100_000, 4
"""Folding costs about as much as sorting, so it pays only if rows occur this many times on average."""
_FOLD_PART_ROWS = 1 << 20
"""Parts fold apart from each other, so larger ones merge more but feed fewer threads."""


def grouped_by(keys: Indices, n_keys: int) -> tuple[Indices, Indices]:
    """Rows in order of their keys, and where each key's rows start."""
    starts, order = np.zeros(n_keys + 2, np.intp), np.empty(len(keys), np.int32)
    sort_by_key(1, 1, keys, starts, order)
    return order, starts[:-1]


def _scattered(n: int, count: int) -> Indices:
    """One row from each of ``count`` equal stretches, at places that no period in the data lines up with."""
    steps = np.arange(count)
    return steps * n // count + (steps * 2654435761 >> 11) % (n // count)


def _spatial_order(table: Table) -> Indices:
    depth = min((table.n // LANES).bit_length(), _DEEPEST_TREE)
    if table.n < 2 << depth:
        return np.arange(table.n, dtype=np.int32)
    sample = take(table, _scattered(table.n, 2 << depth))
    tree = Tree(np.zeros(1 << depth, np.uint32), np.zeros(1 << depth), depth)
    order, keys, n_workers = np.arange(len(sample)), np.empty(len(sample)), workers_for(30 * len(sample))
    for level in range(depth):
        parts = min(1 << level, 4 * n_workers)
        grow_level(parts, n_workers, sample, order, keys, tree, level, parts)
    leaves = np.empty(table.n, np.int32)
    route_rows(ceil_div(table.n, ROUTE_ROWS), workers_for(2 * table.n * depth), table, tree, leaves.view(np.uint32))
    return grouped_by(leaves, 1 << depth)[0]


def _distinct_estimate(table: Table) -> float:
    """Chao's estimate (1984), from the rows that a sample holds once and twice."""
    sample = take(table, _scattered(table.n, int(8 * table.n**0.5)))
    counts = np.unique(np.einsum("ij,j->i", sample, np.sqrt(np.arange(2, table.d + 2) + 0.1)), return_counts=True)[1]
    once, twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    return float(len(counts) + once * (once - 1) / (2 * twice + 2))


def folded(table: Dense, n_distinct: float) -> Layout:
    n, n_parts = table.n, ceil_div(table.n, _FOLD_PART_ROWS)
    part_rows, n_workers = ceil_div(n, n_parts), min(workers_for(20 * n), n_parts)
    values, weights = np.empty((n, table.d), exact_dtype(table._replace(scales=()))), np.empty(len(table.weights))
    firsts, repeats, places = (np.empty(n, np.int32) for _ in range(3))
    folds = Folds(values, firsts, weights, repeats, places, np.empty(n_parts, np.intp), part_rows)
    slots = np.empty((n_workers, 1 << int(min(8 * n_distinct, part_rows)).bit_length()), np.int32)
    fold_rows(n_parts, n_workers, table, folds, slots)
    used = np.concatenate([part * part_rows + np.arange(count) for part, count in enumerate(folds.counts)])
    sources, repeats = firsts[used], repeats[used]
    layout = Layout(subset(table, sources)._replace(weights=frozen(weights[used] if len(weights) else repeats * 1.0)))
    firsts[used] = np.arange(len(used))
    layout.sources, layout.repeats, layout.places = sources, repeats, gathered(firsts, places)
    return layout


def spatial_layout(table: Dense) -> Layout:
    base = Layout(table)
    if table.n >= _FOLD_FROM_ROWS and (n_distinct := _distinct_estimate(table)) * _FOLD_REPEATS < table.n:
        base = folded(table, n_distinct)
    order = _spatial_order(base.table)
    layout, places = Layout(subset(base.table, order)), np.empty_like(order)
    places[order] = np.arange(len(order), dtype=np.int32)
    layout.sources = order if base.sources is None else base.sources[order]
    layout.repeats = None if base.repeats is None else base.repeats[order]
    layout.places = places if base.places is None else gathered(places, base.places)
    return layout
