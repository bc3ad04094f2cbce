"""The ``pruned`` engine: one pass over thousands of centers, in which a row skips the panels that lie far from it.

Each panel of near centers has a bounding box along a few principal axes. A row's distance to that box serves as its
first lower bound in the ``grouped`` engine's kernel. Nothing is stored for a row but its label.
"""

from typing import NamedTuple

import numpy as np

from kmeansjit.assign.engine import Job, Price
from kmeansjit.assign.grouped import BLOCK, Block, Bounds, grouped_cycles
from kmeansjit.assign.grouping import near_ones_together
from kmeansjit.assign.panels import quantizing_cycles
from kmeansjit.assign.prices import BYTE_SPEED, PRICES
from kmeansjit.assign.projection import AXES, TOGETHER, Projection, principal_axes, project, projected, projection_for
from kmeansjit.assign.quantize import Codes
from kmeansjit.assign.stateless import StatelessEngine
from kmeansjit.compiler import LANES, Array, Op, helper, simd
from kmeansjit.compiler.buffers import aligned, ceil_div
from kmeansjit.contracts import Floats, Indices
from kmeansjit.costs import Centers
from kmeansjit.data.table import Dense

_LEAST_CLUSTERS, _GUESSED_SHARE = 512, 0.7
"""With fewer centers, panels are too wide to be ruled out. Before any are, this share is guessed to remain."""
_USELESS_SHARE = 0.85
"""If boxes leave this share of the panels to score, they cost more than they save."""
_LOW, _HIGH, _MIDDLE = range(3)


class Boxes(NamedTuple):
    """``corners`` is (panels, 3, AXES), or empty to rule nothing out. ``points`` (panels, AXES + 1, LANES) has the
    centers' coordinates and their errors. ``shadows`` (workers, AXES + 1, BLOCK) has those of a block's rows, if its
    worker ``sifts``.

    Unless ``moved`` is empty, the labels are those of the same centers, but for the ones that it marks, which are
    in the panels from ``first_stale`` on, and but for ties, which only the blocks that are ``tied`` have.
    """

    projection: Projection
    corners: Array
    points: Array
    shadows: Array
    sifts: Array
    moved: Array
    first_stale: int
    tied: Array


