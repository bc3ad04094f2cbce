"""The ways to label one block of rows, and the choice among them. All give the reference's labels.

Prices are in cycles of one multiprocessor for one row, from the instruction rates of an H100.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kmeansjit_cuda.holding import Holding, plain
from kmeansjit_cuda.kernels.reference import FEW_RIVALS, LEADS, MANY_RIVALS, measure_rows, settle_doubts
from kmeansjit_cuda.kernels.screen import EXTRA_FEATURES, encode_rows, screen_tiles
from kmeansjit_cuda.kernels.table import Frame, Table
from kmeansjit_cuda.kernels.tensor import FROM_CACHE, PANEL, TILE_ROWS, through_ring
from kmeansjit_cuda.kernels.tiles import NARROW, TILE_THREADS, WIDE, fill_panels, label_tiles, transpose_rows
from kmeansjit_cuda.kernels.together import SPAN, TEAM
from kmeansjit_cuda.runtime.buffers import NOTHING, Buffer, empty
from kmeansjit_cuda.runtime.card import card
from kmeansjit_cuda.runtime.jit import constant

_NO_ORDER, _NO_LEADS = NOTHING.viewed(0, dtype=np.int64), NOTHING.viewed(0, LEADS, dtype=np.int32)
_SCREENED_FEATURES = range(8, 1 << 16)
"""With fewer, float16 tells too few centers apart. With more, the bound on a sum's error says nothing."""
_SMALL_SEARCH = 1024
"""Centers * features that one team goes through sooner than a block gathers to share them."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def transposed(table: Table, frame: Frame, real: Any, order: Buffer = _NO_ORDER) -> Buffer:
    tiles = empty(table.X.shape[1], ceil_div(len(table.X), SPAN) * SPAN, dtype=real)
    transpose_rows.over(tiles.shape[1], table, frame, order, tiles)
    return tiles


def paneled(holding: Holding, centers: Buffer) -> tuple[Any, Buffer]:
    """The panels' width, as a kernel takes it, and the panels."""
    width = WIDE if holding.real == np.float32 and holding.d > TEAM and len(centers) > NARROW else NARROW
    panels = empty(ceil_div(len(centers), width), holding.d, width, dtype=holding.real)
    fill_panels.over(panels.size, centers, holding.tile_frame, panels)
    return constant(width), panels


def _has_ring() -> bool:
    return card().capability == (9, 0)


def tile_blocks(tiles: Buffer) -> int:
    return tiles.shape[1] // (4 * TILE_THREADS)


class TileEngine:
    leads = _NO_LEADS

    def __init__(self, holding: Holding, table: Table) -> None:
        self._holding, self._table = holding, table
        self.tiles = transposed(table, holding.tile_frame, holding.real)

    @staticmethod
    def price(holding: Holding, k: int) -> float:
        return ceil_div(k, NARROW) * NARROW * (2 * holding.d + 10) * holding.real.itemsize / 460

    def label(self, centers: Buffer, labels: Buffer, costs: Buffer) -> None:
        holding, scale = self._holding, self._holding.frame.scale
        floor = holding.d * (float(np.finfo(holding.real).tiny) ** 0.5 + float(np.finfo(float).tiny) ** 0.5 * scale)
        (width, panels), doubt = paneled(holding, centers), FEW_RIVALS if centers.size <= _SMALL_SEARCH else MANY_RIVALS
        label_tiles(
            tile_blocks(self.tiles), holding.cost, width, self.tiles, panels, self._table.squares, scale, floor, doubt,
            labels, costs,
        )  # fmt: skip


