"""Builds the tables that kernels read, and takes rows out of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.contracts import Floats, Indices
from kmeansjit.engines.buffers import cut, frozen
from kmeansjit.kernels.intrinsics.memory import HALF
from kmeansjit.kernels.jit import Op
from kmeansjit.kernels.table import Dense, Sparse, Table, copy_dense, copy_rows, copy_sparse, inverse_lengths

NOTHING = frozen(np.empty(0))


def readable(values: NDArray[Any]) -> NDArray[Any]:
    return frozen(values.view(HALF) if values.dtype == np.float16 else values)


def dense(values: NDArray[Any], weights: Floats = NOTHING, scales: Floats = NOTHING) -> Dense:
    return Dense(readable(values), frozen(weights), frozen(scales), *values.shape)


def table_of(X: Any, weights: Floats = NOTHING) -> Table:
    """From a C-contiguous array or a canonical CSR matrix, without copying."""
    if isinstance(X, np.ndarray):
        return dense(X, weights)
    return Sparse(readable(X.data), frozen(X.indices), frozen(X.indptr), frozen(weights), NOTHING, *map(int, X.shape))


def row_width(table: Table) -> float:
    """Stored values per row, counted as at least 1."""
    return max(float(table.values.size) / table.n, 1.0)


def exact_dtype(table: Table) -> type[np.floating[Any]]:
    """The narrowest float type that holds the table's rows exactly."""
    narrow = table.values.dtype == np.float32 or table.values.itemsize <= 2
    return np.float32 if narrow and not len(table.scales) else np.float64


def with_unit_rows(table: Table) -> Table:
    starts = table.starts if isinstance(table, Sparse) else frozen(np.arange(table.n + 1) * table.d)
    scales, (n_parts, n_workers, size) = np.empty(table.n), cut(table.n, 30 + row_width(table) / 2)
    inverse_lengths(n_parts, n_workers, table.values.reshape(-1), starts, size, scales)
    return table._replace(scales=frozen(scales))


def stored_values(table: Sparse) -> Floats:
    """As the reference sees them."""
    values = (table.values.view(np.float16) if table.values.dtype == HALF else table.values).astype(float)
    return values * np.repeat(table.scales, np.diff(table.starts)) if len(table.scales) else values


def without_empty_columns(table: Sparse) -> Sparse:
    used, indices = np.unique(table.indices, return_inverse=True)
    return table._replace(indices=frozen(indices.astype(table.indices.dtype)), d=max(len(used), 1))


def copier(table: Table) -> Op:
    return copy_sparse if isinstance(table, Sparse) else copy_dense


def row_indices(indices: Any, n: int) -> Indices:
    """A plugin's indices, checked, because kernels trust them."""
    indices = np.asarray(indices).reshape(-1)
    if len(indices) and not (indices.dtype.kind in "iu" and 0 <= indices.min() <= indices.max() < n):
        raise IndexError(f"row indices must be integers from 0 to {n - 1}")
    return indices


def take(table: Table, indices: Indices) -> Floats:
    """Rows as the reference sees them. ``indices`` must be in range."""
    out = np.empty((len(indices), table.d))
    n_parts, n_workers, size = cut(len(indices), 20 + table.d)
    copy_rows.using(copier(table))(n_parts, n_workers, table, np.array(indices, np.intp), size, out)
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
