"""The global optimum for one feature, where clusters are runs of the sorted values.

With a price on each run, the best partition takes near-linear time. The optimal cost is convex in the number of
runs, so some price makes exactly k of them best (Aggarwal, Schieber and Tokuyama, 1994).
"""

import time
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kmeansjit.builtin.centers import Mean
from kmeansjit.contracts import Floats, Indices, Rows, Solution
from kmeansjit.kernels.line import Line, cut_stretch, measure_run, sum_stretch
from kmeansjit.kernels.threads import workers_for


class _Partition(NamedTuple):
    """``cuts`` has each run's first point, and then the number of points."""

    cuts: Indices
    means: Floats
    cost: float


def _partition(points: Floats, weights: Floats, cuts: Indices) -> _Partition:
    means, costs = np.empty((2, len(cuts) - 1))
    measure_run(len(means), workers_for(8 * len(points)), points, weights, cuts, means, costs)
    return _Partition(cuts, means, float(costs.sum()))


def _distinct_points(rows: Rows) -> tuple[Floats, Floats]:
    """Sorted, with the total weight of each."""
    points, weights = rows.take(np.arange(rows.n_rows))[:, 0], rows.weigh(np.arange(rows.n_rows))
    if weights.min() == weights.max():
        points = np.sort(points)
    else:
        points, weights = points[order := points.argsort()], weights[order]
    firsts = np.flatnonzero(np.concatenate([[True], points[1:] != points[:-1]]))
    return points[firsts], np.add.reduceat(weights, firsts)


def _line(points: Floats, weights: Floats, inertia: float) -> Line:
    """No run of the optimum spans a gap that alone costs more than ``inertia``. Sums restart there, to keep digits."""
    gaps = np.flatnonzero(np.diff(points) ** 2 * np.minimum(weights[1:], weights[:-1]) > 4 * inertia)
    bounds = np.concatenate([[0], gaps + 1, [len(points)]]) + np.arange(len(gaps) + 2)
    line = Line(bounds, *np.empty((3, bounds[-1])), *np.empty((3, bounds[-1]), np.uint32))
    sum_stretch(len(gaps) + 1, workers_for(10 * len(points)), points, weights, line)
    return line


def _cuts_at(line: Line, price: float) -> Indices:
    n_stretches = len(line.bounds) - 1
    cut_stretch(n_stretches, workers_for(100 * len(line.best)), line, price)
    cuts = [0]
    for s, (first, end) in enumerate(pairwise(line.bounds.tolist())):
        place, stops = end - 1, []
        while place > first:
            stops.append(place - s)
            place = int(line.previous[place])
        cuts += stops[::-1]
    return np.array(cuts)


def _spliced(few: Indices, many: Indices, k: int) -> Indices:
    """Two partitions that are best at one price can be crossed where a run of one lies within a run of the other."""
    extra = k - (len(few) - 1)
    at = int(np.argmax(many[extra + 1 : k + 1] <= few[1:]))
    return np.concatenate([many[: at + extra + 1], few[at + 1 :]])


def line_optimum(rows: Rows, solution: Solution, rng: np.random.Generator) -> Solution:
    """The global optimum of the Euclidean cost, for one feature."""
    if not has_line_optimum(rows):
        raise ValueError('refine="line" needs the euclidean metric and one feature, held in memory')
    rows.expect(0)
    (points, weights), k = _distinct_points(rows), len(solution.centers)
    if len(points) <= k:
        return solution._replace(centers=np.resize(points, k)[:, None], inertia=0.0)
    line, price = _line(points, weights, solution.inertia), 2 * solution.inertia / k  # the cost falls about as 1 / k^2
    few = _partition(points, weights, line.bounds - np.arange(len(line.bounds)))
    many, found_few, found_many = _Partition(np.arange(len(points) + 1), points, 0.0), False, False
    while len(few.means) < k < len(many.means):
        if time.monotonic() >= solution.deadline:
            return solution
        found = _partition(points, weights, _cuts_at(line, price))
        count, narrowed = len(found.means), len(few.means) < len(found.means) < len(many.means)
        if not narrowed and found_few and found_many:
            few = _partition(points, weights, _spliced(few.cuts, many.cuts, k))
            break
        if narrowed:
            few, many = (found, many) if count <= k else (few, found)
        found_few, found_many = found_few or count <= k or not narrowed, found_many or count > k or not narrowed
        chord = (few.cost - many.cost) / (len(many.means) - len(few.means))
        price = chord if found_few and found_many else price * ((count + (count > k) - 0.5) / k) ** 3
    return solution._replace(centers=few.means[:, None], inertia=few.cost) if few.cost < solution.inertia else solution


def has_line_optimum(rows: Rows) -> bool:
    metric = rows.metric
    least_squares = metric.is_euclidean and not metric.unit_rows and type(metric.center) is Mean
    return rows.n_features == 1 and least_squares and rows.one_block
