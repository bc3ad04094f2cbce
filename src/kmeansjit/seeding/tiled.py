"""k-means++ on tiles of rows, for few features, for few sparse rows, and for any metric."""

from typing import Any, NamedTuple

import numpy as np

from kmeansjit.assign.boxes import FAN, Boxes, corners, keep_unmarked
from kmeansjit.assign.direct import direct_cycles
from kmeansjit.assign.rowwise import rowwise_cycles
from kmeansjit.assign.tiles import count_tiles
from kmeansjit.compiler import (
    LANES,
    STRIP,
    Array,
    Lanes,
    Op,
    Team,
    call_linked,
    helper,
    kernel,
    linked,
    overloaded,
    share,
    shared_stride,
    simd,
    stride_for,
    subroutine,
    workers_for,
)
from kmeansjit.compiler.buffers import ceil_div, padded_range, per_worker
from kmeansjit.contracts import Floats, Indices
from kmeansjit.costs import Centers
from kmeansjit.costs.sparse import NORM_PARTS, measure_norms
from kmeansjit.data.subsets import copy_row, row_indices, take
from kmeansjit.data.table import Sparse, row_width
from kmeansjit.seeding.greedy import Greedy, GreedyCoverage, take_greedy_steps
from kmeansjit.seeding.nearest import NODE_ROWS, NearestCosts, draw_rows, refresh_node, refresh_tile

_ITEMS = 256
"""A pass is cut into at least so many, if it has as many nodes."""

_cover_tasks: dict[Any, int] = {}


class Sweep(NamedTuple):
    """What a pass over the rows reads. ``cover`` is from ``cover_task``. Unless ``boxed``, ``boxes`` may be 0,
    which spares compiling their tests. ``lists`` is (workers, 4, centers + STRIP) scratch.

    ``tried``, unless empty, keeps each candidate's costs by row, so that adding the best need not take them again.
    An item of a pass is ``item_nodes`` nodes of one part. ``items``, unless empty, lists those that it visits.
    """

    cover: int
    tiles: Array
    boxes: Boxes | int
    nearest: NearestCosts
    everyone: Array
    lists: Array
    tried: Array
    items: Array
    item_nodes: int
    boxed: bool


def nodes_in_item(n_nodes: int) -> int:
    size = 1
    while size < FAN and 2 * size * _ITEMS <= n_nodes:
        size *= 2
    return size


@subroutine
def _mark_in_boxes(
    every: Boxes, level: int, parent: int, peaks: Lanes, centers: Centers, picks: Array, count: int, marks: Array
) -> int:
    """Mark, for each pick, the boxes in which it lowers no row's cost. Returns the marks that all picks share.

    ``peaks`` are those of the ``parent``'s children, which are tiles at level 0, then nodes, then parts.
    """
    boxes = every.of_tiles if level == 0 else every.of_nodes if level == 1 else every.of_parts
    shared = -1
    for p in range(count):
        total = simd.full(FAN, 0.0)
        for f in range(boxes.shape[2]):
            low, high = corners(boxes, parent, f)
            center = np.float64(centers.values[picks[p], f])
            gap = simd.maximum(simd.maximum(low - center, center - high), 0)
            total = simd.fma(gap, gap, total)
        marks[p] = simd.bits(peaks <= total * (1 - 1e-12))
        shared &= marks[p]
    return shared


@helper
def _mark_none(
    every: int, level: int, parent: int, peaks: Lanes, centers: Centers, picks: Array, count: int, marks: Array
) -> int:
    return 0


_mark_unimproved = overloaded(_mark_none, Boxes, _mark_in_boxes)


