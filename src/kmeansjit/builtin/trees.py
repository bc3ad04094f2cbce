"""Clustering from the top down: seeders that split the rows and then split the parts."""

import heapq
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from kmeansjit import driver
from kmeansjit.backends.memory import MemoryRows
from kmeansjit.builtin.compiled import quick_fit, recipe_of
from kmeansjit.builtin.seeders import plusplus, random_rows
from kmeansjit.builtin.stopping import SLOWING
from kmeansjit.compiler import in_threads
from kmeansjit.contracts import Floats, Indices, Rows, Seeder, Step, Tree, time_left
from kmeansjit.data.subsets import spread
from kmeansjit.data.table import NOTHING, Dense, is_compact
from kmeansjit.driver import Plan, Run, Schedule, lloyd, update_centers
from kmeansjit.small.cycles import SMALL_CYCLES, TEAM_CYCLES, iteration_cycles
from kmeansjit.small.halving import Halver
from kmeansjit.small.search import FIRED, HEADER, N_ITER, history_of, step_of

_QUICK = Schedule(SLOWING, tol=1e-2, max_iter=6)
_QUICK_PLAN = Plan(2, Seeder(plusplus), _QUICK, _QUICK, 1, finish=False, tolerated_miss=0.03)
_HASTY_PLAN = _QUICK_PLAN._replace(seeder=Seeder(partial(plusplus, n_trials=2)), schedule=_QUICK._replace(max_iter=2))
_SAMPLE_ROWS = 2048
"""A much larger cluster is halved on a sample of this size."""
_LIKELY_SHARE = 0.5
"""Leaves with this share of the cost of the next to be halved are halved with it, in case their turn comes."""
_FLAT_UP_TO = 24
"""So few centers are found at once."""
_COARSE_ROWS = 64
"""The first level is searched on a sample of so many rows a cluster."""
_LEAST_SHARE, _LARGEST_SHARE = 5, 5
"""A part is made for at least so many centers, and divided again if it gets so many times the average share."""
_PLUSPLUS_UP_TO, _MOST_ALLOTMENTS = 1024, 3
_MISALLOTTED = 0.2
"""If other shares of the centers promise to lower the inertia by this much, the two levels have failed."""


class _Halves(NamedTuple):
    """``parts`` are the two sides' rows, in whatever form the halving takes them."""

    centers: Floats
    step: Step
    parts: Any
    run: Run


class _Part(NamedTuple):
    """One cluster of a two-level seeding's first level, and how many centers it gets."""

    rows: Rows | None
    center: Floats
    share: int


class Bisection(NamedTuple):
    """``runs`` has one for each halving, and ``labels`` are the rows' if they are known."""

    tree: Tree
    runs: list[Run]
    labels: Indices | None = None


type _Halving = Callable[[list[Any]], list[_Halves | None]]
"""Given parts, most urgent first, it halves one or more of them. None is for a part of one row."""


def _one_cluster(rows: Rows) -> tuple[Floats, Step]:
    rows.expect(2)
    rows.assign(center := rows.take(np.zeros(1, np.intp)))
    step = rows.assign(center := update_centers(rows, center))
    rows.expect(0)
    return center, step


