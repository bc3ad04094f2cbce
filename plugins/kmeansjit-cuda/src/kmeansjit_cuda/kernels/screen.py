"""Rules centers out with float16 products, and leaves leads for the rows that it cannot decide.

Take a row ``x`` and a center ``c`` in the frame, with codes that miss them by ``dx`` and ``dc``. The codes' product
differs from ``x . c`` by at most ``|dx| |c| + |x| |dc|``. A tensor core multiplies exactly, and cuts each of a step's
17 addends and their sum to at least 24 bits of the largest (Fasi et al., 2021), so each step loses under
``20 * 2**-23 |x| |c|``. Five more features follow the true ones. They add ``|x|**2 / 2`` and ``|c|**2 / 2``, and take
those errors away, so that a score is a lower bound of ``|x - c|**2 / 2``, plus a number that is the same all along a
row. The last steps, and the three low bits that ranking borrows, lose under ``_LATE * (|x|**2 + |c|**2) + _FLOOR``.

A fine code has three pieces, ``(low, high, high) . (high, low, high)``, for data whose clusters are small beside its
extent. Scores are compared as integers: one below 0 is merely known to be lowest.
"""

import math
from typing import Any

import numpy as np
from numba import cuda

from kmeansjit_cuda.kernels.intrinsics import across, fma, from_half, read, to_half, unrolled
from kmeansjit_cuda.kernels.reference import CELL, CELL_SIZE, FEW_RIVALS, MANY_RIVALS, NOBODY, ONE, SHARE, member
from kmeansjit_cuda.kernels.table import Frame, Table, framed, scale_of
from kmeansjit_cuda.kernels.tensor import PANEL, SCORES, SCREEN_THREADS, TILE_ROWS, Multiplier
from kmeansjit_cuda.kernels.together import team_place, team_sum
from kmeansjit_cuda.runtime.jit import Kernel, device

RADIUS_EXPONENT, EXTRA_FEATURES = 13, 5
"""In the frame, no row is longer than ``2 ** RADIUS_EXPONENT``."""
_WILD, _WILD_SCORE, _PADDING_SCORE = 2.0**30, 2.0**28, 1e9
"""A center of this squared length is not coded. It scores a lower bound that holds for every row."""
_COARSE, _FINE = 2.0**14, 2.0**3
"""The units of the two halves in which a large number is coded."""
_STEP_ERROR, _LATE, _FLOOR, _LEAST_NORMAL = 20 * 2.0**-23, 2.0**-17, 2.0**-15, 2.0**-14
_NEVER, _LOW_BITS = np.int32(2**31 - 1), 7
_FIRST, _SECOND, _THIRD, _SPARE, _FIRST_CENTER, _SECOND_CENTER = range(6)
"""What a thread knows of a row: the best scores of its three best cells, and the best of all cells' other scores."""


@device
def _rounded_up(value: float) -> float:
    return from_half(to_half(value * (1 + 2.0**-10) + _LEAST_NORMAL))


@device
def _extra(place: int, is_center: int, square: float, length: float, miss: float, bias: float) -> float:
    if place >= EXTRA_FEATURES:
        return 0.0
    if not is_center:
        return (_COARSE, _FINE, _rounded_up(square / 2 / _COARSE), length, miss)[place]
    coarse = from_half(to_half(bias / _COARSE))
    return (coarse, (bias - coarse * _COARSE) / _FINE, _COARSE, -miss, -length)[place]


