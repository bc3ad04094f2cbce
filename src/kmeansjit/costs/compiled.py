"""A metric compiled for one kind of table."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from kmeansjit.compiler import Array, Op, kernel, stride_for, workers_for
from kmeansjit.compiler.authored import formula, row_function
from kmeansjit.compiler.buffers import ceil_div, frozen
from kmeansjit.contracts import Floats, Indices, Metric
from kmeansjit.costs.reference import Centers, cost_rows, sum_squares
from kmeansjit.costs.sparse import NORM_PARTS, SQUARED_ANY, measure_norms
from kmeansjit.costs.terms import (
    PRESENT_SQUARED,
    WHOLE_ROWS,
    RowFunction,
    Terms,
    skipping_gaps,
    term_cost,
    term_step,
    unary,
    unchanged,
)
from kmeansjit.data.binding import fills_of, unbound
from kmeansjit.data.table import NOTHING, Dense, Sparse, Table, dense, float_dtype, row_width

_WHOLE_ROW_WORK = 2000
"""A guess that errs toward threads and pruning: such costs are often quadratic in the row's length."""
_LOOKUP_WORK = 200
_FEW_VALUES = 8192
"""NumPy is done with this many before a kernel has started."""


@kernel
def costs_to_distances(to_distance: Op, i: int, worker: int, params: Array, values: Array) -> None:
    values[i] = to_distance(values[i], params)


def _root(cost: float) -> float:
    return math.sqrt(cost)


def _half(cost: Any) -> Any:
    return cost / np.float32(2)


@cache
def _own(function: Callable[[float], float]) -> Op:
    return unary(formula(function), False)


def _with_constant(term: Callable[..., float], value: np.float32) -> Callable[..., float]:
    """For the few ``compiled_params`` of a built-in term, with which it is much quicker."""
    return lambda x, c: term(x, c, value)


def params_of(metric: Metric, d: int, dtype: np.dtype[Any]) -> Any:
    """Give a metric's ``params`` as its term gets them.

    Parameters
    ----------
    metric : Metric
        With a ``term``.
    d : int
        The number of features.
    dtype : numpy.dtype
        That of the costs.

    Returns
    -------
    ndarray of shape (d,)

    Examples
    --------
    >>> from kmeansjit import metrics, porting
    >>> porting.params_of(metrics.minkowski(3), 2, float).tolist()
    [3.0, 3.0]
    """
    params = np.asarray(0 if metric.params is None else metric.params, dtype)
    params = params[-1] if params.shape[1:] == (d,) and len(params) else params
    if metric.term is not None and metric.takes_params(metric.term, 2) and params.shape not in {(), (d,)}:
        raise ValueError(f"the metric's params have shape {params.shape}; give one number, or one for each of {d}")
    return frozen(np.resize(params, d))


