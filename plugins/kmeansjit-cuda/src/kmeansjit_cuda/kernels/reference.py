"""The reference cost, which defines every label, and the kernels that use nothing else. It has the CPU's bits."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from kmeansjit_cuda.kernels.intrinsics import read
from kmeansjit_cuda.kernels.table import Table, scale_of
from kmeansjit_cuda.kernels.together import (
    SPAN,
    TEAM,
    block_number,
    lesser,
    over_block,
    team_place,
    team_sum,
    thread_number,
)
from kmeansjit_cuda.runtime.jit import THREADS, Kernel, device

TWO_RIVALS, ALL_RIVALS = -2, -3
"""Labels of rows that are still in doubt."""
_SMALL_SEARCH = 1024
"""Centers * features that one team goes through sooner than a block gathers to share them."""


class Cost(NamedTuple):
    """A metric as device functions. ``step(total, x, c, p)`` folds in a feature, ``finish(total, p)`` gives the cost,
    and ``to_distance(cost, p)`` what ``transform`` shows. They compute in the dtype of (d,) ``params``."""

    euclidean: Any
    step: Any
    finish: Any
    to_distance: Any
    params: Any


@device
def reference(cost: Cost, table: Table, i: int, centers: Any, j: int, lane: int, lanes: int) -> float:
    """A whole team must call it. Other metrics than the Euclidean ones have teams of one."""
    d, real = table.X.shape[1], cost.params.dtype.type
    if not cost.euclidean():
        folded = real(0)
        for f in range(d):
            folded = cost.step(folded, real(read(table.X, i, f)), real(read(centers, j, f)), cost.params[f])
        return np.float64(cost.finish(folded, cost.params[0]))
    scale, total = scale_of(table, i), 0.0
    for first in range(lane, min(d, TEAM), lanes):
        part = 0.0
        for f in range(first, d, TEAM):
            gap = read(table.X, i, f) * scale - read(centers, j, f)
            part += gap * gap
        total += part
    return team_sum(total, lanes)


@device
def _nearest(
    cost: Cost, table: Table, i: int, centers: Any, first: int, stop: int, step: int, lane: int, lanes: int
) -> tuple[float, int]:
    least, label = math.inf, 0
    for j in range(first, stop, step):
        found = reference(cost, table, i, centers, j, lane, lanes)
        if found < least:
            least, label = found, j
    return least, label


@Kernel
def settle_doubts(cost: Cost, table: Table, centers: Any, pairs: Any, lanes: int, labels: Any) -> None:
    """A block for each ``SPAN`` of rows. A team settles a row with few candidates, and the whole block one with many.

    ``pairs[i]`` has a row's two candidates, the lower first.
    """
    listed = cuda.shared.array((2, SPAN), np.int32)
    counts = cuda.shared.array(2, np.int32)
    me, first, n_teams, k = cuda.threadIdx.x, block_number() * SPAN, THREADS // lanes, len(centers)
    team, lane = me // lanes, me % lanes
    if me < 2:
        counts[me] = 0
    cuda.syncthreads()
    for i in range(first + me, min(first + SPAN, len(labels)), THREADS):
        if labels[i] <= TWO_RIVALS:
            many = int(labels[i] == ALL_RIVALS and centers.size > _SMALL_SEARCH)
            listed[many, cuda.atomic.add(counts, many, 1)] = i - first
    cuda.syncthreads()
    for at in range(team, counts[0], n_teams):
        i, low, high, step = first + listed[0, at], 0, k - 1, 1
        if labels[i] == TWO_RIVALS:
            low, high, step = pairs[i, 0], pairs[i, 1], pairs[i, 1] - pairs[i, 0]
        labels[i] = _nearest(cost, table, i, centers, low, high + 1, step, lane, lanes)[1]
    for at in range(counts[1]):
        i = first + listed[1, at]
        least, label = _nearest(cost, table, i, centers, team, k, n_teams, lane, lanes)
        labels[i] = over_block(lesser, label if least == over_block(lesser, least) else math.inf)


@Kernel
def measure_rows(cost: Cost, table: Table, centers: Any, labels: Any, lanes: int, factor: float, costs: Any) -> None:
    i, lane = team_place(lanes)
    if i < len(labels):
        costs[i] = reference(cost, table, i, centers, labels[i], lane, lanes) * factor


@Kernel
def measure_pairs(cost: Cost, table: Table, centers: Any, out: Any, findings: Any) -> None:
    """A thread for each of (n, k) distances. ``findings[0]`` becomes as ``BAD_ROW``."""
    i, j = divmod(thread_number(), len(centers))
    if i < len(out):
        out[i, j] = distance = cost.to_distance(reference(cost, table, i, centers, j, 0, 1), cost.params[0])
        if not distance >= 0:
            cuda.atomic.max(findings, 0, table.remaining - i)
