"""Bounding boxes of tiles whose rows are near each other. ``FAN`` tiles make a node, and ``FAN`` nodes a part."""

from typing import NamedTuple

from kmeansjit.compiler import LANES, Array, Lanes, helper, kernel, simd

FAN = 16
PART_ROWS = FAN * FAN * LANES


class Boxes(NamedTuple):
    """Each is (parents, 2, d, FAN): the low and the high corners of a node's tiles, of a part's nodes, or of
    ``FAN`` parts."""

    of_tiles: Array
    of_nodes: Array
    of_parts: Array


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
    for place in range(part % FAN, part % FAN + 1 if part + 1 < len(boxes.of_nodes) else FAN):
        for f in range(d):
            low, high = corners(boxes.of_nodes, part, f)
            boxes.of_parts[part // FAN, 0, f, place] = simd.least_lane(low)
            boxes.of_parts[part // FAN, 1, f, place] = simd.greatest_lane(high)


@helper
def keep_unmarked(picks: Array, count: int, marks: Array, child: int, kept: Array) -> int:
    """Copy the picks whose marks lack bit ``child``, and count them."""
    n_kept = 0
    for p in range(count):
        kept[n_kept] = picks[p]
        n_kept += ~marks[p] >> child & 1
    return n_kept