class CompiledMetric:
    """The ops that compute a metric's reference cost. ``cost_scale`` turns that into the cost that users see.

    ``feature_work`` says how long a feature takes, where a plain float32 term is 4. ``fills`` mark gaps, if any.
    """

    terms: Terms | None = None

    def __init__(self, metric: Metric, table: Table) -> None:
        self.metric, self.sparse, self.euclidean = metric, isinstance(table, Sparse), metric.is_euclidean
        self.whole_rows = metric.distance is not None or metric.precomputed
        self.fills = NOTHING if (fills := fills_of(metric)) is None else frozen(fills.astype(float))
        self.output_dtype = np.dtype(float_dtype(table))
        self.dtype: np.dtype[Any] = np.dtype(np.float64) if self.euclidean else self.output_dtype
        self.feature_work = _WHOLE_ROW_WORK if self.whole_rows else self.dtype.itemsize
        self.cost_scale = 0.5 if metric.unit_rows else 1.0
        self.params: Any = NOTHING
        self.to_distance = None if metric.to_distance is None else self._unary(metric.to_distance)
        self.to_output = self.to_distance or unchanged
        if self.euclidean:
            self.to_output = self.to_distance or _own(_half if metric.unit_rows else _root)
            self.cost, self.to_distance = SQUARED_ANY, _own(_root)
            if metric.to_distance is not None and metric.takes_params(metric.to_distance, 1):
                self.params = frozen(np.array(metric.params, float).reshape(-1))
        elif metric.precomputed:
            matrix, self.feature_work = metric.matrix, _LOOKUP_WORK  # type: ignore[attr-defined]
            self.params, self.cost = RowFunction(frozen(matrix.reshape(-1)), 0, matrix.shape[1]), WHOLE_ROWS
        elif metric.distance is not None:
            values = np.array(0 if metric.params is None else metric.params, self.dtype, order="C")
            given = values if metric.takes_params(metric.distance, 2) else None
            address, self._function = row_function(metric.distance, self.dtype, given)
            self.params, self.cost = RowFunction(values.reshape(-1), address, 0), WHOLE_ROWS
        elif metric.term is not None:
            term, takes_params = metric.term, metric.takes_params(metric.term, 2)
            if (given := np.asarray(metric.params)).ndim == 0 and given.item() in getattr(term, "compiled_params", ()):
                term, takes_params = _with_constant(term, np.float32(given.item())), False
            if unbound(metric).is_euclidean:
                step = PRESENT_SQUARED.step
            else:
                step = term_step(formula(term), metric.fold, takes_params)
                step = step if fills is None else skipping_gaps(step)
            self.terms = Terms(step, self._unary(metric.finish) if metric.finish else unchanged)
            self.cost, self.params = term_cost(self.terms), params_of(metric, table.d, self.dtype)
            self.params = self.params if fills is None else frozen(np.concatenate([self.params, fills]))

    def _unary(self, function: Callable[..., Any]) -> Op:
        return unary(formula(function), self.metric.takes_params(function, 1), self.whole_rows)

    def no_finite_cost(self, row: int) -> ValueError:
        why = "raised, overflowed, or gave NaN or a negative number"
        return ValueError(f"row {row} of X has no finite cost: the metric's {self.metric.function_names} {why}")

    def centers(self, values: Floats) -> Centers:
        values = frozen(np.ascontiguousarray(values, self.dtype))
        if not self.sparse:
            return Centers(values, NOTHING, self.params)
        measure_norms.each(len(values), values.shape[1], values, norms := np.empty((NORM_PARTS, len(values))))
        return Centers(values, norms, self.params)

    def costs(self, table: Table, centers: Centers, labels: Indices) -> Floats:
        """The reference cost of each row to ``centers[label]``."""
        cycles = 10 + row_width(table) * self.feature_work / 8
        cost_rows.using(self.cost.of_row).each(table.n, cycles, table, centers, labels, out := np.empty(table.n))
        return out

    def total_cost(self, table: Table, centers: Centers, labels: Indices) -> float:
        """The sum of ``costs``, but for rounding."""
        if not (self.euclidean and isinstance(table, Dense)):
            return float(self.costs(table, centers, labels).sum())
        sums = np.empty(ceil_div(table.n, size := stride_for(cycles := 4 + table.d)))
        sum_squares(len(sums), workers_for(table.n * cycles), table, centers, labels, size, sums)
        return float(sums.sum())

    def distances(self, costs: Floats) -> Floats:
        """Turns reference costs, in place, into what ``transform`` gives."""
        costs_to_distances.using(self.to_output).each(len(costs), 10, self.params, costs)
        return costs

    def shifts(self, before: Floats, after: Floats) -> Floats:
        """The reference cost from each center to its successor, but for rounding."""
        if self.euclidean and after.size < _FEW_VALUES:
            return np.vecdot(gaps := after - before, gaps)
        params = self.params
        if d := len(self.fills):  # centers have no gaps
            params = frozen(np.concatenate([params[:d], np.full(d, np.nan, self.dtype)]))
        centers = Centers(frozen(np.ascontiguousarray(after, self.dtype)), NOTHING, params)
        return self.costs(dense(np.ascontiguousarray(before, self.dtype)), centers, np.arange(len(after), dtype="i4"))