@helper
def _cover_tiles(cost: Op, turn: int, worker: int, sweep: Sweep, centers: Centers, commit: bool, gains: Array) -> None:
    """Add ``centers`` to those chosen if ``commit``; else put what each would save in ``gains[turn]``."""
    (_, tiles, boxes, nearest, everyone, lists, tried, items, size, _), k = sweep, len(centers.values)
    item = np.intp(items[turn]) if len(items) else turn
    part = item * size // FAN
    for_node, for_tile, node_marks, tile_marks = lists[worker, 0], lists[worker, 1], lists[worker, 2], lists[worker, 3]
    for p in range(k + STRIP):
        for_tile[p] = p if p < k else 0
    for p in range(0 if commit else k):
        gains[turn, p] = 0
    boxed, count, n_near, idle_nodes, idle_tiles = sweep.boxed, k, k, 0, 0
    if boxed:
        peaks = simd.load(nearest.node_peak, part * FAN, FAN)
        idle_nodes = _mark_unimproved(boxes, 1, part, peaks, centers, everyone, k, node_marks)
    for node in range(item * size, min((item + 1) * size, (count_tiles(tiles) + FAN - 1) // FAN)):
        if idle_nodes >> node % FAN & 1:
            continue
        if boxed:
            n_near = keep_unmarked(everyone, k, node_marks, node % FAN, for_node)
            peaks = simd.load(nearest.tile_peak, node * FAN, FAN)
            idle_tiles = _mark_unimproved(boxes, 0, node, peaks, centers, for_node, n_near, tile_marks)
        for t in range(node * FAN, min((node + 1) * FAN, count_tiles(tiles))):
            if idle_tiles >> t % FAN & 1:
                continue
            if boxed:
                count = keep_unmarked(for_node, n_near, tile_marks, t % FAN, for_tile)
                simd.store(for_tile, count, simd.full(STRIP, np.int32(0)))  # a cost may score a few picks past the last
            p = 0
            current = simd.load(nearest.costs, t * LANES, LANES)
            while p < count:
                costs = cost(tiles, t, centers, for_tile, p)
                for _ in range(min(simd.depth_of(costs), count - p)):
                    if len(tried):
                        simd.store(tried, p * tried.shape[1] + t * LANES, simd.first_layer(costs))
                    lowered = simd.minimum(simd.convert(simd.first_layer(costs), np.float64), current)
                    costs = simd.rotated(costs)
                    if commit:
                        current = lowered
                    else:
                        saved = (current - lowered) * simd.load(nearest.weights, t * LANES, LANES)
                        gains[turn, for_tile[p]] += simd.sum_lanes(saved)
                    p += 1
            if commit:
                simd.store(nearest.costs, t * LANES, current)
                refresh_tile(nearest, t)
        if commit:
            refresh_node(nearest, node)


def _kind_of(value: Any) -> Any:
    return tuple(map(_kind_of, value)) if isinstance(value, tuple) else getattr(value, "dtype", None)


def cover_task(cost: Op, tiles: Any, boxes: Boxes | int, dtype: np.dtype[Any], params: Any) -> int:
    """The address of the one part of seeding that depends on the metric. The centers have this dtype, and 2-D norms."""
    if (key := (cost, dtype, _kind_of((tiles, boxes, params)))) not in _cover_tasks:
        ints, values, matrix = np.empty(0, np.int32), np.empty((0, 0), dtype), np.empty((0, 0))
        nearest = NearestCosts._make(np.empty((len(NearestCosts._fields), 0)))
        sweep = Sweep(0, tiles, boxes, nearest, ints, ints.reshape(0, 0, 0), values, ints, 0, False)
        centers = Centers(values, matrix, params)
        _cover_tasks[key] = linked(_cover_tiles, (cost,), sweep, centers, False, matrix, shared=True)
    return _cover_tasks[key]


@kernel
def _cover_item(turn: int, worker: int, sweep: Sweep, centers: Centers, commit: bool, gains: Array) -> None:
    call_linked(sweep.cover, turn, worker, sweep, centers, commit, gains)


@helper
def _center_from_tile(tiles: Array, i: int, centers: Centers, j: int) -> None:
    for f in range(tiles.shape[1]):
        centers.values[j, f] = tiles[i // LANES, f, i % LANES]


@helper
def _center_from_sparse(table: Sparse, i: int, centers: Centers, j: int) -> None:
    copy_row(table, i, centers.values, j * table.d)
    measure_norms(j, 0, centers.values, centers.norms)


_make_center = overloaded(_center_from_tile, Sparse, _center_from_sparse)


@kernel
def _keep_tried(node: int, worker: int, nearest: NearestCosts, costs: Array) -> None:
    for t in range(node * FAN, min((node + 1) * FAN, len(costs) // LANES)):
        own = simd.convert(simd.load(costs, t * LANES, LANES), np.float64)
        simd.store(nearest.costs, t * LANES, simd.minimum(own, simd.load(nearest.costs, t * LANES, LANES)))
        refresh_tile(nearest, t)
    refresh_node(nearest, node)


@helper
def _list_in_boxes(boxes: Boxes, sweep: Sweep, centers: Centers, n_items: int) -> int:
    """List the items in which a candidate may lower a cost, and count them."""
    nearest, marks, size, count, k = sweep.nearest, sweep.lists[0, 2], sweep.item_nodes, 0, len(centers.values)
    for first in range(0, len(boxes.of_nodes), FAN):
        peaks = simd.full(FAN, 0.0)
        for part in range(first, min(first + FAN, len(boxes.of_nodes))):
            peak = simd.greatest_lane(simd.load(nearest.node_peak, part * FAN, FAN))
            peaks = simd.where(simd.lane_numbers(FAN) == part - first, peak, peaks)
        parts = ~_mark_in_boxes(boxes, 2, first // FAN, peaks, centers, sweep.everyone, k, marks) & (1 << FAN) - 1
        while parts:
            part, parts = first + simd.lowest_bit(parts), parts & parts - 1
            peaks = simd.load(nearest.node_peak, part * FAN, FAN)
            nodes = ~_mark_in_boxes(boxes, 1, part, peaks, centers, sweep.everyone, k, marks)
            for node in range(0, FAN, size):
                sweep.items[count] = (part * FAN + node) // size
                count += nodes >> node & (1 << size) - 1 != 0
    return count if sweep.boxed else n_items


@helper
def _list_none(boxes: int, sweep: Sweep, centers: Centers, n_items: int) -> int:
    return n_items


_list_items = overloaded(_list_none, Boxes, _list_in_boxes)


class _Search(NamedTuple):
    team: Team
    sweep: Sweep
    centers: Centers
    stride: int


@helper
def _draw(search: _Search, greedy: Greedy, step: int) -> None:
    draw_rows(0, 0, search.sweep.nearest, greedy.uniforms[step], greedy.running, greedy.drawn)


@helper
def _cover(search: _Search, greedy: Greedy, best: int) -> int:
    team, sweep, centers, stride = search
    if best >= 0 and len(sweep.tried):
        share(team, len(greedy.running), shared_stride(NODE_ROWS), _keep_tried, sweep.nearest, sweep.tried[best])
        return 0
    trial = Centers(centers.values[: len(greedy.drawn) if best < 0 else 1], centers.norms, centers.params)
    for p in range(len(trial.values)):
        _make_center(sweep.tiles, greedy.drawn[max(best, p)], trial, p)
    n_items = _list_items(sweep.boxes, sweep, trial, len(greedy.gains))
    share(team, n_items, stride, sweep.cover, sweep, trial, best >= 0, greedy.gains)
    return n_items


@kernel
def add_best_rows(
    part: int, worker: int, team: Team, sweep: Sweep, centers: Centers, greedy: Greedy, stride: int
) -> None:
    """Many greedy steps, whose passes the team shares, ``stride`` items at a time. ``centers`` is scratch."""
    take_greedy_steps(_draw, _cover, _Search(team, sweep, centers, stride), greedy)


class TileCoverage(GreedyCoverage):
    """Reference costs over tiles. With a spatial layout, a candidate visits only the boxes that it can improve."""

    _capacity = 0

    def _cycles(self, count: int) -> float:
        table, layout, compiled = self._layout.table, self._layout, self._compiled
        n, d, sparse, work = table.n, table.d, isinstance(table, Sparse), compiled.feature_work
        each = rowwise_cycles(row_width(table), count, sparse) if sparse else direct_cycles(d, count, work)
        if count > self._capacity:
            self._capacity, size = count, nodes_in_item(len(self._running) * (4 if layout.in_order else 1))
            lists = per_worker(workers_for(n * each), (4, count + STRIP), np.int32)
            tiles, untried = table if sparse else layout.tiles, np.empty((0, 0), compiled.dtype)
            self._n_items, items = ceil_div(len(self._running), size), np.empty(0, np.int32)
            boxes = layout.boxes if compiled.euclidean else 0
            cover = cover_task(compiled.cost.of_tile, tiles, boxes, compiled.dtype, compiled.params)
            self._sweep = Sweep(
                cover, tiles, boxes, self._nearest, padded_range(count), lists, untried, items, size, layout.in_order
            )
        visited = min(1, 2 * d / (1 + self._n_added)) if self._layout.in_order else 1
        return n * visited * each

    def _cover(self, indices: Indices, commit: bool) -> Floats:
        cycles = self._cycles(len(indices)) / self._n_items
        centers = self._compiled.centers(take(self._input, row_indices(indices, self._input.n)))
        centers, gains = (
            centers._replace(norms=centers.norms.reshape(NORM_PARTS, -1)),
            np.zeros((self._n_items, len(indices))),
        )
        _cover_item(len(gains), len(self._sweep.lists), self._sweep, centers, commit, gains, stride=stride_for(cycles))
        self._n_added += commit * len(indices)
        return np.add.reduce(gains)

    def _take_steps(self, greedy: Greedy, cycles: float) -> None:
        compiled, sweep, n_trials = self._compiled, self._sweep, len(greedy.drawn)
        values = np.zeros((n_trials, self._layout.table.d), compiled.dtype)
        centers, stride = (
            Centers(values, np.empty((NORM_PARTS, n_trials)), compiled.params),
            stride_for(cycles / self._n_items),
        )
        if sweep.boxed:
            sweep = sweep._replace(items=np.empty(self._n_items + 1, np.int32))
            stride = stride_for(sweep.item_nodes * NODE_ROWS * direct_cycles(values.shape[1], 1))
        add_best_rows.lead(len(sweep.lists), sweep, centers, greedy, stride)
