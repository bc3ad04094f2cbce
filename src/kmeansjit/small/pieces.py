"""The parts of the compiled loop that depend on the metric. Each is compiled alone, so that metrics share the rest.

They wrap the kernels that the driver uses. Seeding reaches the cost through ``method.cover``, so metrics of one
form share it. ``form(problem)`` gives a kind of metric's tiles and ``params``.
"""

from typing import Any

import numpy as np

from kmeansjit.assign.boxes import FAN
from kmeansjit.assign.dense import GRID, Ambiguous, Screen, quantize_grid, screen_tiles
from kmeansjit.assign.direct import label_tiles
from kmeansjit.assign.quantize import FAR_CENTER, STATS, Codes
from kmeansjit.assign.sparse import label_all, with_norms
from kmeansjit.assign.tiles import Packed, Tiling, count_tiles, pack_tiles
from kmeansjit.compiler import LANES, STRIP, Array, Op, helper, overloaded, share, shared_stride, simd
from kmeansjit.costs import Centers
from kmeansjit.costs.sparse import NORM_PARTS
from kmeansjit.costs.terms import RowFunction
from kmeansjit.data.ordering import sort_by_key
from kmeansjit.data.subsets import copy_row
from kmeansjit.data.table import Dense, Sparse, Table, weight_of
from kmeansjit.seeding.greedy import Greedy
from kmeansjit.seeding.nearest import NODE_ROWS, NearestCosts
from kmeansjit.seeding.tiled import Sweep, add_best_rows, nodes_in_item
from kmeansjit.small.problem import Problem, uniform
from kmeansjit.update.functions import call_on_cluster
from kmeansjit.update.medians import cluster_medians
from kmeansjit.update.sums import normalize_means

MOST_KEPT_TRIALS = 6
_nodes_in_item = helper(nodes_in_item)
_LARGEST_COST, _LEAST_COST = 1e150, 1e-30
"""Seeding caps costs at the first. Capped at the second, all rows that are not yet chosen are equally likely."""


