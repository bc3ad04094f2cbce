"""Turns data as users hold it into a checked table, or an error that says what is wrong and where."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.contracts import Floats, Metric
from kmeansjit.engines.buffers import cut
from kmeansjit.engines.tables import NOTHING, table_of, with_unit_rows
from kmeansjit.kernels.table import Dense, Table, count_unfit

MOST_ROWS = 2**31 - 1
"""Labels and row numbers are int32."""
LARGEST_VALUE = 1e140
"""Squares of larger numbers, summed over rows and features, could overflow float64."""


def is_sparse(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(X))


def _column(X: Any, f: int) -> str:
    return f"column {list(X.columns)[f]!r}" if hasattr(X, "columns") else f"column {f}"


def _first_non_number(array: NDArray[Any], source: Any, name: str) -> str:
    for place, value in np.ndenumerate(array):
        try:
            float(value if not isinstance(value, str | bytes) else None)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            where = f"{_column(source, place[1])} (row {place[0]})" if len(place) == 2 else f"position {place}"
            return f"{name} has {str(value)[:40]!r} in {where}, which is not a number"
    return f"{name} has dtype {array.dtype}, which is not numeric"


def numbers(data: Any, name: str) -> NDArray[Any]:
    """An array of bools, integers or floats of at most 64 bits, in native byte order."""
    if np.ma.is_masked(data):
        raise ValueError(f"{name} has masked values; fill them or drop their rows")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} is ragged: its rows must all have the same length") from error
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {array.dtype}")
    if array.dtype.kind in "biuf" and array.itemsize <= 8:
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    if array.dtype.kind not in "fO":
        raise ValueError(f"{name} has dtype {array.dtype}, which holds text or dates, not numbers; encode or drop them")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{_first_non_number(array, data, name)}; encode or drop it ({error})") from None


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        advice = " Reshape your data: X.reshape(-1, 1) is one feature, X.reshape(1, -1) one row." * (len(shape) == 1)
        raise ValueError(f"X must be 2D, rows by features, but is {len(shape)}D with shape {shape}.{advice}")
    if 0 in shape:
        empty = "feature(s)" if shape[0] else "sample(s)"
        raise ValueError(f"X is empty: it has 0 {empty} (shape={shape}) while a minimum of 1 is required.")
    if shape[0] > MOST_ROWS:
        raise ValueError(f"X has {shape[0]} rows; at most {MOST_ROWS} fit in one block")


def _canonical_csr(X: Any) -> Any:
    """A new matrix object, so that the user's is never touched, with indices proven to be in range."""
    _check_shape(X.shape)
    X = X.tocsr()
    X = type(X)((np.ascontiguousarray(numbers(X.data, "X")), X.indices, X.indptr), shape=X.shape)
    X.check_format(full_check=True)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    X.indices, X.indptr = np.ascontiguousarray(X.indices), np.ascontiguousarray(X.indptr)
    return X


def as_matrix(X: Any) -> Any:
    """A C-contiguous numeric array, or a canonical CSR matrix. Its values are not yet checked."""
    if is_sparse(X):
        return _canonical_csr(X)
    array = numbers(X, "X")
    _check_shape(array.shape)
    return array if array.flags.carray or (array.flags.c_contiguous and array.flags.aligned) else array.copy()


def as_weights(sample_weight: Any, n: int) -> Floats:
    """Empty if every row counts once."""
    if sample_weight is None:
        return NOTHING
    weights = numbers(sample_weight, "sample_weight").astype(np.float64)
    weights = np.full(n, weights) if weights.ndim == 0 else weights
    if weights.shape != (n,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n} rows; give one weight for each")
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights < LARGEST_VALUE)))):
        raise ValueError(f"sample_weight is {weights[bad[0]]} in row {bad[0]}; weights must be finite and non-negative")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row; at least one weight must be non-zero")
    return NOTHING if (weights == 1).all() else weights


def check_values(table: Table, X: Any) -> None:
    """Refuse NaN, infinities and numbers too large to square. ``X`` supplies column names."""
    values = table.values.reshape(-1)
    if values.dtype.kind in "biu":
        return
    n_parts, n_workers, size = cut(len(values), 0.25)
    unfit = np.empty(n_parts, bool)
    count_unfit(n_parts, n_workers, values, size, LARGEST_VALUE, unfit)
    if not np.count_nonzero(unfit):
        return
    start = int(unfit.argmax()) * size
    part = values[start : start + size].view(f"f{values.itemsize}").astype(float)
    offset = int((np.abs(part) <= LARGEST_VALUE).argmin())
    value, at = part[offset], start + offset
    if isinstance(table, Dense):
        row, f = divmod(at, table.d)
    else:
        row, f = int(np.searchsorted(table.starts, at, "right")) - 1, table.indices[at]
    where = f"in {_column(X, f)} (row {row})"
    if np.isfinite(value):
        raise ValueError(f"X has {value:g} {where}; past {LARGEST_VALUE:g} squares overflow, so rescale the data")
    raise ValueError(f"X has {'NaN' if np.isnan(value) else 'infinity'} {where}; drop or impute such values")


def as_table(X: Any, metric: Metric, sample_weight: Any = None, check: bool = True) -> Table:
    """``check=False`` leaves ``check_values`` to a caller who will see bad values anyway."""
    matrix = as_matrix(X)
    table = table_of(matrix, as_weights(sample_weight, matrix.shape[0]))
    if check or metric.unit_rows:
        check_values(table, X)
    if not metric.unit_rows:
        return table
    table = with_unit_rows(table)
    aimless = np.isinf(table.scales) | ((table.scales == 0) & isinstance(table, Dense))
    if len(table.weights):  # a weightless row is absent, so it may be anything
        aimless &= table.weights > 0
    if aimless.any():
        raise ValueError(f"row {aimless.argmax()} of X is all zeros, so it has no direction for cosine; drop it")
    return table
