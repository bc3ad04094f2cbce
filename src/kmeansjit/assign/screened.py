"""The ``screened`` engine: ``grouped``, with rows and centers quantized to int8."""

import numpy as np

from kmeansjit.assign.grouped import GroupedEngine
from kmeansjit.assign.prices import BYTE_SPEED
from kmeansjit.assign.quantize import ERROR, LENGTH, SQUARE, STEP, TINY, Codes, quantize_integers
from kmeansjit.assign.scorers import Panels, Scorer, Strip, dense_dots, panel_stat, strip_stat
from kmeansjit.compiler import Lanes, helper, simd
from kmeansjit.compiler.intrinsics.dots import BYTE_LIMIT, LEFT_BYTE_OFFSET
from kmeansjit.compiler.target import BYTE_DOT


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


_DOTS = dense_dots(simd.add_byte_products, in_pairs=BYTE_DOT == "avx2")
_OPS = quantize_integers, quantize_integers, _DOTS, _coarse_lower_bound
INT8 = Scorer(*_OPS, np.dtype(np.int8), BYTE_SPEED, BYTE_LIMIT, BYTE_LIMIT, LEFT_BYTE_OFFSET)


class ScreenedEngine(GroupedEngine):
    takes_sparse = False
    scorer_for = staticmethod(lambda compiled: INT8)

    @staticmethod
    def usual_exact_costs(k: int) -> float:
        return min(0.05 + k / 160, 0.4)
