"""A whole fit in one kernel: seed, iterate, refine, and settle the centers that are returned."""

from typing import NamedTuple

import numpy as np

from kmeansjit.compiler import Array, Op, Team, call_linked, helper, kernel, simd
from kmeansjit.contracts import Floats, Iteration, Step
from kmeansjit.small.lloyd import Clusters, assign, clusters_of, cost_between, empty_sums, lloyd, refill
from kmeansjit.small.problem import LARGEST_SQUARES, Batch, Method, Problem, Settings, load, seed_random
from kmeansjit.small.refining import refine
from kmeansjit.update.loop import Ending
from kmeansjit.update.sums import COST, COUNT, WEIGHT

HEADER = 4
INERTIA, N_ITER, FIRED, N_FILLED = range(HEADER)
"""A problem's summary has these, then by cluster the size, weight, inertia and first number, then
by feature the standard deviation of dense rows.

An inertia of NaN leaves the problem to the driver.
"""
SETTLING_ROUNDS = 8
"""Ties can move when clusters are renumbered, and change the order again. Real data needs one round."""
_LARGEST_SEEDED = 1e30
"""A higher mean cost, in the tiles' units, may have overflowed float32."""
_FINEST_COST = 1e-8
"""Of the farthest center's cost from the middle. Below this mean cost, seeding's float32 cannot resolve a cluster."""


def by_cluster(summaries: Array, k: int) -> Array:
    """The sizes, weights, inertias and first numbers, from one summary or from many."""
    return summaries[..., HEADER : HEADER + 4 * k].reshape(*summaries.shape[:-1], 4, k).swapaxes(0, -2)


def step_of(summary: Floats, k: int) -> Step:
    """The last assignment of one problem."""
    _, weights, costs, _ = summary[HEADER : HEADER + 4 * k].reshape(4, k)
    return Step(summary.item(INERTIA), True, weights, costs)


def history_of(lines: Floats, width: int, n_iter: int, order: Floats) -> list[Iteration]:
    """From the compiled loop's record, in which center ``order[j]`` is the one that ended as ``j``."""
    lines = lines.reshape(-1)[: n_iter * width].reshape(n_iter, width)
    if width == 1:
        return [Iteration(inertia, None) for inertia in lines[:, 0].tolist()]
    return [Iteration(float(line[0]), line[1:].reshape(len(order), -1)[order.astype(np.intp)]) for line in lines]


class Fitted(NamedTuple):
    """``centers`` (b * k, d), ``labels`` and ``summaries`` are by problem, and ``histories`` by item. If ``labels`` is
    empty, none are written. A history that is too short takes the first iterations."""

    centers: Array
    labels: Array
    summaries: Array
    histories: Array


@helper
def _sort_by_weight(problem: Problem, report: Array, k: int) -> bool:
    """Put ``picks`` in order of falling weight, with ties by center. Returns whether any moved."""
    picks, centers, moved = problem.picks, problem.centers, False
    for place in range(1, k):
        j, at = picks[place], place
        while at > 0:
            other, f = picks[at - 1], 0
            while f < problem.table.d - 1 and centers[j, f] == centers[other, f]:
                f += 1
            tied = report[WEIGHT, j] == report[WEIGHT, other]
            if not (centers[j, f] < centers[other, f] if tied else report[WEIGHT, j] > report[WEIGHT, other]):
                break
            picks[at], at, moved = other, at - 1, True
        picks[at] = j
    return moved


@helper
def _settle(clusters: Clusters, k: int, keep_order: bool) -> float:
    """Round the centers to the rows' dtype, leave no cluster empty, and order them. Returns the inertia."""
    problem, inertia, labeled = clusters.problem, np.nan, False
    for _ in range(SETTLING_ROUNDS):
        for at in range(k * problem.table.d if problem.table.values.itemsize == 4 else 0):
            simd.write(problem.centers, at, np.float32(simd.read(problem.centers, at)))
        if (keep_order or not _sort_by_weight(problem, clusters.report, k)) and labeled:
            return inertia
        inertia = assign(clusters, k).inertia
        labeled = not inertia < np.inf or not refill(problem, clusters.report, k)
    return np.nan


@helper
def _search(stop: Op, clusters: Clusters, settings: Settings, start: Array, history: Array) -> Ending:
    """The best of the attempts, whose centers and history it leaves."""
    problem, k, best = clusters.problem, settings.k, Ending(np.inf, 0, 0)
    arena, centers, once = problem.arena, simd.span(problem.centers, 0, k, problem.table.d), settings.n_init == 1
    kept = centers if once else simd.allocate(arena, np.float64, k, problem.table.d)
    lines, mark = history if once else simd.allocate(arena, np.float64, len(history), history.shape[1]), arena[0]
    for _ in range(settings.n_init):
        if settings.n_trials < 0:
            simd.copy_into(centers, start)
        else:
            call_linked(problem.method.add_centers, k, 0, problem, 0, settings.n_trials)
            arena[0] = mark
        if centers[0, 0] != centers[0, 0]:
            return Ending(np.nan, 0, 0)
        empty_sums(clusters, k)
        if settings.patience:
            refine(stop, clusters, settings, lloyd(stop, clusters, k, settings.rough, lines).inertia)
            arena[0] = mark
        ending = lloyd(stop, clusters, k, settings.schedule, lines)
        if not ending.inertia < np.inf:
            return ending
        if ending.inertia < best.inertia:
            best = ending
            simd.copy_into(kept, centers)
            simd.copy_into(simd.span(history, 0, min(ending.n_iter, len(history)) * history.shape[1]), lines)
    simd.copy_into(centers, kept)
    return best