@helper
def _form(problem: Problem, like: Any, params: Any) -> tuple[Array, Any]:
    return simd.array_at(problem.tiles, like, (problem.table.n + LANES - 1) // LANES, problem.table.d, LANES), params


@helper
def euclidean_form(problem: Problem) -> tuple[Array, Array]:
    return _form(problem, np.float32, simd.span(problem.costs, 0, 0))


@helper
def term_form(problem: Problem) -> tuple[Array, Array]:
    like = problem.table.values
    return _form(problem, like, simd.array_at(problem.method.params, like, problem.method.n_params))


@helper
def whole_row_form(problem: Problem) -> tuple[Array, RowFunction]:
    tiles, params = term_form(problem)
    return tiles, RowFunction(params, problem.method.distance, 0)


@helper
def sparse_form(problem: Problem) -> tuple[Table, Array]:
    return problem.table, simd.span(problem.costs, 0, 0)


@helper
def _scaled_centers(tiles: Array, params: Any, k: int, problem: Problem) -> Centers:
    """The first k centers, in the scaling and the dtype of the tiles."""
    values, scaling = simd.allocate(problem.arena, tiles, k, problem.table.d), problem.scaling
    for j in range(k):
        for f in range(problem.table.d):
            values[j, f] = (problem.centers[j, f] - scaling.shift[f]) * scaling.scale
    return Centers(values, simd.span(problem.costs, 0, 0, 0), params)


@helper
def _sparse_centers(table: Sparse, params: Any, k: int, problem: Problem) -> Centers:
    return with_norms(problem.team, simd.span(problem.centers, 0, k, table.d), problem.arena)


_centers_like = overloaded(_scaled_centers, Sparse, _sparse_centers)


@helper
def _first_picks(k: int, problem: Problem) -> tuple[Array]:
    """Padded so that a cost which scores several centers at a time stays among the first k."""
    picks = simd.allocate(problem.arena, np.int32, k + STRIP)
    for p in range(len(picks)):
        picks[p] = problem.picks[p] if p < k else 0
    return (picks,)


@helper
def label_sparse_rows(k: int, worker: int, problem: Problem) -> None:
    """As the ``sparse`` engine does. With k = 0, there is nothing to pack."""
    if k:
        centers = _sparse_centers(problem.table, 0, k, problem)
        label_all(problem.team, problem.table, centers, problem.arena, problem.labels)


@helper
def label_by_screen(k: int, worker: int, problem: Problem) -> None:
    """As the ``dense`` engine does. With k = 0, it packs the tiles."""
    (tiles, none), table, arena, d = euclidean_form(problem), problem.table, problem.arena, problem.table.d
    team, tiling = problem.team, Packed(tiles)
    if not k:
        share(
            team,
            len(tiles),
            shared_stride(LANES * 2 * d),
            pack_tiles,
            table,
            Tiling(tiles, problem.scaling, True, True),
        )
        return
    words = simd.allocate(arena, np.float32, (k + GRID - 1) // GRID * GRID, d + 1)
    for at in range(k * (d + 1), words.size):
        simd.write(words, at, np.inf if at % (d + 1) == d else 0.0)
    values = simd.span(problem.centers, 0, k, d)
    codes = Codes(words, words, simd.allocate(arena, np.float32, k, STATS), 0, 0, 0, FAR_CENTER)
    quantize_grid(0, 0, Dense(values, none, none, k, d), problem.scaling, codes)
    size = shared_stride(words.size + 64) if team.n_workers > 1 else len(tiles)
    rows = simd.allocate(arena, np.intp, team.n_workers, 2 * LANES)
    exact = simd.allocate(arena, np.float64, team.n_workers, d, LANES)
    ambiguous = Ambiguous(rows, exact, problem.picks, simd.span(problem.labels, 0, 0))
    screen = Screen(table, tiling, Centers(values, none, none), codes, ambiguous, False, problem.labels)
    share(team, (len(tiles) + size - 1) // size, 1, screen_tiles, screen, size, simd.span(rows, 0, 0))


@helper
def label_directly(form: Op, cost: Op, k: int, worker: int, problem: Problem) -> None:
    """As the ``direct`` engine does. With k = 0, it packs the tiles."""
    tiles, params = form(problem)
    tiling, centers = Tiling(tiles, problem.scaling, k == 0, True), _centers_like(tiles, params, k, problem)
    table, picks, stride = problem.table, _first_picks(k, problem)[0], shared_stride(4 * (k + 8) * problem.table.d)
    share(
        problem.team,
        len(tiles),
        stride,
        label_tiles,
        cost,
        table,
        tiling,
        centers,
        picks,
        problem.labels,
        problem.costs,
    )


@helper
def cost_of_pair(
    form: Op, cost: Op, item: int, worker: int, problem: Problem, row: Array, center: Array, out: Array
) -> None:
    (tiles, params), none = form(problem), simd.span(problem.costs, 0, 0)
    pair = simd.allocate(problem.arena, tiles, 2, len(row))
    for f in range(len(row)):
        pair[0, f], pair[1, f] = row[f], center[f]
    out[0] = cost(Dense(pair, none, none, 1, len(row)), 0, Centers(pair, none, params), 1)


@helper
def _stride(item_nodes: int, count: int, d: int) -> int:
    return shared_stride(item_nodes * NODE_ROWS * (4 + (count + 3) * d / LANES))


@helper
def add_centers(form: Op, k: int, worker: int, problem: Problem, count: int, n_trials: int) -> None:
    """Greedy k-means++, from ``count`` centers to k. With no trials, rows are drawn by weight alone.

    ``labels[j]`` becomes the row that center ``j`` is, or -1, and ``costs[0]`` the inertia in the tiles' units.
    """
    (tiles, params), table, arena, d = form(problem), problem.table, problem.arena, problem.table.d
    n_nodes, cap = (table.n + NODE_ROWS - 1) // NODE_ROWS, _LARGEST_COST if n_trials else _LEAST_COST
    n_parts, n_trials, total = (n_nodes + FAN - 1) // FAN, max(n_trials, 1), 0.0
    zeros = simd.allocate(arena, np.float64, 2 * (n_nodes * (NODE_ROWS + FAN) + n_parts * FAN))
    simd.fill(zeros, 0.0)
    rows, nodes = n_nodes * NODE_ROWS, len(zeros) - 2 * n_parts * FAN
    nearest = NearestCosts(
        simd.span(zeros, 0, rows), simd.span(zeros, rows, rows),
        simd.span(zeros, 2 * rows, n_nodes * FAN), simd.span(zeros, nodes - n_nodes * FAN, n_nodes * FAN),
        simd.span(zeros, nodes, n_parts * FAN), simd.span(zeros, nodes + n_parts * FAN, n_parts * FAN),
    )  # fmt: skip
    for i in range(table.n):
        nearest.weights[i] = weight_of(table, i)
    simd.fill(simd.span(nearest.costs, 0, count_tiles(tiles) * LANES), cap)
    if not count:
        i, count = int(uniform(problem.random) * table.n), 1
        for at in range(len(table.weights)):  # each row replaces the last with its share of the weight so far
            total += table.weights[at]
            i = at if uniform(problem.random) * total < table.weights[at] else i
        copy_row(table, i, problem.centers, 0)
        problem.labels[0] = i
    centers, team, size = _centers_like(tiles, params, count, problem), problem.team, _nodes_in_item(n_nodes)
    everyone = simd.allocate(arena, np.int32, n_trials + STRIP)
    uniforms = simd.allocate(arena, np.float64, k - count, n_trials)
    for p in range(len(everyone)):
        everyone[p] = p if p < n_trials else 0
    for at in range(uniforms.size):
        simd.write(uniforms, at, uniform(problem.random))
    chosen, drawn = simd.allocate(arena, np.intp, k - count), simd.allocate(arena, np.intp, n_trials)
    simd.fill(chosen, -1)
    running = simd.allocate(arena, np.float64, n_nodes)
    gains = simd.allocate(arena, np.float64, (n_nodes + size - 1) // size, n_trials)
    lists = simd.allocate(arena, np.int32, team.n_workers, 4, max(count, n_trials) + 2 * STRIP)
    norms = simd.allocate(arena, np.float64, NORM_PARTS, n_trials)
    trial = Centers(simd.allocate(arena, centers.values, n_trials, d), norms, params)
    n_kept = n_trials if 1 < n_trials <= MOST_KEPT_TRIALS else 0
    tried = simd.allocate(arena, centers.values, n_kept, count_tiles(tiles) * LANES)
    cover, none, untried = problem.method.cover, simd.span(everyone, 0, 0), simd.span(tried, 0, 0, 0)
    sweep, stride = Sweep(cover, tiles, 0, nearest, everyone, lists, untried, none, 1, False), _stride(1, count, d)
    share(team, n_nodes, stride, cover, sweep, centers, True, gains)
    sweep, stride = (
        Sweep(cover, tiles, 0, nearest, everyone, lists, tried, none, size, False),
        _stride(size, n_trials, d),
    )
    add_best_rows(0, 0, team, sweep, trial, Greedy(uniforms, chosen, drawn, running, gains), stride)
    for j in range(count, k):  # with too few distinct rows, the first row fills the remaining places
        copy_row(table, max(chosen[j - count], 0), problem.centers, j * d)
        problem.labels[min(j, table.n - 1)] = chosen[j - count]
    problem.costs[0] = 0
    for node in range(n_nodes):
        problem.costs[0] += nearest.node_mass[node]


@helper
def _by_cluster(k: int, problem: Problem) -> tuple[Array, Array]:
    order = simd.allocate(problem.arena, np.int32, problem.table.n)
    starts = simd.allocate(problem.arena, np.intp, k + 1)
    sort_by_key(0, 0, problem.team, problem.labels, simd.allocate(problem.arena, np.int32, 1, k + 1), starts, order)
    return order, starts


@helper
def normalize(k: int, worker: int, problem: Problem, means: Array) -> None:
    for j in range(k):
        normalize_means(j, 0, means, problem.centers, problem.method.radius, means)


@helper
def find_medians(k: int, worker: int, problem: Problem, out: Array) -> None:
    (order, starts), scratch = _by_cluster(k, problem), simd.allocate(problem.arena, np.float64, 1, 2, problem.table.n)
    fills = simd.array_at(problem.method.rule_params, np.float64, problem.method.n_rule_params)
    simd.copy_into(simd.span(out, 0, k, problem.table.d), problem.centers)
    for task in range(k * problem.table.d):
        cluster_medians(task, 0, problem.table, order, starts, fills, scratch, out)


@helper
def call_center_function(k: int, worker: int, problem: Problem, out: Array) -> None:
    (order, starts), table, method, d = _by_cluster(k, problem), problem.table, problem.method, problem.table.d
    rows = simd.allocate(problem.arena, np.float64, 1, table.n * (d + 1))
    params = simd.array_at(method.rule_params, np.float64, method.n_rule_params)
    simd.copy_into(simd.span(out, 0, k, d), problem.centers)
    for j in range(k):
        call_on_cluster(j, 0, table, order, starts, method.rule, params, rows, out)