@helper
def _bound_by_boxes(table: Dense, boxes: Boxes, worker: int, block: Block) -> None:
    """Each row's home becomes the panel whose middle is nearest."""
    shadows, corners, shrink = boxes.shadows[worker], boxes.corners, 1 - boxes.projection.rounding
    for r in range(0, (block.size + LANES - 1) // LANES * LANES, TOGETHER):
        project(table, block.first + r, boxes.projection, worker, shadows, r)
    for r in range(0, block.size, LANES):
        least, home = simd.full(LANES, np.float32(np.inf)), simd.full(LANES, np.int32(0))
        for g in range(len(corners)):
            outside, apart = simd.full_like(least, 0), simd.full_like(least, 0)
            for a in range(AXES):
                y = simd.load(shadows, a * BLOCK + r, LANES)
                gap = y - simd.minimum(simd.maximum(y, corners[g, _LOW, a]), corners[g, _HIGH, a])
                outside = simd.fma(gap, gap, outside)
                apart = simd.fma(y - corners[g, _MIDDLE, a], y - corners[g, _MIDDLE, a], apart)
            lower = simd.root(outside) * shrink - simd.load(shadows, AXES * BLOCK + r, LANES)
            simd.store(block.lower, g * BLOCK + r, lower)
            least, home = simd.minimum(apart, least), simd.where(apart < least, g, home)
        simd.store_first(block.home, r, block.size - r, home)


@helper
def _open(
    score: Op, lower_bound: Op, table: Dense, codes: Codes, boxes: Boxes, bounds: Bounds, worker: int, block: Block
) -> None:
    warm = len(boxes.moved) > 0 and not boxes.tied[block.first // BLOCK]
    for r in range(block.size if warm else 0):
        warm &= not boxes.moved[max(block.labels[r], 0)]
    boxes.sifts[worker] = len(boxes.corners) > 0 and not warm
    if boxes.sifts[worker]:
        _bound_by_boxes(table, boxes, worker, block)
    if warm:
        simd.fill(simd.span(block.lower, 0, boxes.first_stale * BLOCK), np.inf)
        for r in range(block.size):
            block.home[r] = bounds.group_of[max(block.labels[r], 0)]


@helper
def _sift(boxes: Boxes, worker: int, block: Block, g: int, count: int) -> int:
    """Keep the picks that are near one of the panel's own centers along the axes. Most are near only its box."""
    shadows, points, at, n_kept = boxes.shadows[worker], boxes.points, g * (AXES + 1) * LANES, 0
    if not boxes.sifts[worker]:
        return count
    for pick in range(count):
        r, even, odd = block.picks[pick], simd.full(LANES, np.float32(0)), simd.full(LANES, np.float32(0))
        for a in range(0, AXES, 2):  # two sums, because each addition waits for the last
            gap = simd.load(points, at + a * LANES, LANES) - shadows[a, r]
            other = simd.load(points, at + (a + 1) * LANES, LANES) - shadows[a + 1, r]
            even, odd = simd.fma(gap, gap, even), simd.fma(other, other, odd)
        reach = simd.load(points, at + AXES * LANES, LANES) + (block.radius[r] + shadows[AXES, r])
        block.picks[n_kept] = r
        n_kept += simd.bits((even + odd) * (1 - 3 * boxes.projection.rounding) <= reach * reach) != 0
    return n_kept


class PrunedEngine(StatelessEngine):
    """After a refill or a renumbering, it looks again only at the panels and the rows that those can affect."""

    opening_ops = _open, _sift
    _last: Floats | None = None

    @classmethod
    def price(cls, job: Job) -> Price | None:
        (d, k), panels = (job.d, job.k), ceil_div(job.k, LANES)
        if k < _LEAST_CLUSTERS or d < AXES or (job.rows.kept and job.horizon > 1):
            return None
        set_up = (100 * PRICES.call + 3e4 * d + k * (3000 + 20 * d)) / job.n
        boxing = quantizing_cycles(d) + d + panels * AXES * PRICES.pruned_box_value
        return Price(set_up, job.counted.get(cls, boxing + grouped_cycles(d, BYTE_SPEED, _GUESSED_SHARE * panels, 0)))

    def _arrange(self, centers: Centers) -> None:
        scaling, n_panels = self.layout.scaling, ceil_div(self.k, LANES)
        if self._last is None:
            self._axes = principal_axes(centers.values, scaling)
            self._tied = np.zeros(ceil_div(self.table.n, BLOCK), bool)
        moved = np.ones(self.k, bool) if self._last is None else (centers.values != self._last).any(axis=1)
        points, errors = projected(centers.values, self._axes, scaling)
        if 4 * moved.sum() < self.k:
            self.place(self.members[moved[self.members].argsort(kind="stable")])
            self._moved = moved
        else:
            self.place(near_ones_together(points, upright=True))
            self._moved = moved[:0]
        members = np.pad(self.members, (0, -self.k % LANES), "edge").reshape(n_panels, LANES)
        low, high = (points - errors)[members].min(axis=1), (points + errors)[members].max(axis=1)
        self._corners = np.ascontiguousarray(np.stack([low, high, points[members].mean(axis=1)], axis=1))
        self._points = np.ascontiguousarray(np.hstack([points, errors])[members].swapaxes(1, 2))

    def opening(self, n_workers: int) -> Boxes:
        projection = projection_for(self._axes, self.layout.scaling, n_workers)
        corners = self._corners[: len(self._corners) * (self.scored_share < _USELESS_SHARE)]
        shadows = aligned((n_workers, AXES + 1, BLOCK), np.float32)
        first_stale = (self.k - int(self._moved.sum())) // LANES
        return Boxes(
            projection, corners, self._points, shadows, np.empty(n_workers, bool), self._moved, first_stale, self._tied
        )

    def assign(self, centers: Centers) -> None:
        self._arrange(centers)
        if len(self._moved) and not self._moved.any():
            self.label(centers, np.flatnonzero(self._tied))
        else:
            self._tied = self.label(centers) | (self._tied & (len(self._moved) > 0))
        self._last = centers.values

    def renumber(self, order: Indices, rank: Indices) -> None:
        self.place(rank[self.members])
        self._last = None if self._last is None else self._last[order]
