"""Orders rows by a key, or so that near rows are neighbors: by their leaves in a k-d tree grown on a sample."""

from typing import NamedTuple

import numpy as np

from kmeansjit.compiler import LANES, Array, Team, helper, kernel, share, simd, workers_for
from kmeansjit.compiler.buffers import ceil_div
from kmeansjit.contracts import Indices
from kmeansjit.data.selection import select
from kmeansjit.data.subsets import scattered, subset
from kmeansjit.data.table import CHUNK, Dense, Table, row_chunk, scale_of

ROUTE_ROWS = 512
"""Rows that descend the tree level by level together, so that their loads overlap."""
_TRIED_FEATURES = 64
"""A node looks at no more than these. The widest of them splits about as well as the widest of all."""
_ROWS_FOR_COUNT = 4
"""A sort has only as many parts as leave each so many rows for a key. It is stable, so any number gives one order."""
_DEEPEST_TREE = 16
"""Levels whose splits still fit in L2."""


class KdTree(NamedTuple):
    """A complete binary tree of ``depth`` levels of splits. Node 1 is the root; node ``v`` leads to ``2v``, or to
    ``2v + 1`` for rows whose ``features[v]`` is above ``thresholds[v]``."""

    features: Array
    thresholds: Array
    depth: int


@helper
def _widest_feature(sample: Dense, rows: Array, turn: int) -> tuple[int, float, float]:
    """Among some of these rows and features, with its least and greatest value. ``turn`` varies those features."""
    d, feature, widest, bottom, top = sample.d, 0, -1.0, 0.0, 0.0
    stride = 1 + (d - 1) // _TRIED_FEATURES
    for f in range(turn % stride * CHUNK, d, stride * CHUNK):
        low = high = origin = row_chunk(sample, rows[0], f)
        total, squares, count = simd.full(CHUNK, 0.0), simd.full(CHUNK, 0.0), 0
        for s in range(0, len(rows), 1 + len(rows) // 64):
            values = row_chunk(sample, rows[s], f)
            total, squares = total + (values - origin), simd.fma(values - origin, values - origin, squares)
            low, high, count = simd.minimum(values, low), simd.maximum(values, high), count + 1
        spreads = simd.maximum(simd.fms(total, total * (1 / count), squares), 0)
        if simd.greatest_lane(spreads) > widest:
            widest = simd.greatest_lane(spreads)
            lane = simd.lowest_bit(simd.bits(spreads == widest))
            feature, bottom, top = f + lane, simd.lane_of(low, lane), simd.lane_of(high, lane)
    return feature, bottom, top


@kernel
def grow_levels(
    root: int, worker: int, sample: Dense, order: Array, keys: Array, tree: KdTree, first: int, stop: int
) -> None:
    """From level ``first`` until ``stop``, split each node under one of level ``first`` at the median of its widest
    feature. ``order`` lists the sample node by node."""
    for level in range(first, stop):
        width, size = 1 << level, sample.n >> level
        for node in range(root << level - first, root + 1 << level - first):
            start = node * size
            feature, bottom, top = _widest_feature(sample, simd.span(order, start, size), node + level)
            for s in range(start, start + size):
                keys[s] = simd.read(sample.values, order[s] * sample.d + feature) * scale_of(sample, order[s])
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
def _sort_part(part: int, worker: int, keys: Array, part_rows: int, places: Array, order: Array) -> None:
    """With no ``order``, count the part's keys in ``places[part]``. With one, put its rows at those places."""
    for i in range(part * part_rows, min((part + 1) * part_rows, len(keys))):
        if len(order):
            order[places[part, keys[i] + 1]] = i
        places[part, keys[i] + 1] += 1


@kernel
def sort_by_key(item: int, worker: int, team: Team, keys: Array, places: Array, starts: Array, order: Array) -> None:
    """A stable counting sort. Key ``v``'s rows end up in ``order[starts[v] : starts[v + 1]]``, after those of key -1.

    ``starts`` is one longer than there are keys. ``places`` is scratch, with a row as long for each part of the work.
    """
    part_rows, total = (len(keys) + len(places) - 1) // len(places), 0
    simd.fill(places, 0)
    for placing in range(2):
        share(team, len(places), 1, _sort_part, keys, part_rows, places, simd.span(order, 0, len(order) * placing))
        for key in range(0 if placing else len(starts)):
            for part in range(len(places)):
                places[part, key], total = total, total + places[part, key]
            starts[key] = total


def grouped_by(keys: Indices, n_keys: int) -> tuple[Indices, Indices]:
    """Rows in order of their keys, and where each key's rows start."""
    starts, order = np.empty(n_keys + 1, np.intp), np.empty(len(keys), np.int32)
    n_parts = max(min(workers_for(6 * len(keys)), len(keys) // (_ROWS_FOR_COUNT * (n_keys + 1))), 1)
    places = np.empty((n_parts, n_keys + 32), np.int32)  # parts share no cache line
    sort_by_key.lead(n_parts, keys, places, starts, order)
    return order, starts


def spatial_order(table: Table) -> Indices:
    depth = min((table.n // LANES).bit_length(), _DEEPEST_TREE)
    if table.n < 2 << depth:
        return np.arange(table.n, dtype=np.int32)
    sample = subset(table, scattered(table.n, 2 << depth))
    tree = KdTree(np.zeros(1 << depth, np.uint32), np.zeros(1 << depth), depth)
    order, keys = np.arange(sample.n), np.empty(sample.n)
    n_workers = workers_for(sample.n * depth * (30 + min(table.d, _TRIED_FEATURES)))
    n_top = min((4 * n_workers - 4).bit_length(), depth)  # below these levels, a worker takes whole subtrees
    for level in range(min(n_top + 1, depth)):
        grow_levels(1 << level, n_workers, sample, order, keys, tree, level, level + 1 if level < n_top else depth)
    leaves = np.empty(table.n, np.int32)
    route_rows(ceil_div(table.n, ROUTE_ROWS), workers_for(2 * table.n * depth), table, tree, leaves.view(np.uint32))
    return grouped_by(leaves, 1 << depth)[0]
