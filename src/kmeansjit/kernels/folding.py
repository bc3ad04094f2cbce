"""Merges equal rows into one weighted row, by hashing."""

from typing import NamedTuple

import numpy as np

from kmeansjit.kernels import simd
from kmeansjit.kernels.jit import Array, helper, kernel
from kmeansjit.kernels.table import Dense, weight_of

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MOST_PROBES = 16
"""A row that meets this many others stays unmerged, so that no input makes folding slow."""
_AHEAD = 12
"""Rows between asking for a table entry and needing it."""


class Folds(NamedTuple):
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
def fold_rows(part: int, worker: int, table: Dense, folds: Folds, slots: Array) -> None:
    """``slots`` is (workers, a power of two) of scratch. A row's hash waits in ``places`` until its turn."""
    d, mine, start = table.d, slots[worker], part * folds.part_rows
    end, stop = start, min(start + folds.part_rows, table.n)
    for slot in range(len(mine)):
        mine[slot] = -1
    for i in range(start, stop):
        folds.places[i] = _hash(table, i) & (len(mine) - 1)
    for i in range(start, stop):
        simd.prefetch(mine, folds.places[min(i + 2 * _AHEAD, stop - 1)])
        likely = mine[folds.places[min(i + _AHEAD, stop - 1)]]
        simd.prefetch(folds.values, likely * d)
        simd.prefetch(folds.repeats, likely)
        home, place = folds.places[i], -1
        for probe in range(_MOST_PROBES):
            at = (home + probe) & (len(mine) - 1)
            if mine[at] < 0:
                mine[at] = end
                break
            same = True
            for f in range(d):
                same &= simd.read(folds.values, mine[at] * d + f) == simd.read(table.values, i * d + f)
            if same:
                place = mine[at]
                break
        if place < 0:
            place, end = end, end + 1
            folds.firsts[place], folds.repeats[place] = i, 0
            if len(table.weights):
                folds.weights[place] = 0
            for f in range(d):
                simd.write(folds.values, place * d + f, simd.read(table.values, i * d + f))
        folds.places[i] = place
        folds.repeats[place] += 1
        if len(table.weights):
            folds.weights[place] += weight_of(table, i)
    folds.counts[part] = end - start


@kernel
def gather(part: int, worker: int, values: Array, places: Array, part_rows: int, out: Array) -> None:
    for i in range(part * part_rows, min((part + 1) * part_rows, len(places))):
        out[i] = values[places[i]]


@kernel
def sum_hashes(part: int, worker: int, labels: Array, part_rows: int, out: Array) -> None:
    """``out[part]`` becomes a sum that depends on each label and on its row."""
    total = np.uint64(0)
    for i in range(part * part_rows, min((part + 1) * part_rows, len(labels))):
        mixed = (np.uint64(i) << np.uint64(32) | np.uint64(np.uint32(labels[i]))) * _MULTIPLIER
        mixed = (mixed ^ mixed >> np.uint64(32)) * _MULTIPLIER
        total += mixed ^ mixed >> np.uint64(29)
    out[part] = total
