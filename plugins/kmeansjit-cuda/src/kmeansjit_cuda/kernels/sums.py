"""Each cluster's sums, as integers, so that the order of atomic additions cannot matter and subtraction is exact.

A number is cut into limbs of ``bits`` bits, downward from a power of two above all its kind. ``bits`` leaves room to
add every row. Blocks spread their additions over copies of the sums, so that a few clusters do not make them queue.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from kmeansjit_cuda.kernels.intrinsics import read
from kmeansjit_cuda.kernels.table import BIAS, Scaling, Table, scale_of, weight_of
from kmeansjit_cuda.kernels.together import SPAN, block_number, over_block, plus, raise_to
from kmeansjit_cuda.runtime.jit import THREADS, Kernel, device

SQUARES, WEIGHT, COUNT, COST, DOUBT, SHIFT, N_FACTS = range(7)
"""The first three are the columns that follow a cluster's features in the sums. All are rows of the report."""
FAILED_ROW, PEAK, CHANGED, N_FLAGS = range(4)
"""``FAILED_ROW`` counts from the end, and ``PEAK`` is ``BIAS`` + the exponent of the greatest weighted cost."""
LEAST_EXPONENT = -900
"""Scaling by the inverse of a smaller power could overflow."""


class Sums(NamedTuple):
    """``limbs`` is (copies, k, limbs, d + 3). ``units[column]`` scales a value so that its whole part is a first limb,
    and ``base`` is ``2 ** bits``. ``counted`` has the label under which each row is in them, or -1."""

    limbs: Any
    units: Any
    base: float
    counted: Any


@device
def _add(limbs: Any, j: int, column: int, value: float, base: float) -> None:
    copy = np.uint32(cuda.blockIdx.x) & np.uint32(len(limbs) - 1)
    for limb in range(limbs.shape[2]):
        whole = np.int64(value)
        if whole:
            cuda.atomic.add(limbs, (copy, j, limb, column), whole)
        value = (value - whole) * base
        if not value:
            break


@device
def _total(limbs: Any, j: int, column: int, base: float) -> float:
    total = 0.0
    for limb in range(limbs.shape[2] - 1, -1, -1):
        whole = 0
        for copy in range(len(limbs)):
            whole += limbs[copy, j, limb, column]
        total = total / base + whole
    return total


@Kernel
def move_rows(table: Table, scaling: Scaling, labels: Any, sums: Sums, lanes: int, flags: Any) -> None:
    """A block for each ``SPAN`` of rows, and ``lanes`` threads for each of those that moved."""
    moved = cuda.shared.array((3, SPAN), np.int32)
    count = cuda.shared.array(1, np.int32)
    me, first, d = cuda.threadIdx.x, block_number() * SPAN, table.X.shape[1]
    count[0] = 0
    cuda.syncthreads()
    for i in range(first + me, min(first + SPAN, len(labels)), THREADS):
        old, new = sums.counted[i], labels[i]
        if old != new:
            at = cuda.atomic.add(count, 0, 1)
            moved[0, at], moved[1, at], moved[2, at], sums.counted[i] = i - first, old, new, new
            if weight_of(table.weights, i) > 0:
                raise_to(flags, CHANGED, 1)
    cuda.syncthreads()
    for at in range(me // lanes, count[0], THREADS // lanes):
        i, old, new = first + moved[0, at], moved[1, at], moved[2, at]
        weight, scale = weight_of(table.weights, i), scale_of(table, i)
        for column in range(me % lanes, d + 3, lanes):
            if column < d:
                value = read(table.X, i, column) * scale * weight
            else:
                value = (table.squares[i] * scaling.scale * scaling.scale * weight, weight, 1.0)[column - d]
            value *= sums.units[column]
            if new >= 0:
                _add(sums.limbs, new, column, value, sums.base)
            if old >= 0:
                _add(sums.limbs, old, column, -value, sums.base)


@Kernel
def find_peak(costs: Any, weights: Any, flags: Any) -> None:
    i = cuda.grid(1)
    if i < len(costs):
        mass = costs[i] * weight_of(weights, i)
        if not (costs[i] >= 0 and mass < math.inf):
            raise_to(flags, FAILED_ROW, len(costs) - i)
        elif mass > 0:
            raise_to(flags, PEAK, BIAS + math.frexp(mass)[1])


@device
def _cost_unit(flags: Any, base: float) -> float:
    return math.ldexp(base, int(-max(flags[PEAK] - BIAS, LEAST_EXPONENT)))


@Kernel
def sum_costs(costs: Any, weights: Any, labels: Any, flags: Any, limbs: Any, base: float) -> None:
    """``limbs`` is (copies, k, limbs, 1)."""
    i = cuda.grid(1)
    if i < len(costs) and flags[FAILED_ROW] == 0:
        _add(limbs, labels[i], 0, costs[i] * weight_of(weights, i) * _cost_unit(flags, base), base)


@Kernel
def report_clusters(sums: Sums, scaling: Scaling, cost_limbs: Any, flags: Any, centers: Any, facts: Any) -> None:
    """A block for each cluster. Its center becomes its mean, if it has weight, and (N_FACTS, k) ``facts`` are filled.

    Without ``cost_limbs``, the cost is the squares about the origin, moved to the mean and then to the center.
    ``DOUBT`` is then the size of the terms whose rounding it has.
    """
    j, d = cuda.blockIdx.x, centers.shape[1]
    weight, away, shift, doubt = _total(sums.limbs, j, d + WEIGHT, sums.base) / sums.units[d + WEIGHT], 0.0, 0.0, 0.0
    for f in range(cuda.threadIdx.x, d if weight > 0 else 0, THREADS):
        mean = _total(sums.limbs, j, f, sums.base) / sums.units[f] / weight
        gap, step, centers[j, f] = mean - scaling.origin[f], mean - centers[j, f], mean
        away, shift, doubt = away + gap * gap, shift + step * step, doubt + (abs(gap) + abs(step)) * abs(mean)
    away, shift, doubt = over_block(plus, away), over_block(plus, shift), over_block(plus, doubt)
    if cuda.threadIdx.x == 0:
        squares = (
            _total(sums.limbs, j, d + SQUARES, sums.base) / sums.units[d + SQUARES] / scaling.scale / scaling.scale
        )
        facts[COUNT, j] = _total(sums.limbs, j, d + COUNT, sums.base) / sums.units[d + COUNT]
        facts[WEIGHT, j], facts[SHIFT, j], facts[DOUBT, j] = weight, shift, squares + weight * doubt
        facts[COST, j] = max(squares - weight * away, 0.0) + weight * shift
        if len(cost_limbs):
            facts[COST, j], facts[DOUBT, j] = _total(cost_limbs, j, 0, sums.base) / _cost_unit(flags, sums.base), 0.0
