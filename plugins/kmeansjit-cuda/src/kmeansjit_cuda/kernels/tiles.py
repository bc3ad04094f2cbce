"""Any metric's costs, with four rows and a panel of centers in each thread's registers.

``tiles`` is (d, padded n): the scaled rows, transposed. ``panels`` is (n_panels, d, width): the centers, likewise.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from kmeansjit_cuda.kernels.intrinsics import ALIGNMENT, load_four, read, unrolled
from kmeansjit_cuda.kernels.reference import ALL_RIVALS, TWO_RIVALS, Cost
from kmeansjit_cuda.kernels.table import Scaling, Table, scale_of, scaled
from kmeansjit_cuda.kernels.together import thread_number
from kmeansjit_cuda.runtime.card import SIMULATED
from kmeansjit_cuda.runtime.jit import THREADS, Kernel, device

NARROW, WIDE = (4, 8) if SIMULATED else (16, 32)
"""Widths of a panel. A wide one reads the rows half as often, and fits in registers only in float32."""
TILE_THREADS = THREADS // 2
STAGED = 32 if SIMULATED else 2048
"""Values of the panels in shared memory at a time."""
_QUARTERS = WIDE // 4
_FAR = 1e38
"""A cost that overflows is at least this."""


class Rounding(NamedTuple):
    """A Euclidean distance ``D`` between a tile and a panel is off by at most ``eps * |row|`` from rounding both into
    the scaling, ``(d / 3 + 8) * eps * D`` from its own sum and the reference's, and ``underflow`` from underflow.

    Scaled, ``|row|`` is ``sqrt(squares[i]) * scale``.
    """

    squares: Any
    scale: float
    underflow: float


def tile_kernel(function: Any) -> Kernel:
    return Kernel(function, TILE_THREADS)


@Kernel
def transpose_rows(table: Table, scaling: Scaling, order: Any, tiles: Any) -> None:
    """A thread for each column of ``tiles``. The padding repeats the last row."""
    place = cuda.grid(1)
    i = min(place, len(table.X) - 1)
    i = order[i] if len(order) else i
    scale = scale_of(table, i)
    for f in range(len(tiles)):
        tiles[f, place] = scaled(scaling, read(table.X, i, f) * scale, f)


@Kernel
def fill_panels(centers: Any, scaling: Scaling, panels: Any) -> None:
    """A thread for each value. The padding loses: it is infinitely far if scaled, and else repeats the last center."""
    line, column = divmod(thread_number(), panels.shape[2])
    p, f = divmod(line, panels.shape[1])
    if p < len(panels):
        j = p * panels.shape[2] + column
        value = scaled(scaling, read(centers, min(j, len(centers) - 1), f), f)
        panels[p, f, column] = math.inf if j >= len(centers) and len(scaling.origin) else value


@device
def _clear(c: int, sums: Any) -> None:
    for r in range(4):
        sums[c, r] = 0


@device
def _fold_in(quarter: int, cost: Cost, width: Any, sums: Any, rows: Any, staged: Any, at: int, p: Any) -> None:
    if 4 * quarter < width():
        centers = load_four(staged, at + 4 * quarter)
        for c in range(4):
            for r in range(4):
                sums[4 * quarter + c, r] = cost.step(sums[4 * quarter + c, r], rows[r], centers[c], p)


@device
def panel_sums(cost: Cost, width: Any, tiles: Any, i: int, panels: Any, p: int, staged: Any, sums: Any) -> None:
    """(WIDE, 4) ``sums`` become the folded terms of panel ``p`` and rows ``i`` to ``i + 3``.

    The whole block must call it, for each panel in turn from the first.
    """
    d, n = tiles.shape
    unrolled(WIDE, _clear, (sums,))
    coming, at = load_four(tiles, i), p * d * width()
    for f in range(d):
        if at & (STAGED - 1) == 0:
            cuda.syncthreads()
            for place in range(4 * cuda.threadIdx.x, min(STAGED, panels.size - at), 4 * TILE_THREADS):
                staged[place], staged[place + 1], staged[place + 2], staged[place + 3] = load_four(panels, at + place)
            cuda.syncthreads()
        rows, coming = coming, load_four(tiles, min(f + 1, d - 1) * n + i)
        unrolled(_QUARTERS, _fold_in, (cost, width, sums, rows, staged, at & (STAGED - 1), cost.params[f]))
        at += width()


@device
def _rank(c: int, cost: Cost, width: Any, sums: Any, first: int, p: Any, least: Any, nearest: Any) -> None:
    """Keeps (3, 4) ``least`` costs and the (2, 4) ``nearest`` centers, as far down as ``label_tiles`` reads them."""
    if c < width():
        for r in range(4):
            found = cost.finish(sums[c, r], p)
            if cost.euclidean() and width() == WIDE:
                runner_up = first + c if found < least[1, r] else nearest[1, r]
                nearest[1, r] = nearest[0, r] if found < least[0, r] else runner_up
                least[2, r] = min(least[2, r], max(found, least[1, r]))
            if cost.euclidean():
                least[1, r] = min(least[1, r], max(found, least[0, r]))
            elif not found >= 0:
                found = sums.dtype.type(-1)
            nearest[0, r] = first + c if found < least[0, r] else nearest[0, r]
            least[0, r] = min(found, least[0, r])


@device
def _loses(tiles: Any, rounding: Rounding, i: int, best: Any, other: Any) -> Any:
    """Whether the ``other`` cost is surely above the ``best``."""
    real, near, far = tiles.dtype.type, math.sqrt(best), math.sqrt(other)
    eps = real(2.0**-23 if tiles.itemsize == 4 else 2.0**-52)
    error = eps * math.sqrt(real(rounding.squares[i] * rounding.scale * rounding.scale)) + real(rounding.underflow)
    return far - near > real(len(tiles) / 3 + 8) * eps * (near + far) + real(3) * error


@device
def _label_row(
    r: int, cost: Cost, width: Any, tiles: Any, rounding: Rounding, first: int, least: Any, nearest: Any, labels: Any,
    pairs: Any, costs: Any,
) -> None:  # fmt: skip
    i, label, runner_up = first + r, nearest[0, r], nearest[1, r]
    if i >= len(labels):
        return
    if not cost.euclidean():
        labels[i], costs[i] = label if least[0, r] >= 0 else -1, least[0, r]
    elif _loses(tiles, rounding, i, least[0, r], least[1, r]):
        labels[i] = label
    elif width() == WIDE and _loses(tiles, rounding, i, least[0, r], least[2, r]):
        labels[i], pairs[i, 0], pairs[i, 1] = TWO_RIVALS, min(label, runner_up), max(label, runner_up)
    else:
        labels[i] = ALL_RIVALS


@tile_kernel
def label_tiles(
    cost: Cost, width: Any, tiles: Any, panels: Any, rounding: Rounding, labels: Any, pairs: Any, costs: Any
) -> None:
    """A plugin's cost is exact, and goes to ``costs``; a row without a finite one gets -1.

    A Euclidean row stays in doubt if its best two are too close. Long sums leave many such rows, so wide panels also
    rank the third, and name the two candidates in (n, 2) ``pairs`` if it loses.
    """
    staged = cuda.shared.array(STAGED, tiles.dtype, alignment=ALIGNMENT)
    first, sums = 4 * thread_number(), cuda.local.array((WIDE, 4), tiles.dtype)
    least, nearest = cuda.local.array((3, 4), tiles.dtype), cuda.local.array((2, 4), np.int32)
    for r in range(4):
        least[0, r], least[1, r], least[2, r], nearest[0, r], nearest[1, r] = math.inf, _FAR, _FAR, -1, -1
    for p in range(len(panels)):
        panel_sums(cost, width, tiles, first, panels, p, staged, sums)
        unrolled(WIDE, _rank, (cost, width, sums, p * width(), cost.params[0], least, nearest))
    unrolled(4, _label_row, (cost, width, tiles, rounding, first, least, nearest, labels, pairs, costs))
