"""Fills panels: ``LANES`` quantized centers, or rows, side by side in SIMD lanes."""

from typing import Any, NamedTuple

import numpy as np

from kmeansjit.assign.layout import Layout
from kmeansjit.assign.prices import PRICES
from kmeansjit.assign.quantize import (
    BYTES_IN_RUNS,
    ERROR,
    FAR_CENTER,
    FAR_ROW,
    LENGTH,
    RUN_STEPS,
    SQUARE,
    STATS,
    STEP,
    UNIT,
    Codes,
    row_scratch,
)
from kmeansjit.assign.scaling import Scaling, unscaled
from kmeansjit.assign.scorers import SPARSE, Panels, Scorer
from kmeansjit.assign.tiles import pack_tile
from kmeansjit.compiler import LANES, STRIP, Array, Op, kernel, stride_for, workers_for
from kmeansjit.compiler.buffers import aligned, ceil_div
from kmeansjit.contracts import Floats
from kmeansjit.costs import Centers, CompiledMetric
from kmeansjit.costs.sparse import NORM
from kmeansjit.data.table import CHUNK, Dense, Sparse, Table, prefetch_dense, row_width

_STRETCH = 4096 // LANES
"""Features of a panel that stay in L1 while each lane is written."""
_LARGEST_SHIFT = 1e37
"""More than any finite bound, yet it never makes NaN of an infinite one."""


class Filling(NamedTuple):
    """Scratch for ``fill_panels``: ``LANES`` rows of ``codes`` for each worker, and one row of floats."""

    codes: Codes
    row: Array
    unscaled: Scaling


