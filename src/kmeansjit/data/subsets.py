"""Picks rows of a table, copies them out, and joins tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.compiler import Array, helper, kernel, overloaded, simd
from kmeansjit.compiler.buffers import ceil_div, frozen
from kmeansjit.contracts import Floats, Indices
from kmeansjit.data.table import CHUNK, Dense, Sparse, Table, dense, row_chunk, scale_of, stored_values, widened

_MOVED_WORDS, _AHEAD = 4096, 24
_FEW_PLACES = 50_000
"""NumPy moves this many values in about 0.1 ms, with nothing to compile."""


@helper
def _copy_dense(table: Dense, i: int, out: Array, at: int) -> None:
    for f in range(0, table.d, CHUNK):
        simd.store_first(out, at + f, table.d - f, row_chunk(table, i, f))


@helper
def _copy_sparse(table: Sparse, i: int, out: Array, at: int) -> None:
    for f in range(table.d):
        simd.write(out, at + f, 0.0)
    for s in range(table.starts[i], table.starts[i + 1]):
        simd.write(out, at + table.indices[s], simd.read(table.values, s) * scale_of(table, i))


copy_row = overloaded(_copy_dense, Sparse, _copy_sparse)


@kernel
def copy_rows(p: int, worker: int, table: Table, picks: Array, out: Array) -> None:
    """``out[p]`` becomes row ``picks[p]``."""
    copy_row(table, picks[p], out, p * table.d)


def without_empty_columns(table: Sparse) -> Sparse:
    if table.d > 8 * len(table.indices):
        used, indices = np.unique(table.indices, return_inverse=True)
        return table._replace(indices=frozen(indices.astype(table.indices.dtype)), d=max(len(used), 1))
    places = np.zeros(table.d, table.indices.dtype)
    places[table.indices] = 1
    n_used = int(places.cumsum(out=places)[-1])
    return table._replace(indices=frozen(gathered(places - 1, table.indices)), d=max(n_used, 1))


def row_indices(indices: Any, n: int) -> Indices:
    """Check a plugin's indices of rows, because kernels trust them.

    Parameters
    ----------
    indices : array-like of int
        Of any shape.
    n : int
        The number of rows.

    Returns
    -------
    ndarray
        Flat.

    Examples
    --------
    >>> from kmeansjit import porting
    >>> porting.row_indices([0, 3], 3)
    Traceback (most recent call last):
    IndexError: row indices must be integers from 0 to 2
    """
    indices = np.asarray(indices).reshape(-1)
    if len(indices) and not (indices.dtype.kind in "iu" and 0 <= indices.min() <= indices.max() < n):
        raise IndexError(f"row indices must be integers from 0 to {n - 1}")
    return indices


def take(table: Table, indices: Indices) -> Floats:
    """Rows as the reference sees them. ``indices`` must be in range."""
    if isinstance(table, Dense) and len(indices) * table.d < _FEW_PLACES:
        picks = np.asarray(indices, np.intp)
        rows = widened(table.values.take(picks, axis=0)).astype(float, copy=False)
        return rows * table.scales.take(picks)[:, None] if len(table.scales) else rows
    out = np.empty((len(indices), table.d))
    copy_rows.each(len(indices), 20 + table.d, table, np.array(indices, np.intp), out)
    return out


def matrix_of(table: Table) -> Any:
    """All rows, as the reference sees them. Sparse rows stay sparse."""
    if not isinstance(table, Sparse):
        return take(table, np.arange(table.n))
    import scipy.sparse

    return scipy.sparse.csr_array((stored_values(table), table.indices, table.starts), (table.n, table.d), copy=True)


@kernel
def _copy_stretches(
    p: int, worker: int, source: Array, starts: Array, picks: Array, places: Array, out: Array, size: int
) -> None:
    """Of bytes, ``size`` to a value: the stretch at ``starts[picks[p]]`` goes to ``places[p]``."""
    count = (places[p + 1] - places[p]) * size
    simd.copy_into(simd.span(out, places[p] * size, count), simd.span(source, starts[picks[p]] * size, count))


def subset(table: Table, indices: Indices) -> Table:
    """A copy of some rows, with their weights and scales."""
    weights, scales = (frozen(gathered(side, indices)) if len(side) else side for side in (table.weights, table.scales))
    if isinstance(table, Dense):
        return dense(gathered(table.values, indices), weights, scales)
    starts = np.zeros(len(indices) + 1, np.intp)
    np.cumsum(table.starts[1:][indices] - table.starts[indices], out=starts[1:])
    starts = starts.astype(table.starts.dtype if starts[-1] < 2**31 else np.int64)
    values, columns = np.empty(starts[-1], table.values.dtype), np.empty(starts[-1], table.indices.dtype)
    picks, cycles = frozen(np.ascontiguousarray(indices, np.intp)), 40 + len(values) / max(len(indices), 1)
    for source, out in (table.values, values), (table.indices, columns):
        _copy_stretches.each(
            len(picks), cycles, source.view(np.uint8), table.starts, picks, starts, out.view(np.uint8), out.itemsize
        )
    return Sparse(frozen(values), frozen(columns), frozen(starts), weights, scales, len(indices), table.d)


def part_of(table: Table, count: int) -> Table:
    """Rows spread evenly over the table."""
    return subset(table, np.arange(count) * (table.n // count))


def joined(tables: Sequence[Table]) -> Table:
    """The rows of tables of one kind, one after another."""
    first, n = tables[0], sum(table.n for table in tables)
    weights = np.concatenate([table.weights if len(table.weights) else np.ones(table.n) for table in tables])
    values, scales = (np.concatenate([getattr(table, name) for table in tables]) for name in ("values", "scales"))
    if isinstance(first, Dense):
        return dense(values, weights, scales)
    parts = [table for table in tables if isinstance(table, Sparse)]
    indices = np.concatenate([part.indices for part in parts])
    starts = np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)]))
    starts = starts.astype(first.starts.dtype if starts[-1] < 2**31 else np.int64)
    return Sparse(frozen(values), frozen(indices), frozen(starts), frozen(weights), frozen(scales), n, first.d)


def stratified(n: int, fractions: Floats) -> Indices:
    """One row from each of ``len(fractions)`` equal stretches, that far into it."""
    edges = np.arange(0, n * (len(fractions) + 1), n) // len(fractions)
    return edges[:-1] + (fractions * (edges[1:] - edges[:-1])).astype(np.intp)


def scattered(n: int, count: int) -> Indices:
    """Stratified rows, at places that no period in the data lines up with."""
    return stratified(n, (np.arange(count) * 2654435761 >> 11 & 0xFFFF) / 0x10000)


@kernel
def _move(part: int, worker: int, source: Array, places: Array, out: Array, scatter: bool) -> None:
    """Rows of words: ``out[i]`` becomes ``source[places[i]]``, or the other way round."""
    width, size = out.shape[1], 1 + _MOVED_WORDS // out.shape[1]
    start, stop = part * size, min((part + 1) * size, len(places))
    if width == 1 and not scatter:
        for i in range(start, stop):
            out[i, 0] = source[places[i], 0]
        return
    for i in range(start, stop):
        origin, target = i if scatter else np.intp(places[i]), np.intp(places[i]) if scatter else i
        simd.prefetch(source, places[min(i + _AHEAD, stop - 1)] * width * (not scatter))
        if width >= CHUNK:
            simd.copy_into(simd.span(out, target * width, width), simd.span(source, origin * width, width))
            continue
        for f in range(width):
            out[target, f] = source[origin, f]


def _moved(values: NDArray[Any], places: Indices, out: NDArray[Any], scatter: bool) -> NDArray[Any]:
    word = np.uint8 if out.strides[0] % 4 else np.uint32
    source, target = (np.ascontiguousarray(one).reshape(len(one), -1).view(word) for one in (values, out))
    n_parts = ceil_div(len(places), 1 + _MOVED_WORDS // target.shape[1])
    _move.each(n_parts, 3 * _MOVED_WORDS, frozen(source), frozen(np.ascontiguousarray(places)), target, scatter)
    return out


def gathered(values: NDArray[Any], places: Indices) -> NDArray[Any]:
    """``values[places]``, for places from 0 that are known to be in range."""
    if len(places) * values[:1].size < _FEW_PLACES:
        return values.take(places, axis=0)
    return _moved(values, places, np.empty((len(places), *values.shape[1:]), values.dtype), False)


def spread(values: NDArray[Any], places: Indices, size: int) -> NDArray[Any]:
    """An array of this size that has the values at these distinct places, and anything elsewhere."""
    out = np.empty(size, values.dtype)
    if len(places) >= _FEW_PLACES:
        return _moved(values, places, out, True)
    out[places] = values
    return out
