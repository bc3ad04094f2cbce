"""Shifts and scales rows to about the unit ball, where float32 and integers keep their digits."""

import math
from typing import NamedTuple

import numpy as np

from kmeansjit.compiler import Array
from kmeansjit.compiler.buffers import ceil_div
from kmeansjit.contracts import Floats

SCALING_ROWS = 128
"""Rows from which a scaling is estimated. Their mean's noise adds under 1% to a row's squared length."""
_SINGLE_RANGE, _SINGLE_OFFSET = 1e15, 1e5
"""Rounding a shift of up to so many times the extent moves it by under 1% of that."""


class Scaling(NamedTuple):
    """Coordinates in which float32 keeps its digits: ``y = (x - shift) * scale``, with ``scale`` a power of two.

    ``single`` is the shift in float32, or empty if that would change it, or if the scale is too extreme for float32.
    """

    shift: Array
    scale: float
    single: Array = np.empty(0, np.float32)


def unscaled(d: int) -> Scaling:
    return Scaling(np.zeros(d), 1.0, np.zeros(d, np.float32))


def scale_for(extent: float) -> float:
    return math.ldexp(1.0, -max(math.frexp(extent)[1], -1000))


def scaling_around(points: Floats) -> Scaling:
    """Centered on the bulk of the points, which it scales to about 1; stray ones are ignored."""
    points = points[:: ceil_div(len(points), SCALING_ROWS)]
    gaps = points - (shift := np.add.reduce(points) / len(points))
    offsets = np.maximum.reduce(np.abs(gaps, out=gaps), axis=1)
    if (extent := offsets.max()) > (limit := 2 * sorted(offsets.tolist())[len(offsets) // 2]):
        shift = (bulk := points[offsets <= limit]).mean(axis=0)
        extent = np.abs(bulk - shift).max() or np.abs(points - shift).max()
    if not 1 / _SINGLE_RANGE < extent < _SINGLE_RANGE or np.abs(shift).max() > _SINGLE_OFFSET * extent:
        return Scaling(shift, scale_for(extent))
    return Scaling((single := shift.astype(np.float32)).astype(float), scale_for(extent), single)
