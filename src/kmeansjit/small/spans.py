"""Lays many problems out as the compiled loop reads them: one table, and a span of it for each."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kmeansjit.contracts import Floats, Indices, Metric
from kmeansjit.data.dataset import read
from kmeansjit.data.problems import Problems
from kmeansjit.data.subsets import subset
from kmeansjit.data.table import Dense, as_floats, dense


class Spanned(NamedTuple):
    """``spans`` are those of a ``Batch``. If ``present`` is not None, ``table`` has only those rows of ``whole``.

    Those that are left out have weight 0, or are ``omitted`` for their NaN.
    """

    table: Dense
    spans: Indices
    whole: Dense
    present: Indices | None = None
    omitted: Indices = np.empty(0, np.intp)


def spans_of(bounds: Indices, d: int) -> Indices:
    """For problems whose rows lie one after another."""
    sizes = np.diff(bounds)
    return np.column_stack([np.arange(len(sizes)), bounds[:-1], bounds[:-1] * d, np.full(len(sizes), d), sizes])


def _in_place(problems: Problems) -> Spanned | None:
    """A stack of floats whose features are adjacent needs no copy."""
    values = problems.values
    if values.ndim != 3 or values.dtype not in (np.float32, np.float64) or not values.flags.aligned:
        return None
    (b, n, d), (apart, stride, step) = values.shape, np.array(values.strides) // values.itemsize
    if min(apart, stride) < 0 or (d > 1 and step != 1):
        return None
    spans = spans_of(problems.grouping.bounds, d)
    spans[:, 2], spans[:, 3] = np.arange(b) * apart, stride
    flat = as_strided(values, (1, (b - 1) * apart + (n - 1) * stride + d), (0, values.itemsize))
    return Spanned(table := dense(flat)._replace(n=b * n, d=d), spans, table)


def spanned(problems: Problems, metric: Metric, weights: Floats, omit: bool) -> Spanned:
    """The metric's params must be known. The loop itself finds bad values in rows that need no mapping."""
    plain = (
        metric.encode is None
        and not metric.unit_rows
        and not omit
        and not getattr(metric.center, "compares_codes", False)
    )
    if plain and not len(weights) and (found := _in_place(problems)):
        return found
    matrix = problems.values.reshape(-1, problems.values.shape[-1])
    dataset = read(matrix, metric, weights if len(weights) else None, omit, check=not plain)
    table, bounds = as_floats(dataset.table), problems.grouping.bounds
    if table.weights.all():
        return Spanned(table, spans_of(bounds, table.d), table)
    present = np.flatnonzero(table.weights)
    spans = spans_of(present.searchsorted(bounds), table.d)
    return Spanned(as_floats(subset(table, present)), spans, table, present, dataset.omitted)
