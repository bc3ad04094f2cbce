"""The ``boxed`` engine: rules centers out for whole boxes of rows (the filter of Kanungo et al., 2002)."""

import numpy as np

from kmeansjit.assign.bounded import sorting_cycles
from kmeansjit.assign.boxes import FAN, Boxes, corners, keep_unmarked
from kmeansjit.assign.engine import Engine, Job, Price
from kmeansjit.assign.layout import Layout
from kmeansjit.assign.prices import PRICES
from kmeansjit.compiler import LANES, Array, kernel, simd, subroutine, workers_for
from kmeansjit.compiler.buffers import aligned, ceil_div, padded_range, per_worker
from kmeansjit.costs import SQUARED, Centers, CompiledMetric, nearest_in_tile

MOST_BOXED_FEATURES = 12
"""With more, boxes rule out almost nothing."""
_NEIGHBORS_BY_FEATURE, _BOXY_FEATURES = 1.5, 5
"""A tile's candidates grow by about this factor with each feature, and by its square past so many."""
_MANY_PARTS = 4
"""With fewer, most centers may win in each."""
_squared_tile = SQUARED.of_tile


@subroutine
def _rule_out(
    boxes: Array, parent: int, centers: Array, picks: Array, count: int, pivots: Array, beaten: Array
) -> None:
    """``beaten[p]`` gets a bit for each box in which center ``picks[p]`` loses everywhere to the box's pivot.

    The pivot is the center nearest the box's middle. A center does best against it at the corner that lies
    farthest in its own direction. The margin covers the reference's rounding anywhere in the box.
    """
    d, nearest, least = boxes.shape[2], simd.full(FAN, picks[0]), simd.full(FAN, np.inf)
    for p in range(count):
        total = simd.full(FAN, 0.0)
        for f in range(d):
            low, high = corners(boxes, parent, f)
            gap = simd.fma(low + high, 0.5, -centers[picks[p], f])
            total = simd.fma(gap, gap, total)
        nearest, least = simd.where(total < least, picks[p], nearest), simd.minimum(total, least)
    extent, margin = simd.full(FAN, 0.0), (d + 4) * 2.0**-50
    for f in range(d):
        for box in range(FAN):
            pivots[f, box] = centers[simd.lane_of(nearest, box), f]
        low, high = corners(boxes, parent, f)
        pivot = simd.load(pivots, f * FAN, FAN)
        gap = simd.maximum(high - pivot, pivot - low)
        extent = simd.fma(gap, gap, extent)
    for p in range(count):
        own, pivots_own = simd.full(FAN, 0.0), simd.fma(extent, margin, 1e-300)
        for f in range(d):
            low, high = corners(boxes, parent, f)
            center, pivot = centers[picks[p], f], simd.load(pivots, f * FAN, FAN)
            corner = simd.where(pivot < center, high, low)
            own = simd.fma(corner - center, corner - center, own)
            pivots_own = simd.fma(corner - pivot, corner - pivot, pivots_own)
        beaten[p] = simd.bits(pivots_own < own * (1 - margin))


@kernel
def _rule_out_for_parts(
    item: int, worker: int, boxes: Boxes, centers: Centers, everyone: Array, pivots: Array, marks: Array
) -> None:
    _rule_out(boxes.of_parts, item, centers.values, everyone, len(centers.values), pivots[worker], marks[item])


