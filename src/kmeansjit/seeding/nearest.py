"""Each row's cost to the nearest center chosen so far, and draws in proportion to it, as k-means++ needs."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from kmeansjit.assign.boxes import FAN, PART_ROWS
from kmeansjit.assign.layout import Layout
from kmeansjit.compiler import LANES, Array, helper, kernel, simd
from kmeansjit.compiler.buffers import aligned, ceil_div
from kmeansjit.contracts import Coverage, Floats, Indices
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.table import Table

NODE_ROWS = FAN * LANES


class NearestCosts(NamedTuple):
    """``costs`` and ``weights`` by row, padded with zeros to whole parts. Tiles and nodes hold the sum of
    weight * cost (mass) and the largest cost (peak) beneath them."""

    costs: Array
    weights: Array
    tile_mass: Array
    tile_peak: Array
    node_mass: Array
    node_peak: Array


@helper
def refresh_tile(nearest: NearestCosts, t: int) -> None:
    costs = simd.load(nearest.costs, t * LANES, LANES)
    nearest.tile_mass[t] = simd.sum_lanes(costs * simd.load(nearest.weights, t * LANES, LANES))
    nearest.tile_peak[t] = simd.greatest_lane(costs)


@helper
def refresh_node(nearest: NearestCosts, node: int) -> None:
    nearest.node_mass[node] = simd.sum_lanes(simd.load(nearest.tile_mass, node * FAN, FAN))
    nearest.node_peak[node] = simd.greatest_lane(simd.load(nearest.tile_peak, node * FAN, FAN))


@kernel
def refresh_all(node: int, worker: int, nearest: NearestCosts) -> None:
    """A node and each of its tiles."""
    for t in range(node * FAN, (node + 1) * FAN):
        refresh_tile(nearest, t)
    refresh_node(nearest, node)


@helper
def _descend(masses: Array, factors: Array, start: int, count: int, target: float) -> tuple[int, float]:
    """The entry in whose mass ``target`` falls, and how far into it. Past the end, the last that has mass."""
    chosen = start
    for at in range(start, start + count):
        mass = masses[at] * factors[at] if len(factors) else masses[at]
        if mass > 0:
            chosen = at
            if target < mass:
                break
            target -= mass
    return chosen, target


@kernel
def draw_rows(part: int, worker: int, nearest: NearestCosts, uniforms: Array, running: Array, out: Array) -> None:
    """One row for each uniform number, with chance in proportion to its mass; -1 if no mass is left.

    ``running`` is scratch, with an entry for each part or more.
    """
    total, plain = 0.0, nearest.weights[:0]
    n_parts = len(nearest.node_mass) // FAN
    for part in range(n_parts):
        running[part] = total
        total += simd.sum_lanes(simd.load(nearest.node_mass, part * FAN, FAN))
    for draw in range(len(uniforms)):
        target, at, stop = min(uniforms[draw], 1 - 2.0**-50) * total, 0, n_parts
        while stop - at > 1:
            middle = (at + stop) // 2
            at, stop = (middle, stop) if running[middle] <= target else (at, middle)
        target -= running[at]
        for level in range(2):
            at, target = _descend(nearest.tile_mass if level else nearest.node_mass, plain, at * FAN, FAN, target)
        out[draw] = _descend(nearest.costs, nearest.weights, at * LANES, LANES, target)[0] if total > 0 else -1


class KeptCoverage(Coverage):
    """Keeps ``NearestCosts``. Until a row is added, every cost is infinite."""

    def __init__(self, table: Table, layout: Layout, compiled: CompiledMetric) -> None:
        self._input, self._layout, self._compiled, self._n_added = table, layout, compiled, 0
        n, self._n_parts = layout.table.n, ceil_div(layout.table.n, PART_ROWS)
        n_nodes = ceil_div(n, NODE_ROWS)
        costs, weights = aligned((2, n_nodes * NODE_ROWS), float, zeroed=True)
        costs[:n], weights[:n] = np.inf, layout.table.weights if len(layout.table.weights) else 1
        tiles, nodes = np.zeros((2, n_nodes * FAN)), np.zeros((2, self._n_parts * FAN))
        tiles[1, : ceil_div(n, LANES)] = nodes[1, :n_nodes] = np.inf
        self._nearest, self._running = NearestCosts(costs, weights, *tiles, *nodes), np.empty(n_nodes)

    def begin_at(self, costs: Floats, n_added: int) -> None:
        """Take the input rows' costs to so many centers that are not rows."""
        own = costs if self._layout.sources is None else costs[self._layout.sources]
        self._nearest.costs[: len(own)], self._n_added = own, n_added
        refresh_all.each(len(self._running), NODE_ROWS, self._nearest)

    def _input_rows(self, places: Indices) -> Indices:
        return places if self._layout.sources is None else self._layout.sources[places]

    def draw(self, count: int, rng: np.random.Generator) -> Indices:
        places = np.empty(count, np.intp)
        draw_rows(1, 1, self._nearest, rng.random(count), self._running, places)
        return self._input_rows(places if count and places[0] >= 0 else places[:0])

    @abstractmethod
    def _cover(self, indices: Indices, commit: bool) -> Floats:
        """Add these rows if ``commit``; else return the reference cost that each would save."""

    def gains(self, indices: Indices) -> Floats:
        return self._cover(indices, False) * self._compiled.cost_scale

    def add(self, indices: Indices) -> None:
        self._cover(indices, True)

    def farthest(self) -> int:
        first = int(self._nearest.tile_peak.argmax()) * LANES
        return int(self._input_rows(first + self._nearest.costs[first : first + LANES].argmax(keepdims=True))[0])
