"""The global optimum for one feature, where clusters are runs of the sorted values.

With a price on each run, the best partition takes near-linear time (Hirschberg and Larmore, 1987). The optimal cost is
convex in the number of runs, so some price makes exactly k of them best (Aggarwal, Schieber and Tokuyama, 1994).
"""

import time
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kmeansjit.compiler import Array, helper, kernel, workers_for
from kmeansjit.contracts import Floats, Indices, Rows, Solution


class _Partition(NamedTuple):
    """``cuts`` has each run's first point, and then the number of points."""

    cuts: Indices
    means: Floats
    cost: float


class Line(NamedTuple):
    """Stretch ``s`` has the places ``bounds[s] : bounds[s + 1]``: one before each of its points, and one after.

    ``weights`` and ``sums`` run up to each place from the stretch's start. ``best`` is the least cost up to a place,
    less the squares that every partition has, and ``previous`` the start of its last run. The queue is scratch.
    """

    bounds: Array
    weights: Array
    sums: Array
    best: Array
    previous: Array
    queue: Array
    takes_over: Array


@helper
def _add(total: float, error: float, value: float) -> tuple[float, float]:
    """A running sum, and what rounding has taken from it so far (Knuth's two-sum)."""
    summed = total + value
    taken = summed - total
    return summed, error + ((total - (summed - taken)) + (value - taken))


@kernel
def sum_stretch(s: int, worker: int, points: Array, weights: Array, line: Line) -> None:
    """Fill in the running weights and sums of stretch ``s``, with its middle point as the origin."""
    first, end = line.bounds[s], line.bounds[s + 1]
    origin, weight, weight_error, total, total_error = points[(first + end - 1) // 2 - s], 0.0, 0.0, 0.0, 0.0
    line.weights[first] = line.sums[first] = 0
    for place in range(first + 1, end):
        weight, weight_error = _add(weight, weight_error, weights[place - s - 1])
        total, total_error = _add(total, total_error, weights[place - s - 1] * (points[place - s - 1] - origin))
        line.weights[place], line.sums[place] = weight + weight_error, total + total_error


@kernel
def measure_run(r: int, worker: int, points: Array, weights: Array, cuts: Array, means: Array, costs: Array) -> None:
    """The mean and the cost of ``points[cuts[r] : cuts[r + 1]]``, from the points themselves."""
    origin, weight, total, cost = points[cuts[r]], 0.0, 0.0, 0.0
    for i in range(cuts[r], cuts[r + 1]):
        weight, total = weight + weights[i], total + weights[i] * (points[i] - origin)
    for i in range(cuts[r], cuts[r + 1]):
        cost += weights[i] * (points[i] - origin - total / weight) ** 2
    means[r], costs[r] = origin + total / weight, cost


@helper
def _through(line: Line, start: int, stop: int) -> float:
    total, weight = line.sums[stop] - line.sums[start], line.weights[stop] - line.weights[start]
    return line.best[start] - (total * total / weight if weight > 0 else 0.0)


@helper
def _first_win(line: Line, start: int, rival: int, lost: int, end: int) -> int:
    """The first stop after ``lost`` for which ``start`` beats an earlier ``rival``, or ``end``. It keeps winning."""
    won, stride = end, 1
    while won - lost > 1:
        stop = min(lost + stride, (lost + won) // 2)
        if _through(line, start, stop) < _through(line, rival, stop):
            won = stop
        else:
            lost, stride = stop, 2 * stride
    return won


@kernel
def cut_stretch(s: int, worker: int, line: Line, price: float) -> None:
    """The queue holds the starts that may yet be best, each with the stop from which it is."""
    first, end = line.bounds[s], line.bounds[s + 1]
    head = tail = first
    line.best[first], line.queue[first], line.takes_over[first] = 0, first, first
    for place in range(first + 1, end):
        while head < tail and line.takes_over[head + 1] <= place:
            head += 1
        line.best[place], line.previous[place] = _through(line, line.queue[head], place) + price, line.queue[head]
        stop = place + 1
        while stop < end and tail >= head:
            stop = max(line.takes_over[tail], place + 1)
            if not _through(line, place, stop) < _through(line, line.queue[tail], stop):
                stop = _first_win(line, place, line.queue[tail], stop, end)
                break
            tail -= 1
        if stop < end:
            tail += 1
            line.queue[tail], line.takes_over[tail] = place, stop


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


def price_for(k: int, price: float, count: int) -> float:
    """The next guess after a price that gave ``count`` runs. The cost falls about as 1 / k^2."""
    return price * ((count + (count > k) - 0.5) / k) ** 3


def best_partition(rows: Rows, solution: Solution) -> Solution:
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
        price = chord if found_few and found_many else price_for(k, price, count)
    return solution._replace(centers=few.means[:, None], inertia=few.cost) if few.cost < solution.inertia else solution
