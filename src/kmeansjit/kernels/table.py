"""Rows and centers as kernels see them, and the ways to read them."""

from typing import NamedTuple

import numpy as np

from kmeansjit.kernels import simd
from kmeansjit.kernels.jit import Array, Lanes, Op, helper, kernel

CHUNK = 16
"""Features read at a time. It fixes the order of the reference sum, so it is the same on every CPU."""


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


class Centers(NamedTuple):
    """``values`` is (k, d). ``norms`` are for sparse rows, and ``params`` are a metric's own, by feature."""

    values: Array
    norms: Array
    params: Array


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
def store_chunk(array: Array, at: int, remaining: int, chunk: Lanes) -> None:
    if remaining >= CHUNK:
        simd.store(array, at, chunk)
    else:
        simd.store_first(array, at, remaining, chunk)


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
def prefetch_sparse(table: Sparse, i: int) -> None:
    simd.prefetch(table.values, table.starts[i])


@helper
def copy_dense(table: Dense, i: int, out: Array, at: int) -> None:
    for f in range(0, table.d, CHUNK):
        store_chunk(out, at + f, table.d - f, row_chunk(table, i, f))


@helper
def copy_sparse(table: Sparse, i: int, out: Array, at: int) -> None:
    for f in range(table.d):
        simd.write(out, at + f, 0.0)
    for s in range(table.starts[i], table.starts[i + 1]):
        simd.write(out, at + table.indices[s], simd.read(table.values, s) * scale_of(table, i))


@kernel
def copy_rows(copy: Op, part: int, worker: int, table: Table, picks: Array, part_rows: int, out: Array) -> None:
    """``out[p]`` becomes row ``picks[p]``."""
    for p in range(part * part_rows, min((part + 1) * part_rows, len(picks))):
        copy(table, picks[p], out, p * table.d)


@kernel
def count_unfit(part: int, worker: int, values: Array, part_size: int, limit: float, unfit: Array) -> None:
    """``unfit[part]`` becomes nonzero if an element of flat ``values`` is NaN or beyond ``limit``."""
    stop, fit = min((part + 1) * part_size, len(values)), (1 << CHUNK) - 1
    for at in range(part * part_size, stop, CHUNK):
        fit &= simd.bits(simd.magnitude(simd.convert(load_chunk(values, at, stop - at), np.float64)) <= limit)
    unfit[part] = fit != (1 << CHUNK) - 1


@helper
def _sum_squares(values: Array, start: int, stop: int, factor: float) -> float:
    total = simd.full(CHUNK, 0.0)
    for at in range(start, stop, CHUNK):
        chunk = simd.convert(load_chunk(values, at, stop - at), np.float64) * factor
        total = total + chunk * chunk
    return simd.sum_lanes(total)


@kernel
def inverse_lengths(part: int, worker: int, values: Array, starts: Array, part_rows: int, out: Array) -> None:
    """``out[i]`` becomes 1 / |values[starts[i] : starts[i + 1]]|, or 0 for a row of zeros."""
    for i in range(part * part_rows, min((part + 1) * part_rows, len(out))):
        out[i] = 0.0
        for factor in (1.0, 2.0**600, 2.0**-600):  # the others serve rows whose squares leave float64's range
            square = _sum_squares(values, starts[i], starts[i + 1], factor)
            if 1e-280 < square < 1e300 or square != square:
                out[i] = factor / np.sqrt(square)
                break
