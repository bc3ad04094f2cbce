"""The global optimum of a small problem with one feature, by the method and the kernels of ``refine.line``."""

import numpy as np

from kmeansjit.compiler import helper, simd
from kmeansjit.data.selection import sort
from kmeansjit.data.table import weight_of
from kmeansjit.refine.line import Line, cut_stretch, price_for, sum_stretch
from kmeansjit.small.problem import Problem

_price_for = helper(price_for)
_MOST_PRICES = 60
_NORMAL_COST = 2.7
"""Of the variance, over k squared: the least mean cost of normal data (Panter and Dite, 1951)."""


@helper
def _distinct_points(problem: Problem, points: np.ndarray, weights: np.ndarray) -> int:
    """Sort the rows into ``points``, merge equal ones, and count them. It is 0 if one is not finite."""
    table, count = problem.table, 1
    for i in range(table.n):
        points[i], weights[i] = simd.read(table.values, i), weight_of(table, i)
        if not abs(points[i]) < np.inf:
            return 0
    sort(points, weights, simd.allocate(problem.arena, np.intp, 128))
    for i in range(1, table.n):
        if points[i] == points[count - 1]:
            weights[count - 1] += weights[i]
        else:
            points[count], weights[count], count = points[i], weights[i], count + 1
    return count


@helper
def solve_line(k: int, worker: int, problem: Problem, _count: int, _n_trials: int) -> None:
    """It stands in for seeding. If no price gives exactly k runs, a center is NaN."""
    arena, centers, n = problem.arena, problem.centers, problem.table.n
    points, weights = simd.allocate(arena, np.float64, n), simd.allocate(arena, np.float64, n)
    m, bounds = _distinct_points(problem, points, weights), simd.allocate(arena, np.intp, 2)
    for j in range(k):
        centers[j, 0] = points[j % m] if 0 < m <= k else np.nan
    if m <= k:
        return
    floats, ints = simd.allocate(arena, np.float64, 3, m + 1), simd.allocate(arena, np.uint32, 3, m + 1)
    line, origin = Line(bounds, floats[0], floats[1], floats[2], ints[0], ints[1], ints[2]), points[m // 2]
    bounds[0], bounds[1], squares = 0, m + 1, 0.0
    sum_stretch(0, 0, points, weights, line)
    for i in range(m):
        squares += weights[i] * (points[i] - origin) ** 2
    few, few_cost, many, many_cost = 1, squares - line.sums[m] ** 2 / line.weights[m], m, 0.0
    price, found_few, found_many = 2 * _NORMAL_COST * few_cost / k**3, False, False
    for _ in range(_MOST_PRICES):
        cut_stretch(0, 0, line, price)
        count, place = 0, m
        while place:
            start = np.intp(line.previous[place])
            if count < k:
                centers[k - 1 - count, 0] = origin + (line.sums[place] - line.sums[start]) / (
                    line.weights[place] - line.weights[start]
                )
            count, place = count + 1, start
        if count == k:
            return
        if found_few and found_many and not few < count < many:
            break
        if count < k:
            few, few_cost, found_few = count, squares + line.best[m] - price * count, True
        else:
            many, many_cost, found_many = count, squares + line.best[m] - price * count, True
        price = (few_cost - many_cost) / (many - few) if found_few and found_many else _price_for(k, price, count)
    centers[0, 0] = np.nan
