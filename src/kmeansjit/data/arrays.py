"""Turns data as users hold it into a NumPy array or a CSR matrix."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.compiler import Array, kernel
from kmeansjit.compiler.buffers import ceil_div, frozen
from kmeansjit.data.files import opened
from kmeansjit.data.frames import (
    TEXT_ADVICE,
    as_frame,
    dense_values,
    feature_names,
    is_plain,
    pandas_dtypes,
    sparse_columns,
)
from kmeansjit.data.table import is_bfloat16

MOST_ROWS = 2**31 - 1
"""Labels and row numbers are int32."""
MOST_FEATURES = 2**24
"""Past this, a float32 sum has no digits left to bound."""
_FEW_VALUES, _BLOCK_ROWS, _BLOCK_COLUMNS = 200_000, 128, 32
_USUAL = np.dtype(np.float64), np.dtype(np.float32)
_FOREIGN_DTYPE = 2
"""NumPy's mark for a dtype that another library defines."""


def is_sparse(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(X))


def column_name(X: Any, f: int) -> str:
    return f"column {names[f]!r}" if (names := feature_names(X)) else f"column {f}"


def _first_non_number(array: NDArray[Any], source: Any, name: str) -> str:
    for place, value in np.ndenumerate(array):
        try:
            float(value if not isinstance(value, str | bytes) else None)  # type: ignore[arg-type]
        except TypeError, ValueError:
            where = f"{column_name(source, place[1])} (row {place[0]})" if len(place) == 2 else f"position {place}"
            return f"{name} has {str(value)[:40]!r} in {where}, which is not a number"
    return f"{name} has dtype {array.dtype}, which is not numeric"


def _has_masked_rows(rows: Any) -> bool:
    return any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, rows)))


def stacked(rows: Any, name: str) -> NDArray[Any]:
    """A list of numbers, or of rows."""
    try:
        return np.ma.asarray(rows) if _has_masked_rows(rows) else np.asarray(rows)
    except ValueError as error:
        sizes = [len(row) if hasattr(row, "__len__") else 0 for row in rows]
        if odd := [i for i, size in enumerate(sizes) if size != sizes[0]]:
            raise ValueError(
                f"{name} is ragged: row {odd[0]} has {sizes[odd[0]]} values, and row 0 {sizes[0]}"
            ) from None
        raise ValueError(f"{name} is ragged: each of its rows must be a flat list of numbers") from error


def numbers(data: Any, name: str, source: Any = None) -> NDArray[Any]:
    """An array of bools, integers or floats of at most 64 bits, in native byte order. Masked values become NaN."""
    if type(data) is np.ndarray and data.dtype in _USUAL:
        return data
    array = stacked(data, name) if isinstance(data, list | tuple) else np.asanyarray(data)
    if array.dtype == object and array.ndim == 1 and any(map(np.ndim, array[:8])):  # a column of arrays
        array = stacked(array.tolist(), name)
    if np.ma.is_masked(array):
        return np.where(np.ma.getmask(array), np.nan, numbers(np.ma.filled(array, 0), name, source))
    array = np.asarray(array)
    if array.dtype.isbuiltin == _FOREIGN_DTYPE and np.can_cast(array.dtype, np.float32):  # such as bfloat16
        return array.astype(np.float32)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {array.dtype}")
    if array.dtype.kind in "biuf" and array.itemsize <= 8:
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    if array.dtype.kind not in "fO":
        raise ValueError(f"{name} has dtype {array.dtype}, which holds text or dates, not numbers; {TEXT_ADVICE}")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{_first_non_number(array, source, name)}; {TEXT_ADVICE} ({error})") from None


def stored_numbers(data: Any, source: Any = None) -> NDArray[Any]:
    """The same for X, except that bfloat16 stays as it is, for kernels to read."""
    return data if type(data) in {np.ndarray, np.memmap} and is_bfloat16(data.dtype) else numbers(data, "X", source)


def check_shape(shape: tuple[int, ...]) -> None:
    """Refuse a shape that ``X`` may not have.

    Parameters
    ----------
    shape : tuple of int
        It must be 2D, not empty, and within the limits.

    Examples
    --------
    >>> from kmeansjit import porting
    >>> porting.check_shape((2, 3, 4))
    Traceback (most recent call last):
    ValueError: X must be 2D, rows by features, but is 3D with shape (2, 3, 4).
    """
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


@kernel
def _find_disorder(i: int, worker: int, indices: Array, starts: Array, d: int, found: Array) -> None:
    """``found[0]`` is set unless row ``i`` lies within ``indices``, and its own rise from 0 to below ``d``."""
    last, sound = -1, 0 <= starts[i] <= starts[i + 1] <= len(indices)
    for s in range(starts[i], starts[i + 1] if sound else starts[i]):
        last, sound = indices[s], sound & (indices[s] > last)
    if not (sound and last < d):
        found[0] = True


