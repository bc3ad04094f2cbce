"""The steps of the compiled loop: assign, update, refill.

A case that needs the driver's care, such as a cost that is not finite or sums that have lost their digits, makes the
inertia NaN. The fit is then left to the driver.
"""

from typing import NamedTuple

import numpy as np

from kmeansjit.compiler import SHARED_CYCLES, Array, Op, call_linked, helper, share, simd, subroutine
from kmeansjit.costs import SQUARED, Centers
from kmeansjit.data.subsets import copy_row
from kmeansjit.data.table import CHUNK, Dense
from kmeansjit.small.problem import LARGEST_SQUARES, Problem
from kmeansjit.update.loop import READS_SHIFT, Ending, Schedule, Step, iterate
from kmeansjit.update.sums import (
    COST,
    COUNT,
    DEPARTURES,
    LOST_DIGITS,
    MAGNITUDE,
    NOISE,
    REPORTS,
    STALE,
    TOTALS,
    WEIGHT,
    Sums,
    count_shares,
    move_rows,
    overshoot_means,
    report_clusters,
    restart_clusters,
    rows_in_part,
)

LISTED_MOVES = 256
_MOST_REFILLS = 8
"""More in one run suggest that rounding keeps a center off its equal rows."""
_squared_row, _rows_in_part, _count_shares = SQUARED.of_row, helper(rows_in_part), helper(count_shares)


class Clusters(NamedTuple):
    """``means``, ``report`` and ``n_moved[0]`` are from the last assignment. Any ``cancelled[0]`` ends the fit."""

    problem: Problem
    sums: Sums
    means: Array
    report: Array
    total_weight: float
    cancelled: Array
    n_moved: Array


class _Run(NamedTuple):
    """Each row of ``history`` takes an inertia, and then the centers if there is room."""

    clusters: Clusters
    k: int
    schedule: Schedule
    history: Array
    n_refills: Array


@helper
def clusters_of(problem: Problem, cancelled: Array) -> Clusters:
    (k, d), arena, table = problem.centers.shape, problem.arena, problem.table
    width, total_weight = (d + CHUNK - 1) // CHUNK * CHUNK, 0.0 if len(table.weights) else float(table.n)
    for i in range(len(table.weights)):
        total_weight += table.weights[i]
    part_rows = _rows_in_part(table.n, d if problem.method.tile_bytes else 0, k * width)
    n_parts = (table.n + part_rows - 1) // part_rows
    offsets = simd.allocate(arena, np.float64, n_parts, k, width)
    totals = simd.allocate(arena, np.float64, n_parts, k, TOTALS)
    anchors = simd.allocate(arena, np.float64, k if problem.method.tile_bytes else 0, width)
    sums = Sums(offsets, totals, anchors, simd.allocate(arena, np.int32, table.n), part_rows)
    means, report = simd.allocate(arena, np.float64, k, d), simd.allocate(arena, np.float64, REPORTS, k)
    return Clusters(problem, sums, means, report, total_weight, cancelled, simd.allocate(arena, np.intp, 1))


@helper
def empty_sums(clusters: Clusters, k: int) -> None:
    """Anchor them at the first k centers."""
    (offsets, totals, anchors, counted, _), centers = clusters.sums, clusters.problem.centers
    simd.fill(offsets, 0.0)
    simd.fill(totals, 0.0)
    simd.fill(anchors, 0.0)
    simd.fill(counted, -1)
    clusters.n_moved[0] = len(counted)
    for j in range(len(centers)):
        totals[0, j, DEPARTURES] = 1
        for f in range(centers.shape[1] if len(anchors) else 0):
            anchors[j, f] = centers[min(j, k - 1), f]


@helper
def _no_prefetch(table: Dense, i: int) -> None:
    return


