"""Orders rows by a key, or so that near rows are neighbors: by their leaves in a k-d tree grown on a sample."""

from typing import NamedTuple

import numpy as np

from kmeansjit.compiler import LANES, Array, kernel, simd, workers_for
from kmeansjit.compiler.buffers import ceil_div
from kmeansjit.contracts import Indices
from kmeansjit.data.selection import select
from kmeansjit.data.subsets import scattered, take
from kmeansjit.data.table import Dense, Table, scale_of

ROUTE_ROWS = 512
"""Rows that descend the tree level by level together, so that their loads overlap."""
_TRIED_FEATURES = 64
"""A node looks at no more than these. The widest of them splits about as well as the widest of all."""
_ROWS_FOR_COUNT = 2
"""A sort has only as many parts as leave each so many rows for a key. It is stable, so any number gives one order."""
_DEEPEST_TREE = 16
"""Levels whose splits still fit in L2."""


class KdTree(NamedTuple):
    """A complete binary tree of ``depth`` levels of splits. Node 1 is the root; node ``v`` leads to ``2v``, or to
    ``2v + 1`` for rows whose ``features[v]`` is above ``thresholds[v]``."""

    features: Array
    thresholds: Array
    depth: int


@kernel
def grow_level(
    part: int, worker: int, sample: Array, order: Array, keys: Array, tree: KdTree, level: int, parts: int
) -> None:
    """Split each node of a level at the median of its widest feature. ``order`` lists the sample node by node."""
    width, size, stride = 1 << level, len(sample) >> level, 1 + sample.shape[1] // _TRIED_FEATURES
    for node in range(width * part // parts, width * (part + 1) // parts):
        start, feature, widest, top, bottom = node * size, 0, -1.0, 0.0, 0.0
        for f in range((node + level) % stride, sample.shape[1], stride):
            origin, total, squares, low, high, count = sample[order[start], f], 0.0, 0.0, np.inf, -np.inf, 0
            for s in range(start, start + size, 1 + size // 64):
                value = sample[order[s], f]
                total, squares = total + (value - origin), squares + (value - origin) * (value - origin)
                low, high, count = min(low, value), max(high, value), count + 1
            if squares - total * total / count > widest:
                feature, widest, bottom, top = f, squares - total * total / count, low, high
        for s in range(start, start + size):
            keys[s] = sample[order[s], feature]
        select(keys, order, start, start + size, start + size // 2)
        below = keys[start]
        for s in range(start, start + size // 2):
            below = max(below, keys[s])
        threshold = (below + keys[start + size // 2]) / 2
        tree.features[width + node] = feature
        tree.thresholds[width + node] = threshold if threshold < top else (bottom + top) / 2


@kernel
def route_rows(part: int, worker: int, table: Dense, tree: KdTree, nodes: Array) -> None:
    """``nodes[i]`` becomes row ``i``'s leaf, counted from 0."""
    start, stop = part * ROUTE_ROWS, min((part + 1) * ROUTE_ROWS, table.n)
    for i in range(start, stop):
        nodes[i] = 1
    for _ in range(tree.depth):
        for i in range(start, stop):
            node = nodes[i]
            value = simd.read(table.values, i * table.d + tree.features[node]) * scale_of(table, i)
            nodes[i] = 2 * node + (value > tree.thresholds[node])
    for i in range(start, stop):
        nodes[i] -= 1 << tree.depth


@kernel
def sort_by_key(part: int, worker: int, keys: Array, starts: Array, order: Array) -> None:
    """A stable counting sort. ``starts`` comes as zeros, two longer than there are keys; key ``v``'s rows end up
    in ``order[starts[v] : starts[v + 1]]``, after those of key -1."""
    for i in range(len(keys)):
        starts[keys[i] + 2] += 1
    for key in range(2, len(starts)):
        starts[key] += starts[key - 1]
    for i in range(len(keys)):
        order[starts[keys[i] + 1]] = i
        starts[keys[i] + 1] += 1


@kernel
def _sort_part(part: int, worker: int, keys: Array, part_rows: int, places: Array, order: Array) -> None:
    """With no ``order``, count the part's keys in ``places[part]``. With one, put its rows at those places."""
    for i in range(part * part_rows, min((part + 1) * part_rows, len(keys))):
        if len(order):
            order[places[part, keys[i] + 1]] = i
        places[part, keys[i] + 1] += 1


@kernel
def _place_parts(item: int, worker: int, places: Array, starts: Array) -> None:
    """Turn counts by part and key into first places. ``starts`` comes as zeros."""
    for part in range(len(places)):
        for key in range(len(starts)):
            places[part, key], starts[key] = starts[key], starts[key] + places[part, key]
    for key in range(1, len(starts)):
        starts[key] += starts[key - 1]
        for part in range(len(places)):
            places[part, key] += starts[key - 1]


def grouped_by(keys: Indices, n_keys: int) -> tuple[Indices, Indices]:
    """Rows in order of their keys, and where each key's rows start."""
    starts, order = np.zeros(n_keys + 2, np.intp), np.empty(len(keys), np.int32)
    if (n_parts := min(workers_for(3 * len(keys)), len(keys) // (_ROWS_FOR_COUNT * (n_keys + 1)))) < 3:
        sort_by_key(1, 1, keys, starts, order)
    else:
        places = np.zeros((n_parts, n_keys + 32), np.int32)  # parts share no cache line
        inputs = keys, ceil_div(len(keys), n_parts), places
        _sort_part(n_parts, n_parts, *inputs, order[:0])
        _place_parts(1, 1, places, starts[:-1])
        _sort_part(n_parts, n_parts, *inputs, order)
    return order, starts[:-1]


def spatial_order(table: Table) -> Indices:
    depth = min((table.n // LANES).bit_length(), _DEEPEST_TREE)
    if table.n < 2 << depth:
        return np.arange(table.n, dtype=np.int32)
    sample = take(table, scattered(table.n, 2 << depth))
    tree = KdTree(np.zeros(1 << depth, np.uint32), np.zeros(1 << depth), depth)
    tried = min(table.d, _TRIED_FEATURES)
    order, keys, n_workers = np.arange(len(sample)), np.empty(len(sample)), workers_for(len(sample) * (30 + 3 * tried))
    for level in range(depth):
        parts = min(1 << level, 4 * n_workers)
        grow_level(parts, n_workers, sample, order, keys, tree, level, parts)
    leaves = np.empty(table.n, np.int32)
    route_rows(ceil_div(table.n, ROUTE_ROWS), workers_for(2 * table.n * depth), table, tree, leaves.view(np.uint32))
    return grouped_by(leaves, 1 << depth)[0]
