"""Refinement: what each center is worth, and trials that move one and re-optimize the clusters around it.

Rows are in the order of their clusters. Trials only propose, so their sums are rough and their centers are means.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from kmeansjit_cuda.kernels.intrinsics import ALIGNMENT, fma, load_four, read, unrolled
from kmeansjit_cuda.kernels.reference import Cost
from kmeansjit_cuda.kernels.table import Scaling, scaled, weight_of
from kmeansjit_cuda.kernels.tiles import STAGED, WIDE, panel_sums, tile_kernel
from kmeansjit_cuda.kernels.together import over_block, plus, thread_number
from kmeansjit_cuda.runtime.jit import THREADS, Kernel, device

NEIGHBORS, PLACES = 7, 16
"""A trial has places for two clusters and their neighbors."""
_LEAST_ITERATIONS, _MOST_ITERATIONS, _SLOW_PROGRESS = 3, 12, 0.01
"""A trial ends when an iteration gains less than that share of one cluster's cost."""


class Clusters(NamedTuple):
    """Cluster ``j`` has the columns ``starts[j] : starts[j + 1]`` of ``tiles``. By row: its weighted cost, what that
    would be at the nearest other center, which is its runner-up.
    ``worth`` is (2, k): costs and utilities. No weight is above ``heaviest``."""

    tiles: Any
    weights: Any
    heaviest: float
    starts: Any
    masses: Any
    rival_masses: Any
    runners_up: Any
    worth: Any
    neighbors: Any


class Moves(NamedTuple):
    """Trial ``m`` adds a center to cluster ``split[m]``, unless that is -1, and works on the clusters ``members[m]``.

    The new center takes place 0, and starts ``strides[m]`` of the way to the row at ``spots[m]``. ``centers`` and
    ``found`` are (trials, d, PLACES), for the centers at hand and the best so far; ``sums`` has one more feature.
    """

    split: Any
    members: Any
    spots: Any
    strides: Any
    centers: Any
    sums: Any
    found: Any
    gains: Any


@device
def _compare(
    c: int, cost: Cost, width: Any, sums: Any, first: int, k: int, own: Any, least: Any, runner_up: Any
) -> None:
    if c < width() and first + c < k:
        for r in range(4):
            found = cost.finish(sums[c, r], cost.params[0])
            if first + c == own[r]:
                least[0, r] = found
            elif found < least[1, r]:
                least[1, r], runner_up[r] = found, first + c


@tile_kernel
def find_runners_up(cost: Cost, width: Any, panels: Any, labels: Any, order: Any, clusters: Clusters) -> None:
    tiles, first = clusters.tiles, 4 * thread_number()
    staged, sums = cuda.shared.array(STAGED, tiles.dtype, alignment=ALIGNMENT), cuda.local.array((WIDE, 4), tiles.dtype)
    own, runner_up, least = (
        cuda.local.array(4, np.int32),
        cuda.local.array(4, np.int32),
        cuda.local.array((2, 4), tiles.dtype),
    )
    for r in range(4):
        own[r], runner_up[r], least[0, r], least[1, r] = labels[order[min(first + r, len(order) - 1)]], -1, 0, math.inf
    for p in range(len(panels)):
        panel_sums(cost, width, tiles, first, panels, p, staged, sums)
        unrolled(WIDE, _compare, (cost, width, sums, p * width(), len(clusters.neighbors), own, least, runner_up))
    for r in range(4):
        if first + r < len(order):
            weight = weight_of(clusters.weights, first + r)
            clusters.masses[first + r] = weight * least[0, r] if weight else 0.0
            clusters.rival_masses[first + r] = weight * least[1, r] if weight else 0.0
            clusters.runners_up[first + r] = runner_up[r] if weight else -1


