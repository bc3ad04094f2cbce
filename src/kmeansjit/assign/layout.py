"""An order of the rows, with the copies of them that engines and seeders derive and share."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kmeansjit.assign.boxes import FAN, PART_ROWS, Boxes, measure_boxes
from kmeansjit.assign.scaling import SCALING_ROWS, Scaling, scale_for, scaling_around, unscaled
from kmeansjit.assign.tiles import Tiling, pack_tiles
from kmeansjit.compiler import LANES, workers_for
from kmeansjit.compiler.buffers import aligned, ceil_div, frozen
from kmeansjit.contracts import Indices
from kmeansjit.data.checks import LARGEST_VALUE
from kmeansjit.data.deduplicate import distinct_estimate, merged_across, merged_in_parts
from kmeansjit.data.ordering import spatial_order
from kmeansjit.data.subsets import gathered, spread, subset, take
from kmeansjit.data.table import NOTHING, Dense, Sparse, Table, exact_dtype, is_compact

_LEAST_ROWS, _LEAST_REPEATS = 100_000, 4
"""Deduplicating costs about as much as sorting, so it pays only if rows occur this many times on average."""


class Layout:
    """A table whose row ``p`` stands for input row ``sources[p]`` and ``repeats[p] - 1`` copies of it.

    Both are None for the input's own order. If not ``kept``, engines store no copy of the rows; if not
    ``repeated``, the rows are labeled only once, and they store no bounds either.
    """

    sources: Indices | None = None
    repeats: Indices | None = None
    restore: Callable[[NDArray[Any]], NDArray[Any]] = staticmethod(np.ndarray.copy)
    """Gives a copy of per-row values, in the input's order."""
    parent: Layout | None = None
    """Rows that these are a fair sample of, and whose scaling suits them."""
    in_order = False
    """Whether near rows are neighbors."""
    may_deduplicate = True
    check: Callable[[], object] | None = None
    """If the values are yet to be checked, it raises for any that are invalid."""

    def __init__(self, table: Table, kept: bool = True, repeated: bool = True) -> None:
        self.table, self.kept, self.repeated = table, kept, repeated
        self.keeps_floats = kept and not is_compact(table)
        """Whether a stored copy may be in floats."""
        self.forms: dict[Any, Any] = {}
        """What an engine or a seeder made of the rows. Each is about as large as they are, so only one is held."""

    def check_now(self) -> None:
        if self.check is not None:
            self.check()
            self.check = None

    def form[Form](self, key: Any, make: Callable[[], Form]) -> Form:
        if key not in self.forms:
            self.forms.clear()
            self.forms[key] = make()
        return self.forms[key]

    @property
    def may_merge(self) -> bool:
        """Whether ``deduplicated`` would look for equal rows."""
        return self.kept and self.may_deduplicate and isinstance(self.table, Dense) and self.table.n >= _LEAST_ROWS

    @cached_property
    def _distinct(self) -> Layout | None:
        if not (isinstance(table := self.table, Dense) and self.may_merge):
            return None
        with np.errstate(invalid="ignore", over="ignore"):  # of values that are yet to be checked
            if (count := distinct_estimate(table)) * _LEAST_REPEATS >= table.n:
                return None
        self.check_now()
        return _deduplicated(table, count)

    def deduplicated(self, build: bool = True) -> Layout:
        """One weighted row for each set of equal ones, or ``self`` if that does not pay, or is yet to be built."""
        return (self._distinct if build or "_distinct" in vars(self) else None) or self

    def spatial(self) -> Layout:
        """A deduplicated copy in which near rows are neighbors."""
        return (base := self.deduplicated()).form("spatial", lambda: _in_spatial_order(base))

    @cached_property
    def order(self) -> Indices:
        """The rows, near ones next to each other."""
        return spatial_order(self.table)

    @cached_property
    def scaling(self) -> Scaling:
        table = self.table
        if self.parent is not None:
            return self.parent.scaling
        if isinstance(table, Sparse):
            sample = table.values[:: 1 + len(table.values) // SCALING_ROWS].astype(float)
            scale = 1.0 if len(table.scales) else scale_for(np.abs(sample).max(initial=0))
            return Scaling(np.zeros(table.d), scale)
        points = take(table, np.arange(0, table.n, ceil_div(table.n, SCALING_ROWS)))
        if self.check is not None and not np.abs(points).max() <= LARGEST_VALUE:
            self.check()
        return scaling_around(points)

    def new_tiles(self, dtype: DTypeLike, n_workers: int) -> NDArray[Any]:
        """One for each worker, or for no workers all of them."""
        return aligned((n_workers or ceil_div(self.table.n, LANES), self.table.d, LANES), dtype)

    @property
    def tiles(self) -> NDArray[Any]:
        """The rows exactly."""
        return self.form("tiles", self._pack)

    def _pack(self) -> NDArray[Any]:
        tiles = self.new_tiles(exact_dtype(self.table), 0)
        pack_tiles.each(len(tiles), LANES * self.table.d, self.table, Tiling(tiles, unscaled(self.table.d), True, True))
        return tiles

    @cached_property
    def boxes(self) -> Boxes:
        """Empty unless near rows are neighbors."""
        d, n_parts = self.table.d, ceil_div(self.table.n, PART_ROWS) if self.in_order else 0
        boxes = Boxes(
            *(aligned((count, 2, d, FAN), float) for count in (n_parts * FAN, n_parts, ceil_div(n_parts, FAN)))
        )
        if n_parts:
            measure_boxes(n_parts, workers_for(self.table.n * d), self.tiles, boxes)
        return boxes


def _deduplicated(table: Table, n_distinct: float) -> Layout:
    merged = merged_across(table, merged_in_parts(table, n_distinct))
    weights = frozen(merged.weights if len(table.weights) else merged.repeats.astype(float))
    layout = Layout(subset(table._replace(weights=NOTHING), merged.firsts)._replace(weights=weights))
    layout.sources, layout.repeats, layout.restore = merged.firsts, merged.repeats, merged.restore
    return layout


def _in_spatial_order(base: Layout) -> Layout:
    order, restore = base.order, base.restore
    layout = Layout(subset(base.table, order))
    layout.sources = order if base.sources is None else gathered(base.sources, order)
    layout.repeats = None if base.repeats is None else gathered(base.repeats, order)
    layout.restore = lambda values: restore(spread(values, order, len(order)))
    layout.in_order = True
    return layout
