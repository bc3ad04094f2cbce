"""Rough CPU cycles for each row, by engine. They pick engines and thread counts, and never change a result.

The constants come from timing each engine on one shape at a time; ``asv_benchmarks/sweep.py`` checks the choices.
"""

from kmeansjit.engines.measure import Measure
from kmeansjit.kernels.intrinsics.target import BYTE_DOT, LANES, SHORT_DOT
from kmeansjit.kernels.scorers import BYTES, SHORTS, Scorer

_SPEEDS = {BYTES: {"vnni": 4, "sdot": 4, "avx2": 2, None: 0.25}[BYTE_DOT], SHORTS: 2 if SHORT_DOT else 0.5}
_BYTES_PER_CYCLE = 8
_PREFETCHED = 64
"""Features up to which the next tile arrives while the last is scored."""
_STEP = 2 if LANES == 32 else 1
"""Cycles for one feature of a whole tile. Narrower vectors issue twice as often."""


def speed(scorer: Scorer, measure: Measure) -> float:
    """Features scored in the time of one float32 product."""
    return _SPEEDS.get(scorer, 1) if measure.euclidean else 2.5 / measure.heft


def rowwise(d: float, k: int) -> float:
    return k * (3 * d if d <= 4 else 16 + d / 4)


def direct(d: int, k: int, heft: int = 8) -> float:
    return 2 + d * min(heft, 8) / _BYTES_PER_CYCLE + k * (d + 2) * heft * _STEP / (2.5 * LANES)


def dense(d: int, k: int, settled: float = 0) -> float:
    return (
        2
        + d * (2 if d <= _PREFETCHED else 6) / _BYTES_PER_CYCLE
        + (k + 4) * (d + 1) * _STEP / LANES
        + settled * (4 * d + direct(d, k)) / k
    )


def boxed(d: int, k: int, rivals: float) -> float:
    """``rivals`` centers are left for the average tile."""
    return 1 + (k / 2000 + rivals / 6) * d * 32 / LANES + rivals * (d + 2) * 3 * _STEP / LANES


def bounded(d: int, k: int, speed: float, scored: float, settled: float) -> float:
    """With so many centers scored for the average tile, and reference costs taken for the average row."""
    reading = d * min(4 / speed, 8) / _BYTES_PER_CYCLE
    return reading + (400 + k / 2 + (scored + 6) * (12 + d / speed) * _STEP) / LANES + settled * (120 + d)


def panel(width: float, speed: float) -> float:
    """Scoring one row against one panel."""
    return 30 + width * _STEP / speed


def grouped(width: float, speed: float, panels: float, settled: float) -> float:
    """With so many panels scored and reference costs taken for the average row."""
    return 12 + min(panels, 1) * 130 + panels * panel(width, speed) + settled * (120 + width)


def sparse(width: float, panels: int) -> float:
    return 30 + panels * (15 + 4 * width * _STEP)


def sorting(d: int) -> float:
    return 120 + 2 * d


def coding(d: int) -> float:
    return 60 + 2.5 * d