@Kernel
def appraise_clusters(clusters: Clusters) -> None:
    """A block for each cluster. Each thread casts one row's vote for a neighbor. ``neighbors`` must start as -1."""
    votes = cuda.shared.array(THREADS, np.int32)
    counts = cuda.shared.array(THREADS, np.int32)
    j, me, mass, rival_mass = cuda.blockIdx.x, cuda.threadIdx.x, 0.0, 0.0
    start, size = clusters.starts[j], clusters.starts[j + 1] - clusters.starts[j]
    for at in range(start + me, start + size, THREADS):
        mass, rival_mass = mass + clusters.masses[at], rival_mass + clusters.rival_masses[at]
    votes[me] = vote = clusters.runners_up[start + me * max(size, THREADS) // THREADS] if me < size else -1
    clusters.worth[0, j], clusters.worth[1, j] = over_block(plus, mass), over_block(plus, rival_mass - mass)
    count, speaks = 0, vote >= 0
    for other in range(THREADS):
        count, speaks = count + (votes[other] == vote), speaks and not (votes[other] == vote and other < me)
    counts[me] = count if speaks else 0
    cuda.syncthreads()
    rank = 0
    for other in range(THREADS):
        rank += counts[other] > count or (counts[other] == count and other < me)
    if speaks and rank < NEIGHBORS:
        clusters.neighbors[j, rank] = vote


@device
def _fold_in(quarter: int, cost: Cost, sums: Any, x: Any, centers: Any, at: int, p: Any) -> None:
    values = load_four(centers, at + 4 * quarter)
    for c in range(4):
        sums[4 * quarter + c] = cost.step(sums[4 * quarter + c], x, values[c], p)


@device
def _nearest(cost: Cost, tiles: Any, at: int, centers: Any, in_use: int) -> tuple[int, float]:
    """Of the places whose bits are set."""
    sums, label, least = cuda.local.array(PLACES, tiles.dtype), 0, tiles.dtype.type(math.inf)
    for place in range(PLACES):
        sums[place] = 0
    for f in range(len(tiles)):
        unrolled(4, _fold_in, (cost, sums, tiles[f, at], centers, f * PLACES, cost.params[f]))
    for place in range(PLACES):
        found = cost.finish(sums[place], cost.params[0])
        if in_use >> place & 1 and found < least:
            label, least = place, found
    return label, least


@device
def _relabel(cost: Cost, clusters: Clusters, members: Any, centers: Any, in_use: int, sums: Any) -> float:
    """Assigns the members' rows, and adds them to ``sums``. Returns their cost."""
    tiles, me, total, d = clusters.tiles, cuda.threadIdx.x, 0.0, len(clusters.tiles)
    labels = cuda.shared.array(THREADS, np.int32)
    weights = cuda.shared.array(THREADS, tiles.dtype)
    for j in members:
        start, stop = (clusters.starts[j], clusters.starts[j + 1]) if j >= 0 else (0, 0)
        for first in range(start, stop, THREADS):
            if first + me < stop:
                weight = weight_of(clusters.weights, first + me)
                labels[me], least = _nearest(cost, tiles, first + me, centers, in_use)
                weights[me], total = weight / clusters.heaviest, total + (weight * least if weight else 0.0)
            cuda.syncthreads()
            for at in range(me, (d + 1) * PLACES, THREADS):
                f, place, part = at // PLACES, np.int32(at % PLACES), tiles.dtype.type(0)
                values = tiles[min(f, d - 1), first:]
                for row in range(np.uint32(min(THREADS, stop - first))):
                    value = values[row] if f < d else tiles.dtype.type(1)
                    part = fma(weights[row], value, part) if labels[row] == place else part
                sums[f, place] += part
            cuda.syncthreads()
    return over_block(plus, total)


@Kernel
def try_moves(cost: Cost, clusters: Clusters, centers: Any, scaling: Scaling, moves: Moves) -> None:
    """A block for each trial."""
    m, me, d = cuda.blockIdx.x, cuda.threadIdx.x, centers.shape[1]
    split, members, own, sums = moves.split[m], moves.members[m], moves.centers[m], moves.sums[m]
    before, count, in_use, row = 0.0, 0, np.int64(split >= 0), 0
    for place in range(PLACES):
        if members[place] >= 0:
            before, count, in_use = before + clusters.worth[0, members[place]], count + 1, in_use | 1 << place & ~1
    if split >= 0:
        row, target = clusters.starts[split], moves.spots[m] * clusters.worth[0, split]
        while row + 1 < clusters.starts[split + 1] and target >= clusters.masses[row]:
            row, target = row + 1, target - clusters.masses[row]
    for at in range(me, d * PLACES, THREADS):
        f, place = at // PLACES, at % PLACES
        value = scaled(scaling, read(centers, max(members[place] if place else split, 0), f), f)
        own[f, place] = value if place else value + moves.strides[m] * (clusters.tiles[f, row] - value)
    best = math.inf
    for iteration in range(_MOST_ITERATIONS):
        for at in range(me, (d + 1) * PLACES, THREADS):
            sums[at // PLACES, at % PLACES] = 0
        cuda.syncthreads()
        after = _relabel(cost, clusters, members, own, in_use, sums)
        for at in range(me, d * PLACES, THREADS):
            f, place = at // PLACES, at % PLACES
            if after < best:
                moves.found[m, f, place] = own[f, place]
            if sums[d, place] > 0:
                own[f, place] = sums[f, place] / sums[d, place]
        cuda.syncthreads()
        progress, best = best - after, min(best, after)
        if iteration + 1 >= _LEAST_ITERATIONS and not progress > _SLOW_PROGRESS * before / count:
            break
    moves.gains[m] = before - best
