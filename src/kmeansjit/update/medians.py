"""Weighted medians of each cluster, feature by feature."""

import numpy as np

from kmeansjit.compiler import Array, helper, kernel, simd
from kmeansjit.data.selection import partition, pick_pivot
from kmeansjit.data.table import Dense, scale_of, weight_of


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


@kernel
def cluster_medians(
    task: int, worker: int, table: Dense, order: Array, starts: Array, scratch: Array, medians: Array
) -> None:
    """One (cluster, feature) for each task. ``scratch`` is (workers, 2, the largest cluster's size)."""
    j, f = task // table.d, task % table.d
    keys, weights, count, total = scratch[worker, 0], scratch[worker, 1], starts[j + 1] - starts[j], 0.0
    for s in range(count):
        i = order[starts[j] + s]
        keys[s], weights[s] = simd.read(table.values, i * table.d + f) * scale_of(table, i), weight_of(table, i)
        total += weights[s]
    if count:
        medians[j, f] = _weighted_median(keys, weights, count, total / 2)