class ScreenEngine:
    pieces = 1

    def __init__(self, holding: Holding, table: Table) -> None:
        self._holding, n, steps = holding, len(table.X), self._steps(holding)
        self._multiplier, self._shared_bytes = FROM_CACHE, 0
        if _has_ring():
            depth = min((4, 3, 2), key=lambda depth: ceil_div(steps, depth) * (depth + 0.25))
            steps, (self._multiplier, self._shared_bytes) = ceil_div(steps, depth) * depth, through_ring(depth)
        self._codes = empty(ceil_div(n, TILE_ROWS), 2 * steps, TILE_ROWS, 8, dtype=np.uint16)
        self._errors, self.leads = self._encoded(table, self._codes, False), empty(n, LEADS, dtype=np.int32)

    @classmethod
    def _steps(cls, holding: Holding) -> int:
        return ceil_div(cls.pieces * holding.d + EXTRA_FEATURES, 16)

    @classmethod
    def price(cls, holding: Holding, k: int) -> float:
        step = 2.6 if _has_ring() else 8
        return 4 + ceil_div(k, PANEL) * (step * cls._steps(holding) + 8)

    def _encoded(self, table: Table, codes: Buffer, is_center: bool) -> Buffer:
        errors = empty(len(codes) * PANEL if is_center else len(table.X), 2, dtype=np.float32)
        frame, lanes = self._holding.frame, self._holding.lanes
        encode_rows.over(len(errors) * lanes, table, frame, lanes, is_center, self.pieces > 1, codes, errors)
        return errors

    def label(self, centers: Buffer, labels: Buffer, costs: Buffer) -> None:
        codes, k = self._codes, len(centers)
        panels = empty(ceil_div(k, PANEL), codes.shape[1], PANEL, 8, dtype=np.uint16)
        errors = self._encoded(plain(centers), panels, True)
        screen_tiles(
            min(len(codes), card().n_processors), self._multiplier, codes, panels, k, self._errors, errors, labels,
            self.leads, shared_bytes=self._shared_bytes,
        )  # fmt: skip


class FineScreenEngine(ScreenEngine):
    pieces = 3


class Assigner:
    """Starts with the cheapest engine, and turns to a more precise one when settling doubts costs more than that."""

    def __init__(self, holding: Holding) -> None:
        self._holding = holding
        self._kinds: list[Any] = [TileEngine]
        if holding.metric.is_euclidean and holding.d in _SCREENED_FEATURES and card().capability >= (8, 0):
            self._kinds = [ScreenEngine, FineScreenEngine, TileEngine]
        self._engine: Any = None

    def _cheapest(self, kinds: list[Any], k: int) -> Any:
        return min(kinds, key=lambda kind: kind.price(self._holding, k))

    def label(self, centers: Buffer, labels: Buffer, costs: Buffer, tally: Buffer) -> Iterator[tuple[slice, Table]]:
        """Yields each block once it is labeled. Other metrics than the Euclidean ones also fill ``costs``."""
        holding, kind = self._holding, self._cheapest(self._kinds, len(centers))
        for rows, table in holding.blocks():
            if type(self._engine) is not kind or holding.source.block_rows:
                self._engine = None  # its memory is needed first
                self._engine = kind(holding, table)
            own = labels[rows]
            self._engine.label(centers, own, costs[rows])
            if holding.metric.is_euclidean:
                leads = self._engine.leads
                settle_doubts(ceil_div(len(own), SPAN), holding.cost, table, centers, leads, holding.lanes, own, tally)
            yield rows, table

    def review(self, k: int, n_settled: int) -> None:
        """``n_settled`` is the last tally."""
        holding, kind = self._holding, type(self._engine)
        if finer := self._kinds[self._kinds.index(kind) + 1 :]:
            spent = kind.price(holding, k) + n_settled / holding.n * (0.3 * holding.d + 12)
            self._kinds = finer if spent > self._cheapest(finer, k).price(holding, k) else self._kinds


def measure(holding: Holding, table: Table, centers: Buffer, labels: Buffer, costs: Buffer) -> None:
    """Each row's cost to its center, as users see it."""
    lanes = holding.lanes if holding.metric.is_euclidean else 1
    measure_rows.over(len(labels) * lanes, holding.cost, table, centers, labels, lanes, holding.cost_scale, costs)
