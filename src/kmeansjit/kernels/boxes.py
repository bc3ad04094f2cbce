"""Rules centers out for whole boxes of rows (the filter of Kanungo et al., 2002), ``FAN`` boxes at a time.

``FAN`` tiles make a node, and ``FAN`` nodes a part. Rows must be ordered so that neighbors are near.
"""

from typing import NamedTuple

import numpy as np

from kmeansjit.kernels import simd
from kmeansjit.kernels.jit import Array, Lanes, helper, kernel
from kmeansjit.kernels.reference import SQUARED
from kmeansjit.kernels.simd import LANES
from kmeansjit.kernels.table import Centers
from kmeansjit.kernels.tiles import nearest_in_tile

FAN = 16
PART_ROWS = FAN * FAN * LANES

_squared_tile = SQUARED.of_tile


class Boxes(NamedTuple):
    """Each is (parents, 2, d, FAN): the low and the high corners of a node's tiles, or of a part's nodes."""

    of_tiles: Array
    of_nodes: Array


@helper
def corners(boxes: Array, parent: int, f: int) -> tuple[Lanes, Lanes]:
    d = boxes.shape[2]
    at = (2 * parent * d + f) * FAN
    return simd.load(boxes, at, FAN), simd.load(boxes, at + d * FAN, FAN)


@kernel
def measure_boxes(part: int, worker: int, tiles: Array, boxes: Boxes) -> None:
    """Boxes past the last tile repeat it."""
    d = tiles.shape[1]
    for child in range(FAN):
        node = part * FAN + child
        for f in range(d):
            for leaf in range(FAN):
                values = simd.load(tiles, (min(node * FAN + leaf, len(tiles) - 1) * d + f) * LANES, LANES)
                boxes.of_tiles[node, 0, f, leaf] = simd.least_lane(values)
                boxes.of_tiles[node, 1, f, leaf] = simd.greatest_lane(values)
            low, high = corners(boxes.of_tiles, node, f)
            boxes.of_nodes[part, 0, f, child] = simd.least_lane(low)
            boxes.of_nodes[part, 1, f, child] = simd.greatest_lane(high)


@helper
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
    reach, margin = simd.full(FAN, 0.0), (d + 4) * 2.0**-50
    for f in range(d):
        for box in range(FAN):
            pivots[f, box] = centers[simd.lane_of(nearest, box), f]
        low, high = corners(boxes, parent, f)
        pivot = simd.load(pivots, f * FAN, FAN)
        gap = simd.maximum(high - pivot, pivot - low)
        reach = simd.fma(gap, gap, reach)
    for p in range(count):
        own, rival = simd.full(FAN, 0.0), simd.fma(reach, margin, 1e-300)
        for f in range(d):
            low, high = corners(boxes, parent, f)
            center, pivot = centers[picks[p], f], simd.load(pivots, f * FAN, FAN)
            corner = simd.where(pivot < center, high, low)
            own, rival = (
                simd.fma(corner - center, corner - center, own),
                simd.fma(corner - pivot, corner - pivot, rival),
            )
        beaten[p] = simd.bits(rival < own * (1 - margin))


@helper
def keep_unmarked(picks: Array, count: int, marks: Array, child: int, kept: Array) -> int:
    """Copy the picks whose marks lack bit ``child``, and count them."""
    n_kept = 0
    for p in range(count):
        kept[n_kept] = picks[p]
        n_kept += ~marks[p] >> child & 1
    return n_kept


@kernel
def label_boxes(
    part: int,
    worker: int,
    tiles: Array,
    boxes: Boxes,
    centers: Centers,
    everyone: Array,
    lists: Array,
    pivots: Array,
    labels: Array,
    effort: Array,
) -> None:
    """``lists`` (workers, 4, k) and ``pivots`` (workers, d, FAN) are scratch. ``effort[part]`` counts (tile,
    center) pairs scored."""
    k, n_scored = len(centers.values), 0
    for_node, for_tile, node_marks, tile_marks = lists[worker, 0], lists[worker, 1], lists[worker, 2], lists[worker, 3]
    _rule_out(boxes.of_nodes, part, centers.values, everyone, k, pivots[worker], node_marks)
    for node in range(part * FAN, min((part + 1) * FAN, (len(tiles) + FAN - 1) // FAN)):
        n_near = keep_unmarked(everyone, k, node_marks, node % FAN, for_node)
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
    effort[part] = n_scored
