"""Order statistics in linear time, without branches on the data."""

from kmeansjit.compiler import Array, helper

_SORTED_BY_INSERTION = 12


@helper
def partition(keys: Array, tags: Array, start: int, stop: int, pivot: float, or_equal: bool) -> int:
    """Move keys below ``pivot`` to the front of ``[start, stop)``, with their tags. Returns where they end."""
    split = start
    for s in range(start, stop):
        key, tag = keys[s], tags[s]
        keys[s], tags[s] = keys[split], tags[split]
        keys[split], tags[split] = key, tag
        split += (key < pivot) | (or_equal & (key == pivot))
    return split


@helper
def pick_pivot(keys: Array, start: int, stop: int) -> float:
    """The median of three keys at places that no sorted or periodic order favors."""
    size = stop - start
    salt = size * 2654435761 >> 7
    a, b, c = keys[start + salt % size], keys[start + size // 2], keys[start + (salt >> 5) % size]
    return max(min(a, b), min(max(a, b), c))


@helper
def select(keys: Array, tags: Array, start: int, stop: int, nth: int) -> None:
    """Put the key of rank ``nth`` in its sorted place, smaller keys before it and larger ones after."""
    while stop - start > 1:
        pivot = pick_pivot(keys, start, stop)
        below = partition(keys, tags, start, stop, pivot, False)
        if nth < below:
            stop = below
        elif below > start:
            start = below
        else:
            start = partition(keys, tags, start, stop, pivot, True)
            if nth < start or start == below:
                return


@helper
def sort(keys: Array, tags: Array, stack: Array) -> None:
    """Quicksort, with the tags. ``stack`` is scratch for 128 integers."""
    start, stop, depth = 0, len(keys), 0
    while stop - start > _SORTED_BY_INSERTION or depth:
        if stop - start <= _SORTED_BY_INSERTION:
            depth -= 2
            start, stop = stack[depth], stack[depth + 1]
            continue
        pivot = pick_pivot(keys, start, stop)
        split = partition(keys, tags, start, stop, pivot, False)
        if split == start:
            start = partition(keys, tags, start, stop, pivot, True)
        elif split - start < stop - split:
            stack[depth], stack[depth + 1], stop, depth = split, stop, split, depth + 2
        else:
            stack[depth], stack[depth + 1], start, depth = start, split, split, depth + 2
    for s in range(1, len(keys)):
        key, tag, at = keys[s], tags[s], s
        while at and keys[at - 1] > key:
            keys[at], tags[at], at = keys[at - 1], tags[at - 1], at - 1
        keys[at], tags[at] = key, tag
