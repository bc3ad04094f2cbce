"""Quantizes rows and centers to float32, int16 or int8, and records how much each one lost."""

from typing import Any, NamedTuple

import numpy as np

from kmeansjit.assign.scaling import Scaling
from kmeansjit.compiler import Array, Lanes, Op, helper, kernel, simd
from kmeansjit.compiler.buffers import aligned
from kmeansjit.data.table import CHUNK, Dense, Sparse, Table, load_chunk, row_chunk, scale_of

UNIT = 2.0**-24
"""The relative error of one float32 rounding."""
TINY = 1e-30
"""More than underflow can lose in a float32 score."""
FAR_ROW, FAR_CENTER = 1e28, 1e30
"""Squared lengths past which float32 products might overflow. Such rows always take the reference distance, and
such centers are scored as ``FAR_CENTER / 2``, which is less than their squared distance to any other row."""
_LONGEST_CODE = 46_000
"""Two codes of this length, plus their rounding, have a product that fits an int32."""
STATS = 4
STEP, ERROR, LENGTH, SQUARE = range(STATS)
MOST_QUANTIZED_FEATURES = 65_536
"""Past this, sums of byte products could overflow an int32, and the error bounds of float32 sums are weak."""


class Codes(NamedTuple):
    """Row ``y`` is about ``stats[STEP] * code``, off by at most ``stats[ERROR]``; the other stats are |y| and |y|^2.

    ``words`` is (rows, steps + 1): float32 values, or int32 that hold two or four codes each. The last word starts
    every dot product, and cancels the offset in the other side's codes. ``narrow`` is ``words`` seen as codes.
    Codes lie within ``limit`` of ``offset``. A row whose square is ``far`` or more gets a code of zeros.
    """

    words: Array
    narrow: Array
    stats: Array
    limit: int
    offset: int
    other_offset: int
    far: float


@helper
def _scaled(table: Dense, i: int, scaling: Scaling, f: int) -> Lanes:
    shifted = row_chunk(table, i, f) - load_chunk(scaling.shift, f, table.d - f)
    return simd.convert(shifted * scaling.scale, np.float32)


@helper
def _record(codes: Codes, slot: int, step: float, error: float, square: float) -> None:
    if not square < codes.far:
        for s in range(codes.words.shape[1]):
            codes.words[slot, s] = 0
        # A center keeps a lower bound, and step 0 says that it has no other. A row's every bound is vacuous.
        step, error, square = (0.0, 0.0, codes.far / 2) if codes.far == FAR_CENTER else (0.0, np.inf, -np.inf)
        codes.stats[slot, LENGTH] = 0
    else:
        codes.stats[slot, LENGTH] = np.sqrt(square)
    codes.stats[slot, STEP], codes.stats[slot, ERROR], codes.stats[slot, SQUARE] = step, error, square


@helper
def quantize_floats(table: Dense, i: int, scaling: Scaling, codes: Codes, slot: int, scratch: Array) -> None:
    d, stride, squares = table.d, codes.words.shape[1], simd.full(CHUNK, np.float32(0))
    for f in range(0, d, CHUNK):
        y = _scaled(table, i, scaling, f)
        simd.store_first(codes.words, slot * stride + f, d - f, y)
        squares = simd.fma(y, y, squares)
    codes.words[slot, d] = 0
    _record(codes, slot, 1.0, 0.0, np.float64(simd.sum_lanes(squares)))


@helper
def quantize_integers(table: Dense, i: int, scaling: Scaling, codes: Codes, slot: int, scratch: Array) -> None:
    """``scratch`` holds the row in float32, rounded up to whole chunks."""
    d, stride = table.d, codes.words.shape[1]
    squares = peaks = lost = sums = simd.full(CHUNK, np.float32(0))
    for f in range(0, d, CHUNK):
        y = _scaled(table, i, scaling, f)
        simd.store(scratch, f, y)
        squares, peaks = simd.fma(y, y, squares), simd.maximum(simd.magnitude(y), peaks)
    square = np.float64(simd.sum_lanes(squares))
    step = np.float32(max(max(simd.greatest_lane(peaks), 1e-15) / codes.limit, np.sqrt(square) / _LONGEST_CODE))
    if square < codes.far:
        per_word = 4 // codes.narrow.itemsize
        inverse, width = np.float32(1) / step, per_word * (stride - 1)
        for f in range(0, d, CHUNK):
            y = simd.load(scratch, f, CHUNK)
            code = simd.rounded(y * inverse)
            stored = simd.convert(code + codes.offset, np.int32)
            simd.store_first(codes.narrow, per_word * slot * stride + f, width - f, stored)
            residual = simd.fma(code, -step, y)
            lost, sums = simd.fma(residual, residual, lost), sums + code
    codes.words[slot, stride - 1] = -codes.other_offset * int(simd.sum_lanes(sums))
    _record(codes, slot, np.float64(step), np.sqrt(simd.sum_lanes(lost)) * 1.002, square)


@helper
def quantize_sparse(table: Sparse, i: int, scaling: Scaling, codes: Codes, slot: int, scratch: Array) -> None:
    """Only the stats: sparse rows are scored from their own values, and their scaling has no shift."""
    scale, square = scale_of(table, i) * scaling.scale, 0.0
    for s in range(table.starts[i], table.starts[i + 1]):
        y = simd.read(table.values, s) * scale
        square += y * y
    _record(codes, slot, 1.0, 0.0, square if scale else np.inf)


@helper
def copy_exactly(table: Dense, i: int, scaling: Scaling, codes: Codes, slot: int, scratch: Array) -> None:
    """An exact copy, for metrics that are scored by their own terms."""
    for f in range(0, table.d, CHUNK):
        simd.store_first(codes.words, slot * codes.words.shape[1] + f, table.d - f, row_chunk(table, i, f))


@kernel
def quantize_rows(
    quantize: Op, i: int, worker: int, table: Table, scaling: Scaling, codes: Codes, scratch: Array
) -> None:
    quantize(table, i, scaling, codes, i, scratch[worker])


def row_scratch(n_workers: int, d: int) -> Any:
    return aligned((n_workers, (d // CHUNK + 3) * CHUNK), np.float32)
