"""One step of mini-batch k-means in one call: label a batch, merge it into running means, and move starved centers."""

from typing import Any, NamedTuple

import numpy as np

from kmeansjit.assign.sparse import label_all, with_norms
from kmeansjit.compiler import LANES, Array, Team, call_linked, helper, kernel, share, shared_stride, simd, workers_for
from kmeansjit.compiler.buffers import frozen
from kmeansjit.costs import CompiledMetric
from kmeansjit.costs.reference import cost_rows
from kmeansjit.costs.sparse import squared_sparse
from kmeansjit.data.ordering import sort_by_key
from kmeansjit.data.subsets import copy_row
from kmeansjit.data.table import CHUNK, NOTHING, Sparse, Table, as_floats, load_chunk, row_width, scale_of, weight_of
from kmeansjit.small.cycles import SMALL_CYCLES, iteration_cycles
from kmeansjit.small.problem import Batch, Method, load, open_arena, seed_random, uniform
from kmeansjit.small.recipe import NO_SPANS, CenterForm, method_of, row_cycles, team_words
from kmeansjit.update.sums import Sums, add_row, normalize_means

_SHARED_ROWS = 128
_MOST_CYCLES = 10 * SMALL_CYCLES
"""A step that takes longer gains more from threads and from quantized rows."""


def is_starved(count: Any, most: float, ratio: float) -> Any:
    return count < ratio * most


def is_needed(count: Any, gap: Any, mean_count: float, mean_cost: float) -> Any:
    """Whether its rows, moved by a cost of ``gap`` to the nearest other center, would cost more than a mean cluster."""
    return count * gap > mean_count * mean_cost


_is_starved, _is_needed = helper(is_starved), helper(is_needed)


class Stream(NamedTuple):
    """A step takes ``centers`` to ``moved``, adds the batch's weights to ``counts``, and fills ``report`` (2, k) with
    its weights and costs. Centers under ``starving`` times the largest count move to rows, unless they are needed."""

    centers: Array
    moved: Array
    counts: Array
    report: Array
    radius: float
    starving: float
    seed: int


@kernel
def _merge_cluster(
    j: int, worker: int, table: Table, order: Array, starts: Array, costs: Array, stream: Stream, scratch: Array
) -> None:
    """``costs`` are given for sparse rows, which are summed about 0 and not about their center."""
    (centers, moved, counts, report, radius, _, _), d, width = stream, table.d, scratch.shape[2]
    offsets = simd.span(scratch, 2 * worker * width, 1, 1, width)
    center = simd.span(scratch, (2 * worker + 1) * width, 1, width)
    sums, mean = Sums(offsets, offsets, center, order, 0), simd.span(offsets, 0, 1, width)
    weight = cost = 0.0
    for f in range(0, d, CHUNK):
        simd.store(center, f, load_chunk(centers, j * d + f, d - f))
        simd.store(offsets, f, simd.full(CHUNK, 0.0))
    for s in range(starts[j], starts[j + 1]):
        own = weight_of(table, order[s]) if scale_of(table, order[s]) else 0.0
        square = add_row(table, order[s], own, sums, 0, 0)
        weight, cost = weight + own, cost + own * (costs[order[s]] if len(costs) else square)
    counts[j], report[0, j], report[1, j] = counts[j] + weight, weight, cost
    factor, kept = 1 / counts[j] if weight else 0.0, 1 - weight / counts[j] if weight and len(costs) else 1.0
    for f in range(0, d, CHUNK):
        simd.store(mean, f, simd.fma(simd.load(offsets, f, CHUNK), factor, simd.load(center, f, CHUNK) * kept))
    if radius and weight:
        normalize_means(0, 0, mean, center, radius, mean)
    for f in range(0, d, CHUNK):
        simd.store_first(moved, j * d + f, d - f, simd.load(mean, f, CHUNK))


@helper
def _merge(team: Team, table: Table, labels: Array, costs: Array, stream: Stream, arena: Array) -> None:
    k, width = len(stream.centers), (table.d + CHUNK - 1) // CHUNK * CHUNK
    order, starts = simd.allocate(arena, np.int32, table.n), simd.allocate(arena, np.intp, k + 1)
    sort_by_key(0, 0, team, labels, simd.allocate(arena, np.int32, 1, k + 1), starts, order)
    scratch, each = simd.allocate(arena, np.float64, team.n_workers, 2, width), width + 30 * table.n // k
    share(team, k, shared_stride(each), _merge_cluster, table, order, starts, costs, stream, scratch)


