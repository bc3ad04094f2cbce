"""Finding rows by their weights and costs: at random, or the costliest. A thread looks after a ``CHUNK`` of rows."""

from typing import Any, NamedTuple

from numba import cuda

from kmeansjit_cuda.kernels.intrinsics import read
from kmeansjit_cuda.kernels.table import Table, scale_of, weight_of
from kmeansjit_cuda.kernels.together import thread_number
from kmeansjit_cuda.runtime.card import SIMULATED
from kmeansjit_cuda.runtime.jit import Kernel, device

CHUNK = 8 if SIMULATED else 256


class Chances(NamedTuple):
    """Each of ``n`` rows has the chance ``weight * (plain + by_cost * cost)``."""

    n: int
    weights: Any
    costs: Any
    plain: float
    by_cost: float


@device
def _favor(chances: Chances, i: int) -> float:
    return chances.plain + chances.by_cost * chances.costs[i] if chances.by_cost else chances.plain


@Kernel
def turn_costs_to_rates(labels: Any, by_cost: float, by_cluster: Any, costs: Any) -> None:
    i = cuda.grid(1)
    if i < len(labels):
        costs[i] = by_cost * costs[i] + by_cluster[labels[i]]


@Kernel
def sum_chances(chances: Chances, totals: Any) -> None:
    chunk = thread_number()
    if chunk < len(totals):
        total = 0.0
        for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, chances.n)):
            total += _favor(chances, i) * weight_of(chances.weights, i)
        totals[chunk] = total


@Kernel
def pick_rows(chances: Chances, running: Any, spots: Any, picked: Any) -> None:
    """The row at each spot, from 0 to 1, along the chances. ``running`` sums the chunks', and starts with 0.

    A spot is replaced by the weight that its draw stands for.
    """
    draw = cuda.grid(1)
    if draw < len(spots):
        total, low, high = running[len(running) - 1], 0, len(running) - 1
        target = min(spots[draw], 1 - 2.0**-50) * total
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if running[middle] <= target else (low, middle)
        target, row = target - running[low], 0
        for i in range(low * CHUNK, min((low + 1) * CHUNK, chances.n)):
            chance = _favor(chances, i) * weight_of(chances.weights, i)
            if chance > 0 and target >= 0:
                row, target = i, target - chance
        picked[draw], spots[draw] = row, total / len(spots) / _favor(chances, row)


@Kernel
def find_peaks(costs: Any, peaks: Any) -> None:
    """Of each row of (chunks, CHUNK) ``costs``."""
    chunk = cuda.grid(1)
    if chunk < len(peaks):
        peak = 0.0
        for place in range(CHUNK):
            peak = max(peak, read(costs, chunk, place))
        peaks[chunk] = peak


@Kernel
def strike_rows(table: Table, labels: Any, noise: Any, found: Any, costs: Any) -> None:
    """Zeroes the cost of a row that has no weight, is among those ``found``, or is within its center's ``noise``."""
    i = cuda.grid(1)
    if i < len(labels) and costs[i] > 0:
        struck, d = weight_of(table.weights, i) == 0 or costs[i] <= noise[labels[i]], table.X.shape[1]
        for other in range(len(found)):
            f = 0
            while f < d and read(table.X, i, f) * scale_of(table, i) == found[other, f]:
                f += 1
            struck = struck or f == d
        if struck:
            costs[i] = 0
