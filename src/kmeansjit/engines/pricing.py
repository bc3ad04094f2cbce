"""Rough CPU cycles to label one row, by engine. They pick engines and thread counts, and never change a result.

The constants were fitted to timings of each engine over a grid of shapes (``asv_benchmarks/sweep.py``).
"""

from kmeansjit.kernels.intrinsics.target import BYTE_DOT, LANES

_BYTE_SPEEDUP = {"vnni": 4, "sdot": 4, "avx2": 2, None: 0.25}[BYTE_DOT]
"""Byte products in the time of one float32 product."""


def rowwise(d: float, k: int) -> float:
    return k * (3 * d if d <= 4 else 16 + d / 4)


def direct(d: int, k: int, itemsize: int = 8) -> float:
    return 2 + k * (3 * d + 6) * itemsize / (6 * LANES)


def dense(d: int, k: int) -> float:
    return 2 + d / 4 + k * (d + 3) / LANES


def boxed(d: int, k: int, rivals: float) -> float:
    """``rivals`` centers are left for the average tile."""
    return 1 + (k / 2000 + rivals / 6) * d * 32 / LANES + rivals * (d + 2) * 4 / LANES


def panel(width: float, in_bytes: bool) -> float:
    """Scoring one row against one panel."""
    return 16 + width / (_BYTE_SPEEDUP if in_bytes else 1)


def grouped(width: float, in_bytes: bool, panels: float, settled: float) -> float:
    """With so many panels scored and reference costs taken for the average row."""
    return 8 + min(panels, 1) * 50 + panels * panel(width, in_bytes) + settled * (50 + width / 2)
