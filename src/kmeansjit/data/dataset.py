"""The one way from any input to a checked table in a metric's own space. Every fit and prediction takes it."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeansjit.compiler import Array, helper, kernel, simd
from kmeansjit.compiler.buffers import frozen
from kmeansjit.contracts import Floats, Indices, Metric
from kmeansjit.data.arrays import column_name, is_sparse
from kmeansjit.data.binding import as_indices, with_gaps_filled
from kmeansjit.data.categories import category_mask, coded
from kmeansjit.data.checks import LARGEST_VALUE, as_weights, check_values
from kmeansjit.data.table import CHUNK, Dense, Sparse, Table, dense, float_dtype, load_chunk, row_width, table_of

NO_DIRECTION = "it is all zeros, or for correlation all one value"
_BLOCK_VALUES = 1 << 17
"""A metric's own maps see this many at a time, so that their temporaries stay in cache."""
_LARGEST_CODE = 2**53 - 1
"""Past this, different integers can become the same float64."""
_NO_ROWS: Indices = np.empty(0, np.intp)


@helper
def _sum_squares(values: Array, start: int, stop: int, factor: float) -> float:
    total = simd.full(CHUNK, 0.0)
    for at in range(start, stop, CHUNK):
        chunk = simd.convert(load_chunk(values, at, stop - at), np.float64) * factor
        total = total + chunk * chunk
    return simd.sum_lanes(total)


@kernel
def inverse_lengths(i: int, worker: int, values: Array, starts: Array, out: Array) -> None:
    """``out[i]`` becomes 1 / |values[starts[i] : starts[i + 1]]|, or 0 for a row of zeros."""
    out[i] = 0.0
    for factor in (1.0, 2.0**600, 2.0**-600):  # the others serve rows whose squares leave float64's range
        square = _sum_squares(values, starts[i], starts[i + 1], factor)
        if 1e-280 < square < 1e300 or square != square:
            out[i] = factor / np.sqrt(square)
            break


def with_unit_rows(table: Table) -> Table:
    starts = table.starts if isinstance(table, Sparse) else frozen(np.arange(table.n + 1) * table.d)
    scales = np.empty(table.n)
    inverse_lengths.each(table.n, 30 + row_width(table) / 2, table.values.reshape(-1), starts, scales)
    return table._replace(scales=frozen(scales))


class Dataset(NamedTuple):
    """``dtype`` is that of outputs. ``omitted`` lists the rows with NaN, which have weight 0."""

    table: Table
    metric: Metric
    dtype: np.dtype[Any]
    omitted: Indices = _NO_ROWS
    first_row: int = 0


def outside_domain(metric: Metric, row: int, name: str = "X") -> ValueError:
    domain = (metric.encode.__doc__ or "").strip().partition("\n")[0] * (not isinstance(metric.encode, np.ufunc))
    function = getattr(metric.encode, "__name__", "encode")
    return ValueError(f"row {row} of {name} is outside the domain of the metric's {function!r}. {domain}".strip())


def no_direction(row: int) -> ValueError:
    return ValueError(f"row {row} of X has no direction: {NO_DIRECTION}; drop it")


def _check_codes(matrix: NDArray[Any], X: Any) -> None:
    """Floats that came as floats have lost nothing."""
    if matrix.itemsize < 8 or getattr(getattr(X, "dtype", None), "kind", None) == "f":
        return
    if np.fmax.reduce(matrix, None) > _LARGEST_CODE or np.fmin.reduce(matrix, None) < -_LARGEST_CODE:
        i, f = np.argwhere(np.abs(matrix, dtype=float) > _LARGEST_CODE)[0]
        advice = "number the categories from 0, as pandas.factorize does"
        raise ValueError(
            f"X has a code past 2**53 in {column_name(X, f)} (row {i}), which floats would merge; {advice}"
        )


def _stretches(matrix: Any) -> list[slice]:
    step = 1 + _BLOCK_VALUES // matrix.shape[1]
    return [slice(start, start + step) for start in range(0, len(matrix), step)]


def weighted_blocks(matrix: NDArray[Any], weights: Floats) -> Iterator[tuple[Floats, Floats]]:
    """The rows that have weight, in float64."""
    for stretch in _stretches(matrix):
        rows = matrix[stretch].astype(np.float64)
        if not len(weights):
            yield rows, np.ones(len(rows))
        elif (present := weights[stretch] > 0).any():
            yield rows[present], weights[stretch][present]


def fitted(metric: Metric, blocks: Iterable[tuple[Floats, Floats]]) -> Metric:
    if metric.fit is None or metric.params is not None:
        return metric
    return metric.with_params(metric.fit(blocks, *[category_mask(metric)] * metric.takes_categories))


