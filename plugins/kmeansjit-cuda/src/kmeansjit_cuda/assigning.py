"""The kernels that take costs, built for one metric and dtype."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import config, cuda

from kmeansjit import Metric
from kmeansjit.metrics import jitted

SIMULATED = bool(config.ENABLE_CUDASIM)
THREADS, CENTERS, FEATURES = (4, 3, 2) if SIMULATED else (128, 16, 16)
"""A block's threads, and the centers and features that it stages at a time. The simulator needs them small."""
_PARTIAL_SUMS = 16
"""The order of the CPU's reference sum."""

_device = partial(cuda.jit, device=True)


@_device
def _square(gap: Any) -> Any:
    """Rounded alone, never fused with the sum that follows."""
    return gap * gap if SIMULATED else cuda.libdevice.dmul_rn(gap, gap)


class Kernels(NamedTuple):
    assign: Any
    measure: Any
    block_rows: int


def _as_device_function(metric: Metric, function: Any, usual: int) -> Any:
    """With the parameter as its last argument, whether or not the author's takes it."""
    own = jitted(function, _device)
    if metric.takes_params(function, usual):
        return own
    return _device((lambda x, c, p: own(x, c)) if usual == 2 else (lambda total, p: own(total)))


def build(metric: Metric, dtype: np.dtype[Any]) -> Kernels:
    """``rough`` holds the centers in ``dtype``, each within ``error`` of its row in ``centers``."""
    real, rows, euclidean, takes_max = dtype.type, 16 // dtype.itemsize, metric.is_euclidean, metric.fold == "max"
    span, unit, scaled = rows * THREADS, float(np.finfo(dtype).eps), metric.unit_rows
    tiny, pitch = float(np.finfo(dtype).tiny) ** 0.5, span + 1
    term = _as_device_function(metric, metric.term or (lambda x, c: (x - c) * (x - c)), 2)
    finish = _as_device_function(metric, metric.finish or (lambda total: total), 1)

    @_device
    def step(total: Any, x: Any, c: Any, p: Any) -> Any:
        value = real(term(x, c, p))
        if takes_max:
            return value if value > total or value != value else total
        return total + value

    @_device
    def reference(X: Any, i: int, scale: float, centers: Any, j: int, params: Any) -> Any:
        if not euclidean:
            folded = real(0)
            for f in range(X.shape[1]):
                folded = step(folded, X[i, f], real(centers[j, f]), params[f])
            return np.float64(real(finish(folded, params[0])))
        total = 0.0
        for start in range(min(_PARTIAL_SUMS, X.shape[1])):
            part = 0.0
            for f in range(start, X.shape[1], _PARTIAL_SUMS):
                part += _square(np.float64(X[i, f]) * scale - centers[j, f])
            total += part
        return total

    @_device
    def settle(X: Any, i: int, scale: float, centers: Any, params: Any) -> int:
        label, least = -1, math.inf
        for j in range(len(centers)):
            cost = reference(X, i, scale, centers, j, params)
            if not cost >= 0:
                return -1
            if cost < least:
                label, least = j, cost
        return label

    @cuda.jit
    def assign(
        X: Any, first: int, scales: Any, centers: Any, rough: Any, error: float, params: Any, labels: Any
    ) -> None:
        """Each thread holds ``rows`` x ``CENTERS`` sums in registers. A row without a finite cost gets -1."""
        (n, d), k, me, base = X.shape, len(centers), cuda.threadIdx.x, cuda.blockIdx.x * span
        staged_rows = cuda.shared.array((FEATURES, pitch), real)
        staged_centers = cuda.shared.array((FEATURES, CENTERS), real)
        sums, nearest = cuda.local.array((rows, CENTERS), real), cuda.local.array(rows, np.int32)
        best, second = cuda.local.array(rows, real), cuda.local.array(rows, real)
        for r in range(rows):
            best[r], second[r], nearest[r] = math.inf, math.inf, -1
        for j0 in range(0, k, CENTERS):
            for r in range(rows):
                for c in range(CENTERS):
                    sums[r, c] = 0
            for f0 in range(0, d, FEATURES):
                width = min(FEATURES, d - f0)
                cuda.syncthreads()
                for at in range(me, span * width if j0 == 0 or d > FEATURES else 0, THREADS):
                    i, f = min(base + at // width, n - 1), at % width
                    staged_rows[f, at // width] = X[i, f0 + f] * scales[first + i] if scaled else X[i, f0 + f]
                for at in range(me, CENTERS * width, THREADS):
                    staged_centers[at % width, at // width] = rough[min(j0 + at // width, k - 1), f0 + at % width]
                cuda.syncthreads()
                for f in range(width):
                    p = params[f0 + f]
                    for r in range(rows):
                        x = staged_rows[f, r * THREADS + me]
                        for c in range(CENTERS):
                            sums[r, c] = step(sums[r, c], x, staged_centers[f, c], p)
            for r in range(rows):
                for c in range(CENTERS):
                    cost = real(finish(sums[r, c], params[0])) if j0 + c < k else real(math.inf)
                    cost = cost if cost >= 0 else real(-1)
                    nearest[r] = j0 + c if cost < best[r] else nearest[r]
                    best[r], second[r] = min(cost, best[r]), min(max(cost, best[r]), second[r])
        for r in range(rows):
            i, label = base + r * THREADS + me, nearest[r]
            clear = 0 <= best[r] < math.inf
            if euclidean and clear:  # each distance is good to its roundings, plus the centers' own error
                slack = (d + 4) * unit
                reach = math.sqrt(np.float64(best[r])) * (1 + slack) + 2 * (error + tiny * d)
                clear = reach < math.sqrt(np.float64(second[r])) * (1 - slack) and second[r] < math.inf
            if i < n:
                labels[first + i] = (
                    label if clear else settle(X, i, scales[first + i] if scaled else 1.0, centers, params)
                )

    @cuda.jit
    def measure(X: Any, first: int, scales: Any, centers: Any, params: Any, labels: Any, costs: Any) -> None:
        """NaN for a row labeled -1."""
        i = cuda.grid(1)
        if i < len(X):
            j, scale = labels[first + i], scales[first + i] if scaled else 1.0
            costs[first + i] = reference(X, i, scale, centers, j, params) if j >= 0 else math.nan

    return Kernels(assign, measure, span)
