"""The ``screened`` engine: ``grouped``, with rows and centers quantized to int8."""

import numpy as np

from kmeansjit.assign.grouped import GroupedEngine
from kmeansjit.assign.prices import BYTE_SPEED
from kmeansjit.assign.quantize import (
    BYTES_IN_RUNS,
    ERROR,
    LENGTH,
    RUN_STEPS,
    SQUARE,
    STEP,
    TINY,
    Codes,
    quantize_integers,
)
from kmeansjit.assign.scorers import Panels, Scorer, Strip, dense_dots, panel_stat, strip_starts, strip_stat
from kmeansjit.compiler import LANES, STRIP, Array, Lanes, helper, simd
from kmeansjit.compiler.intrinsics.dots import LEFT_BYTE_OFFSET, RIGHT_BYTE_LIMIT
from kmeansjit.data.table import Dense


@helper
def _coarse_lower_bound(dots: Lanes, codes: Codes, strip: Strip, panels: Panels, p: int) -> Lanes:
    """``|y.z - y'.z'| <= |y - y'| |z| + |y'| |z - z'|`` for codes y' and z', where ``|y'| <= |y| + |y - y'|``."""
    shrink, lost = np.float32(1 - panels.rounding), panel_stat(panels, p, ERROR) * -2
    lanes = simd.fma(panel_stat(panels, p, SQUARE), shrink, -TINY)
    lower = simd.fma(strip_stat(codes, strip, SQUARE), shrink, lanes)
    lower = simd.fma(strip_stat(codes, strip, ERROR), simd.fma(panel_stat(panels, p, LENGTH), -2, lost), lower)
    lower = simd.fma(strip_stat(codes, strip, LENGTH), lost, lower)
    dots = dots * (panel_stat(panels, p, STEP) * -2)
    return simd.maximum(simd.fma(dots, strip_stat(codes, strip, STEP), lower), 0)


@helper
def _dots_in_runs(table: Dense, codes: Codes, strip: Strip, panels: Panels, p: int, spare: Array) -> Lanes:
    """Sums may wrap around on the way, but each run's true sums fit 16 bits. The totals wait in memory."""
    starts, n_steps = strip_starts(strip, codes.words.shape[1]), panels.words.shape[1]
    totals, layers = simd.array_at(simd.address_of(spare), np.int32, STRIP * LANES), simd.spaced(0, LANES, STRIP)
    simd.store(totals, 0, simd.full_like(simd.load(totals, layers, LANES), 0))
    for run in range((n_steps + RUN_STEPS - 1) // RUN_STEPS):
        halves = simd.broadcast(codes.words, simd.shifted(starts, n_steps + run), LANES)
        for s in range(run * RUN_STEPS, min((run + 1) * RUN_STEPS, n_steps)):
            rows = simd.broadcast(codes.words, simd.shifted(starts, s), LANES)
            halves = simd.add_byte_products(halves, simd.load(panels.words, (p * n_steps + s) * LANES, LANES), rows)
        simd.store(totals, 0, simd.add_short_products(simd.load(totals, layers, LANES), halves, 0x10001))
    return simd.convert(simd.load(totals, layers, LANES), np.float32)


_DOTS = _dots_in_runs if BYTES_IN_RUNS else dense_dots(simd.add_byte_products)
_OPS = quantize_integers, quantize_integers, _DOTS, _coarse_lower_bound
INT8 = Scorer(*_OPS, np.dtype(np.int8), BYTE_SPEED, RIGHT_BYTE_LIMIT, 127, LEFT_BYTE_OFFSET)


class ScreenedEngine(GroupedEngine):
    takes_sparse = False
    scorer_for = staticmethod(lambda compiled: INT8)

    @staticmethod
    def usual_exact_costs(k: int) -> float:
        return min(0.05 + k / 160, 0.4)
