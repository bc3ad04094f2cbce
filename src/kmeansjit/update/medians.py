"""Weighted medians of each cluster, feature by feature."""

import numpy as np

from kmeansjit.compiler import Array, helper, kernel, simd
from kmeansjit.data.selection import partition, pick_pivot, select
from kmeansjit.data.table import Dense, scale_of, weight_of

_SAMPLED_FROM, _MARGIN = 256, 1.25
"""In a larger cluster, a sample brackets the median. The margin is in ranks, as a multiple of the root of the sample's
size, which is 2.5 standard errors."""
_LEAST_SAMPLE = 16


@helper
def _weighted_median(keys: Array, weights: Array, count: int, half: float) -> float:
    """The key at which the running weight passes ``half``; midway to the next if it lands exactly there."""
    start, stop, above = 0, count, np.inf
    while True:
        pivot = pick_pivot(keys, start, stop)
        split = partition(keys, weights, start, stop, pivot, False)
        all_equal = split == start
        if all_equal:
            split = partition(keys, weights, start, stop, pivot, True)
        below = 0.0
        for s in range(start, split):
            below += weights[s]
        if below < half and split < stop:
            start, half = split, half - below
        elif not all_equal:
            stop, above = split, pivot
        else:
            for s in range(split, stop):
                above = min(above, keys[s])
            return pivot / 2 + above / 2 if below == half and above < np.inf else pivot


@helper
def _bracket(table: Dense, rows: Array, f: int, gap: float, keys: Array, tags: Array) -> tuple[float, float]:
    """Two values of feature ``f`` between which the median of these rows is likely to be."""
    most, count = 2 * int(np.sqrt(len(rows))), 0
    for s in range(most):
        i = rows[s * len(rows) // most]
        keys[count] = simd.read(table.values, i * table.d + f) * scale_of(table, i)
        count += keys[count] != gap
    if count < _LEAST_SAMPLE:
        return -np.inf, np.inf
    low, high, start = -np.inf, -np.inf, 0
    for side in range(-1, 2, 2):
        rank = count // 2 + side * int(_MARGIN * np.sqrt(count))
        select(keys, tags, start, count, rank)
        low, high, start = high, keys[rank], rank
    return low, high


@kernel
def cluster_medians(
    task: int, worker: int, table: Dense, order: Array, starts: Array, fills: Array, scratch: Array, medians: Array
) -> None:
    """One (cluster, feature) for each task. ``scratch`` is (workers, 2, the largest cluster's size).
    Any ``fills`` mark gaps. Where no row has a feature, ``medians`` stays as it is.

    Only the values within a bracket are selected from (Floyd and Rivest, 1975), or all of them if that misses.
    """
    j, f = task // table.d, task % table.d
    keys, weights, rows = scratch[worker, 0], scratch[worker, 1], simd.span(order, starts[j], starts[j + 1] - starts[j])
    gap = fills[f] if len(fills) else np.nan
    low, high = _bracket(table, rows, f, gap, keys, weights) if len(rows) >= _SAMPLED_FROM else (-np.inf, np.inf)
    while len(rows):
        count, below, above, total = 0, 0.0, 0.0, 0.0
        for s in range(len(rows)):
            key = simd.read(table.values, rows[s] * table.d + f) * scale_of(table, rows[s])
            weight = weight_of(table, rows[s]) * (key != gap)
            keys[count], weights[count] = key, weight
            below, above, total = below + weight * (key < low), above + weight * (key > high), total + weight
            count += (key >= low) & (key <= high) & (key != gap)
        if not total:
            return
        if max(below, above) < total * (0.5 - 1e-6) or low == -np.inf:
            medians[j, f] = low if low == high else _weighted_median(keys, weights, count, total / 2 - below)
            return
        low, high = -np.inf, np.inf
