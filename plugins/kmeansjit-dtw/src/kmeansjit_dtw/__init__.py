"""Dynamic time warping within a band (Sakoe and Chiba, 1978), with barycenter averaging (Petitjean et al., 2011).

Each row is one series. Its cost is the least sum of squared gaps over the warping paths that stay in the band.
"""

from collections.abc import Iterable

import numpy as np

from kmeansjit import Metric, hookimpl
from kmeansjit.contracts import Floats

_MOST_ROUNDS, _SLOW_PROGRESS = 30, 1e-3
"""Averaging ends when a round gains less than this share. The fit's next iteration carries it on."""


def _accumulate(x: Floats, c: Floats, radius: int, table: Floats) -> float:
    """``table[i % len(table), j - i + radius + 1]`` becomes the least cost of pairing ``x[: i + 1]`` with
    ``c[: j + 1]``. Two rows suffice for the cost alone."""
    above = table[-1]
    above[:] = np.inf
    above[radius + 1] = 0
    for i in range(len(x)):
        row, value, left = table[i % len(table)], x[i], np.inf
        start, stop = max(i - radius, 0), min(i + radius + 1, len(c))
        first = start - i + radius + 1
        row[first - 1] = np.inf
        for step in range(stop - start):
            place, gap = np.uint64(first + step), value - c[np.uint64(start + step)]
            before = min(above[place], above[place + np.uint64(1)])
            row[place] = left = min(left + gap * gap, before + gap * gap)
        row[first + stop - start] = np.inf
        above = row
    return above[radius + 1]


def warped(x: Floats, c: Floats, params: Floats) -> float:
    radius = min(int(params[0]), len(x))
    return _accumulate(x, c, radius, np.empty((2, 2 * radius + 3)))


def barycenter(rows: Floats, weights: Floats, center: Floats, params: Floats) -> Floats:
    """Align every series with the center, move each of its points to the mean of its partners, and repeat."""
    d, cost = len(center), np.inf
    radius = min(int(params[0]), d)
    table = np.empty((d + 1, 2 * radius + 3))
    for _ in range(_MOST_ROUNDS):
        sums, totals, earlier, cost = np.zeros(d), np.zeros(d), cost, 0.0
        for r in range(len(rows)):
            cost += weights[r] * _accumulate(rows[r], center, radius, table)
            i = j = d - 1
            while i >= 0 and j >= 0:
                sums[j] += weights[r] * rows[r, i]
                totals[j] += weights[r]
                place = j - i + radius + 1
                both, back, down = table[i - 1, place], table[i - 1, place + 1], table[i, place - 1]
                i, j = (i - 1, j - 1) if both <= min(back, down) else (i - 1, j) if back <= down else (i, j - 1)
        for j in range(d):
            center[j] = sums[j] / totals[j]
        if earlier - cost <= _SLOW_PROGRESS * cost:
            break
    return center


def _usual_radius(blocks: Iterable[tuple[Floats, Floats]]) -> int:
    return next(iter(blocks))[0].shape[1] // 10


_DTW = Metric(distance=warped, center=barycenter, fit=_usual_radius, name="dtw", summary="Banded dynamic time warping.")


def dtw(radius: int) -> Metric:
    """A point may be paired with those up to ``radius`` steps away. The name ``"dtw"`` allows a tenth of the length."""
    if not radius >= 0:
        raise ValueError(f"radius must be at least 0, not {radius}")
    return _DTW.with_params(radius)


@hookimpl
def kmeansjit_metrics() -> dict[str, Metric]:
    return {"dtw": _DTW}
