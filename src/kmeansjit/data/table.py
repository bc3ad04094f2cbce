"""The checked table of rows that every kernel reads, dense or sparse."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeansjit.compiler import Array, Lanes, helper, overloaded, simd
from kmeansjit.compiler.buffers import frozen
from kmeansjit.compiler.intrinsics.memory import BRAIN, HALF
from kmeansjit.contracts import Floats

CHUNK = 16
"""Features read at a time. It fixes the order of the reference sum, so it is the same on every CPU."""
_COMPACT_FEATURES, _COMPACT_VALUES = 32, 2**22
NOTHING = frozen(np.empty(0))


class Dense(NamedTuple):
    """Row ``i`` is ``values[i] * scales[i]`` in float64. Empty ``weights`` or ``scales`` mean ones."""

    values: Array
    weights: Array
    scales: Array
    n: int
    d: int


class Sparse(NamedTuple):
    """The same in CSR form, with each row's indices rising."""

    values: Array
    indices: Array
    starts: Array
    weights: Array
    scales: Array
    n: int
    d: int


type Table = Dense | Sparse


@helper
def weight_of(table: Table, i: int) -> float:
    return table.weights[i] if len(table.weights) else 1.0


@helper
def scale_of(table: Table, i: int) -> float:
    return table.scales[i] if len(table.scales) else 1.0


@helper
def load_chunk(array: Array, at: int, remaining: int) -> Lanes:
    """A chunk of a row that has ``remaining`` elements left, padded with zeros."""
    if remaining >= CHUNK:
        return simd.load(array, at, CHUNK)
    return simd.load_first(array, at, remaining, CHUNK)


@helper
def row_chunk(table: Dense, i: int, f: int) -> Lanes:
    chunk = simd.convert(load_chunk(table.values, i * table.d + f, table.d - f), np.float64)
    return chunk * table.scales[i] if len(table.scales) else chunk


@helper
def prefetch_dense(table: Dense, i: int) -> None:
    for f in range(0, table.d - 1, 64 // table.values.itemsize):
        simd.prefetch(table.values, i * table.d + f)
    simd.prefetch(table.values, (i + 1) * table.d - 1)


@helper
def _prefetch_sparse(table: Sparse, i: int) -> None:
    simd.prefetch(table.values, table.starts[i])


prefetch_row = overloaded(prefetch_dense, Sparse, _prefetch_sparse)


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """NumPy has none, so it is known by the name that ml_dtypes gives it."""
    return dtype.type.__name__ == "bfloat16"


def readable(values: NDArray[Any]) -> NDArray[Any]:
    if values.itemsize == 2:
        values = values.view(
            HALF if values.dtype == np.float16 else BRAIN if is_bfloat16(values.dtype) else values.dtype
        )
    return frozen(values)


def float_dtype(table: Table) -> Any:
    """That of the centers and the distances that users get."""
    return np.float32 if table.values.dtype == np.float32 or table.values.dtype == BRAIN else np.float64


def widened(values: NDArray[Any]) -> NDArray[Any]:
    """A table's values, or some of them, in its ``float_dtype``."""
    if values.dtype == BRAIN:
        return np.left_shift(values["brain"], 16, dtype=np.uint32).view(np.float32)
    values = values.view(np.float16) if values.dtype == HALF else values
    return values if values.dtype == np.float32 else values.astype(float, copy=False)


def is_compact(table: Table) -> bool:
    """Whether it is large, and stored as embeddings are to save memory, which a copy in floats would take back."""
    return table.values.itemsize <= 2 and table.d >= _COMPACT_FEATURES and table.values.size >= _COMPACT_VALUES


def dense(values: NDArray[Any], weights: Floats = NOTHING, scales: Floats = NOTHING) -> Dense:
    return Dense(readable(values), frozen(weights), frozen(scales), *values.shape)


def table_of(X: Any, weights: Floats = NOTHING) -> Table:
    """From a C-contiguous array or a canonical CSR matrix, without copying."""
    if isinstance(X, np.ndarray):
        return dense(X, weights)
    return Sparse(readable(X.data), frozen(X.indices), frozen(X.indptr), frozen(weights), NOTHING, *map(int, X.shape))


def as_floats(table: Table) -> Any:
    """In float32 or float64, and with any indices in int32, which must hold them."""
    if table.values.dtype not in (np.float32, np.float64):
        table = table._replace(values=frozen(widened(table.values)))
    if isinstance(table, Sparse) and not table.indices.dtype == table.starts.dtype == np.int32:
        return table._replace(indices=frozen(table.indices.astype("i4")), starts=frozen(table.starts.astype("i4")))
    return table


def row_width(table: Table) -> float:
    """Stored values per row, counted as at least 1."""
    return max(float(table.values.size) / table.n, 1.0)


def exact_dtype(table: Table) -> type[np.floating[Any]]:
    """The narrowest float type that holds the table's rows exactly."""
    narrow = table.values.dtype == np.float32 or table.values.itemsize <= 2
    return np.float32 if narrow and not len(table.scales) else np.float64


def stored_values(table: Sparse) -> Floats:
    """As the reference sees them."""
    values = widened(table.values).astype(float)
    return values * np.repeat(table.scales, np.diff(table.starts)) if len(table.scales) else values