def _encoded(
    matrix: NDArray[Any], metric: Metric, dtype: np.dtype[Any], omitted: Indices, first_row: int, gaps: Any
) -> NDArray[Any]:
    out = None
    for stretch in _stretches(matrix):
        rows = metric.encoded(matrix[stretch].astype(dtype, copy=False))
        if out is None:
            out = np.empty((len(matrix), rows.shape[1]), np.float32 if rows.dtype == np.float32 else np.float64)
        out[stretch] = rows
        if gaps is not None:
            if gaps.shape != out.shape:
                raise ValueError('nan_policy="mask" needs an encode that keeps each feature in its place')
            rows = np.where(gaps[stretch], 0, rows)
        if not float(np.abs(rows).max()) <= LARGEST_VALUE:
            invalid = stretch.start + np.flatnonzero(~(np.abs(rows, dtype=float) <= LARGEST_VALUE).all(axis=1))
            if len(outside := np.setdiff1d(invalid, omitted)):
                raise outside_domain(metric, first_row + int(outside[0]))
    assert out is not None
    return out


def without_direction(table: Table) -> NDArray[np.bool]:
    """Marks the rows that cannot be scaled to length 1. An empty sparse row is allowed, and a weightless one absent."""
    marks = np.isinf(table.scales) | ((table.scales == 0) & isinstance(table, Dense))
    return marks & (table.weights > 0) if len(table.weights) else marks


def _gaps(matrix: NDArray[Any], metric: Metric) -> NDArray[np.bool] | None:
    """Marks the NaN, if there are any."""
    if not metric.takes_gaps:
        known = "euclidean, standardized, manhattan and mixed"
        raise ValueError(f'nan_policy="mask" does not work with {metric!r}, only with {known}; use "omit"')
    if is_sparse(matrix):
        if np.isnan(matrix.data).any():
            raise TypeError('nan_policy="mask" needs dense X where there are gaps; pass X.toarray()')
    elif (gaps := np.isnan(matrix)).any():
        return gaps
    return None


def _check_features(gaps: NDArray[np.bool], weights: Floats, X: Any) -> None:
    lacking = np.ones(gaps.shape[1], bool)
    for stretch in slice(32), *_stretches(gaps):
        lacking &= (gaps[stretch][weights[stretch] > 0] if len(weights) else gaps[stretch]).all(axis=0)
        if not lacking.any():
            return
    raise ValueError(f"X has no value in {column_name(X, int(lacking.argmax()))}, in any row with weight; drop it")


def read(
    X: Any,
    metric: Metric,
    sample_weight: Any = None,
    omit: bool = False,
    check: bool = True,
    first_row: int = 0,
    dense_only: bool = False,
    allow_zeros: bool = False,
    mask: bool = False,
    fitting: bool = True,
) -> Dataset:
    """Messages count rows from ``first_row``. ``check=False`` leaves ``check_values`` to a caller who will see bad
    values anyway. ``dense_only`` says that the options need dense rows. ``allow_zeros`` lets rows have no direction.

    With ``mask``, rows keep their gaps, and only those with no value are omitted. Rows that are not for ``fitting``
    add no categories to the metric.
    """
    sparse_frames, as_stored = metric.takes_sparse and not dense_only, not (mask or metric.precomputed)
    matrix, metric = coded(X, metric, fitting, sparse_frames=sparse_frames, as_stored=as_stored)
    matrix = np.asarray(matrix) if metric.takes_categories and not is_sparse(matrix) else matrix
    table, omitted = table_of(matrix, as_weights(sample_weight, matrix.shape[0])), _NO_ROWS
    dtype, gaps = np.dtype(float_dtype(table)), _gaps(matrix, metric) if mask else None
    if metric.precomputed and not is_sparse(matrix):
        indices, metric = as_indices(matrix.astype(dtype, copy=False), metric, X, fitting, first_row)
        return Dataset(dense(indices, table.weights), metric, dtype, omitted, first_row)
    mapped = metric.encode is not None or metric.distance is not None or gaps is not None
    if gaps is not None:
        check_values(table, X, first_row=first_row, gaps=True)
        candidates = np.flatnonzero(gaps[:, 0] & gaps[:, -1] & gaps[:, table.d // 2])
        omitted = candidates[gaps[candidates].all(axis=1)]
        if fitting:
            _check_features(gaps, table.weights, X)
    elif check or omit or mapped or metric.unit_rows:
        omitted = check_values(table, X, omit, first_row)
    if len(omitted):
        weights = table.weights.copy() if len(table.weights) else np.ones(table.n)
        weights[omitted] = 0
        table = table._replace(weights=frozen(weights))
    if is_sparse(matrix) and not metric.takes_sparse:
        raise TypeError("sparse X works with the euclidean and cosine metrics only; pass X.toarray()")
    if getattr(metric.center, "compares_codes", False) and not is_sparse(matrix):
        _check_codes(matrix, X)
    if metric.fit is not None and metric.params is None:
        if len(table.weights) and not table.weights.any():
            raise ValueError("every row of X has NaN or weight 0")
        metric = fitted(metric, weighted_blocks(matrix, table.weights))
    if mapped:
        values = matrix.astype(dtype, copy=False) if metric.encode is None else matrix
        if metric.encode is not None:
            values = _encoded(matrix, metric, dtype, omitted, first_row, gaps)
        if gaps is not None:
            values, metric = with_gaps_filled(values, metric)
        table = dense(values, table.weights)
    if metric.unit_rows:
        table = with_unit_rows(table)
        if not allow_zeros and (refused := without_direction(table)).any():
            raise no_direction(first_row + int(refused.argmax()))
    return Dataset(table, metric, dtype, omitted, first_row)