@Kernel
def encode_rows(table: Table, frame: Frame, lanes: int, is_center: int, fine: int, codes: Any, errors: Any) -> None:
    """A team for each row of (n, 2) ``errors``, which become bounds of its length and of its code's miss.

    Centers are negated. Their ``errors`` run on through the padding, and are infinite where there is no code.
    """
    (n, d), (i, lane) = table.X.shape, team_place(lanes)
    if i >= len(errors):
        return
    tile, row = (i // PANEL, i % PANEL) if is_center else (i // TILE_ROWS, i % TILE_ROWS)
    own, square, miss = codes[tile, :, row], 0.0, 0.0
    factor, sign, main = scale_of(table, min(i, n - 1)), -1.0 if is_center else 1.0, 2 * d if fine else 0
    for f in range(lane, d if i < n else 0, lanes):
        value = sign * framed(frame, read(table.X, i, f) * factor, f)
        own[(main + f) >> 3, (main + f) & 7] = high = to_half(value)
        rest = value - from_half(high)
        if fine:
            low, at = to_half(rest), d + f
            own[f >> 3, f & 7], own[at >> 3, at & 7] = (high, low) if is_center else (low, high)
            rest -= from_half(low)
        square, miss = fma(value, value, square), fma(rest, rest, miss)
    square, miss = team_sum(square, lanes), math.sqrt(team_sum(miss, lanes))
    length, bias = _rounded_up(math.sqrt(square) + miss), square * (0.5 - _LATE)
    miss = _rounded_up(miss + (d // 16 + 3) * _STEP_ERROR * (1 + fine / 256) * length * is_center)
    errors[i, 0], errors[i, 1] = length, miss
    if i >= n or not square < _WILD:
        errors[i, 0], length, miss, bias = math.inf, 0.0, 0.0, _WILD_SCORE if i < n else _PADDING_SCORE
        for f in range(lane, d, lanes):
            for at in range(f, main + d, d):
                own[at >> 3, at & 7] = 0
    for at in range(main + d + lane, 8 * len(own), lanes):
        own[at >> 3, at & 7] = to_half(_extra(at - main - d, is_center, square, length, miss, bias))


@device
def _score(scores: Any, r: int, m: int) -> Any:
    return scores[4 * (m >> 1) + 2 * r + (m & 1)]


@device
def _rank_line(line: int, scores: Any, r: int, line_step: int, step: int, two: Any) -> None:
    least = _score(scores, r, line * line_step)
    for at in range(1, 8):
        least = min(least, _score(scores, r, line * line_step + at * step))
    key = np.int32(least & ~_LOW_BITS | line)
    two[0], two[1] = min(two[0], key), min(two[1], max(two[0], key))


@device
def _rank_cell(r: int, scores: Any, first: Any, known: Any) -> None:
    """The cell is ranked as a square of 8 by 8. Its best score is that of the best row and the best column, and any
    other score is in another row or another column. That takes half the work of ranking all 64."""
    rows, columns = cuda.local.array(2, np.int32), cuda.local.array(2, np.int32)
    rows[0] = rows[1] = columns[0] = columns[1] = _NEVER
    unrolled(8, _rank_line, (scores, r, 8, 1, rows))
    unrolled(8, _rank_line, (scores, r, 1, 8, columns))
    key, j = rows[0], np.int32(member(first, 8 * (rows[0] & _LOW_BITS) + (columns[0] & _LOW_BITS)))
    best, second = known[r, _FIRST], known[r, _SECOND]
    known[r, _SPARE] = min(known[r, _SPARE], rows[1], columns[1])
    known[r, _THIRD] = min(known[r, _THIRD], max(key, second))
    known[r, _FIRST], known[r, _SECOND] = min(key, best), min(second, max(key, best))
    runner_up = j if key < second else known[r, _SECOND_CENTER]
    known[r, _SECOND_CENTER] = known[r, _FIRST_CENTER] if key < best else runner_up
    known[r, _FIRST_CENTER] = j if key < best else known[r, _FIRST_CENTER]


@device
def _cell_of(j: int) -> int:
    return j & ~(PANEL - 1) | j & 6


@device
def _report(r: int, known: Any, row: int, k: int, row_errors: Any, center_errors: Any, labels: Any, leads: Any) -> None:
    """Four threads share a row. Each bounds its best center's score from above, and scores past the least of those
    bounds lose. Where a cell's best two tie, the best one's place is not known, so the whole cell's error counts."""
    f32, i, q = np.float32, row + 8 * r, cuda.threadIdx.x & 3
    length, miss = row_errors[min(i, len(labels) - 1), 0], row_errors[min(i, len(labels) - 1), 1]
    best, j, error = max(known[r, _FIRST], np.int32(0)), known[r, _FIRST_CENTER], f32(0)
    tied = known[r, _SPARE] <= best | _LOW_BITS
    for m in range(CELL_SIZE if tied else 1):
        other = member(_cell_of(j), m) if tied else j
        if m and other >= k:
            break
        reach = center_errors[other, 0]
        error = max(error, length * center_errors[other, 1] + reach * (miss + f32(_LATE) * reach))
    limit = f32(np.int32(best).view(f32) + f32(2.02) * (error + f32(_LATE) * length * length + f32(_FLOOR)))
    bar = f32(limit * f32(1 + 2.0**-18)).view(np.int32)
    bar = min(bar, across(bar, 1))
    bar = min(bar, across(bar, 2))
    first, second, kind = known[r, _FIRST] <= bar, known[r, _SECOND] <= bar, ONE
    if known[r, _SPARE] <= bar or known[r, _THIRD] <= bar:
        kind = SHARE if known[r, _THIRD] <= bar else CELL
    count = np.int32(np.int32(first) + np.int32(second) + CELL_SIZE * (kind != ONE))
    count = np.int32(count + across(count, 1))
    count = np.int32(count + across(count, 2))
    if i < len(labels) and count == 1 and first:
        labels[i] = j
    elif i < len(labels) and count > 1:
        labels[i] = FEW_RIVALS if count < CELL_SIZE else MANY_RIVALS
        mask = -1 if kind == ONE else _cell_of(-1) if kind == CELL else 6
        leads[i, 2 * q] = 4 * (j & mask) + kind if first else NOBODY
        leads[i, 2 * q + 1] = 4 * (known[r, _SECOND_CENTER] & mask) + kind if second and kind != SHARE else NOBODY


def _screen_tiles(
    multiplier: Multiplier,
    codes: Any,
    panels: Any,
    k: int,
    row_errors: Any,
    center_errors: Any,
    labels: Any,
    leads: Any,
) -> None:
    """Each block stays on its processor, and takes tile after tile."""
    scores, known, turn = cuda.local.array(SCORES, np.int32), cuda.local.array((2, 6), np.int32), np.uint32(0)
    multiplier.start(codes, panels)
    me, tile = cuda.threadIdx.x, np.int32(cuda.blockIdx.x)
    while tile < np.int32(len(codes)):
        for r in range(2):
            for fact in range(6):
                known[r, fact] = _NEVER if fact < _FIRST_CENTER else 0
        p = np.int32(0)
        while p < np.int32(len(panels)):
            turn = multiplier.multiply(codes, panels, tile, p, turn, scores)
            unrolled(2, _rank_cell, (scores, np.int32(p * PANEL + 2 * (me & 3)), known))
            p = np.int32(p + 1)
        row = np.int64(tile) * TILE_ROWS + 16 * (me >> 5) + (me >> 2 & 7)
        unrolled(2, _report, (known, row, k, row_errors, center_errors, labels, leads))
        tile = np.int32(tile + cuda.gridDim.x)


screen_tiles = Kernel(_screen_tiles, SCREEN_THREADS)
