"""The best partition of sorted numbers into runs, when each run has a price (Hirschberg and Larmore, 1987)."""

from typing import NamedTuple

from kmeansjit.kernels.jit import Array, helper, kernel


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
