"""Rows in the order of their clusters, and each cluster's medians."""

import math
from typing import Any

import numpy as np
from numba import cuda

from kmeansjit_cuda.kernels.table import weight_of
from kmeansjit_cuda.kernels.together import block_number, lesser, over_block, plus, thread_number
from kmeansjit_cuda.runtime.jit import THREADS, Kernel


@Kernel
def deal_rows(labels: Any, places: Any, order: Any) -> None:
    """A counting sort, with a thread for each row of (parts, k) ``places``. Without ``order``, it only counts."""
    part, size = thread_number(), -(-len(labels) // len(places))
    if part < len(places):
        for i in range(part * size, min((part + 1) * size, len(labels))):
            place = places[part, labels[i]]
            places[part, labels[i]] = place + 1
            if len(order):
                order[place] = i


@Kernel
def place_parts(starts: Any, places: Any) -> None:
    """A thread for each cluster turns its counts into the places at which each part's rows start."""
    j = cuda.grid(1)
    if j < places.shape[1]:
        place = starts[j]
        for part in range(len(places)):
            places[part, j], place = place, place + places[part, j]


@Kernel
def find_medians(tiles: Any, weights: Any, starts: Any, medians: Any) -> None:
    """A block for each cluster and feature halves the range of values, from the least to the greatest that is left.

    The median is where the running weight passes a half, or midway to the next value if it lands exactly there.
    """
    j, f = divmod(block_number(), len(tiles))
    first, stop, low, high, half = starts[j] + cuda.threadIdx.x, starts[j + 1], math.inf, -math.inf, 0.0
    for at in range(first, stop, THREADS):
        if weight_of(weights, at) > 0:
            low, high, half = min(low, tiles[f, at]), max(high, tiles[f, at]), half + weight_of(weights, at) / 2
    low, high, half = over_block(lesser, low), -over_block(lesser, -high), over_block(plus, half)
    while low < high:
        pivot = low / 2 + high / 2 if low <= low / 2 + high / 2 < high else low
        below, left, right = 0.0, low, high
        for at in range(first, stop, THREADS):
            value, weight = np.float64(tiles[f, at]), weight_of(weights, at)
            if weight > 0 and value <= pivot:
                below, left = below + weight, max(left, value)
            elif weight > 0:
                right = min(right, value)
        below, left, right = over_block(plus, below), -over_block(lesser, -left), over_block(lesser, right)
        if below == half:
            low = high = left / 2 + right / 2
        else:
            low, high = (low, left) if below > half else (right, high)
    if half > 0:
        medians[j, f] = low
