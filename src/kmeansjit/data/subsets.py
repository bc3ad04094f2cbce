"""Picks rows of a table, copies them out, and joins tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.compiler import Array, helper, kernel, overloaded, simd
from kmeansjit.compiler.buffers import frozen
from kmeansjit.contracts import Floats, Indices
from kmeansjit.data.table import CHUNK, Dense, Sparse, Table, dense, row_chunk, scale_of

_FEW_PLACES = 500_000
"""NumPy gathers this many in a millisecond, with nothing to compile."""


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
    used, indices = np.unique(table.indices, return_inverse=True)
    return table._replace(indices=frozen(indices.astype(table.indices.dtype)), d=max(len(used), 1))


def row_indices(indices: Any, n: int) -> Indices:
    """A plugin's indices, checked, because kernels trust them."""
    indices = np.asarray(indices).reshape(-1)
    if len(indices) and not (indices.dtype.kind in "iu" and 0 <= indices.min() <= indices.max() < n):
        raise IndexError(f"row indices must be integers from 0 to {n - 1}")
    return indices


def take(table: Table, indices: Indices) -> Floats:
    """Rows as the reference sees them. ``indices`` must be in range."""
    out = np.empty((len(indices), table.d))
    copy_rows.each(len(indices), 20 + table.d, table, np.array(indices, np.intp), out)
    return out


def subset(table: Table, indices: Indices) -> Table:
    """A copy of some rows, with their weights and scales."""
    weights, scales = (frozen(side[indices]) if len(side) else side for side in (table.weights, table.scales))
    if isinstance(table, Dense):
        return dense(table.values.take(indices, axis=0, mode="clip"), weights, scales)
    lengths = table.starts[1:][indices] - table.starts[indices]
    starts = np.concatenate([[0], np.cumsum(lengths)]).astype(table.starts.dtype)
    places = np.repeat(table.starts[indices] - starts[:-1], lengths) + np.arange(starts[-1])
    values, columns = frozen(table.values[places]), frozen(table.indices[places])
    return Sparse(values, columns, frozen(starts), weights, scales, len(indices), table.d)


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
def gather(i: int, worker: int, values: Array, places: Array, out: Array) -> None:
    out[i] = values[places[i]]


def gathered(values: NDArray[Any], places: Indices) -> NDArray[Any]:
    if len(places) < _FEW_PLACES:
        return values.take(places)
    gather.each(len(places), 2, values, places, out := np.empty(len(places), values.dtype))
    return out
