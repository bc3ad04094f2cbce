"""Finds equal rows by hashing, so that one weighted row can stand for them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kmeansjit.compiler import Array, helper, kernel, simd, workers_for
from kmeansjit.compiler.buffers import frozen
from kmeansjit.contracts import Indices
from kmeansjit.data.ordering import grouped_by
from kmeansjit.data.subsets import gathered, scattered, spread, subset, take
from kmeansjit.data.table import NOTHING, Dense, Table, dense, exact_dtype, weight_of

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MOST_PROBES = 16
"""A row that meets this many others stays unmerged, so that no input makes hashing slow."""
_MOST_SLOTS, _SINGLE = 1 << 20, np.empty(0, np.int32)
_AHEAD = 12
"""Rows between asking for a table entry and needing it."""
_LEAST_PART_ROWS, _MOST_PARTS, _BUCKETS = 1 << 16, 32, 64
"""Each part is deduplicated alone, in cache. What remains is dealt into buckets by hash, and deduplicated again."""


class DistinctRows(NamedTuple):
    """Part ``p`` lists its ``counts[p]`` distinct rows from ``starts[p]`` on: their ``values``, the ``firsts``
    row with them, and their summed ``weights`` and ``repeats``. ``places[i]`` is row ``i``'s entry."""

    values: Array
    firsts: Array
    weights: Array
    repeats: Array
    places: Array
    counts: Array
    starts: Array


@helper
def _hash(table: Dense, i: int) -> np.int64:
    mixed = np.uint64(0)
    for f in range(table.d):
        mixed = (mixed ^ mixed >> np.uint64(29) ^ simd.raw_bits(simd.read(table.values, i * table.d + f))) * _MULTIPLIER
    return np.int64((mixed ^ mixed >> np.uint64(32)) * _MULTIPLIER >> np.uint64(33))


@kernel
def deduplicate_rows(part: int, worker: int, table: Dense, copies: Array, distinct: DistinctRows, slots: Array) -> None:
    """``slots`` is (workers, a power of two) of scratch. A row's hash waits in ``places`` until its turn.

    Unless ``copies`` is empty, row ``i`` stands for that many.
    """
    d, mine, start = table.d, slots[worker], distinct.starts[part]
    end, stop = start, distinct.starts[part + 1]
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
        distinct.repeats[place] += copies[i] if len(copies) else 1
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


def equal_rows(table: Table, n_distinct: float, starts: Any = None, copies: Any = _SINGLE) -> DistinctRows:
    """Which rows are equal, within each part between ``starts``. ``n_distinct`` is an estimate for one part."""
    n, starts = table.n, np.array([0, table.n]) if starts is None else starts
    n_parts, longest = len(starts) - 1, int(np.diff(starts).max())
    n_workers = min(workers_for(20 * n), n_parts)
    values, weights = np.empty((n, table.d), exact_dtype(table._replace(scales=()))), np.empty(len(table.weights))
    firsts, repeats, places = (np.empty(n, np.int32) for _ in range(3))
    distinct = DistinctRows(values, firsts, weights, repeats, places, np.empty(n_parts, np.intp), starts)
    slots = np.empty((n_workers, 1 << int(min(8 * n_distinct, longest, _MOST_SLOTS / 2)).bit_length()), np.int32)
    deduplicate_rows(n_parts, n_workers, table, copies, distinct, slots)
    return distinct


@kernel
def _deal(i: int, worker: int, table: Dense, used: Array, buckets: Array) -> None:
    buckets[i] = _hash(table, used[i]) * _BUCKETS >> 31


def _used(distinct: DistinctRows) -> Indices:
    ends = distinct.starts[:-1] + distinct.counts
    return np.concatenate(
        [np.arange(*both, dtype="i4") for both in zip(distinct.starts.tolist(), ends.tolist(), strict=False)]
    )


def deduplicated(table: Table, n_distinct: float) -> tuple[Table, Indices, Indices, Callable[[Any], Any]]:
    """One weighted row for each set of equal ones, the first row of each set, and its size.

    The function that comes last takes a value for each set, and gives one for each row.
    """
    n_parts = max(min(table.n // _LEAST_PART_ROWS, _MOST_PARTS), table.n * 2 // _MOST_SLOTS, 1)
    local = equal_rows(table, n_distinct, np.arange(n_parts + 1) * table.n // n_parts)
    used = _used(local)
    _deal.each(len(used), 10 + 2 * table.d, dense(local.values), used, buckets := np.empty(len(used), np.int32))
    order, starts = grouped_by(buckets, _BUCKETS)
    used, places = gathered(used, order), local.places
    remaining = subset(dense(local.values, local.weights), used)
    copies, firsts = gathered(local.repeats, used), local.firsts
    del local
    whole = equal_rows(remaining, len(used) / _BUCKETS, starts, copies)
    kept, entries = _used(whole), whole.places
    sources, repeats = gathered(firsts, gathered(used, gathered(whole.firsts, kept))), gathered(whole.repeats, kept)
    weights = frozen(gathered(whole.weights, kept) if len(table.weights) else repeats.astype(float))

    def restore(values: Any) -> Any:
        return gathered(spread(gathered(spread(values, kept, len(used)), entries), used, len(places)), places)

    return subset(table._replace(weights=NOTHING), sources)._replace(weights=weights), sources, repeats, restore
