"""Kernels that are the same for every metric. Sums are integers, so the order of atomic additions cannot matter.

A number below ``2 ** exponent`` is split in ``LIMBS`` limbs of ``LIMB`` bits. With up to 2 ** 31 rows none overflows.
"""

import math
from typing import Any

import numpy as np
from numba import cuda

LIMB, LIMBS = 31, 3
CHUNK = 64
"""Rows whose chances one thread sums."""
PEAK, BAD_ROW, CHANGED = range(3)
"""Flags. ``BAD_ROW`` counts down from the number of rows, so that 0 means none."""
BIAS = 1100
"""Added to an exponent, to make it positive."""


@cuda.jit(device=True)
def _add(sums: Any, at: int, value: float, exponent: int, sign: int) -> None:
    rest = math.ldexp(value, int(LIMB - exponent))
    for limb in range(LIMBS):
        whole = np.int64(rest)
        cuda.atomic.add(sums, LIMBS * at + limb, sign * whole)
        rest = (rest - whole) * 2.0**LIMB


def joined(limbs: Any, exponent: int) -> Any:
    return np.ldexp(limbs.reshape(-1, LIMBS) @ 2.0 ** (-LIMB * np.arange(1, LIMBS + 1)), exponent)


@cuda.jit
def inspect_rows(X: Any, first: int, n: int, scales: Any, flags: Any) -> None:
    """Finds the largest exponent and the first bad row, and fills ``scales`` with 1 / length if it has room."""
    i = cuda.grid(1)
    if i < len(X):
        peak, square, fit = 0.0, 0.0, True
        for f in range(X.shape[1]):
            value = np.float64(X[i, f])
            peak, fit = max(peak, abs(value)), fit and bool(abs(value) <= 1e140)
            square += value * value if fit else 0.0
        if len(scales):
            scales[first + i], fit = 1 / math.sqrt(square) if square > 1e-280 else 0.0, fit and square > 1e-280
        if not fit:
            cuda.atomic.max(flags, BAD_ROW, n - first - i)
        elif peak > 0:
            cuda.atomic.max(flags, PEAK, math.frexp(peak)[1] + BIAS)


@cuda.jit
def move_rows(
    X: Any, first: int, scales: Any, weights: Any, labels: Any, counted: Any, exponents: Any, sums: Any, flags: Any
) -> None:
    """``sums`` has, for each cluster, the weighted rows, the weight and the count. Only moved rows touch it."""
    i, d = cuda.grid(1), X.shape[1]
    if i < len(X) and labels[first + i] != counted[first + i]:
        weight = weights[first + i] if len(weights) else 1.0
        factor = weight * scales[first + i] if len(scales) else weight
        for leaving in range(2):
            j, sign = (counted[first + i], -1) if leaving else (labels[first + i], 1)
            if j >= 0:
                for f in range(d):
                    _add(sums, j * (d + 2) + f, np.float64(X[i, f]) * factor, exponents[0], sign)
                _add(sums, j * (d + 2) + d, weight, exponents[1], sign)
                cuda.atomic.add(sums, LIMBS * (j * (d + 2) + d + 1), sign)
        counted[first + i] = labels[first + i]
        if weight > 0:
            flags[CHANGED] = 1


@cuda.jit
def find_peak(costs: Any, weights: Any, flags: Any) -> None:
    i = cuda.grid(1)
    if i < len(costs):
        mass = costs[i] * weights[i] if len(weights) else costs[i]
        if not 0 <= mass < math.inf:
            cuda.atomic.max(flags, BAD_ROW, len(costs) - i)
        elif mass > 0 and math.frexp(mass)[1] + BIAS > flags[PEAK]:
            cuda.atomic.max(flags, PEAK, math.frexp(mass)[1] + BIAS)


@cuda.jit
def sum_costs(costs: Any, weights: Any, labels: Any, flags: Any, sums: Any) -> None:
    i = cuda.grid(1)
    if i < len(costs) and flags[BAD_ROW] == 0:
        _add(sums, labels[i], costs[i] * weights[i] if len(weights) else costs[i], flags[PEAK] - BIAS, 1)


@cuda.jit(device=True)
def _chance(costs: Any, weights: Any, by_cost: float, i: int) -> float:
    chance = 1 + costs[i] * by_cost if by_cost > 0 else 1.0
    return chance * weights[i] if len(weights) else chance


@cuda.jit
def sum_chances(costs: Any, weights: Any, by_cost: float, totals: Any) -> None:
    """A row's chance is ``weight * (1 + cost * by_cost)``."""
    chunk = cuda.grid(1)
    if chunk < len(totals):
        total = 0.0
        for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(costs))):
            total += _chance(costs, weights, by_cost, i)
        totals[chunk] = total


@cuda.jit
def pick_rows(costs: Any, weights: Any, by_cost: float, chunks: Any, targets: Any, picked: Any) -> None:
    """The row at each target within its chunk, and in ``targets`` the weight that it has for each unit of chance."""
    draw = cuda.grid(1)
    if draw < len(chunks):
        target = targets[draw]
        for i in range(chunks[draw] * CHUNK, min((chunks[draw] + 1) * CHUNK, len(costs))):
            chance = _chance(costs, weights, by_cost, i)
            if chance > 0 and target >= 0:
                picked[draw], targets[draw] = i, 1 / (1 + costs[i] * by_cost) if by_cost > 0 else 1.0
                target -= chance


@cuda.jit
def gather_rows(X: Any, first: int, scales: Any, indices: Any, out: Any) -> None:
    at = cuda.grid(1)
    if at < len(indices) and 0 <= indices[at] - first < len(X):
        for f in range(X.shape[1]):
            out[at, f] = np.float64(X[indices[at] - first, f]) * (scales[indices[at]] if len(scales) else 1.0)


@cuda.jit
def fill(values: Any, value: int) -> None:
    i = cuda.grid(1)
    if i < len(values):
        values[i] = value
