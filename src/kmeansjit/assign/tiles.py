"""Tiles: ``LANES`` rows, transposed so that one SIMD vector holds one feature of each."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeansjit.assign.scaling import Scaling, unscaled
from kmeansjit.compiler import LANES, Array, helper, kernel, overloaded, simd
from kmeansjit.compiler.buffers import aligned, ceil_div
from kmeansjit.data.table import Dense, Sparse, dense, scale_of

_FEW_VALUES = 50_000
"""NumPy transposes so many in about 0.1 ms, with nothing to compile."""
_SIDE = 8
"""Rows and features transposed at a time."""


class Tiling(NamedTuple):
    """``tiles`` is (tiles, d, LANES), with the rows under ``scaling``.

    If ``fresh``, each tile is packed before use. If not ``kept``, ``tiles`` holds only one tile for each worker.
    """

    tiles: Array
    scaling: Scaling
    fresh: bool
    kept: bool


class Packed(NamedTuple):
    """Stands in for a ``Tiling`` whose tiles are all there, so that no packing is compiled."""

    tiles: Array


@helper
def pack_tile(table: Dense, first: int, scaling: Scaling, tiles: Array, t: int) -> None:
    """Tile ``t`` takes the rows from ``first`` on. Lanes past the table's end repeat its last row."""
    d = tiles.shape[1]
    if (first + LANES - 1) * table.d + max(d, _SIDE) > table.n * table.d:  # vector loads would pass the end
        for lane in range(LANES):
            i = min(first + lane, table.n - 1)
            for f in range(d):
                value = simd.read(table.values, i * table.d + f) * scale_of(table, i)
                simd.write(tiles, (t * d + f) * LANES + lane, (value - scaling.shift[f]) * scaling.scale)
        return
    single = len(scaling.single) > 0 and simd.fits_float32(table.values) and not len(table.scales)
    for block in range(0, d, _SIDE):
        start = max(min(block, d - _SIDE), 0)  # the last block overlaps the one before
        for lane in range(0, LANES, _SIDE):
            rows = simd.load(table.values, simd.spaced((first + lane) * table.d + start, table.d, _SIDE), _SIDE)
            places, size = simd.spaced((t * d + start) * LANES + lane, LANES, _SIDE), simd.item_size(table.values)
            for line in range(size):  # as much of the next tile's rows
                ahead = (first + LANES) * table.d + block * LANES + lane * _SIDE
                simd.prefetch(table.values, ahead + line * 64 // size)
            if single and d >= _SIDE:
                shifted = simd.convert(rows, np.float32) - simd.load(scaling.single, start, _SIDE)
                simd.store(tiles, places, simd.transpose(shifted * scaling.scale))
                continue
            scales = simd.load(table.scales, first + lane, _SIDE) if len(table.scales) else simd.full(_SIDE, 1.0)
            columns = simd.transpose(rows)
            if d >= _SIDE:
                shifts = simd.broadcast(scaling.shift, simd.spaced(start, 1, _SIDE), _SIDE)
                simd.store(tiles, places, (simd.convert(columns, np.float64) * scales - shifts) * scaling.scale)
                continue
            for f in range(d):
                column, columns = simd.convert(simd.first_layer(columns), np.float64) * scales, simd.rotated(columns)
                simd.store(tiles, (t * d + f) * LANES + lane, (column - scaling.shift[f]) * scaling.scale)


@helper
def _packing_at(tiling: Tiling, table: Dense, worker: int, tile: int) -> int:
    """Where a tile is stored, packing it first if need be."""
    t = tile if tiling.kept else worker
    if tiling.fresh:
        pack_tile(table, tile * LANES, tiling.scaling, tiling.tiles, t)
    return t


@helper
def _packed_at(tiling: Packed, table: Any, worker: int, tile: int) -> int:
    return tile


@helper
def _count_packed(tiles: Array) -> int:
    return len(tiles)


@helper
def _count_sparse(table: Sparse) -> int:
    return (table.n + LANES - 1) // LANES


tile_at = overloaded(_packing_at, Packed, _packed_at)
count_tiles = overloaded(_count_packed, Sparse, _count_sparse)
"""Sparse rows stand in for their own tiles."""


@kernel
def pack_tiles(tile: int, worker: int, table: Dense, tiling: Tiling) -> None:
    tile_at(tiling, table, worker, tile)


def in_panels(values: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """(panels, d, LANES), with a center in each lane. Lanes past the last repeat it."""
    k, d = values.shape
    panels = aligned((ceil_div(k, LANES), d, LANES), dtype)
    if values.size < _FEW_VALUES:
        for p in range(len(panels)):
            own = values[p * LANES : (p + 1) * LANES].T
            panels[p, :, : own.shape[1]], panels[p, :, own.shape[1] :] = own, own[:, -1:]
    else:
        pack_tiles.each(len(panels), LANES * d, dense(values), Tiling(panels, unscaled(d), True, True))
    return panels
