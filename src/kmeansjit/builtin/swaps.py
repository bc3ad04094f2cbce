"""The main refiner: moves centers from where they help least to where the cost is greatest.

The idea is that of random swap (Fränti and Kivijärvi, 2000) and breathing k-means (Fritzke, 2020). Here many moves
are tried at once, each on its own neighborhood, and all that gain and do not touch each other are made together.
"""

import math
import time
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from kmeansjit.builtin.stopping import SLOWING
from kmeansjit.contracts import Floats, Indices, Rows, Solution, Step, Survey, Trials
from kmeansjit.driver import STRIDE, Schedule, lloyd

_TRIED_SHARE = 0.4
"""Of the clusters, in each kind of trial. Half as many do as well for their time, but miss more."""
FEW_CLUSTERS = 8
"""With no more than this, every neighborhood overlaps, so a removal and an addition must be tried together."""
_PLENTY_OF_ROWS = 800
"""With fewer rows, trials are so cheap that each is repeated."""
_HANDFUL = 100
"""With fewer rows, single rows matter and the search is more patient."""
_JUDGED_CLUSTERS = 100, 1000
"""A gain is judged as if there were no fewer and no more clusters, so that more of them do not mean more rounds."""
_RELAXING_ITERATIONS, _RELAXING_TOL = 10, 3e-5
_PARTNERS = 4
"""A removal is paired with the additions that rank within so many places of it."""
_NOISE = 1e-5
"""A share of the inertia that a trial's rough sums cannot be trusted for."""
_CHEAP_FEATURES = 32
"""With more features, only the likeliest moves are tried, and rounds of small gains are not worth their time."""

type Move = tuple[float, int, int]


def _far_apart(rows: Rows, centers: Floats, step: Step) -> bool:
    """Whether, of a few clusters, merging any two (Ward's cost) would lose more than splitting any could gain."""
    k, weights = len(centers), step.weights.tolist()
    if k > FEW_CLUSTERS or rows.n_rows < _HANDFUL or not rows.metric.is_euclidean or not all(weights):
        return False
    if sum(weights) < rows.total_weight * (1 - 1e-9):  # rows are trimmed, and a merged cluster's might be too
        return False
    first, second = zip(*combinations(range(k), 2), strict=True)
    gaps, most = rows.shift(centers.take(first, 0), centers.take(second, 0)).tolist(), max(step.costs.tolist())
    return all(gap / (1 / weights[i] + 1 / weights[j]) > most for gap, i, j in zip(gaps, first, second, strict=True))


