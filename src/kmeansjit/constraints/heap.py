"""A binary heap of numbered entries, whose keys can fall."""

from typing import NamedTuple

import numpy as np

from kmeansjit.compiler import Array, helper, subroutine


class Heap(NamedTuple):
    """``entries[: size[0]]`` is the heap. ``keys`` and ``places`` are by entry."""

    entries: Array
    keys: Array
    places: Array
    size: Array


def empty_heap(count: int) -> Heap:
    return Heap(np.empty(count, np.int32), np.full(count, np.inf), np.empty(count, np.int32), np.zeros(1, np.intp))


@helper
def least_key(heap: Heap) -> float:
    return heap.keys[heap.entries[0]] if heap.size[0] else np.inf


@subroutine
def offer(heap: Heap, entry: int, key: float, present: bool) -> None:
    """Add an entry, or lower the key of one that is ``present``."""
    at, heap.keys[entry] = int(heap.places[entry]) if present else heap.size[0], key
    heap.size[0] += not present
    while at and heap.keys[heap.entries[(at - 1) >> 1]] > key:
        heap.entries[at] = above = heap.entries[(at - 1) >> 1]
        heap.places[above], at = at, (at - 1) >> 1
    heap.entries[at], heap.places[entry] = entry, at


@subroutine
def pop(heap: Heap) -> int:
    heap.size[0] -= 1
    entries, keys, size, at = heap.entries, heap.keys, heap.size[0], 0
    first, last = entries[0], entries[size]
    while 2 * at + 1 < size:
        child = 2 * at + 1 + (2 * at + 2 < size and keys[entries[2 * at + 2]] < keys[entries[2 * at + 1]])
        if not keys[entries[child]] < keys[last]:
            break
        entries[at], heap.places[entries[child]], at = entries[child], at, child
    entries[at], heap.places[last] = last, at
    return int(first)
