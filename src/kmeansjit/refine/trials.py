"""Tries removing, adding and moving centers, each time re-optimizing only the clusters nearby.

Trials only read what is shared, so they run side by side. Their sums are rough, and their centers are means
whatever the metric, but for categories: a trial only proposes, and its gain is that of the best centers it met.
"""

from typing import NamedTuple

import numpy as np

from kmeansjit.compiler import LANES, STRIP, Array, Op, helper, kernel, simd
from kmeansjit.costs import Centers, nearest_in_tile
from kmeansjit.refine.clusters import Clusters
from kmeansjit.update.loop import Progress, Schedule, Step, iterate

_LEAST_ITERATIONS, _MOST_ITERATIONS = 3, 12
_SLOW_PROGRESS = 0.01
"""A trial ends when an iteration gains less than this share of one cluster's cost."""


class Moves(NamedTuple):
    """Trial ``m`` takes center ``removed[m]`` away and adds one to cluster ``split[m]``; either may be -1.

    ``draws[m]`` picks a row of that cluster, and the new center starts ``strides[m]`` of the way to it.
    The trial's outcome is its ``gains[m]``, with the clusters ``members[m]`` at ``centers[m]``. Place 0 is the
    center removed or added; unused places hold -1.
    """

    removed: Array
    split: Array
    draws: Array
    strides: Array
    gains: Array
    members: Array
    centers: Array


class Scratch(NamedTuple):
    """By worker: a trial's centers, sums and labels."""

    centers: Array
    sums: Array
    labels: Array


@helper
def _enlist(members: Array, count: int, j: int) -> int:
    for place in range(count):
        if members[place] == j:
            return count
    if j < 0 or count == len(members):
        return count
    members[count] = j
    return count + 1


@helper
def _start_center(clusters: Clusters, j: int, draw: float, stride: float, centers: Array, out: Array) -> None:
    """``out[0]`` goes from center ``j`` toward one of its rows, drawn in proportion to mass."""
    target, t, lane = draw * clusters.costs[j], clusters.firsts[j], 0
    while t + 1 < clusters.firsts[j + 1] and target >= simd.sum_lanes(simd.load(clusters.masses, t * LANES, LANES)):
        target, t = target - simd.sum_lanes(simd.load(clusters.masses, t * LANES, LANES)), t + 1
    while lane + 1 < LANES and target >= clusters.masses[t, lane]:
        target, lane = target - clusters.masses[t, lane], lane + 1
    for f in range(centers.shape[1]):
        share = (
            0.0 if clusters.tiles[t, f, lane] == clusters.fills[f] else np.rint(stride) if clusters.codes[f] else stride
        )
        out[0, f] = clusters.tiles[t, f, lane] * share + centers[j, f] * (1 - share)


class _Trial(NamedTuple):
    """The first ``size`` ``members`` share their rows among ``picks`` of the ``local`` centers. ``best`` has the
    centers of least cost so far, which is ``lowest[0]``. A cluster lighter than ``negligible`` stays where it is."""

    cost: Op
    clusters: Clusters
    members: Array
    size: int
    local: Centers
    picks: Array
    sums: Array
    labels: Array
    best: Array
    lowest: Array
    negligible: float


@helper
def _assign(trial: _Trial, iteration: int) -> Step:
    """Keeps ``sums`` in step with the labels."""
    cost, clusters, members, count, local, picks, sums, labels, best, lowest, _ = trial
    d, total, at = clusters.tiles.shape[1], simd.full(LANES, 0.0), 0
    for place in range(members[0] < 0, count):
        for t in range(clusters.firsts[members[place]], clusters.firsts[members[place] + 1]):
            if iteration == 1:
                simd.store(labels, at, simd.full(LANES, np.int32(place)))
            nearest, least = nearest_in_tile(cost, clusters.tiles, t, local, picks, len(picks) - STRIP)
            weights = simd.load(clusters.weights, t * LANES, LANES)
            total = simd.fma(simd.minimum(clusters.cap, simd.convert(least, np.float64)), weights, total)
            if simd.bits(nearest < 0):
                return Step(np.inf, True)
            nearest = simd.where(least > clusters.cap, len(members), nearest)  # a spare row of the sums
            moved = simd.bits(nearest != simd.load(labels, at, LANES)) & simd.bits(weights > 0)
            while moved:
                lane = simd.lowest_bit(moved)
                moved &= moved - 1
                old, new, weight = labels[at + lane], simd.lane_of(nearest, lane), clusters.weights[t, lane]
                for f in range(d):
                    value = clusters.tiles[t, f, lane]
                    value = clusters.origins[members[place], f] if value == clusters.fills[f] else value
                    sums[old, f] -= weight * value
                    sums[new, f] += weight * value
                sums[old, d] -= weight
                sums[new, d] += weight
            simd.store(labels, at, nearest)
            at += LANES
    inertia = simd.sum_lanes(total)
    if inertia < lowest[0]:
        lowest[0] = inertia
        simd.copy_into(best, local.values)
    return Step(inertia, True)


@helper
def _update(trial: _Trial) -> tuple[float, bool]:
    d = trial.best.shape[1]
    for place in range(trial.size):
        free = not 0 <= trial.members[place] < trial.clusters.n_fixed
        for f in range(d if free and trial.sums[place, d] > trial.negligible else 0):
            mean = trial.sums[place, f] / trial.sums[place, d]
            trial.local.values[place, f] = trial.local.values[place, f] if trial.clusters.codes[f] else mean
    return 0.0, False


@helper
def _slowed(progress: Progress) -> int:
    """``tol`` is a cost here."""
    gain = progress.earlier_inertia - progress.step.inertia
    return 1 if progress.iteration >= _LEAST_ITERATIONS and not gain > progress.tol else 0


@kernel
def try_moves(
    cost: Op, m: int, worker: int, clusters: Clusters, centers: Centers, moves: Moves, everyone: Array, scratch: Scratch
) -> None:
    removed, split, members, d = moves.removed[m], moves.split[m], moves.members[m], clusters.tiles.shape[1]
    values, sums = scratch.centers[worker], scratch.sums[worker]
    for place in range(len(members)):
        members[place] = -1
    members[0], count = removed, 1
    for rank in range(-1, clusters.neighbors.shape[1]):
        for core in (split, removed):
            if core >= 0:
                count = _enlist(members, count, core if rank < 0 else np.intp(clusters.neighbors[core, rank]))
    before = 0.0
    for place in range(count):
        j = members[place]
        before += clusters.costs[j] if j >= 0 else 0.0
        for f in range(d + 1):
            sums[place, f] = clusters.sums[j, f] if j >= 0 else 0.0
        for f in range(d):
            values[place, f] = centers.values[max(j, 0), f]
    if split >= 0:
        _start_center(clusters, split, moves.draws[m], moves.strides[m], centers.values, values)
    unused = np.intp(split < 0)
    best = simd.span(moves.centers, m * len(members) * d, count, d)
    lowest = simd.span(moves.gains, m, 1)
    local, picks = Centers(values, centers.norms, centers.params), simd.span(everyone, unused, count - unused + STRIP)
    lowest[0], negligible = np.inf, 1e-9 * clusters.sums[max(split, removed), d]
    trial = _Trial(cost, clusters, members, count, local, picks, sums, scratch.labels[worker], best, lowest, negligible)
    iterate(_assign, _update, _slowed, trial, Schedule(1, _SLOW_PROGRESS * before / count, _MOST_ITERATIONS, 1.0), 1.0)
    moves.gains[m] = before - lowest[0]
