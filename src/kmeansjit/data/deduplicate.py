"""Finds equal rows by hashing, so that one weighted row can stand for them."""

from typing import NamedTuple

import numpy as np

from kmeansjit.compiler import Array, helper, kernel, simd, workers_for
from kmeansjit.compiler.buffers import ceil_div
from kmeansjit.data.subsets import scattered, take
from kmeansjit.data.table import Dense, Table, exact_dtype, weight_of

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MOST_PROBES = 16
"""A row that meets this many others stays unmerged, so that no input makes hashing slow."""
_AHEAD = 12
"""Rows between asking for a table entry and needing it."""
DEDUPLICATED_ROWS = 1 << 20
"""Rows in a part. Parts are deduplicated separately, so larger ones merge more but feed fewer threads."""


class DistinctRows(NamedTuple):
    """Part ``p`` lists its ``counts[p]`` distinct rows from ``p * part_rows`` on: their ``values``, the ``firsts``
    row with them, and their summed ``weights`` and ``repeats``. ``places[i]`` is row ``i``'s entry."""

    values: Array
    firsts: Array
    weights: Array
    repeats: Array
    places: Array
    counts: Array
    part_rows: int


@helper
def _hash(table: Dense, i: int) -> np.int64:
    mixed = np.uint64(0)
    for f in range(table.d):
        mixed = (mixed ^ mixed >> np.uint64(29) ^ simd.raw_bits(simd.read(table.values, i * table.d + f))) * _MULTIPLIER
    return np.int64((mixed ^ mixed >> np.uint64(32)) * _MULTIPLIER >> np.uint64(33))


@kernel
def deduplicate_rows(part: int, worker: int, table: Dense, distinct: DistinctRows, slots: Array) -> None:
    """``slots`` is (workers, a power of two) of scratch. A row's hash waits in ``places`` until its turn."""
    d, mine, start = table.d, slots[worker], part * distinct.part_rows
    end, stop = start, min(start + distinct.part_rows, table.n)
    for slot in range(len(mine)):
        mine[slot] = -1
    for i in range(start, stop):
        distinct.places[i] = _hash(table, i) & (len(mine) - 1)
    for i in range(start, stop):
        simd.prefetch(mine, distinct.places[min(i + 2 * _AHEAD, stop - 1)])
        likely = mine[distinct.places[min(i + _AHEAD, stop - 1)]]
        simd.prefetch(distinct.values, likely * d)
        simd.prefetch(distinct.repeats, likely)
        home, place = distinct.places[i], -1
        for probe in range(_MOST_PROBES):
            at = (home + probe) & (len(mine) - 1)
            if mine[at] < 0:
                mine[at] = end
                break
            same = True
            for f in range(d):
                same &= simd.read(distinct.values, mine[at] * d + f) == simd.read(table.values, i * d + f)
            if same:
                place = mine[at]
                break
        if place < 0:
            place, end = end, end + 1
            distinct.firsts[place], distinct.repeats[place] = i, 0
            if len(table.weights):
                distinct.weights[place] = 0
            for f in range(d):
                simd.write(distinct.values, place * d + f, simd.read(table.values, i * d + f))
        distinct.places[i] = place
        distinct.repeats[place] += 1
        if len(table.weights):
            distinct.weights[place] += weight_of(table, i)
    distinct.counts[part] = end - start


@kernel
def sum_hashes(part: int, worker: int, labels: Array, part_rows: int, out: Array) -> None:
    """``out[part]`` becomes a sum that depends on each label and on its row."""
    total = np.uint64(0)
    for i in range(part * part_rows, min((part + 1) * part_rows, len(labels))):
        mixed = (np.uint64(i) << np.uint64(32) | np.uint64(np.uint32(labels[i]))) * _MULTIPLIER
        mixed = (mixed ^ mixed >> np.uint64(32)) * _MULTIPLIER
        total += mixed ^ mixed >> np.uint64(29)
    out[part] = total


def distinct_estimate(table: Table) -> float:
    """Chao's estimate (1984), from the rows that a sample holds once and twice."""
    sample = take(table, scattered(table.n, int(8 * table.n**0.5)))
    counts = np.unique(np.einsum("ij,j->i", sample, np.sqrt(np.arange(2, table.d + 2) + 0.1)), return_counts=True)[1]
    once, twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    return float(len(counts) + once * (once - 1) / (2 * twice + 2))


def equal_rows(table: Table, n_distinct: float, n_parts: int = 1) -> DistinctRows:
    """Which rows are equal, within each part. ``n_distinct`` is an estimate."""
    n, part_rows, n_workers = table.n, ceil_div(table.n, n_parts), min(workers_for(20 * table.n), n_parts)
    values, weights = np.empty((n, table.d), exact_dtype(table._replace(scales=()))), np.empty(len(table.weights))
    firsts, repeats, places = (np.empty(n, np.int32) for _ in range(3))
    distinct = DistinctRows(values, firsts, weights, repeats, places, np.empty(n_parts, np.intp), part_rows)
    slots = np.empty(
        (n_workers, 1 << int(min(8 * n_distinct, part_rows, DEDUPLICATED_ROWS / 2)).bit_length()), np.int32
    )
    deduplicate_rows(n_parts, n_workers, table, distinct, slots)
    return distinct