def _is_canonical(X: Any) -> bool:
    """Of a CSR matrix. SciPy's own flag can be stale, and its check takes longer than labeling a few hundred rows."""
    (n, d), values, indices, starts = X.shape, X.data, X.indices, X.indptr
    if not (
        starts.shape == (n + 1,)
        and starts.item(0) == 0
        and values.shape == indices.shape == (starts.item(n),)
        and indices.dtype == starts.dtype in (np.int32, np.int64)
        and all(part.flags.c_contiguous and part.flags.aligned for part in (values, indices, starts))
        and numbers(values, "X") is values
    ):
        return False
    _find_disorder.each(n, 10 + len(indices) / n, frozen(indices), frozen(starts), int(d), found := np.zeros(1, bool))
    return not found.item(0)


def _canonical_csr(X: Any) -> Any:
    """With indices proven to be in range. Mending makes a new matrix object, so that the user's is never touched."""
    check_shape(X.shape)
    if _is_canonical(X := X.tocsr()):
        return X
    X = type(X)((np.ascontiguousarray(numbers(X.data, "X")), X.indices, X.indptr), shape=X.shape)
    X.check_format(full_check=True)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    X.indices, X.indptr = np.ascontiguousarray(X.indices), np.ascontiguousarray(X.indptr)
    return X


def _sparse_frame(X: Any, sparse: Any) -> Any:
    """``sparse`` marks the columns that pandas stores so."""
    import scipy.sparse

    matrix = X.iloc[:, sparse].sparse.to_coo()
    if sparse.all():
        return matrix
    both = scipy.sparse.hstack([matrix, scipy.sparse.coo_array(as_matrix(X.iloc[:, ~sparse]))], format="csc")
    return both[:, np.argsort(~sparse, kind="stable").argsort()]


@kernel
def _transpose(part: int, worker: int, columns: Array, rows: Array) -> None:
    for first in range(0, len(columns), _BLOCK_COLUMNS):
        for i in range(part * _BLOCK_ROWS, min((part + 1) * _BLOCK_ROWS, len(rows))):
            for f in range(first, min(first + _BLOCK_COLUMNS, len(columns))):
                rows[i, f] = columns[f, i]


def _by_rows(array: NDArray[Any]) -> NDArray[Any]:
    """A copy. A large one that was stored by columns, as DataFrames are, is made by all threads."""
    if array.size < _FEW_VALUES or not (array.flags.f_contiguous and array.flags.aligned):
        return array.copy()
    (n, d), word, rows = array.shape, f"u{array.itemsize}", np.empty(array.shape, array.dtype)
    _transpose.each(ceil_div(n, _BLOCK_ROWS), 2 * _BLOCK_ROWS * d, frozen(array.T.view(word)), rows.view(word))
    return rows


def as_matrix(X: Any, sparse_frames: bool = True, as_stored: bool = False) -> Any:
    """Turn data as users hold it into a matrix. Its values are not yet checked.

    Parameters
    ----------
    X : array-like, DataFrame, sparse matrix or path
        The rows.
    sparse_frames : bool, default True
        Whether a DataFrame of mostly sparse columns may become a sparse matrix.
    as_stored : bool, default False
        Whether bfloat16 stays as it is, instead of becoming float32.

    Returns
    -------
    ndarray or sparse matrix
        C-contiguous and numeric, or in canonical CSR form.

    Examples
    --------
    >>> from kmeansjit import porting
    >>> porting.as_matrix([[1, 2.5]])
    array([[1. , 2.5]])
    """
    if isinstance(values := opened(X), np.ndarray):
        if values.dtype != object:  # before anything is copied
            check_shape(values.shape)
    elif is_sparse(X):
        return _canonical_csr(X)
    elif hasattr(type(X), "to_scipy_sparse"):  # the sparse package's arrays
        return _canonical_csr(X.to_scipy_sparse())
    elif is_plain(dtypes := pandas_dtypes(X)):
        values = X.to_numpy()
    elif sparse_frames and (sparse := sparse_columns(dtypes)) is not None:
        return _canonical_csr(_sparse_frame(X, sparse))
    elif (frame := as_frame(X)) is not None and 0 not in frame.shape:
        values = dense_values(frame)
    array = np.asarray(stored_numbers(values, X)) if as_stored else numbers(values, "X", X)
    check_shape(array.shape)
    return array if array.flags.carray or (array.flags.c_contiguous and array.flags.aligned) else _by_rows(array)
