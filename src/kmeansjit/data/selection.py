"""Order statistics in linear time, without branches on the data."""

from kmeansjit.compiler import Array, helper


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
