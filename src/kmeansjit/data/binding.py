"""Metrics that are bound to one table: to the values that mark its gaps, or to its matrix of costs.

Kernels never meet a NaN. Each gap holds a value near its feature's median that no row has, which costs and centers
pass over. So a row with gaps can still be sorted, hashed, and taken as a center.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.compiler import Array, kernel, simd
from kmeansjit.compiler.buffers import ceil_div, frozen
from kmeansjit.contracts import CenterRule, Metric
from kmeansjit.data.arrays import column_name
from kmeansjit.data.checks import invalid_values
from kmeansjit.data.subsets import scattered
from kmeansjit.data.table import CHUNK, dense, load_chunk

_MEDIAN_ROWS, _PART_ROWS = 256, 512
_NUDGE = 3.1415926e-5
"""A share of a feature's spread."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BoundMetric(Metric):
    """``plain`` is the metric that results keep. With a ``matrix``, a row or a center is one index into that."""

    plain: Metric
    fills: Any = None
    matrix: Any = None

    @property
    def center_params(self) -> Any:
        """With the fills as one more row."""
        if self.fills is None:
            return self.params
        own = np.asarray(0 if self.params is None else self.params, float)
        return np.vstack([own if own.ndim == 2 else np.resize(own, len(self.fills)), self.fills])


def unbound(metric: Metric) -> Metric:
    return metric.plain if isinstance(metric, BoundMetric) else metric


def fills_of(metric: Metric) -> Any:
    return getattr(metric, "fills", None)


@kernel
def _fill(part: int, worker: int, values: Array, fills: Array, out: Array, taken: Array) -> None:
    """``taken[f]`` is set if a row has ``fills[f]`` already."""
    d = len(fills)
    for i in range(part * _PART_ROWS, min((part + 1) * _PART_ROWS, len(values))):
        for f in range(0, d, CHUNK):
            own, fill = load_chunk(values, i * d + f, d - f), load_chunk(fills, f, d - f)
            simd.store_first(out, i * d + f, d - f, simd.where(own == own, own, fill))
            clashes = simd.bits(own == fill) & (1 << min(d - f, CHUNK)) - 1
            while clashes:
                taken[f + simd.lowest_bit(clashes)], clashes = True, clashes & clashes - 1


def _squared_gap(x: float, c: float) -> float:
    return (x - c) * (x - c)


def _root(cost: float) -> float:
    return math.sqrt(cost)


def with_gaps_filled(values: NDArray[Any], metric: Metric) -> tuple[NDArray[Any], Metric]:
    """For encoded float rows that have NaN. Euclidean costs become float64 terms."""
    values = frozen(values.astype(float, copy=False) if metric.is_euclidean else values)
    (n, d), out = values.shape, np.empty_like(values)
    few = np.sort(values[scattered(n, min(n, _MEDIAN_ROWS))], axis=0)
    counts, features = np.count_nonzero(few == few, axis=0), np.arange(d)
    middle, low, high = np.nan_to_num(few[[counts // 2, counts // 8, 7 * counts // 8], features].astype(float))
    spreads = np.where(high > low, high - low, (high - low)[high > low].min(initial=1))
    steps = np.maximum(spreads * _NUDGE + np.abs(middle) * 2 * np.finfo(values.dtype).eps, 1e-30)
    steps[middle > 0] *= -1
    while True:
        fills, taken = frozen((middle + steps).astype(values.dtype)), np.zeros(d, bool)
        _fill.each(ceil_div(n, _PART_ROWS), _PART_ROWS * d, values, fills, out, taken)
        if not taken.any():
            break
        steps[taken] *= 3
    own: dict[str, Any] = vars(metric) | ({"term": _squared_gap, "to_distance": _root} if metric.is_euclidean else {})
    if isinstance(metric.center, CenterRule):
        own["center"] = metric.center.skipping_gaps(metric)
    return out, BoundMetric(**own, plain=metric, fills=fills)


def as_indices(matrix: NDArray[Any], metric: Metric, X: Any, square: bool, first_row: int) -> tuple[Any, Metric]:
    """For a float matrix of costs."""
    if square and matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"precomputed costs must be a square matrix, (n, n), but X has shape {matrix.shape}")
    found = next(invalid_values(dense(matrix)), None)
    if found is not None or matrix.min() < 0:
        i, f = np.unravel_index(matrix.argmin(), matrix.shape) if found is None else (found[0][0], found[1][0])
        cause = "NaN" if np.isnan(cost := matrix[i, f]) else f"the {'negative ' * int(cost < 0)}cost {cost:g}"
        where = f"{column_name(X, int(f))} (row {first_row + i})"
        raise ValueError(f"X has {cause} in {where}; precomputed costs must be finite and at least 0")
    return np.arange(len(matrix), dtype=matrix.dtype)[:, None], BoundMetric(**vars(metric), plain=metric, matrix=matrix)
