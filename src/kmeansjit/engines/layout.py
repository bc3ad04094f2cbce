"""Rows in some order, with the forms of them that engines derive and share."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kmeansjit.contracts import Floats, Indices
from kmeansjit.engines.buffers import aligned, ceil_div, cut
from kmeansjit.engines.ordering import spatial_order
from kmeansjit.engines.tables import exact_dtype, take
from kmeansjit.kernels.boxes import FAN, PART_ROWS, Boxes, measure_boxes
from kmeansjit.kernels.codes import Frame
from kmeansjit.kernels.folding import gather
from kmeansjit.kernels.simd import LANES
from kmeansjit.kernels.table import Sparse, Table
from kmeansjit.kernels.threads import workers_for
from kmeansjit.kernels.tiles import Tiling, pack_tiles

_FEW_PLACES = 500_000
"""NumPy gathers this many in a millisecond, with nothing to compile."""
_FRAME_ROWS = 128
"""Rows that place the frame. Their mean's noise adds under 1% to a row's squared length."""


def unframed(d: int) -> Frame:
    return Frame(np.zeros(d), 1.0)


def _scale_for(extent: float) -> float:
    return math.ldexp(1.0, -max(math.frexp(extent)[1], -1000))


def frame_around(points: Floats) -> Frame:
    """Centered on the bulk of the points, which it scales to about 1; stray ones are ignored."""
    points = points[:: ceil_div(len(points), _FRAME_ROWS)]
    gaps = points - (shift := np.add.reduce(points) / len(points))
    reach = np.maximum.reduce(np.abs(gaps, out=gaps), axis=1)
    if (extent := reach.max()) > (limit := 2 * sorted(reach.tolist())[len(reach) // 2]):
        shift = (bulk := points[reach <= limit]).mean(axis=0)
        extent = np.abs(bulk - shift).max() or np.abs(points - shift).max()
    return Frame(shift, _scale_for(extent))


def gathered(values: NDArray[Any], places: Indices) -> NDArray[Any]:
    if len(places) < _FEW_PLACES:
        return values.take(places)
    out, (n_parts, n_workers, size) = np.empty(len(places), values.dtype), cut(len(places), 2)
    gather(n_parts, n_workers, values, places, size, out)
    return out


class Layout:
    """A table whose row ``p`` stands for input row ``sources[p]`` and ``repeats[p] - 1`` copies of it.

    Both are None for the input's own order. If not ``kept``, engines store no form of the rows; if not
    ``repeated``, the rows are labeled only once, and they store no bounds either.
    """

    sources: Indices | None = None
    repeats: Indices | None = None
    restore: Callable[[NDArray[Any]], NDArray[Any]] = staticmethod(np.ndarray.copy)
    """Gives a copy of per-row values, in the input's order."""
    parent: Layout | None = None
    """Rows that these are a fair sample of, and whose frame suits them."""
    in_order = False
    """Whether near rows are neighbors."""

    def __init__(self, table: Table, kept: bool = True, repeated: bool = True) -> None:
        self.table, self.kept, self.repeated = table, kept, repeated
        self.forms: dict[Any, Any] = {}
        """What an engine or a seeder made of the rows. Each is about as large as they are, so only one is held."""

    def form[Form](self, key: Any, make: Callable[[], Form]) -> Form:
        if key not in self.forms:
            self.forms.clear()
            self.forms[key] = make()
        return self.forms[key]

    @cached_property
    def order(self) -> Indices:
        """The rows, near ones next to each other."""
        return spatial_order(self.table)

    @cached_property
    def frame(self) -> Frame:
        table = self.table
        if self.parent is not None:
            return self.parent.frame
        if isinstance(table, Sparse):
            sample = table.values[:: 1 + len(table.values) // _FRAME_ROWS].astype(float)
            scale = 1.0 if len(table.scales) else _scale_for(np.abs(sample).max(initial=0))
            return Frame(np.zeros(table.d), scale)
        return frame_around(take(table, np.arange(0, table.n, ceil_div(table.n, _FRAME_ROWS))))

    def new_tiles(self, dtype: DTypeLike, n_workers: int) -> NDArray[Any]:
        return aligned((ceil_div(self.table.n, LANES) if self.kept else n_workers, self.table.d, LANES), dtype)

    @property
    def tiles(self) -> NDArray[Any]:
        """The rows exactly."""
        return self.form("tiles", self._pack)

    def _pack(self) -> NDArray[Any]:
        tiles = self.new_tiles(exact_dtype(self.table), 0)
        n_parts, n_workers, size = cut(len(tiles), LANES * self.table.d)
        pack_tiles(n_parts, n_workers, self.table, Tiling(tiles, unframed(self.table.d), size, True, True))
        return tiles

    @cached_property
    def boxes(self) -> Boxes:
        """Empty unless near rows are neighbors."""
        d, n_parts = self.table.d, ceil_div(self.table.n, PART_ROWS) if self.in_order else 0
        boxes = Boxes(aligned((n_parts * FAN, 2, d, FAN), float), aligned((n_parts, 2, d, FAN), float))
        if n_parts:
            measure_boxes(n_parts, workers_for(self.table.n * d), self.tiles, boxes)
        return boxes