def _proposals(
    survey: Survey, n_rows: int, d: int, n_fixed: int, rng: np.random.Generator
) -> tuple[Indices, Indices, int]:
    """Centers to remove and clusters to split: ``count`` removals alone, as many additions alone, then pairs."""
    k, filled = len(survey.costs), int(np.count_nonzero(survey.costs > 0))
    jitter = rng.uniform(0.6, 1.4, (2, k))
    idle, costly = (survey.utilities * jitter[0]).argsort(), (-survey.costs * jitter[1]).argsort()[:filled]
    idle = np.resize(idle[idle >= n_fixed], k)
    top, repeats = min(k, 3), min(1 + _PLENTY_OF_ROWS // (4 * n_rows), 8)
    pairs = np.arange(top * top * repeats)
    span = top if repeats == 1 else min(k, FEW_CLUSTERS)
    removed, split = [idle[pairs % span]], [costly[pairs // span % min(span, filled)]]
    if k <= FEW_CLUSTERS:
        return removed[0], split[0], 0
    count = max(int(_TRIED_SHARE * k * min(1, 2 * _CHEAP_FEATURES / d)), 6)
    none, beside = np.full(count, -1), costly[rng.integers(filled, size=count)]
    neighbors = survey.neighbors[beside, rng.integers(3, size=count)]
    instead = np.where(beside < n_fixed, idle[:count], beside)
    removed = [idle[:count], none, *removed, np.where(neighbors < n_fixed, instead, neighbors)]
    return np.concatenate(removed), np.concatenate([none, np.resize(costly, count), *split, beside]), count


def _moves(trials: Trials, count: int, least_gain: float, hopeful: bool) -> list[Move]:
    """The gain, the trial that removes and the trial that adds, for each promising move, best first.

    If ``hopeful``, a move may seem to lose a little: clusters beyond its neighborhoods often make that up.
    """
    gains, ranks = np.nan_to_num(trials.gains, nan=-np.inf), np.arange(count)
    removals, additions = (at + (-gains[at : at + count]).argsort(kind="stable") for at in (0, count))
    bars = least_gain - gains[removals] * np.where(hopeful & (ranks == 0), 0.9, 1)
    places = ranks[:, None] + np.arange(-_PARTNERS, _PARTNERS + 1)
    partners = additions[places.clip(0, max(count - 1, 0))]
    rank, place = np.nonzero((places >= 0) & (places < count) & (gains[partners] > bars[:, None]))
    whole, added = 2 * count + np.flatnonzero(gains[2 * count :] > least_gain), partners[rank, place]
    totals = np.concatenate([gains[whole], gains[removals[rank]] + gains[added]])
    order = (-totals).argsort(kind="stable")
    sides = totals, np.concatenate([whole, removals[rank]]), np.concatenate([whole, added])
    return list(zip(*(side[order].tolist() for side in sides), strict=True))


def _made(centers: Floats, trials: Trials, split: Indices, moves: list[Move], most: int) -> Floats:
    """The centers after up to ``most`` moves, none of which has its ends in another's neighborhood."""
    moved, touched, ends = centers.copy(), set[int](), set[int]()
    sources, targets = trials.members[:, 0].tolist(), split.tolist()
    for _, removal, addition in moves:
        if (source := sources[removal]) in touched or (target := targets[addition]) in touched:
            continue
        left, joined = trials.members[removal].tolist(), trials.members[addition].tolist()
        if (removal != addition and (source in joined or target in left)) or not ends.isdisjoint(left + joined):
            continue
        for trial in dict.fromkeys([removal, addition]):
            members, found = trials.members[trial], trials.centers_of(trial)
            moved[members[members >= 0]] = found[members >= 0]
        moved[source] = found[0]
        touched.update(one for one in left + joined if one >= 0)
        ends.update((source, target))
        if len(ends) >= 2 * most - 1:
            break
    return moved if ends else centers


@dataclass(frozen=True)
class SwapSearch:
    """Ends after ``patience`` rounds in a row that each gain less than ``worthwhile`` of one cluster's cost.

    With ``until_deadline``, a time limit is used to the full.
    """

    summary: str
    patience: int
    worthwhile: float
    until_deadline: bool = False

    def __call__(self, rows: Rows, solution: Solution, rng: np.random.Generator) -> Solution:
        centers, k, n_fixed = solution.centers, len(solution.centers), solution.n_fixed
        max_iter = min(solution.max_iter, _RELAXING_ITERATIONS)
        schedule = Schedule(
            SLOWING,
            _RELAXING_TOL,
            max_iter,
            solution.deadline,
            observer=solution.observer,
            stride=STRIDE,
            n_fixed=n_fixed,
        )
        patience: float = self.patience + 2 * (rows.n_rows < _HANDFUL)
        patience = math.inf if self.until_deadline and solution.deadline < math.inf else patience
        judged = min(max(k, _JUDGED_CLUSTERS[0]), _JUDGED_CLUSTERS[1])
        step, idle_rounds, survey = rows.assign(centers), 0, None
        seconds = 0.0  # of the last round's trials, which cannot be cut short
        while idle_rounds < patience and (began := time.monotonic()) + seconds < solution.deadline:
            if k in {1, n_fixed} or (not n_fixed and _far_apart(rows, centers, step)) or not step.costs.any():
                break
            survey, before = survey or rows.survey_beside(centers, n_fixed), step.inertia
            if not (survey.costs > 0).any() or time.monotonic() >= solution.deadline:
                break
            removed, split, count = _proposals(survey, rows.n_rows, rows.n_features, n_fixed, rng)
            trials = survey.attempt(removed, split, rng)
            moves = _moves(trials, count, _NOISE * before, idle_rounds > 0)
            seconds = time.monotonic() - began
            for most in (k, 1)[: len(moves)]:  # moves that gain alone may lose together
                if (moved := _made(survey.centers, trials, split, moves, most)) is not survey.centers:
                    moved[:n_fixed] = centers[:n_fixed]
                    moved = lloyd(rows, moved, schedule).centers
                    if (after := rows.assign(moved)).inertia < before:
                        centers, step, survey = moved, after, None
                        break
            gain = before - step.inertia
            gain = max(gain / (1 + rows.n_features / _CHEAP_FEATURES), min(gain, moves[0][0])) if moves else 0
            idle_rounds = 0 if gain > self.worthwhile * before / judged else idle_rounds + 1
        return solution._replace(centers=centers, inertia=step.inertia)


swap = SwapSearch("Moves centers from where they help least to where the cost is greatest.", 1, 0.2)
long_swap = SwapSearch("The same, with more patience; given a time limit, it uses all of it.", 4, 0.03, True)
