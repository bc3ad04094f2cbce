"""Quantizes rows and centers to float32, int16 or int8, and records how much each one lost."""

from typing import Any, NamedTuple

import numpy as np

from kmeansjit.assign.scaling import Scaling
from kmeansjit.compiler import Array, Lanes, Op, helper, kernel, simd
from kmeansjit.compiler.buffers import aligned
from kmeansjit.compiler.target import BYTE_DOT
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
BYTES_IN_RUNS, RUN_STEPS = BYTE_DOT == "avx2", 16
"""AVX2 sums byte products in 16 bits, which are widened after each run of so many words. A 16-bit sum takes the first
or the last two bytes of each word: half of the run."""
_LONGEST_HALVES = 147, 215
"""Of a row's codes and a center's. Rounding adds under 3 to each length, so by Cauchy-Schwarz a sum fits 16 bits."""
_FIRST_HALF = np.resize(np.array([1, 1, 0, 0], np.float32), CHUNK)
STATS = 4
STEP, ERROR, LENGTH, SQUARE = range(STATS)
MOST_QUANTIZED_FEATURES = 65_536
"""Past this, sums of byte products could overflow an int32, and the error bounds of float32 sums are weak."""


class Codes(NamedTuple):
    """Row ``y`` is about ``stats[STEP] * code``, off by at most ``stats[ERROR]``; the other stats are |y| and |y|^2.

    ``words`` is (rows, steps + 1): float32 values, or int32 that hold two or four codes each. The last word starts
    every dot product, and cancels the offset in the other side's codes; bytes in runs have such a word for each run.
    ``narrow`` is ``words`` seen as codes.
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
    if simd.fits_float32(table.values) and len(scaling.single) and not len(table.scales):
        values = simd.convert(load_chunk(table.values, i * table.d + f, table.d - f), np.float32)
        return (values - load_chunk(scaling.single, f, table.d - f)) * scaling.scale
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
def _sums_by_half(run: Lanes) -> tuple[float, float]:
    first = simd.load(_FIRST_HALF, 0, CHUNK) > 0
    return simd.sum_lanes(simd.where(first, run, 0)), simd.sum_lanes(simd.where(first, 0, run))


@helper
def quantize_integers(table: Dense, i: int, scaling: Scaling, codes: Codes, slot: int, scratch: Array) -> None:
    """``scratch`` holds the row in float32, rounded up to whole chunks."""
    d, stride, per_word = table.d, codes.words.shape[1], 4 // simd.item_size(codes.narrow)
    in_runs, n_steps, longest = BYTES_IN_RUNS and per_word == 4, (d + per_word - 1) // per_word, np.float32(0)
    squares = peaks = lost = zeros = simd.full(CHUNK, np.float32(0))
    span = 4 * RUN_STEPS if in_runs else d
    for start in range(0, d, span):
        run = zeros
        for f in range(start, min(start + span, d), CHUNK):
            y = _scaled(table, i, scaling, f)
            simd.store(scratch, f, y)
            run, peaks = simd.fma(y, y, run), simd.maximum(simd.magnitude(y), peaks)
        squares = squares + run
        if in_runs:
            low, high = _sums_by_half(run)
            longest = max(longest, max(low, high))
    square = np.float64(simd.sum_lanes(squares))
    least = max(np.sqrt(square) / _LONGEST_CODE, np.sqrt(longest) / _LONGEST_HALVES[np.intp(codes.offset > 0)])
    step = np.float32(max(max(simd.greatest_lane(peaks), 1e-15) / codes.limit, least))
    inverse, starter = np.float32(1) / step, n_steps
    for start in range(0, d if square < codes.far else 0, span):
        run = zeros
        for f in range(start, min(start + span, d), CHUNK):
            y = simd.load(scratch, f, CHUNK)
            simd.prefetch(table.values, (i + 1) * d + f)
            code = simd.rounded(y * inverse)
            stored = simd.convert(code + codes.offset, np.int32)
            simd.store_first(codes.narrow, per_word * slot * stride + f, per_word * n_steps - f, stored)
            residual = simd.fma(code, -step, y)
            lost, run = simd.fma(residual, residual, lost), run + code
        low, high = _sums_by_half(run * np.float32(-codes.other_offset))
        word = int(low) & 0xFFFF | int(high) << 16 if in_runs else -codes.other_offset * int(simd.sum_lanes(run))
        codes.words[slot, min(starter, stride - 1)], starter = word, starter + 1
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
