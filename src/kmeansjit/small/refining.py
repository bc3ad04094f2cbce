"""The compiled form of the swap search: add centers, iterate, and take away as many of the least useful.

This is the cycle of breathing k-means (Fritzke, 2020). The driver's local trials pay only among more rows and clusters.
"""

import numpy as np

from kmeansjit.compiler import Array, Op, call_linked, helper, simd
from kmeansjit.data.subsets import copy_row
from kmeansjit.small.lloyd import Clusters, assign, cost_between, lloyd
from kmeansjit.small.problem import Problem, Settings, uniform
from kmeansjit.update.loop import Schedule
from kmeansjit.update.sums import COST, COUNT, WEIGHT

_PATIENT_ROWS, _MOST_PATIENCE = 150, 200
"""With fewer rows, single ones matter and a round takes microseconds, so there are more, and none overshoots."""
_STRIDE = 0.1
"""A center that halves a cluster starts this share of the way to a row. On the row, it would often win no other."""


@helper
def _merge_costs(problem: Problem, report: Array, k: int, partners: Array, costs: Array) -> None:
    """Each cluster's cheapest partner, and what merging them would add to the inertia (Ward's cost)."""
    simd.fill(costs, np.inf)
    for j in range(k):
        for other in range(j):
            a, b = report[WEIGHT, j], report[WEIGHT, other]
            cost = cost_between(problem, problem.centers, other, j) / (1 / a + 1 / b)
            if not cost >= costs[j]:
                costs[j], partners[j] = cost, other
            if not cost >= costs[other]:
                costs[other], partners[other] = cost, j


@helper
def _remove(problem: Problem, report: Array, k: int, count: int, partners: Array, costs: Array) -> None:
    """Of ``k + count`` centers, drop the lighter of each of the cheapest pairs, never two of one pair.

    Where centers are plain means, the heavier moves to the pair's mean.
    """
    d, last = problem.table.d, k + count
    for _ in range(count):
        j = -1
        for other in range(k + count):
            j = other if costs[other] >= 0 and (j < 0 or costs[other] < costs[j]) else j
        if j < 0:
            break
        j, kept = (
            (partners[j], j)
            if costs[partners[j]] >= 0 and report[WEIGHT, partners[j]] < report[WEIGHT, j]
            else (j, partners[j])
        )
        share = report[WEIGHT, j] / (report[WEIGHT, j] + report[WEIGHT, kept])
        for f in range(d if share > 0 and not (problem.method.cost or problem.method.radius) else 0):
            problem.centers[kept, f] += share * (problem.centers[j, f] - problem.centers[kept, f])
        costs[kept], costs[j] = -1 if costs[kept] < 0 else np.inf, -1
    for j in range(k):
        if costs[j] < 0:
            last -= 1
            while costs[last] < 0:
                last -= 1
            simd.copy_into(simd.span(problem.centers, j * d, d), simd.span(problem.centers, last * d, d))


@helper
def _halve_costliest(clusters: Clusters, k: int, count: int, scores: Array) -> None:
    """Add a center beside each of ``count`` costly clusters' own."""
    problem, report, d = clusters.problem, clusters.report, clusters.problem.table.d
    assign(clusters, k)
    for j in range(k):
        scores[j] = report[COST, j] * (1 + uniform(problem.random) / 2)
    for added in range(k, k + count):
        j = 0
        for other in range(k):
            j = other if scores[other] > scores[j] else j
        i, before, scores[j] = 0, int(uniform(problem.random) * report[COUNT, j]), -1
        while i + 1 < problem.table.n and (problem.labels[i] != j or before):
            i, before = i + 1, before - (problem.labels[i] == j)
        copy_row(problem.table, i, problem.centers, added * d)
        for f in range(d):
            problem.centers[added, f] = problem.centers[added, f] * _STRIDE + problem.centers[j, f] * (1 - _STRIDE)


@helper
def refine(stop: Op, clusters: Clusters, settings: Settings, inertia: float) -> None:
    """Leaves the best centers that it met. After each failure, it adds half as many, in the other of two ways."""
    problem, report, k, depth = clusters.problem, clusters.report, settings.k, settings.depth
    arena, centers, unrecorded = problem.arena, problem.centers, simd.span(report, 0, 0, 0)
    best, costs = simd.allocate(arena, np.float64, k, problem.table.d), simd.allocate(arena, np.float64, k + depth)
    partners, idle, halving = simd.allocate(arena, np.intp, k + depth), 0, False
    rules, tol, max_iter, stride = settings.rough
    rough = Schedule(rules, tol, max_iter, stride if problem.table.n > _PATIENT_ROWS else 1.0)
    simd.copy_into(best, centers)
    n = problem.table.n
    patience = settings.patience + min(_PATIENT_ROWS * _PATIENT_ROWS // (n * n), _MOST_PATIENCE)
    while idle < patience and inertia > 0:
        mark, k_now = arena[0], k + depth
        if halving and idle > 1:  # a random swap (Fränti and Kivijärvi, 2000)
            i, k_now = int(uniform(problem.random) * problem.table.n), k
            copy_row(problem.table, i, centers, int(uniform(problem.random) * k) * problem.table.d)
        elif halving:
            _halve_costliest(clusters, k, depth, costs)
        else:
            call_linked(problem.method.add_centers, k_now, 0, problem, k, 1 if idle > 1 else max(settings.n_trials, 2))
        arena[0] = mark
        if k_now > k:
            lloyd(stop, clusters, k_now, rough, unrecorded)
            _merge_costs(problem, report, k_now, partners, costs)
            if idle > 1:  # the cheapest merge may only undo the addition, so any center merges
                costs[int(uniform(problem.random) * k)] = 0
            _remove(problem, report, k, depth, partners, costs)
        after = lloyd(stop, clusters, k, rough, unrecorded).inertia
        if after < inertia * (1 - settings.worthwhile):
            idle = 0
        else:
            idle, depth, halving = idle + (depth == 1), max(depth // 2, 1), not halving
        if after < inertia:
            inertia = after
            simd.copy_into(best, centers)
        simd.copy_into(simd.span(centers, 0, best.size), best)
