"""A metric in compiled form, for one kind of table."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from kmeansjit.contracts import Floats, Indices, Metric
from kmeansjit.engines.buffers import cut, frozen
from kmeansjit.engines.tables import NOTHING, dense, row_width
from kmeansjit.kernels.jit import Op, formula
from kmeansjit.kernels.margins import SQUARED_SPACING, measure_drift, term_spacing
from kmeansjit.kernels.reference import SQUARED, Cost, cost_rows, squared_sparse, term_cost, term_step
from kmeansjit.kernels.scorers import FLOATS, SPARSE, Panels, Scorer, term_scorer
from kmeansjit.kernels.table import Centers, Sparse, Table, prefetch_dense, prefetch_sparse

_FEW_VALUES = 8192
"""NumPy is done with this many before a kernel has started."""


def _root(cost: float) -> float:
    return math.sqrt(cost)


def _half(cost: Any) -> Any:
    return cost / np.float32(2)


def _same(cost: float) -> float:
    return cost


_own_formula: Callable[[Callable[[float], float]], Op] = cache(formula)
_term_spacing = cache(term_spacing)


class _Term(NamedTuple):
    cost: Cost
    scorer: Scorer


@cache
def _compiled_term(term: Op, fold: str, takes_params: bool) -> _Term:
    step = term_step(term, fold, takes_params)
    return _Term(term_cost(step), term_scorer(step))


class Measure:
    """The ops that compute a metric's reference cost. ``cost_scale`` turns that into the cost that users see."""

    def __init__(self, metric: Metric, table: Table) -> None:
        self.sparse, self.euclidean = isinstance(table, Sparse), metric.term is None
        self.output_dtype = np.dtype(np.float32 if table.values.dtype == np.float32 else np.float64)
        self.prefetch = prefetch_sparse if self.sparse else prefetch_dense
        self.cost_scale = 0.5 if metric.unit_rows else 1.0
        self.params: Any = NOTHING
        self.dtype: np.dtype[Any]
        self.to_distance: Op | None
        if metric.term is None:
            self.dtype, self.cost, self.to_distance = np.dtype(np.float64), SQUARED, _own_formula(_root)
            self.to_output = _own_formula(_half if metric.unit_rows else _root)
            self.scorer, self.spacing = SPARSE if self.sparse else FLOATS, SQUARED_SPACING
        elif self.sparse:
            raise TypeError("sparse X works with the euclidean and cosine metrics only; pass X.toarray()")
        else:
            self.dtype = self.output_dtype
            self.cost, self.scorer = _compiled_term(formula(metric.term), metric.fold, metric.params is not None)
            self.to_distance = None if metric.to_distance is None else formula(metric.to_distance)
            self.to_output = self.to_distance or _own_formula(_same)
            self.spacing = _term_spacing(self.to_output)
            self.params = self._params(metric.params, table.d)
        self.row_cost = squared_sparse if self.sparse else self.cost.of_row

    def _params(self, given: Any, d: int) -> Any:
        params = np.asarray(0 if given is None else given, self.dtype)
        if params.shape not in {(), (d,)}:
            raise ValueError(f"the metric's params have shape {params.shape}; give one number, or one for each of {d}")
        return frozen(np.full(d, params))

    def centers(self, values: Floats) -> Centers:
        values = frozen(np.ascontiguousarray(values, self.dtype))
        return Centers(values, frozen(np.einsum("ij,ij->i", values, values)) if self.sparse else NOTHING, self.params)

    def costs(self, table: Table, centers: Centers, labels: Indices) -> Floats:
        """The reference cost of each row to ``centers[label]``."""
        cost = self.row_cost if isinstance(table, Sparse) else self.cost.of_row
        out, (n_parts, n_workers, size) = np.empty(table.n), cut(table.n, 10 + row_width(table))
        cost_rows.using(cost)(n_parts, n_workers, table, centers, labels, size, out)
        return out

    def shifts(self, before: Floats, after: Floats) -> Floats:
        """The reference cost from each center to its successor, but for rounding."""
        if self.euclidean and after.size < _FEW_VALUES:
            return np.vecdot(gaps := after - before, gaps)
        centers = Centers(frozen(np.ascontiguousarray(after, self.dtype)), NOTHING, self.params)
        return self.costs(dense(np.ascontiguousarray(before, self.dtype)), centers, np.arange(len(after), dtype="i4"))

    def drift(self, before: Floats, after: Floats, panels: Panels, out: Any) -> None:
        """``out[j]`` becomes at least the distance that center ``j`` moved, in the panels' frame."""
        factor = panels.frame.scale * (1 + panels.rounding)
        measure_drift.using(self.to_distance)(1, 1, self.shifts(before, after), factor, out)