@kernel
def label_boxes(
    item: int,
    worker: int,
    tiles: Array,
    boxes: Boxes,
    centers: Centers,
    everyone: Array,
    part_marks: Array,
    lists: Array,
    pivots: Array,
    labels: Array,
    work: Array,
) -> None:
    """``lists`` (workers, 5, k) and ``pivots`` (workers, d, FAN) are scratch. ``work[item]`` counts (tile,
    center) pairs scored. An item is a part, or an equal piece of one. ``part_marks`` has a bit for each part in
    which a center cannot win."""
    k, n_scored, size = len(centers.values), 0, FAN * len(boxes.of_nodes) // len(work)
    part = item * size // FAN
    for_node, for_tile, node_marks, tile_marks = lists[worker, 0], lists[worker, 1], lists[worker, 2], lists[worker, 3]
    for_part = lists[worker, 4]
    n_left = keep_unmarked(everyone, k, part_marks[part // FAN], part % FAN, for_part)
    _rule_out(boxes.of_nodes, part, centers.values, for_part, n_left, pivots[worker], node_marks)
    for node in range(item * size, min((item + 1) * size, (len(tiles) + FAN - 1) // FAN)):
        n_near = keep_unmarked(for_part, n_left, node_marks, node % FAN, for_node)
        tile_marks[0] = 0
        if n_near > 1:
            _rule_out(boxes.of_tiles, node, centers.values, for_node, n_near, pivots[worker], tile_marks)
        for t in range(node * FAN, min((node + 1) * FAN, len(tiles))):
            count = keep_unmarked(for_node, n_near, tile_marks, t % FAN, for_tile)
            nearest = simd.full(LANES, for_tile[0])
            if count > 1:
                nearest = nearest_in_tile(_squared_tile, tiles, t, centers, for_tile, count)[0]
                n_scored += count
            simd.store_first(labels, t * LANES, min(len(labels) - t * LANES, LANES), nearest)
    work[item] = n_scored


def _cycles(d: int, k: int, candidates: float) -> float:
    """With so many ``candidates`` left for the average tile."""
    ruling_out = (k * PRICES.boxed_center_value + candidates * PRICES.boxed_candidate_value) * d
    return 1 + (ruling_out + candidates * (d + 2) * PRICES.boxed_tile_value) / LANES


class BoxedEngine(Engine):
    """Each tile of near rows meets only the centers that its bounding box cannot rule out."""

    copies_rows = True

    @classmethod
    def price(cls, job: Job) -> Price | None:
        d, k = job.d, job.k
        if not job.rows.kept or d > MOST_BOXED_FEATURES:
            return None
        neighbors = _NEIGHBORS_BY_FEATURE ** (d + max(d - _BOXY_FEATURES, 0))
        guess = min(k, neighbors * (1 + LANES * k / job.n) ** 0.7)  # wide tiles have more
        each = _cycles(d, k, k * job.counted[cls] if cls in job.counted else guess)
        return Price(sorting_cycles(job) + PRICES.boxed_pack_value * d, job.call / 8 + each)

    @classmethod
    def layout_for(cls, rows: Layout) -> Layout:
        return rows.spatial()

    def __init__(self, layout: Layout, compiled: CompiledMetric, k: int) -> None:
        super().__init__(layout, compiled, k)
        self._n_workers = workers_for(self.table.n * _cycles(self.table.d, k, min(k, 2**self.table.d)))
        self._lists = per_worker(self._n_workers, (5, k), np.int32)
        self._pivots = aligned((self._n_workers, self.table.d + 1, FAN), float)
        n_parts = len(layout.boxes.of_nodes)
        pieces = 1 << min((2 * self._n_workers // n_parts).bit_length(), 4) if self._n_workers > 1 else 1
        self._everyone, self._work = padded_range(k), np.empty(n_parts * pieces, np.intp)
        self._part_marks = np.zeros((len(layout.boxes.of_parts), k), np.int32)

    def assign(self, centers: Centers) -> None:
        tiles, boxes, work = self.layout.tiles, self.layout.boxes, self._work
        if len(boxes.of_nodes) >= _MANY_PARTS:
            inputs = boxes, centers, self._everyone, self._pivots, self._part_marks
            _rule_out_for_parts(len(boxes.of_parts), self._n_workers, *inputs)
        scratch = self._everyone, self._part_marks, self._lists, self._pivots
        label_boxes(len(work), self._n_workers, tiles, boxes, centers, *scratch, self.labels, work)

    def revise(self, job: Job, age: int) -> None:
        job.counted[BoxedEngine] = int(self._work.sum()) / ceil_div(self.table.n, LANES) / self.k
