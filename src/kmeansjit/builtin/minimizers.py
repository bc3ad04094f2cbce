"""The point of least cost to one cluster's rows. Plain Python, compiled as a plugin's center function is."""

import math

import numpy as np

from kmeansjit.builtin.powers import power
from kmeansjit.contracts import Floats

_MOST_STEPS = 200
_CLOSE_ENOUGH = 1e-8
"""A step this small, as a share of the cluster's extent, ends a search. Its cost is off by the square of that."""


def geometric_median(rows: Floats, weights: Floats, center: Floats) -> Floats:
    """Weiszfeld's iteration, with the step of Vardi and Zhang (2000) for when it lands on a row."""
    n, d = rows.shape
    pull = np.empty(d)
    for _ in range(_MOST_STEPS):
        closeness = here = extent = 0.0
        pull[:] = 0.0
        for i in range(n):
            square = 0.0
            for f in range(d):
                square += (rows[i, f] - center[f]) ** 2
            if square == 0:
                here += weights[i]
                continue
            share = weights[i] / math.sqrt(square)
            closeness, extent = closeness + share, extent + share * square
            for f in range(d):
                pull[f] += share * (rows[i, f] - center[f])
        force = 0.0
        for f in range(d):
            force += pull[f] ** 2
        force = math.sqrt(force)
        if force <= here:
            break
        for f in range(d):
            center[f] += pull[f] * (1 - here / force) / closeness
        if (force - here) ** 2 / closeness <= _CLOSE_ENOUGH**1.5 * extent:  # about what this step gained
            break
    return center


def mode(rows: Floats, weights: Floats, center: Floats) -> Floats:
    """Each feature's heaviest value, the smallest on a tie. Values are counted in a hash table."""
    n, d = rows.shape
    bits = 1
    while 1 << bits < 2 * n:
        bits += 1
    values, totals, used = np.empty(1 << bits), np.zeros(1 << bits), np.empty(n, np.int64)
    for f in range(d):
        n_used = 0
        for i in range(n):
            value = rows[i, f] + 0.0
            pattern = np.float64(value).view(np.uint64)
            slot = np.int64(
                (pattern ^ pattern >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)
            )
            while totals[slot] > 0 and values[slot] != value:
                slot = (slot + 1) & ((1 << bits) - 1)
            if totals[slot] == 0:
                values[slot], used[n_used] = value, slot
                n_used += 1
            totals[slot] += weights[i]
        most = 0.0
        for slot in used[:n_used]:
            if totals[slot] > most or (totals[slot] == most and values[slot] < center[f]):
                most, center[f] = totals[slot], values[slot]
            totals[slot] = 0
    return center


def least_power(rows: Floats, weights: Floats, center: Floats, params: Floats) -> Floats:
    """For each feature, Newton's method on the sum of ``|x - c| ** p``, kept inside a shrinking bracket."""
    n, d = rows.shape
    column, bends = np.empty(n), np.empty(n)
    for f in range(d):
        p, low, high = params[0], rows[0, f], rows[0, f]
        for i in range(n):
            column[i] = rows[i, f]
            low, high = min(low, rows[i, f]), max(high, rows[i, f])
        extent, c, stride = high - low, min(max(center[f], low), high), np.inf
        for _ in range(_MOST_STEPS if extent > 0 else 0):
            slope = curve = 0.0
            for i in range(n):  # apart from the sums, this loop runs in SIMD lanes
                bends[i] = weights[i] * power(abs(c - column[i]) / extent, p - 2)
            for i in range(n):
                slope, curve = slope + bends[i] * (c - column[i]), curve + bends[i] * (p - 1)
            low, high = (low, c) if slope > 0 else (c, high)
            target = c - slope / curve if slope else c
            if not (low <= target <= high and abs(target - c) <= stride / 2):
                target = low / 2 + high / 2
            stride, c = abs(target - c), target
            if stride <= _CLOSE_ENOUGH * extent:
                break
        center[f] = c
    return center
