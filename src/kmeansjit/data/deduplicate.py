"""Finds equal rows by hashing, so that one weighted row can stand for them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kmeansjit.compiler import Array, helper, interruptibly, kernel, simd, workers_for
from kmeansjit.compiler.buffers import frozen
from kmeansjit.contracts import Floats, Indices
from kmeansjit.data.ordering import grouped_by
from kmeansjit.data.subsets import gathered, scattered, spread, subset, take
from kmeansjit.data.table import NOTHING, Dense, Table, weight_of

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MOST_PROBES = 16
"""A row that meets this many others stays unmerged, so that no input makes hashing slow."""
_SINGLE = np.empty(0, np.int32)
_WATCHED_ROWS = 1 << 22
"""A longer part can take a second, in which no kernel can pause."""
_AHEAD = 12
"""Rows between asking for a table entry and needing it."""
_LEAST_PART_ROWS, _USUAL_PART_ROWS, _MOST_PARTS, _BUCKETS = 1 << 16, 1 << 19, 16, 64
"""More parts leave more to the second merge: on a photo and two cores, 32 took a tenth longer in all."""


class DistinctRows(NamedTuple):
    """Part ``p`` lists its ``counts[p]`` distinct rows from ``starts[p]`` on: the ``firsts`` row with each one's
    values, and their summed ``weights`` and ``repeats``. ``places[i]`` is row ``i``'s entry."""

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
        simd.prefetch(table.values, likely * d)
        simd.prefetch(distinct.places, likely)
        home, place = distinct.places[i], -1
        for probe in range(_MOST_PROBES):
            at = (home + probe) & (len(mine) - 1)
            if mine[at] < 0:
                mine[at] = i
                break
            same = True
            for f in range(d):
                same &= simd.read(table.values, mine[at] * d + f) == simd.read(table.values, i * d + f)
            if same:
                place = distinct.places[mine[at]]
                break
        if place < 0:
            place, end = end, end + 1
            distinct.firsts[place], distinct.repeats[place] = i, 0
            if len(table.weights):
                distinct.weights[place] = 0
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
    weights = np.empty(len(table.weights))
    firsts, repeats, places = (np.empty(n, np.int32) for _ in range(3))
    distinct = DistinctRows(firsts, weights, repeats, places, np.empty(n_parts, np.intp), starts)
    slots = np.empty((n_workers, 1 << int(min(8 * n_distinct, longest)).bit_length()), np.int32)
    run = partial(deduplicate_rows, n_parts, n_workers, table, copies, distinct, slots)
    interruptibly(run) if longest > _WATCHED_ROWS else run()
    return distinct


@kernel
def _deal(i: int, worker: int, table: Dense, rows: Array, buckets: Array) -> None:
    buckets[i] = _hash(table, rows[i]) * _BUCKETS >> 31


class Merged(NamedTuple):
    """The ``firsts`` row of each set of equal ones, the sets' ``repeats``, and their ``weights`` if the rows have any.

    ``restore`` takes a value for each set, and gives one for each row.
    """

    firsts: Indices
    repeats: Indices
    weights: Floats
    restore: Callable[[Any], Any]


def _merged(table: Table, n_distinct: float, starts: Indices, copies: Indices = _SINGLE) -> Merged:
    firsts, weights, repeats, places, counts, _ = equal_rows(table, n_distinct, starts, copies)
    stretches = zip(starts.tolist(), (starts[:-1] + counts).tolist(), strict=False)
    used = np.concatenate([np.arange(start, stop, dtype=np.int32) for start, stop in stretches])

    def restore(values: Any) -> Any:
        return gathered(spread(values, used, len(places)), places)

    return Merged(gathered(firsts, used), gathered(repeats, used), gathered(weights, used[: len(weights)]), restore)


def merged_in_parts(table: Table, n_distinct: float) -> Merged:
    """Each part of the rows alone, in cache. Equal rows of different parts stay apart."""
    n_parts = max(min(table.n // _LEAST_PART_ROWS, _MOST_PARTS), table.n // _USUAL_PART_ROWS, 1)
    return _merged(table, n_distinct, np.arange(n_parts + 1) * table.n // n_parts)


def merged_across(table: Table, local: Merged) -> Merged:
    """What the parts left is dealt into buckets by hash, and merged again."""
    bare, count, restore_parts = table._replace(weights=NOTHING, scales=NOTHING), len(local.firsts), local.restore
    _deal.each(count, 10 + 2 * table.d, bare, local.firsts, buckets := np.empty(count, np.int32))
    order, starts = grouped_by(buckets, _BUCKETS)
    firsts, weights = gathered(local.firsts, order), frozen(gathered(local.weights, order[: len(local.weights)]))
    remaining = subset(bare, firsts)._replace(weights=weights)
    kept, repeats, weights, restore = _merged(remaining, count / _BUCKETS, starts, gathered(local.repeats, order))
    return Merged(
        gathered(firsts, kept), repeats, weights, lambda own: restore_parts(spread(restore(own), order, count))
    )
