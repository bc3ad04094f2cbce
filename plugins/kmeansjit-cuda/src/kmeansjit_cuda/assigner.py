"""Labels rows by way of tiles and panels, and settles those that stay in doubt."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kmeansjit_cuda.dataset import Dataset
from kmeansjit_cuda.kernels.reference import measure_rows, settle_doubts
from kmeansjit_cuda.kernels.table import Scaling, Table
from kmeansjit_cuda.kernels.tiles import NARROW, TILE_THREADS, WIDE, Rounding, fill_panels, label_tiles, transpose_rows
from kmeansjit_cuda.kernels.together import SPAN, TEAM
from kmeansjit_cuda.runtime.buffers import NOTHING, Buffer, empty
from kmeansjit_cuda.runtime.jit import constant

_NO_ORDER = NOTHING.viewed(0, dtype=np.int64)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def transposed(table: Table, scaling: Scaling, real: Any, order: Buffer = _NO_ORDER) -> Buffer:
    tiles = empty(table.X.shape[1], ceil_div(len(table.X), SPAN) * SPAN, dtype=real)
    transpose_rows.over(tiles.shape[1], table, scaling, order, tiles)
    return tiles


def paneled(dataset: Dataset, centers: Buffer) -> tuple[Any, Buffer]:
    """The panels' width, as a kernel takes it, and the panels."""
    width = WIDE if dataset.real == np.float32 and dataset.d > TEAM and len(centers) > NARROW else NARROW
    panels = empty(ceil_div(len(centers), width), dataset.d, width, dtype=dataset.real)
    fill_panels.over(panels.size, centers, dataset.tile_scaling, panels)
    return constant(width), panels


def tile_blocks(tiles: Buffer) -> int:
    return tiles.shape[1] // (4 * TILE_THREADS)


class Assigner:
    """It keeps the tiles of rows that are all on the device."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._tiles = dataset, NOTHING
        least_real, least_reference = (float(np.finfo(dtype).tiny) ** 0.5 for dtype in (dataset.real, np.float64))
        self._floor = dataset.d * (least_real + least_reference * dataset.scaling.scale)

    def label(self, centers: Buffer, labels: Buffer, costs: Buffer) -> Iterator[tuple[slice, Table]]:
        """Yields each block once it is labeled. Other metrics than the Euclidean ones also fill ``costs``."""
        dataset, euclidean = self._dataset, self._dataset.metric.is_euclidean
        width, panels = paneled(dataset, centers)
        for rows, table in dataset.blocks():
            if self._tiles is NOTHING or dataset.source.block_rows:
                self._tiles = NOTHING  # their memory is needed first
                self._tiles = transposed(table, dataset.tile_scaling, dataset.real)
            own = labels[rows]
            pairs = empty(len(own) * (euclidean and panels.shape[2] == WIDE), 2, dtype=np.int32)
            rounding = Rounding(table.squares, dataset.scaling.scale, self._floor)
            label_tiles(
                tile_blocks(self._tiles), dataset.cost, width, self._tiles, panels, rounding, own, pairs, costs[rows]
            )
            if euclidean:
                settle_doubts(ceil_div(len(own), SPAN), dataset.cost, table, centers, pairs, dataset.lanes, own)
            yield rows, table


def fill_costs(dataset: Dataset, table: Table, centers: Buffer, labels: Buffer, costs: Buffer) -> None:
    """Each row's cost to its center, as users see it."""
    lanes = dataset.lanes if dataset.metric.is_euclidean else 1
    measure_rows.over(len(labels) * lanes, dataset.cost, table, centers, labels, lanes, dataset.cost_scale, costs)