@helper
def _write(clusters: Clusters, k: int, labels: Array, summary: Array) -> None:
    problem, report = clusters.problem, clusters.report
    simd.copy_into(simd.span(summary, HEADER + 4 * k, len(problem.deviations)), problem.deviations)
    ranks, summary[N_FILLED] = simd.allocate(problem.arena, np.int32, k), 0
    for rank in range(k):
        j = problem.picks[rank]
        ranks[j], summary[HEADER + rank], summary[HEADER + k + rank] = rank, report[COUNT, j], report[WEIGHT, j]
        summary[HEADER + 2 * k + rank] = report[COST, j] * problem.method.cost_scale
        summary[HEADER + 3 * k + rank] = j
        summary[N_FILLED] += report[COUNT, j] > 0
    for i in range(len(labels)):
        labels[i] = ranks[problem.labels[i]]


@helper
def _too_fine(problem: Problem, k: int, inertia: float, total_weight: float) -> bool:
    middle, farthest = simd.span(problem.scaling.shift, 0, 1, problem.table.d), 0.0
    for j in range(k):
        farthest = max(farthest, cost_between(problem, middle, 0, j))
    return 0 < inertia < _FINEST_COST * farthest * total_weight


@helper
def _fit(stop: Op, clusters: Clusters, settings: Settings, start: Array, history: Array) -> Ending:
    problem, method = clusters.problem, settings.method
    ending = _search(stop, clusters, settings, start, history)
    for at in range(settings.k * problem.table.d):
        if not simd.read(problem.centers, at) * simd.read(problem.centers, at) < LARGEST_SQUARES:
            return Ending(np.nan, 0, 0)
    seeded, inertia = method.add_centers and not method.cost, ending.inertia
    if not inertia < np.inf or (seeded and _too_fine(problem, settings.k, inertia, clusters.total_weight)):
        return Ending(np.nan, 0, 0)
    return Ending(_settle(clusters, settings.k, settings.keep_order) * method.cost_scale, ending.n_iter, ending.fired)


@helper
def fit_loaded(
    stop: Op,
    item: int,
    worker: int,
    problem: Problem,
    settings: Settings,
    start: Array,
    history: Array,
    summary: Array,
    labels: Array,
    status: Array,
) -> None:
    """Compiled once for all metrics and dtypes. It leaves the centers in ``problem``, and their order in ``picks``."""
    clusters = clusters_of(problem, status)
    summary[INERTIA], summary[N_ITER], summary[FIRED] = _fit(stop, clusters, settings, start, history)
    if summary[INERTIA] < np.inf:
        _write(clusters, settings.k, labels, summary)


@kernel
def fit_problems(
    item: int, worker: int, team: Team, batch: Batch, seed: int, settings: Settings, out: Fitted, status: Array
) -> None:
    """``status``, unless empty, has a flag that cancels the work, and then each worker's count of problems done."""
    if len(status) and status[0]:
        return
    k, d, width = settings.k, batch.rows.d, out.summaries.shape[1]
    b, first, problem = load(team, batch, item, worker, k + settings.depth, settings.method)
    summary = simd.span(out.summaries, b * width, width)
    summary[INERTIA], summary[N_ITER] = np.nan, 0
    if problem.scaling.scale > 0:
        seed_random(problem.random, seed, b)
        start = simd.span(batch.starts, b * k * d if len(batch.starts) > k * d else 0, min(k * d, len(batch.starts)))
        words, line = out.histories.shape[1], settings.history_width
        history = simd.span(out.histories, item * words, words // line, line)
        labels = simd.span(out.labels, min(first, len(out.labels)), min(problem.table.n, len(out.labels)))
        call_linked(settings.loop, 0, 0, problem, settings, start, history, summary, labels, status)
    if summary[INERTIA] < np.inf:
        for rank in range(k):
            center = simd.span(problem.centers, problem.picks[rank] * d, d)
            simd.copy_into(simd.span(out.centers, (b * k + rank) * d, d), center)
        if len(status):
            status[1 + worker] += 1


@kernel
def label_problems(item: int, worker: int, team: Team, batch: Batch, k: int, method: Method, labels: Array) -> None:
    """Each problem's rows get the nearest of its centers in ``batch.starts``, or -1 if they have no finite cost."""
    b, first, problem = load(team, batch, item, worker, k, method)
    simd.copy_into(problem.centers, simd.span(batch.starts, b * problem.centers.size, problem.centers.size))
    simd.fill(problem.labels, -1)
    if problem.scaling.scale > 0:
        call_linked(method.label, k, 0, problem)
    simd.copy_into(simd.span(labels, first, problem.table.n), problem.labels)


@kernel
def seed_problem(
    item: int,
    worker: int,
    team: Team,
    batch: Batch,
    seed: int,
    n_trials: int,
    method: Method,
    weight: float,
    out: Array,
) -> None:
    """Euclidean k-means++ alone, on rows of this total ``weight``. A -1 in ``out`` leaves it to the driver."""
    problem = load(team, batch, 0, 0, len(out), method)[2]
    simd.fill(out, -1)
    if problem.scaling.scale > 0:
        seed_random(problem.random, seed, 0)
        call_linked(method.add_centers, len(out), 0, problem, 0, n_trials)
        inertia = problem.costs[0] / (problem.scaling.scale * problem.scaling.scale)
        if 0 < problem.costs[0] < _LARGEST_SEEDED * weight and not _too_fine(problem, len(out), inertia, weight):
            simd.copy_into(out, problem.labels)
