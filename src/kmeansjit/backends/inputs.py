"""Turns data as users hold it into a checked table, or an error that says what is wrong and where."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.contracts import Floats, Indices
from kmeansjit.engines.buffers import cut
from kmeansjit.engines.tables import NOTHING
from kmeansjit.kernels.table import Dense, Table, count_unfit

MOST_ROWS = 2**31 - 1
"""Labels and row numbers are int32."""
MOST_FEATURES = 2**24
"""Past this, a float32 sum has no digits left to bound."""
LARGEST_VALUE = 1e140
"""Squares of larger numbers, summed over rows and features, could overflow float64."""


def is_sparse(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(X))


def _column(X: Any, f: int) -> str:
    return f"column {names[f]!r}" if (names := feature_names(X)) else f"column {f}"


def _first_non_number(array: NDArray[Any], source: Any, name: str) -> str:
    for place, value in np.ndenumerate(array):
        try:
            float(value if not isinstance(value, str | bytes) else None)  # type: ignore[arg-type]
        except TypeError, ValueError:
            where = f"{_column(source, place[1])} (row {place[0]})" if len(place) == 2 else f"position {place}"
            return f"{name} has {str(value)[:40]!r} in {where}, which is not a number"
    return f"{name} has dtype {array.dtype}, which is not numeric"


def numbers(data: Any, name: str, source: Any = None) -> NDArray[Any]:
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
        raise type(error)(f"{_first_non_number(array, source, name)}; encode or drop it ({error})") from None


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        advice = " Reshape your data: X.reshape(-1, 1) is one feature, X.reshape(1, -1) one row." * (len(shape) == 1)
        raise ValueError(f"X must be 2D, rows by features, but is {len(shape)}D with shape {shape}.{advice}")
    if 0 in shape:
        empty = "feature(s)" if shape[0] else "sample(s)"
        raise ValueError(f"X is empty: it has 0 {empty} (shape={shape}) while a minimum of 1 is required.")
    if shape[0] > MOST_ROWS:
        raise ValueError(f"X has {shape[0]} rows; at most {MOST_ROWS} fit in one block")
    if shape[1] > MOST_FEATURES:
        raise ValueError(f"X has {shape[1]} features; the limit is {MOST_FEATURES}")


def checked_centers(centers: Any, d: int) -> Floats:
    """A copy in float64."""
    copy = np.array(centers, np.float64, order="C")
    if copy.ndim != 2 or copy.shape[1] != d or not len(copy):
        raise ValueError(f"centers have shape {copy.shape}, but X has {d} features")
    if not np.abs(copy).max() <= LARGEST_VALUE:
        raise ValueError(f"a center has NaN, infinity or a value past {LARGEST_VALUE:g}")
    return copy


def _canonical_csr(X: Any) -> Any:
    """A new matrix object, so that the user's is never touched, with indices proven to be in range."""
    check_shape(X.shape)
    X = X.tocsr()
    X = type(X)((np.ascontiguousarray(numbers(X.data, "X")), X.indices, X.indptr), shape=X.shape)
    X.check_format(full_check=True)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    X.indices, X.indptr = np.ascontiguousarray(X.indices), np.ascontiguousarray(X.indptr)
    return X


def _frame(X: Any) -> Any:
    """A narwhals view of any library's DataFrame, or None."""
    if isinstance(X, np.ndarray | list) or not hasattr(X, "columns"):
        return None
    import narwhals.stable.v2 as nw  # takes a tenth of a second, which arrays are spared

    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def feature_names(X: Any) -> tuple[str, ...] | None:
    """As in scikit-learn, columns have names only if all are strings."""
    names = None if isinstance(X, np.ndarray) else getattr(X, "columns", None)
    names = X.column_names if hasattr(type(X), "column_names") else names  # Arrow's columns are its data
    return tuple(names) if names is not None and all(isinstance(name, str) for name in names) else None


def _frame_values(frame: Any) -> Any:
    """Missing values become NaN."""
    import narwhals.stable.v2 as nw

    schema = frame.schema
    for name, dtype in schema.items():
        if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown)):
            raise ValueError(f"X has {dtype.base_type().__name__} values in column {name!r}; encode or drop it")
    values = frame.to_numpy()
    if values.dtype == object and not any(dtype in (nw.Object, nw.Unknown) for dtype in schema.values()):
        return np.column_stack([column.cast(nw.Float64).to_numpy() for column in frame.iter_columns()])
    return values


def as_matrix(X: Any) -> Any:
    """A C-contiguous numeric array, or a canonical CSR matrix. Its values are not yet checked."""
    if is_sparse(X):
        return _canonical_csr(X)
    if isinstance(X, np.ndarray):  # before anything is copied
        check_shape(X.shape)
    array = numbers(X if (frame := _frame(X)) is None or 0 in frame.shape else _frame_values(frame), "X", X)
    check_shape(array.shape)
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


def unfit_values(table: Table) -> Iterator[tuple[Indices, Indices, Floats]]:
    """Rows, features and values of NaN, infinities and numbers too large to square, a stretch at a time."""
    values = table.values.reshape(-1)
    if values.dtype.kind in "biu":
        return
    n_parts, n_workers, size = cut(len(values), 0.25)
    unfit = np.empty(n_parts, bool)
    count_unfit(n_parts, n_workers, values, size, LARGEST_VALUE, unfit)
    for part in unfit.nonzero()[0].tolist():
        stretch = values[part * size : (part + 1) * size].view(f"f{values.itemsize}")
        offsets = np.flatnonzero(~(np.abs(stretch) <= min(LARGEST_VALUE, float(np.finfo(stretch.dtype).max))))
        at = part * size + offsets
        if isinstance(table, Dense):
            yield *np.divmod(at, table.d), stretch[offsets]
        else:
            yield np.searchsorted(table.starts, at, "right") - 1, table.indices[at], stretch[offsets]


def check_values(table: Table, X: Any, omit: bool = False, first_row: int = 0) -> Indices:
    """Refuse unfit values, except that with ``omit`` the rows with NaN are returned. ``X`` supplies column names."""
    omitted: list[Indices] = [np.empty(0, np.intp)]
    for rows, features, values in unfit_values(table):
        if len(refused := np.flatnonzero(~(np.isnan(values) & omit))):
            value, where = (
                values[refused[0]],
                f"in {_column(X, features[refused[0]])} (row {first_row + rows[refused[0]]})",
            )
            if np.isfinite(value):
                raise ValueError(f"X has {value:g} {where}; past {LARGEST_VALUE:g} squares overflow, so rescale it")
            if np.isnan(value):
                raise ValueError(f'X has NaN {where}; impute it, or pass nan_policy="omit" to skip such rows')
            raise ValueError(f"X has infinity {where}; drop or replace such values")
        omitted.append(rows)
    return np.unique(np.concatenate(omitted)) if len(omitted) > 1 else omitted[0]
