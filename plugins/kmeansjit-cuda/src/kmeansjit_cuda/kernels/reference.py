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
    plus,
    team_place,
    team_sum,
    thread_number,
)
from kmeansjit_cuda.runtime.jit import THREADS, Kernel, device

FEW_RIVALS, MANY_RIVALS = -2, -3
"""Labels of rows that are still in doubt."""
NOBODY, ONE, CELL, SHARE = range(4)
"""A lead is ``4 * center + kind``. The centers ``center + 8 * m + (0 or 1)`` are a share, and its first 64 a cell."""
CELL_SIZE, LEADS = 64, 8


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
def member(first: int, m: int) -> int:
    return first + 8 * (m >> 1) + (m & 1)


@device
def _follow_leads(
    cost: Cost, table: Table, i: int, centers: Any, leads: Any, lane: int, lanes: int, team: int, n_teams: int
) -> tuple[float, int, int]:
    """This team's part of a row's candidates: their least cost, its center, and how many it measured."""
    k, least, label, n_measured = len(centers), math.inf, 0, 0
    for place in range(LEADS if len(leads) else 4):
        lead = leads[i, place] if len(leads) else 8 * place + SHARE
        kind = lead & 3
        for m in range(team, k if kind == SHARE else CELL_SIZE if kind == CELL else kind, n_teams):
            j = member(lead >> 2, m)
            if j >= k:
                break
            found = reference(cost, table, i, centers, j, lane, lanes)
            n_measured += 1
            if found < least or (found == least and j < label):
                least, label = found, j
    return least, label, n_measured


@Kernel
def settle_doubts(cost: Cost, table: Table, centers: Any, leads: Any, lanes: int, labels: Any, tally: Any) -> None:
    """A block for each ``SPAN`` of rows. A team settles a row with few rivals, and the whole block one with many.

    Without (n, LEADS) ``leads``, every center is a candidate. ``tally[0]`` counts the costs that were taken.
    """
    listed = cuda.shared.array((2, SPAN), np.int32)
    counts = cuda.shared.array(2, np.int32)
    me, first, n_teams, n_measured = cuda.threadIdx.x, block_number() * SPAN, THREADS // lanes, 0
    team, lane = me // lanes, me % lanes
    if me < 2:
        counts[me] = 0
    cuda.syncthreads()
    for i in range(first + me, min(first + SPAN, len(labels)), THREADS):
        if labels[i] <= FEW_RIVALS:
            kind = FEW_RIVALS - labels[i]
            listed[kind, cuda.atomic.add(counts, kind, 1)] = i - first
    cuda.syncthreads()
    if counts[0] + counts[1] == 0:
        return
    for at in range(team, counts[0], n_teams):
        i = first + listed[0, at]
        _, labels[i], count = _follow_leads(cost, table, i, centers, leads, lane, lanes, 0, 1)
        n_measured += count
    for at in range(counts[1]):
        i = first + listed[1, at]
        least, label, count = _follow_leads(cost, table, i, centers, leads, lane, lanes, team, n_teams)
        labels[i] = over_block(lesser, label if least == over_block(lesser, least) else math.inf)
        n_measured += count
    total = over_block(plus, n_measured)
    if me == 0:
        cuda.atomic.add(tally, 0, np.int64(total) // lanes)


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