@kernel
def fill_panels(quantize: Op, p: int, worker: int, centers: Dense, panels: Panels, filling: Filling) -> None:
    """Quantize panel ``p``'s members, and transpose them into it."""
    codes, scratch, unscaled = filling
    base, (n_rows, stride), last = worker * LANES, codes.words.shape, len(panels.members) - 1
    rows = Dense(codes.words, centers.weights, centers.scales[:0], n_rows, stride)  # codes are scaled already
    for lane in range(LANES):
        prefetch_dense(centers, panels.members[min(p * LANES + lane + 1 + 128 // centers.d, last)])
        j = panels.members[p * LANES + lane]
        if j >= 0:
            quantize(centers, j, panels.scaling, codes, base + lane, scratch[worker])
        for stat in range(STATS):
            panels.stats[p, stat, lane] = codes.stats[base + lane, stat] if j >= 0 else 0
        if j < 0:
            panels.stats[p, SQUARE, lane] = np.inf
    pack_tile(rows, base, unscaled, panels.words, p)


@kernel
def _fill_stretches(item: int, worker: int, centers: Centers, panels: Panels) -> None:
    """``fill_panels`` for one stretch of the features of centers for sparse rows, which are long and often few."""
    d, scale = centers.values.shape[1], panels.scaling.scale
    p, first = item % len(panels.words), item // len(panels.words) * _STRETCH
    for lane in range(LANES):
        j = panels.members[p * LANES + lane]
        square = centers.norms[NORM, max(j, 0)] * scale * scale
        near = j >= 0 and square < FAR_CENTER
        for f in range(first, min(first + _STRETCH, d)):
            panels.words[p, f, lane] = centers.values[max(j, 0), f] * scale if near else 0.0
        if first == 0:
            panels.stats[p, STEP, lane], panels.stats[p, ERROR, lane] = near, 0
            panels.stats[p, LENGTH, lane] = np.sqrt(square) if near else 0.0
            panels.stats[p, SQUARE, lane] = square if near else FAR_CENTER / 2 if j >= 0 else np.inf


@kernel
def _bound_shifts(
    to_distance: Op, j: int, worker: int, shifts: Array, params: Array, factor: float, center_shift: Array
) -> None:
    """Costs of the centers' moves become float32 distances, rounded up. Only a center that stayed gets 0."""
    distance = to_distance(shifts[j], params) * factor + (1e-37 if shifts[j] else 0.0)
    center_shift[j] = distance if distance < _LARGEST_SHIFT else _LARGEST_SHIFT


def _words(scorer: Scorer, count: int, d: int, allocate: Any = np.empty, in_runs: bool = False) -> Any:
    """(count, steps + 1), or with one more for each run. Integer codes are packed into int32."""
    steps = ceil_div(d, max(4 // scorer.dtype.itemsize, 1))
    starters = ceil_div(steps, RUN_STEPS) if in_runs else 1
    return allocate((count, steps + starters), np.int32 if scorer.row_limit else scorer.dtype)


def row_codes(scorer: Scorer, n: int, d: int) -> Codes:
    d = 0 if scorer.quantize_row is SPARSE.quantize_row else d
    words, stats = _words(scorer, n, d, in_runs=BYTES_IN_RUNS and scorer.dtype == np.int8), np.empty((n, STATS), "f4")
    return Codes(words, words.view(scorer.dtype), stats, scorer.row_limit, 0, scorer.center_offset, FAR_ROW)


def center_codes(scorer: Scorer, k: int, d: int) -> Codes:
    words, stats = _words(scorer, k, d, np.zeros), np.zeros((k, STATS), np.float32)
    return Codes(words, words.view(scorer.dtype), stats, scorer.center_limit, scorer.center_offset, 0, FAR_CENTER)


def _rounding(scorer: Scorer, table: Table) -> float:
    """One rounding for each float32 addition in a row's longest sum, and a fixed allowance for the rest."""
    longest = np.diff(table.starts).max() if isinstance(table, Sparse) else 0 if scorer.row_limit else table.d
    return float(2 * (longest + table.d / CHUNK + 16) * UNIT + scorer.step_error * table.d**0.5)


def quantizing_cycles(d: int) -> float:
    return PRICES.quantize_row + PRICES.quantize_value * d


def panel_cycles(width: float, speed: float) -> float:
    """Scoring one row against one panel."""
    return PRICES.panel + width * PRICES.panel_value / speed


class PanelSet:
    """Panels with room for ``count`` points, and what it takes to fill and score them.

    A team that fills them from compiled code gives its size as ``n_workers``.
    """

    def __init__(
        self, scorer: Scorer, layout: Layout, compiled: CompiledMetric, count: int, n_workers: int = 0
    ) -> None:
        d, n_panels = layout.table.d, ceil_div(count, LANES)
        self.scorer, self.width, self._compiled = scorer, row_width(layout.table), compiled
        self._cycles = LANES * (40 + 2 * d)
        n_workers = n_workers or min(workers_for(n_panels * self._cycles), n_panels)
        codes = center_codes(scorer, n_workers * LANES + 4, d)
        self.filling = Filling(codes, row_scratch(n_workers, d), unscaled(d))
        self.panels = Panels(
            aligned((n_panels, codes.words.shape[1] - 1, LANES), codes.words.dtype),
            aligned((n_panels, STATS, LANES), np.float32),
            np.full(n_panels * LANES, -1, np.int32),
            compiled.params,
            layout.scaling if compiled.euclidean else unscaled(d),
            _rounding(scorer, layout.table),
        )

    def fill(self, points: Table) -> None:
        """With those of them that ``panels.members`` lists."""
        fill = fill_panels.using(self.scorer.quantize_center)
        fill(
            len(self.panels.words),
            len(self.filling.row),
            points,
            self.panels,
            self.filling,
            stride=stride_for(self._cycles),
        )

    def fill_for_sparse(self, centers: Centers) -> None:
        count = len(self.panels.words) * ceil_div(centers.values.shape[1], _STRETCH)
        _fill_stretches.each(count, LANES * min(_STRETCH, centers.values.shape[1]) * 1.5, centers, self.panels)

    def raw_scores(self, n_workers: int) -> Any:
        return aligned((n_workers, STRIP, LANES), np.float32, zeroed=True)

    def bound_shifts(self, before: Floats, after: Floats, out: Any) -> None:
        """``out[j]`` becomes at least the scaled distance that center ``j`` moved."""
        compiled, factor = self._compiled, self.panels.scaling.scale * (1 + self.panels.rounding)
        bound = _bound_shifts.using(compiled.to_distance)
        bound.each(len(after), 10, compiled.shifts(before, after), compiled.params, factor, out)