@helper
def _gap(centers: Array, j: int, other: int, enough: float) -> float:
    """Their squared distance, or part of it that is already over ``enough``."""
    d, total = centers.shape[1], 0.0
    for f in range(0, d, CHUNK):
        own = simd.convert(load_chunk(centers, j * d + f, d - f), np.float64)
        gaps = own - simd.convert(load_chunk(centers, other * d + f, d - f), np.float64)
        total += simd.sum_lanes(gaps * gaps)
        if total > enough:
            break
    return total


@helper
def _move_starved(table: Table, stream: Stream, arena: Array) -> None:
    (centers, moved, counts, report, _, starving, seed), (k, d) = stream, stream.centers.shape
    most = total = weight = cost = 0.0
    for j in range(k):
        most, total, weight, cost = max(most, counts[j]), total + counts[j], weight + report[0, j], cost + report[1, j]
    starved, state, n_starved, least = simd.allocate(arena, np.intp, k), simd.allocate(arena, np.intp, 1), 0, np.inf
    for j in range(k):
        moves = _is_starved(counts[j], most, starving) and n_starved < table.n // 2 and weight > 0
        if moves and counts[j]:
            moves, enough = False, total / k * cost / weight / counts[j]
            for other in range(k):
                if not moves and not _is_starved(counts[other], most, starving):
                    moves = not _is_needed(counts[j], _gap(centers, j, other, enough), total / k, cost / weight)
        starved[n_starved], n_starved, least = j, n_starved + moves, least if moves else min(least, counts[j])
    seed_random(state, seed, 0)
    i, running = -1, 0.0
    for s in range(n_starved):  # a row from each equal stretch of the weight
        spot = (s + uniform(state)) / n_starved * weight * (1 - 1e-12)
        while running <= spot and i + 1 < table.n:
            i += 1
            running += weight_of(table, i) if scale_of(table, i) else 0.0
        copy_row(table, i, moved, starved[s] * d)
        counts[starved[s]] = least


@kernel
def _step_dense(item: int, worker: int, team: Team, batch: Batch, method: Method, stream: Stream) -> None:
    _, _, problem = load(team, batch, 0, 0, len(stream.centers), method)
    simd.copy_into(problem.centers, stream.centers)
    call_linked(method.label, len(stream.centers), 0, problem)
    stream.report[1, 0] = np.nan
    for i in range(problem.table.n):
        if problem.labels[i] < 0:
            return
    _merge(team, problem.table, problem.labels, simd.span(problem.costs, 0, 0), stream, problem.arena)
    _move_starved(problem.table, stream, problem.arena)


@kernel
def _step_sparse(item: int, worker: int, team: Team, table: Sparse, scratch: Array, stream: Stream) -> None:
    arena = open_arena(scratch, 0)[0]
    labels, costs = simd.allocate(arena, np.int32, table.n), simd.allocate(arena, np.float64, table.n)
    centers = with_norms(team, stream.centers, arena)
    label_all(team, table, centers, arena, labels)
    share(team, table.n, _SHARED_ROWS, cost_rows, squared_sparse, table, centers, labels, costs)
    _merge(team, table, labels, costs, stream, arena)
    _move_starved(table, stream, arena)


def can_step(compiled: CompiledMetric, table: Table, size: int, k: int) -> bool:
    """Whether batches of ``size`` such rows suit a compiled step."""
    each = row_width(table) * k / 10 if compiled.sparse else row_cycles(compiled, table.d, k)
    return compiled.euclidean and size * each <= _MOST_CYCLES


def step(
    compiled: CompiledMetric, table: Table, centers: Any, counts: Any, radius: float, starving: float, seed: int
) -> Stream:
    """From checked rows and centers. It changes none of its arguments."""
    k, d = (centers := frozen(np.ascontiguousarray(centers))).shape
    stream = Stream(centers, np.empty_like(centers), counts.astype(float), np.empty((2, k)), radius, starving, seed)
    n_workers = workers_for(iteration_cycles(compiled, table, k) / 2)
    words = team_words(n_workers, d, k) + 3 * table.n + (k + 4 * LANES) * (d * centers.itemsize // 8 + 16) + 4 * d + 512
    if compiled.sparse:
        _step_sparse.lead(n_workers, table, np.empty((1, words + 2 * d), np.intp), stream)
    else:
        table, words = as_floats(table), words + (table.n // 2 + 2 * k + LANES) * d
        batch = Batch(table, NO_SPANS, NOTHING, np.empty((1, words), np.intp))
        _step_dense.lead(n_workers, batch, method_of(compiled, CenterForm(), table.values.dtype.type, None), stream)
    stream.report[1] *= compiled.cost_scale
    return stream
