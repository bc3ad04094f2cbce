"""The point of least cost to one cluster's rows. Plain Python, compiled as a plugin's center function is."""

import math
from collections.abc import Callable

import numpy as np

from kmeansjit.compiler.elementary import exp, log
from kmeansjit.contracts import Floats

_MOST_STEPS, _AT_ONCE, _LEAST_GAP = 200, 64, 1e-300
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


def _modes(rows: Floats, weights: Floats, center: Floats, marks: Floats) -> None:
    """For the features whose marks are finite. Values are counted in a hash table, and NaN is passed over."""
    n, d = rows.shape
    bits = 1
    while 1 << bits < 2 * n:
        bits += 1
    values, totals, used = np.empty(1 << bits), np.zeros(1 << bits), np.empty(n, np.int64)
    for f in range(d):
        n_used = 0
        for i in range(n if marks[f] < np.inf else 0):
            value = rows[i, f] + 0.0
            if value != value:
                continue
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


def mode(rows: Floats, weights: Floats, center: Floats) -> Floats:
    """Each feature's heaviest value, the smallest on a tie."""
    _modes(rows, weights, center, np.zeros(len(center)))
    return center


def present_mean(rows: Floats, weights: Floats, center: Floats) -> Floats:
    """Each feature's mean over the rows that have it. Sums are about the first row, so that they keep their digits."""
    n, d = rows.shape
    anchor, sums, totals = np.zeros(d), np.zeros(d), np.zeros(d)
    for f in range(d):
        first = 0
        while first + 1 < n and rows[first, f] != rows[first, f]:
            first += 1
        anchor[f] = rows[first, f]
    for i in range(n):
        row, weight = rows[i], weights[i]
        for f in range(d):
            sums[f] += weight * (row[f] - anchor[f]) if row[f] == row[f] else 0.0
            totals[f] += weight if row[f] == row[f] else 0.0
    for f in range(d):
        center[f] = anchor[f] + sums[f] / totals[f] if totals[f] else center[f]
    return center


def prototype(rows: Floats, weights: Floats, center: Floats, params: Floats) -> Floats:
    """The mode of each category, which has a finite last row of ``params``, and the mean of each number."""
    means, marks = present_mean(rows, weights, center.copy()), params[len(params) - 1]
    for f in range(len(center)):
        center[f] = means[f] if marks[f] == np.inf else np.rint(center[f] * params[1, f]) / params[1, f]
    _modes(rows, weights, center, marks)
    return center


def with_nan_for_gaps(function: Callable[..., Floats], n_args: int, matrix: bool) -> Callable[..., Floats]:
    """For a center function whose ``params``, a ``matrix`` or one row, are followed by the values that mark gaps."""

    def center_of_gappy(rows: Floats, weights: Floats, center: Floats, params: Floats) -> Floats:
        fills = params[len(params) - 1]
        for i in range(len(rows)):
            row = rows[i]
            for f in range(len(row)):
                row[f] = np.nan if row[f] == fills[f] else row[f]
        if n_args == 2:
            return function(rows, weights)
        if n_args == 3:
            return function(rows, weights, center)
        if matrix:
            return function(rows, weights, center, params[: len(params) - 1])
        return function(rows, weights, center, params[0])

    center_of_gappy.__module__ = function.__module__
    return center_of_gappy


def _slope_and_curve(values: Floats, weights: Floats, c: float, p: float, bends: Floats, sums: Floats) -> None:
    """Of the sum of ``|x - c| ** p``, but for constant factors, in the two rows of ``sums``. Each loop is SIMD."""
    sums[:] = 0.0
    slopes, curves = sums[0], sums[1]
    for start in range(0, len(values), _AT_ONCE):
        own, weighed = values[start : start + _AT_ONCE], weights[start : start + _AT_ONCE]
        if p == 3:
            for i in range(len(own)):
                bends[i] = abs(c - own[i])
        elif p == 2 or p == 4:
            for i in range(len(own)):
                bends[i] = (c - own[i]) ** 2 if p == 4 else 1.0
        elif p == 1.5:
            for i in range(len(own)):
                bends[i] = 1 / math.sqrt(max(abs(c - own[i]), _LEAST_GAP))
        else:
            for i in range(len(own)):
                bends[i] = exp((p - 2) * log(max(abs(c - own[i]), _LEAST_GAP)))
        for i in range(len(own)):
            bend = bends[i] * weighed[i] * (c != own[i])
            slopes[i] += bend * (c - own[i])
            curves[i] += bend


def least_power(rows: Floats, weights: Floats, center: Floats, params: Floats) -> Floats:
    """For each feature, Newton's method on the sum of ``|x - c| ** p``, kept inside a shrinking bracket."""
    (n, d), p = rows.shape, params[0]
    column, bends, sums = np.empty(n), np.empty(_AT_ONCE), np.empty((2, min(n, _AT_ONCE)))
    lows, highs = rows[0].copy(), rows[0].copy()
    for i in range(n):
        for f in range(d):
            value = rows[i, f]
            lows[f], highs[f] = value if value < lows[f] else lows[f], value if value > highs[f] else highs[f]
    for f in range(d):
        origin, extent = lows[f], highs[f] - lows[f]
        if not extent > 1e-300:
            center[f] = origin
            continue
        inverse = 1 / extent
        for i in range(n):
            column[i] = (rows[i, f] - origin) * inverse
        low, high, c, stride = 0.0, 1.0, min(max((center[f] - origin) * inverse, 0.0), 1.0), np.inf
        for _ in range(_MOST_STEPS):
            _slope_and_curve(column, weights, c, p, bends, sums)
            slope = curve = 0.0
            for i in range(sums.shape[1]):
                slope, curve = slope + sums[0, i], curve + sums[1, i] * (p - 1)
            low, high = (low, c) if slope > 0 else (c, high)
            target = c - slope / curve if slope else c
            newton = low <= target <= high and abs(target - c) <= stride / 2
            target = target if newton else low / 2 + high / 2
            earlier, stride, c = stride, abs(target - c), target
            foreseen = stride**3 / earlier**2 if newton and p >= 2 and earlier < np.inf else np.inf
            # Each of Newton's steps is about the square of the last, times a factor that the last two show.
            if stride <= _CLOSE_ENOUGH or foreseen <= _CLOSE_ENOUGH / 100:
                break
        center[f] = origin + c * extent
    return center
