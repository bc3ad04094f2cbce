"""Orders centers so that near ones share a panel, and near panels a group."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.compiler import LANES, Array, helper, kernel, simd, workers_for
from kmeansjit.compiler.buffers import ceil_div, frozen, per_worker
from kmeansjit.contracts import Indices
from kmeansjit.data.selection import select
from kmeansjit.data.table import CHUNK, load_chunk

_SAMPLED = 64
"""Points of a node that show its direction of greatest spread."""


@helper
def _along(points: Array, i: int, middle: Array, axis: Array) -> float:
    d, total = points.shape[1], simd.full(CHUNK, 0.0)
    for f in range(0, d, CHUNK):
        gap = load_chunk(points, i * d + f, d - f) - simd.load(middle, f, CHUNK)
        total = simd.fma(gap, simd.load(axis, f, CHUNK), total)
    return simd.sum_lanes(total)


@helper
def _add(points: Array, i: int, middle: Array, factor: float, total: Array) -> None:
    d = points.shape[1]
    for f in range(0, d, CHUNK):
        gap = load_chunk(points, i * d + f, d - f) - simd.load(middle, f, CHUNK)
        simd.store(total, f, simd.fma(gap, factor, simd.load(total, f, CHUNK)))


@kernel
def _halve(
    node: int, worker: int, points: Array, order: Array, keys: Array, scratch: Array, level: int, upright: bool
) -> None:
    """Split one node's stretch of ``order`` between whole panels. Its axis comes from power iteration on signs."""
    n_panels = (len(order) + LANES - 1) // LANES
    start, split = (node * n_panels >> level) * LANES, ((2 * node + 1) * n_panels >> level + 1) * LANES
    stop, middle, axis = (
        min(((node + 1) * n_panels >> level) * LANES, len(order)),
        scratch[worker, 0],
        scratch[worker, 1],
    )
    if not start < split < stop:
        return
    step = 1 + (stop - start - 1) // _SAMPLED
    simd.fill(scratch[worker], 0.0)
    for turn in range(5):
        for s in range(start, stop, step if turn < 4 else 1):
            keys[s] = _along(points, order[s], middle, axis) if turn > 1 else 1.0 if s < split or not turn else -1.0
        if turn < 4:
            simd.fill(axis, 0.0)
            for s in range(start, stop, step):
                _add(points, order[s], middle, 1.0 if keys[s] > 0 else -1.0, axis)
        for f in range(0 if turn else len(axis)):
            middle[f] = axis[f] / ((stop - start + step - 1) // step)
        widest = 0
        for f in range(1, len(axis) if upright and turn == 3 else 0):
            widest, other = (f, widest) if abs(axis[f]) > abs(axis[widest]) else (widest, f)
            axis[other] = 0
    select(keys, order, start, stop, split)


def near_ones_together(points: NDArray[Any], upright: bool = False) -> Indices:
    """Halve the points again and again. ``upright`` cuts go across one feature, which suits bounding boxes."""
    (k, d), points = points.shape, frozen(np.ascontiguousarray(points, float))
    order, keys, n_workers = np.arange(k), np.empty(k), workers_for(k * (40 + 2 * d))
    scratch = per_worker(n_workers, (2, ceil_div(d, CHUNK) * CHUNK), float)
    for level in range((ceil_div(k, LANES) - 1).bit_length()):
        _halve(1 << level, n_workers, points, order, keys, scratch, level, upright)
    return order