def _grow(
    whole: tuple[Floats, Step], root: Any, n_clusters: int, halve: _Halving, by: str
) -> tuple[Bisection, list[Any]]:
    """From the center and the assignment of one cluster of all rows. It also returns each leaf's part."""
    center, step = whole
    children, centers, weights, costs = [[-1, -1]], [center[0]], step.weights.tolist(), step.costs.tolist()
    waiting, parts, ready, runs = [(0.0, 0)], {0: root}, dict[int, _Halves | None](), list[Run]()
    while waiting and (missing := n_clusters - 1 - len(runs)) and time_left() > 0:
        urgency, node = heapq.heappop(waiting)
        if costs[node] and node not in ready:
            soon = [other for own, other in heapq.nsmallest(missing // 2, waiting) if own <= _LIKELY_SHARE * urgency]
            nodes = [node, *(other for other in soon if costs[other] and other not in ready)]
            ready |= zip(nodes, halve([parts[one] for one in nodes]), strict=False)
        if (halves := ready.pop(node, None)) is None or not halves.step.weights.all():
            continue
        children[node], parts[node] = [len(children), len(children) + 1], None
        for side, child in enumerate(children[node]):
            parts[child] = halves.parts[side]
            heapq.heappush(waiting, (-getattr(halves.step, by)[side], child))
        children += [[-1, -1], [-1, -1]]
        centers += list(halves.centers)
        weights += halves.step.weights.tolist()
        costs += halves.step.costs.tolist()
        runs.append(halves.run)
    leaves, pending = [], [0]
    while pending:
        if children[node := pending.pop()][0] < 0:
            leaves.append(node)
        else:
            pending += children[node][::-1]
    tree = Tree(np.array(children), np.array(centers), np.array(weights), np.array(costs), np.array(leaves))
    return Bisection(tree, runs), [parts[leaf] for leaf in leaves]


class _NotCompiledError(Exception):
    """A cluster needs the driver's care."""


def _bisect_compiled(rows: MemoryRows, n_clusters: int, plan: Plan, by: str, rng: np.random.Generator) -> Bisection:
    """A part is a stretch of the halver's rows."""
    recipe = careful = recipe_of(plan, rows.compiled, rows.table)
    if plan.reseeder and rows.n_rows > _SAMPLE_ROWS:
        careful = recipe_of(plan._replace(seeder=plan.reseeder), rows.compiled, rows.table)
    if recipe is None or careful is None or not isinstance(rows.table, Dense):
        raise _NotCompiledError
    halver = Halver(rows.table, recipe, careful, _SAMPLE_ROWS, plan.tolerated_miss)

    def halve(parts: list[range]) -> list[_Halves | None]:
        if not (found := halver.halve(parts, int(rng.integers(2**63)))):
            raise _NotCompiledError
        (centers, _, summaries, _), histories, halves = found[0], found[1], list[_Halves | None]()
        centers, counts = centers.astype(float), summaries[:, [N_ITER, FIRED, HEADER]].astype(int).tolist()
        for m, (part, summary) in enumerate(zip(parts, summaries, strict=True)):
            pair, step, (n_iter, fired, size) = centers[2 * m : 2 * m + 2], step_of(summary, 2), counts[m]
            run = Run(pair, step, recipe.stopped_by(fired), fired > 0, history_of(histories[m], 1, n_iter, NOTHING))
            halves.append(_Halves(pair, step, (part[:size], part[size:]), run))
        return halves

    small = iteration_cycles(rows.compiled, rows.table, 1) <= SMALL_CYCLES
    whole = (small and halver.one_cluster()) or _one_cluster(rows)
    found, leaves = _grow(whole, range(rows.n_rows), n_clusters, halve, by)
    labels = np.arange(len(leaves), dtype=np.int32).repeat([*map(len, leaves)])
    return found._replace(labels=spread(labels, halver.order, rows.n_rows))


def bisect(
    rows: Rows, n_clusters: int, plan: Plan, by: Literal["costs", "weights"], rng: np.random.Generator
) -> Bisection:
    """Halve the leaf with most cost or weight by this plan, until there are enough, none can be split or time is up."""
    if type(rows) is MemoryRows and rows.is_plain and rows.compiled.feature_work <= 8 and not is_compact(rows.table):
        with suppress(_NotCompiledError):
            return _bisect_compiled(rows, n_clusters, plan, by, rng)

    def halve(parts: list[Rows]) -> list[_Halves | None]:
        if (part := parts[0]).n_rows < 2:
            return [None]
        sample_size = _SAMPLE_ROWS if part.n_rows > 2 * _SAMPLE_ROWS and part.offers("sample") else None
        run, outcome = driver.fit(part, plan._replace(sample_size=sample_size), rng)
        return [_Halves(outcome.centers, outcome.step, part.split(outcome.centers), run)]

    return _grow(_one_cluster(rows), rows, n_clusters, halve, by)[0]


def _quick_centers(rows: Rows, plan: Plan, rng: np.random.Generator) -> tuple[Floats, Step]:
    """The assignment is the last that was made, which may be the one before the centers' last update."""
    if found := quick_fit(rows, plan, rng, TEAM_CYCLES):
        return found
    return lloyd(rows, np.asarray(plan.seeder(rows, plan.n_clusters, rng)), plan.schedule)[:2]


def bisecting(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Floats:
    """The leaves of a tree that halves its costliest cluster again and again (Steinbach et al., 2000)."""
    tree = bisect(rows, n_clusters, _QUICK_PLAN, "costs", rng).tree
    missing = n_clusters - len(leaves := tree.centers[tree.leaves])
    return np.vstack([leaves, random_rows(rows, missing, rng)]) if missing else leaves


def _shares(costs: Floats, d: int, total: int) -> Indices:
    """One center for each part, and the rest as lowers the cost most if a part's falls as k ** (-2 / d)."""
    claims = costs ** (d / (d + 2))
    running = np.cumsum(claims if claims.any() else claims + 1)
    return 1 + np.diff(np.rint(running / running[-1] * (total - len(costs))).astype(np.intp), prepend=0)


def _is_misallotted(costs: Floats, shares: Indices, d: int) -> bool:
    """By the law that gave the shares, now with the ``costs`` that they reached."""
    claims = (costs * shares ** (2 / d)) ** (d / (d + 2))
    return bool(claims.sum() ** (1 + 2 / d) / shares.sum() ** (2 / d) < (1 - _MISALLOTTED) * costs.sum())


def _divided(rows: Rows, n_clusters: int, plan: Plan, rng: np.random.Generator) -> list[_Part]:
    """Into about sqrt(k) clusters, each with a share of the centers. One with a far larger share is divided again."""
    size, waiting, parts = math.isqrt(n_clusters), [_Part(rows, np.empty(0), n_clusters)], list[_Part]()
    while waiting:
        own, _, count = part = waiting.pop()
        if own is None or (own is not rows and (count <= _LARGEST_SHARE * size or time_left() <= 0)):
            parts.append(part)
            continue
        n_parts = max(min(size, count // _LEAST_SHARE), 2)
        sampled = _COARSE_ROWS * n_parts if own.n_rows > 2 * _COARSE_ROWS * n_parts and own.offers("sample") else None
        coarse = plan._replace(n_clusters=n_parts, schedule=_QUICK, sample_size=sampled)
        _, centers, step, _ = driver.fit(own, coarse, rng)[1]
        shares = _shares(step.costs, own.n_features, count).tolist()
        divisible = np.count_nonzero(step.weights) > 1
        (waiting if divisible else parts).extend(map(_Part, own.split(centers), centers, shares, strict=True))
        own.expect(0)
    return parts


def _clustered(parts: list[_Part], plan: Plan, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The parts' centers, and each part's inertia."""
    rngs, costs = [*map(np.random.default_rng, rng.integers(2**63, size=len(parts)))], np.zeros(len(parts))
    found = [np.tile(part.center, (part.share, 1)) for part in parts]

    def cluster(j: int) -> None:
        if (own := parts[j].rows) is not None and time_left() <= 0:
            found[j] = plusplus(own, parts[j].share, rngs[j])
        elif own is not None:
            found[j], step = _quick_centers(own, plan._replace(n_clusters=parts[j].share), rngs[j])
            costs[j] = step.costs.sum()
            own.expect(0)

    sizes = [0 if own is None else own.n_rows * own.n_features * share for own, _, share in parts]
    if all(own is None or type(own) is MemoryRows for own, _, _ in parts) and time_left() == math.inf:
        in_threads(cluster, sizes)
    else:
        for j in np.argsort(sizes)[::-1].tolist():
            cluster(j)
    return np.concatenate(found), costs


def two_level(rows: Rows, n_clusters: int, rng: np.random.Generator, hasty: bool = False) -> Floats:
    """About sqrt(k) clusters, each then clustered alone, so that a row meets only about 2 sqrt(k) centers.

    Far groups of few rows make a part costly, and yet need few centers. Where that misleads, k-means++ takes over,
    or with many centers the parts are clustered again with better shares.
    """
    if n_clusters <= _FLAT_UP_TO or time_left() <= 0:
        return plusplus(rows, n_clusters, rng)
    plan, d = _HASTY_PLAN if hasty else _QUICK_PLAN, rows.n_features
    parts = _divided(rows, n_clusters, plan, rng)
    for _ in range(_MOST_ALLOTMENTS):
        (centers, costs), shares = _clustered(parts, plan, rng), np.array([part.share for part in parts])
        if not _is_misallotted(costs, shares, d) or time_left() <= 0:
            break
        if n_clusters <= _PLUSPLUS_UP_TO:
            return plusplus(rows, n_clusters, rng)
        shares = _shares(costs * shares ** (2 / d), d, n_clusters).tolist()
        parts = [part._replace(share=share) for part, share in zip(parts, shares, strict=True)]
    return centers
