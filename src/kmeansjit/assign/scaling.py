"""Shifts and scales rows to about the unit ball, where float32 and integers keep their digits."""

import math
from typing import NamedTuple

import numpy as np

from kmeansjit.compiler import Array
from kmeansjit.compiler.buffers import ceil_div
from kmeansjit.contracts import Floats

SCALING_ROWS = 128
"""Rows from which a scaling is estimated. Their mean's noise adds under 1% to a row's squared length."""


class Scaling(NamedTuple):
    """Coordinates in which float32 keeps its digits: ``y = (x - shift) * scale``, with ``scale`` a power of two."""

    shift: Array
    scale: float


def unscaled(d: int) -> Scaling:
    return Scaling(np.zeros(d), 1.0)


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
    return Scaling(shift, scale_for(extent))
