"""Refuses bad shapes, weights and values, with an error that says what is wrong and where."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kmeansjit.compiler import Array, kernel, simd, stride_for, workers_for
from kmeansjit.compiler.buffers import ceil_div, sealed
from kmeansjit.contracts import Floats, Indices
from kmeansjit.data.arrays import column_name, numbers
from kmeansjit.data.table import CHUNK, NOTHING, Dense, Table, dense, load_chunk, widened

LARGEST_VALUE = 1e140
"""Squares of larger numbers, summed over rows and features, could overflow float64."""
_FEW_VALUES = 50_000
"""NumPy checks so many before threads have started."""


class MissingValueError(ValueError):
    """X has NaN. Callers that take ``nan_policy`` add that to the advice."""


def checked_centers(centers: Any, d: int) -> Floats:
    """Check centers for their shape and their values.

    Parameters
    ----------
    centers : array-like of shape (k, d)
        From a user or a plugin.
    d : int
        The number of features.

    Returns
    -------
    ndarray
        A copy in float64.

    Examples
    --------
    >>> from kmeansjit import porting
    >>> porting.checked_centers([[1, 2]], 2).tolist()
    [[1.0, 2.0]]
    """
    return _checked(np.array(centers, np.float64, order="C"), d)


def sealed_centers(centers: Any, d: int) -> Floats:
    """Checked, in float64 and read-only. They are copied, unless they are like that already and own their memory."""
    kept = type(centers) is np.ndarray and centers.flags.owndata and not centers.flags.writeable
    return _checked(sealed(np.array(centers, np.float64, order="C", copy=None if kept else True)), d)


def _checked(own: Floats, d: int) -> Floats:
    if own.ndim != 2 or own.shape[1] != d or not len(own):
        raise ValueError(f"centers have shape {own.shape}, but X has {d} features")
    if own.size < _FEW_VALUES:
        valid = bool(-LARGEST_VALUE <= own.min() <= own.max() <= LARGEST_VALUE)
    else:
        valid = next(invalid_values(dense(own)), None) is None
    if not valid:
        raise ValueError(f"a center has NaN, infinity or a value past {LARGEST_VALUE:g}")
    return own


def as_weights(sample_weight: Any, n: int) -> Floats:
    """Check a ``sample_weight``.

    Parameters
    ----------
    sample_weight : array-like, float or None
        As the user gave it.
    n : int
        The number of rows.

    Returns
    -------
    ndarray
        In float64, and empty if every row counts once.

    Examples
    --------
    >>> from kmeansjit import porting
    >>> porting.as_weights([2, 0], 2).tolist(), porting.as_weights([1, 1], 2).tolist()
    ([2.0, 0.0], [])
    """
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


@kernel
def find_invalid(part: int, worker: int, values: Array, part_size: int, gaps: bool, invalid: Array) -> None:
    """``invalid[part]`` becomes nonzero if one of the flat ``values`` is too large, or NaN without ``gaps``."""
    stop, fit = min((part + 1) * part_size, len(values)), (1 << CHUNK) - 1
    for at in range(part * part_size, stop, CHUNK):
        sizes = simd.magnitude(simd.convert(load_chunk(values, at, stop - at), np.float64))
        fit &= ~simd.bits(sizes > LARGEST_VALUE) if gaps else simd.bits(sizes <= LARGEST_VALUE)
    invalid[part] = fit != (1 << CHUNK) - 1


def invalid_values(table: Table, gaps: bool = False) -> Iterator[tuple[Indices, Indices, Floats]]:
    """Rows, features and values of NaN, infinities and numbers too large to square, a stretch at a time."""
    values = table.values.reshape(-1)
    if values.dtype.kind in "biu":
        return
    if len(values) < _FEW_VALUES // 8 and float(np.abs(widened(values)).max(initial=0)) <= LARGEST_VALUE:
        return
    invalid = np.empty(ceil_div(len(values), size := stride_for(0.25)), bool)
    find_invalid(len(invalid), workers_for(len(values) / 4), values, size, gaps, invalid)
    for part in invalid.nonzero()[0].tolist():
        stretch = widened(values[part * size : (part + 1) * size])
        offsets = np.flatnonzero(~(np.abs(stretch) <= min(LARGEST_VALUE, float(np.finfo(stretch.dtype).max))))
        at = part * size + offsets
        if isinstance(table, Dense):
            yield *np.divmod(at, table.d), stretch[offsets]
        else:
            yield np.searchsorted(table.starts, at, "right") - 1, table.indices[at], stretch[offsets]


def check_values(table: Table, X: Any, omit: bool = False, first_row: int = 0, gaps: bool = False) -> Indices:
    """Refuse invalid values, except that with ``omit`` the rows with NaN are returned. ``X`` supplies column names.

    With ``gaps``, NaN is valid.
    """
    omitted: list[Indices] = [np.empty(0, np.intp)]
    for rows, features, values in invalid_values(table, gaps):
        if len(refused := np.flatnonzero(~(np.isnan(values) & (omit or gaps)))):
            value, at = values[refused[0]], refused[0]
            where = f"in {column_name(X, features[at])} (row {first_row + rows[at]})"
            if np.isfinite(value):
                raise ValueError(f"X has {value:g} {where}; past {LARGEST_VALUE:g} squares overflow, so rescale it")
            if np.isnan(value):
                raise MissingValueError(f"X has NaN {where}, or a masked or missing value; impute it, or drop the row")
            raise ValueError(f"X has infinity {where}; drop or replace such values")
        omitted.append(rows)
    return np.unique(np.concatenate(omitted)) if len(omitted) > 1 else omitted[0]