@subroutine
def assign(clusters: Clusters, k: int) -> Step:
    problem, sums, means, report = clusters.problem, clusters.sums, clusters.means, clusters.report
    table, arena, mark = problem.table, problem.arena, problem.arena[0]
    call_linked(problem.method.label, k, 0, problem)
    arena[0] = mark
    team, n_moved, n_parts = problem.team, clusters.n_moved, len(sums.totals)
    n_claims = 1 + (table.n // 4 + n_moved[0] * (20 + table.d // 2)) // SHARED_CYCLES
    n_shares = _count_shares(min(team.n_workers, n_claims), n_parts, k, table.d)
    moves = simd.allocate(arena, np.intp, team.n_workers, LISTED_MOVES)
    changed, stride = simd.allocate(arena, np.intp, n_parts, n_shares), (n_parts * n_shares + n_claims - 1) // n_claims
    inertia = magnitude = count = 0.0
    for again in range(2):
        share(
            team,
            changed.size,
            stride,
            move_rows,
            _no_prefetch,
            table,
            problem.labels,
            sums,
            simd.span(moves, 0, 0),
            moves,
            changed,
        )
        if n_shares > 1:
            simd.copy_into(sums.counted, problem.labels)
        for part in range(0 if again else n_parts):
            n_moved[0] = changed[part, 0] + (n_moved[0] if part else 0)
        inertia = magnitude = count = n_stale = 0.0
        for j in range(k):
            report_clusters(j, 0, sums, problem.centers, means, report)
            inertia, magnitude = inertia + report[COST, j], magnitude + report[MAGNITUDE, j]
            count, n_stale = count + report[COUNT, j], n_stale + report[STALE, j]
        if again or not n_stale:
            break
        heaviest = simd.allocate(arena, np.intp, k)
        simd.fill(heaviest, -1)
        restart_clusters(0, 0, table, sums, simd.span(report, STALE * report.shape[1], k), heaviest)
    arena[0] = mark
    any_changed = n_moved[0] > 0
    if not (count == table.n and magnitude < LARGEST_SQUARES):
        return Step(np.nan, any_changed)
    if not problem.method.cost:
        return Step(inertia if magnitude <= LOST_DIGITS * inertia else np.nan, any_changed)
    costs = simd.span(report, COST * report.shape[1], k)
    simd.fill(costs, 0.0)
    for i in range(table.n):
        if not problem.costs[i] >= 0:
            return Step(np.nan, any_changed)
        costs[problem.labels[i]] += problem.costs[i] * (table.weights[i] if len(table.weights) else 1.0)
    inertia = 0.0
    for j in range(k):
        inertia += costs[j]
    return Step(inertia, any_changed)


@subroutine
def _squared_distance(points: Array, i: int, centers: Array, j: int) -> float:
    none = simd.span(points, 0, 0)
    return _squared_row(Dense(points, none, none, 1, points.shape[1]), i, Centers(centers, none, none), j)


@helper
def cost_between(problem: Problem, points: Array, i: int, j: int) -> float:
    """From a row of float64 ``points`` to center ``j``."""
    d, mark = problem.table.d, problem.arena[0]
    if not problem.method.cost:
        return _squared_distance(points, i, problem.centers, j)
    out = simd.allocate(problem.arena, np.float64, 1)
    point, center = simd.span(points, i * d, d), simd.span(problem.centers, j * d, d)
    call_linked(problem.method.cost, 0, 0, problem, point, center, out)
    problem.arena[0] = mark
    return out[0]


@subroutine
def refill(problem: Problem, report: Array, k: int) -> bool:
    """Move centers without rows onto the costliest distinct rows, and say whether any moved."""
    table, arena, mark, refilled = problem.table, problem.arena, problem.arena[0], False
    costs, row = simd.allocate(arena, np.float64, table.n), simd.allocate(arena, np.float64, 1, table.d)
    measured, last = False, -1
    for j in range(k):
        if report[COUNT, j]:
            continue
        worst = 0
        for i in range(table.n):
            copy_row(table, i, row, 0)
            same = last >= 0
            for f in range(table.d if same else 0):
                same &= row[0, f] == problem.centers[last, f]
            if not measured:
                costs[i] = cost_between(problem, row, 0, problem.labels[i])
            costs[i] = 0 if same or (len(table.scales) and costs[i] <= NOISE) else costs[i]
            worst = i if costs[i] > costs[worst] else worst
        if not costs[worst] > 0:
            break
        copy_row(table, worst, problem.centers, j * table.d)
        measured, refilled, last = True, True, j
    arena[0] = mark
    return refilled


@helper
def _assign_and_record(run: _Run, iteration: int) -> Step:
    (clusters, k, _, history, n_refills), problem = run, run.clusters.problem
    step = assign(clusters, k)
    if iteration <= len(history):
        history[iteration - 1, 0] = step.inertia * problem.method.cost_scale
        simd.copy_into(
            simd.span(history, (iteration - 1) * history.shape[1] + 1, history.shape[1] - 1), problem.centers
        )
    failed = n_refills[0] > _MOST_REFILLS or (len(clusters.cancelled) > 0 and clusters.cancelled[0] != 0)
    return Step(np.nan if failed else step.inertia, step.any_changed)


@helper
def _update(run: _Run) -> tuple[float, bool]:
    (problem, _, means, report, _, _, _), k, shift = run.clusters, run.k, 0.0
    method, mark = problem.method, problem.arena[0]
    if method.center:
        call_linked(method.center, k, 0, problem, means)
        problem.arena[0] = mark
    for j in range(k):
        shift += cost_between(problem, means, j, j) if run.schedule.rules & READS_SHIFT else 0.0
    flat = simd.span(problem.centers, 0, 1, k * problem.table.d)
    overshoot_means(0, 0, flat, means, run.schedule.stride, flat)
    refilled = refill(problem, report, k)
    run.n_refills[0] += refilled
    return shift, refilled


@subroutine
def lloyd(stop: Op, clusters: Clusters, k: int, schedule: Schedule, history: Array) -> Ending:
    """From the first k centers. The inertia is before ``cost_scale``."""
    arena, mark = clusters.problem.arena, clusters.problem.arena[0]
    n_refills = simd.allocate(arena, np.intp, 1)
    simd.fill(n_refills, 0)
    run = _Run(clusters, k, schedule, history, n_refills)
    ending = iterate(_assign_and_record, _update, stop, run, schedule, clusters.total_weight)
    if schedule.stride != 1:  # the last update goes only as far as the means, and so saves this
        saved = 0.0
        for j in range(k):
            saved += clusters.report[WEIGHT, j] * _squared_distance(clusters.means, j, clusters.problem.centers, j)
        simd.copy_into(simd.span(clusters.problem.centers, 0, k, clusters.means.shape[1]), clusters.means)
        saved /= (schedule.stride - 1) * (schedule.stride - 1)
        ending = Ending(ending.inertia - min(saved, ending.inertia), ending.n_iter, ending.fired)
    arena[0] = mark
    return ending
