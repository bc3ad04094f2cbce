"""Rows as the user holds them: checking them, placing an origin among them, and copying some."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from kmeansjit_cuda.kernels.intrinsics import fma, read
from kmeansjit_cuda.kernels.together import raise_to, team_place, team_sum, thread_number
from kmeansjit_cuda.runtime.jit import THREADS, Kernel, device

LARGEST_VALUE = 1e140
BAD_ROW, HIGHEST, LOWEST, FARTHEST, N_FINDINGS = range(5)
"""What an inspection finds. Each starts at 0 and only rises: ``BAD_ROW`` is the first one's distance from the end,
``HIGHEST`` and ``FARTHEST`` are ``BIAS`` + an exponent, and ``LOWEST`` is ``BIAS`` - an exponent."""
BIAS = 1100
RADIUS_EXPONENT = 13
"""Once scaled, no row is longer than 2 to this power, which leaves room for squares at both ends of float32."""
_MEAN_OF = 8


class Table(NamedTuple):
    """(n, d) values of any dtype and strides. Row ``i`` stands for ``X[i] * scales[i]``; ``squares[i]`` is its squared
    distance from the origin of the scaling. ``remaining`` counts the rows from this block's first to the very last."""

    X: Any
    weights: Any
    scales: Any
    squares: Any
    remaining: int


class Scaling(NamedTuple):
    """Narrow copies hold ``(row - origin) * scale``. The scale is a power of two."""

    origin: Any
    scale: float


@device
def scale_of(table: Table, i: int) -> float:
    return table.scales[i] if len(table.scales) else 1.0


@device
def weight_of(weights: Any, i: int) -> float:
    return weights[i] if len(weights) else 1.0


@device
def scaled(scaling: Scaling, value: float, f: int) -> float:
    return (value - scaling.origin[f]) * scaling.scale if len(scaling.origin) else value


@device
def _note_range(findings: Any, least: float, most: float) -> None:
    if most > 0:
        raise_to(findings, HIGHEST, BIAS + math.frexp(most)[1])
        raise_to(findings, LOWEST, BIAS - math.frexp(least)[1])


@Kernel
def find_scales(table: Table, lanes: int) -> None:
    """1 / length. A row without a direction gets NaN, or 0 if it is weightless."""
    i, lane = team_place(lanes)
    if i < len(table.X):
        scale = math.nan if weight_of(table.weights, i) > 0 else 0.0
        for factor in (1.0, 2.0**600):  # the second serves rows whose squares underflow
            square = 0.0
            for f in range(lane, table.X.shape[1], lanes):
                square += (read(table.X, i, f) * factor) ** 2
            square = team_sum(square, lanes)
            if square > 1e-280:
                scale = factor / math.sqrt(square)
                break
        table.scales[i] = scale


@Kernel
def find_origin(table: Table, origin: Any) -> None:
    """A block for each feature: the median of many small means, which is near the mean and ignores outliers."""
    means, f, me = cuda.shared.array(THREADS, np.float64), cuda.blockIdx.x, cuda.threadIdx.x
    mean = 0.0
    for turn in range(_MEAN_OF):
        i = (turn * THREADS + me) * 2654435761 % len(table.X)
        mean += read(table.X, i, f) * scale_of(table, i) / _MEAN_OF
    means[me] = mean = mean if abs(mean) <= LARGEST_VALUE else 0.0
    cuda.syncthreads()
    rank = 0
    for other in range(THREADS):
        rank += means[other] < mean or (means[other] == mean and other < me)
    if rank == THREADS // 2:
        origin[f] = mean


@Kernel
def inspect_rows(table: Table, lanes: int, origin: Any, findings: Any) -> None:
    """Fills ``squares``, and finds the range of the values that are not 0."""
    i, lane = team_place(lanes)
    if i < len(table.X):
        scale, square, least, most = scale_of(table, i), 0.0, math.inf, 0.0
        for f in range(lane, table.X.shape[1], lanes):
            value = read(table.X, i, f)
            value = value * scale if abs(value) <= LARGEST_VALUE else math.nan
            square = fma(value - origin[f], value - origin[f], square)
            least, most = min(least, abs(value)) if value else least, max(most, abs(value))
        table.squares[i] = square = team_sum(square, lanes)
        if not square < math.inf:
            raise_to(findings, BAD_ROW, table.remaining - i)
        elif square > 0:
            raise_to(findings, FARTHEST, BIAS + math.frexp(square)[1])
        _note_range(findings, least, most)


@Kernel
def inspect_weights(given: Any, weights: Any, findings: Any) -> None:
    """Copies the one column of ``given``."""
    i = cuda.grid(1)
    if i < len(weights):
        weights[i] = weight = read(given, i, 0)
        if 0 <= weight < LARGEST_VALUE:
            _note_range(findings, weight, weight)
        else:
            raise_to(findings, BAD_ROW, len(weights) - i)


@Kernel
def gather_rows(X: Any, indices: Any, out: Any) -> None:
    """A thread for each element of ``out``. The indices must be in range."""
    p, f = divmod(thread_number(), X.shape[1])
    if p < len(indices):
        out[p, f] = read(X, indices[p], f)


@Kernel
def bound_features(table: Table, lows: Any, highs: Any) -> None:
    """Of the rows with weight. A thread for each element of (parts, d) ``lows``."""
    part, f = divmod(thread_number(), table.X.shape[1])
    if part < len(lows):
        low, high = math.inf, -math.inf
        for i in range(part, len(table.X), len(lows)):
            if weight_of(table.weights, i) > 0:
                value = read(table.X, i, f) * scale_of(table, i)
                low, high = min(low, value), max(high, value)
        lows[part, f], highs[part, f] = low, high
