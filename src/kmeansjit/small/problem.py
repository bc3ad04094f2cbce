"""One small problem, as the compiled loop holds it in a thread's scratch memory."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from kmeansjit.assign.scaling import Scaling
from kmeansjit.compiler import ALONE, LANES, STRIP, Array, Team, call_linked, helper, overloaded, simd
from kmeansjit.data.table import CHUNK, Dense, Sparse, Table, row_chunk
from kmeansjit.update.loop import Schedule

LARGEST_SQUARES = 1e200
"""A larger sum of squares may hide a value that is refused, or overflow beside a weight. The driver looks closer."""
_SAMPLED_ROWS = 256


class Method(NamedTuple):
    """What the metric brings to the loop. The first five are the addresses of linked functions, or 0.

    ``params`` and ``rule_params`` are the addresses of arrays, and ``distance`` and ``rule`` those of an author's
    compiled functions. With a ``radius``, means are scaled to that length. ``tile_bytes`` is the size of a value in
    a tile, and 0 for sparse rows.
    """

    label: int
    add_centers: int
    cover: int
    cost: int
    center: int
    params: int
    n_params: int
    distance: int
    rule_params: int
    n_rule_params: int
    rule: int
    tile_bytes: int
    radius: float
    cost_scale: float


class Settings(NamedTuple):
    """Seeding takes the best of ``n_trials`` draws; 0 means random rows, and -1 that the centers are given.

    Refinement first adds ``depth`` centers at a time, and ends when ``patience`` rounds in a row that add one have each
    gained less than ``worthwhile`` of the inertia. Its runs follow the ``rough`` schedule. ``loop`` is the address of
    ``fit_loaded``, which is linked for just these types, so no field may be a NumPy scalar.
    """

    k: int
    n_init: int
    n_trials: int
    schedule: Schedule
    rough: Schedule
    depth: int
    patience: int
    worthwhile: float
    keep_order: bool
    history_width: int
    method: Method
    loop: int


class Problem(NamedTuple):
    """``tiles`` is the address of the rows in tiles, under ``scaling``. ``centers`` has room for those that a refiner
    adds. ``picks`` lists them in the order in which ties go. ``random`` is the state of the random numbers.

    The ``team`` shares the passes over the rows, and changes no bit of the result.
    """

    table: Table
    scaling: Scaling
    deviations: Array
    tiles: int
    centers: Array
    picks: Array
    labels: Array
    costs: Array
    random: Array
    arena: Array
    method: Method
    team: Team


class Batch(NamedTuple):
    """``spans[item]`` has a problem's number, that of its first row, where that row starts in ``rows.values``, the
    stride between its rows, and their count. With no spans, ``rows`` is the one problem, as sparse rows always are.

    ``starts`` is flat, and has any given centers, for one problem or for each. ``scratch`` has a row for each worker.
    """

    rows: Table
    spans: Array
    starts: Array
    scratch: Array


@cache
def example(dtype: Any, sparse: bool) -> Problem:
    """A problem of the types that ``load`` gives for rows of this dtype."""
    floats, ints, method = np.empty(0), np.empty(0, np.int32), Method._make([0] * 12 + [0.0] * 2)
    table: Table = Dense(np.empty((0, 0), dtype), floats, floats, 0, 0)
    table, words = Sparse(np.empty(0, dtype), ints, ints, *table[1:]) if sparse else table, np.empty(0, np.intp)
    return Problem(
        table, Scaling(floats, 1.0), floats, 0, np.empty((0, 0)), ints, ints, floats, words, words, method, ALONE
    )


@helper
def uniform(state: Array) -> float:
    """From 0 to 1, by SplitMix64 (Steele, Lea and Flood, 2014). Making a NumPy generator takes longer than a fit."""
    state[0] += 0x9E3779B97F4A7C15 - 2**64
    z = np.uint64(state[0])
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ z >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


@helper
def seed_random(state: Array, seed: int, problem: int) -> None:
    state[0] = seed
    state[0] = int(uniform(state) * 2.0**53) + problem * 0x2545F4914F6CDD1D


@helper
def open_arena(scratch: Array, worker: int) -> tuple[Array]:
    """In a tuple, because Numba lets a helper return no new array by itself."""
    arena = simd.span(scratch, worker * scratch.shape[1], 2)
    arena[0], arena[1] = simd.address_of(arena) + 16, simd.address_of(arena) + 8 * scratch.shape[1]
    return (arena,)


@helper
def _own_dense(
    table: Dense, first_row: int, at: int, stride: int, n: int, euclidean: bool, arena: Array
) -> tuple[Dense, Scaling, Array]:
    """A problem's rows, a scaling for them, and each feature's deviation."""
    d = table.d
    rows = simd.span(table.values, at, n, d) if stride == d else simd.allocate(arena, table.values, n, d)
    for i in range(0 if stride == d else n):
        simd.copy_into(simd.span(rows, i * d, d), simd.span(table.values, at + i * stride, d))
    weights = simd.span(table.weights, min(first_row, len(table.weights)), min(n, len(table.weights)))
    scales = simd.span(table.scales, min(first_row, len(table.scales)), min(n, len(table.scales)))
    own = Dense(rows, weights, scales, n, d)
    step = max(n // _SAMPLED_ROWS, 1)
    deviations = simd.allocate(arena, np.float64, d)
    shift, variance, largest, count = simd.allocate(arena, np.float64, d), 0.0, 0.0, (n + step - 1) // step
    for f in range(0, d, CHUNK):
        first, total, squares = row_chunk(own, 0, f), simd.full(CHUNK, 0.0), simd.full(CHUNK, 0.0)
        for i in range(0, n, step):
            gap = row_chunk(own, i, f) - first
            total, squares = total + gap, simd.fma(gap, gap, squares)
        spread = simd.maximum(simd.fms(total, total / count, squares) / count, 0)
        simd.store_first(shift, f, d - f, (first + total / count) * (1.0 if euclidean else 0.0))
        simd.store_first(deviations, f, d - f, simd.root(spread))
        variance += simd.sum_lanes(spread)
        largest += simd.sum_lanes(simd.fma(first, first, squares))
    scale = 1 / np.sqrt(variance) if euclidean and variance > 1e-280 else 1.0
    scale = scale if largest < LARGEST_SQUARES else np.nan
    return own, Scaling(shift, scale, simd.array_at(0, np.float32, 0)), deviations


@helper
def _own_sparse(
    table: Sparse, first_row: int, at: int, stride: int, n: int, euclidean: bool, arena: Array
) -> tuple[Sparse, Scaling, Array]:
    values, indices, starts, weights, scales, _, d = table
    own = Sparse(
        simd.span(values, 0, len(values)), simd.span(indices, 0, len(indices)), simd.span(starts, 0, len(starts)),
        simd.span(weights, 0, len(weights)), simd.span(scales, 0, len(scales)), n, d,
    )  # fmt: skip
    shift, squares = simd.allocate(arena, np.float64, d), 0.0
    simd.fill(shift, 0.0)
    for s in range(len(values)):
        squares += simd.read(values, s) * simd.read(values, s)
    scale = 1.0 if squares < LARGEST_SQUARES else np.nan
    return own, Scaling(shift, scale, simd.array_at(0, np.float32, 0)), simd.span(shift, 0, 0)


_own_rows = overloaded(_own_dense, Sparse, _own_sparse)


@helper
def load(team: Team, batch: Batch, item: int, worker: int, capacity: int, method: Method) -> tuple[int, int, Problem]:
    """The problem's number, its first row's, and the problem. If a sampled row has a bad value, its scale is NaN."""
    (table, spans, _, scratch), euclidean = batch, method.cost == 0
    b, first_row, at, stride, n, d = 0, 0, 0, table.d, table.n, table.d
    if len(spans):
        b, first_row, at, stride, n = spans[item, 0], spans[item, 1], spans[item, 2], spans[item, 3], spans[item, 4]
    arena = open_arena(scratch, worker)[0]
    own, scaling, deviations = _own_rows(table, first_row, at, stride, n, euclidean, arena)
    picks = simd.allocate(arena, np.int32, capacity + STRIP)
    for j in range(len(picks)):
        picks[j] = j if j < capacity else 0
    problem = Problem(
        own,
        scaling,
        deviations,
        simd.address_of(simd.allocate(arena, np.uint8, (n + LANES - 1) // LANES * LANES * d * method.tile_bytes)),
        simd.allocate(arena, np.float64, capacity, d),
        picks,
        simd.allocate(arena, np.int32, n),
        simd.allocate(arena, np.float64, 1 if euclidean else n),
        simd.allocate(arena, np.intp, 1),
        arena,
        method,
        team,
    )
    mark = arena[0]
    call_linked(method.label, 0, 0, problem)
    arena[0] = mark
    return b, first_row, problem
