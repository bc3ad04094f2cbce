"""Orders of rows: by key, and by place in space."""

import numpy as np

from kmeansjit.contracts import Floats, Indices
from kmeansjit.engines.buffers import ceil_div
from kmeansjit.engines.tables import take
from kmeansjit.kernels.ordering import ROUTE_ROWS, Tree, grow_level, route_rows, sort_by_key
from kmeansjit.kernels.simd import LANES
from kmeansjit.kernels.table import Table
from kmeansjit.kernels.threads import workers_for

_DEEPEST_TREE = 16
"""Levels whose splits still fit in L2."""


def grouped_by(keys: Indices, n_keys: int) -> tuple[Indices, Indices]:
    """Rows in order of their keys, and where each key's rows start."""
    starts, order = np.zeros(n_keys + 2, np.intp), np.empty(len(keys), np.int32)
    sort_by_key(1, 1, keys, starts, order)
    return order, starts[:-1]


def stratified(n: int, fractions: Floats) -> Indices:
    """One row from each of ``len(fractions)`` equal stretches, that far into it."""
    edges = np.arange(0, n * (len(fractions) + 1), n) // len(fractions)
    return edges[:-1] + (fractions * (edges[1:] - edges[:-1])).astype(np.intp)


def scattered(n: int, count: int) -> Indices:
    """Stratified rows, at places that no period in the data lines up with."""
    return stratified(n, (np.arange(count) * 2654435761 >> 11 & 0xFFFF) / 0x10000)


def spatial_order(table: Table) -> Indices:
    depth = min((table.n // LANES).bit_length(), _DEEPEST_TREE)
    if table.n < 2 << depth:
        return np.arange(table.n, dtype=np.int32)
    sample = take(table, scattered(table.n, 2 << depth))
    tree = Tree(np.zeros(1 << depth, np.uint32), np.zeros(1 << depth), depth)
    order, keys, n_workers = np.arange(len(sample)), np.empty(len(sample)), workers_for(30 * len(sample))
    for level in range(depth):
        parts = min(1 << level, 4 * n_workers)
        grow_level(parts, n_workers, sample, order, keys, tree, level, parts)
    leaves = np.empty(table.n, np.int32)
    route_rows(ceil_div(table.n, ROUTE_ROWS), workers_for(2 * table.n * depth), table, tree, leaves.view(np.uint32))
    return grouped_by(leaves, 1 << depth)[0]
