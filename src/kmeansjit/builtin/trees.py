"""Clustering from the top down: seeders that split the rows and then split the parts."""

import heapq
import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from kmeansjit.builtin.seeders import plusplus, random_rows
from kmeansjit.builtin.stopping import SLOWING
from kmeansjit.contracts import Floats, Indices, Rows, Step, Tree, time_left
from kmeansjit.driver import Schedule, lloyd, update_centers

_QUICK = Schedule(SLOWING, tol=1e-2, max_iter=6)
_FLAT_UP_TO = 24
"""So few centers are found at once."""
_MISALLOTTED = 0.2
"""If other shares of the centers promise to lower the inertia by this much, the two levels have failed."""


def bisect(
    rows: Rows, n_clusters: int, halve: Callable[[Rows], tuple[Floats, Step]], by: Literal["costs", "weights"]
) -> Tree:
    """Split the leaf with most cost or weight, until there are enough or none can be split.

    ``halve`` returns two centers and their assignment. Splitting also ends when time is up.
    """
    rows.expect(2)
    rows.assign(center := rows.take(np.zeros(1, np.intp)))
    step = rows.assign(center := update_centers(rows, center))
    children, centers, weights, costs = [[-1, -1]], [center[0]], step.weights.tolist(), step.costs.tolist()
    waiting = [(0.0, 0, rows)]
    while waiting and len(children) < 2 * n_clusters - 1 and time_left() > 0:
        _, node, part = heapq.heappop(waiting)
        if part.n_rows < 2 or not costs[node]:
            continue
        pair, step = halve(part)
        if not step.weights.all():
            continue
        children[node] = [len(children), len(children) + 1]
        for side, half in enumerate(part.split(pair)):
            assert half is not None
            heapq.heappush(waiting, (-getattr(step, by)[side], len(children) + side, half))
        children += [[-1, -1], [-1, -1]]
        centers, weights, costs = [*centers, *pair], weights + step.weights.tolist(), costs + step.costs.tolist()
    leaves, pending = [], [0]
    while pending:
        if children[node := pending.pop()][0] < 0:
            leaves.append(node)
        else:
            pending += children[node][::-1]
    return Tree(np.array(children), np.array(centers), np.array(weights), np.array(costs), np.array(leaves))


def _quick_centers(rows: Rows, n_clusters: int, rng: np.random.Generator) -> tuple[Floats, Step]:
    centers = lloyd(rows, plusplus(rows, n_clusters, rng), _QUICK).centers
    return centers, rows.assign(centers)


def bisecting(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Floats:
    """The leaves of a tree that halves its costliest cluster again and again (Steinbach et al., 2000)."""
    tree = bisect(rows, n_clusters, lambda part: _quick_centers(part, 2, rng), "costs")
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


def two_level(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Floats:
    """About sqrt(k) clusters, each then clustered alone, so that a row meets only about 2 sqrt(k) centers.

    Far groups of few rows make a part costly, and yet need few centers. Where that misleads, k-means++ takes over.
    """
    if n_clusters <= _FLAT_UP_TO or time_left() <= 0:
        return plusplus(rows, n_clusters, rng)
    coarse, step = _quick_centers(rows, math.isqrt(n_clusters), rng)
    shares = _shares(step.costs, rows.n_features, n_clusters)
    found, costs = [], np.zeros(len(coarse))
    for j, (share, part) in enumerate(zip(shares.tolist(), rows.split(coarse), strict=True)):
        if part is None:
            found.append(np.tile(coarse[j], (share, 1)))
        elif time_left() <= 0:
            found.append(plusplus(part, share, rng))
        else:
            centers, step = _quick_centers(part, share, rng)
            found.append(centers)
            costs[j] = step.costs.sum()
    if _is_misallotted(costs, shares, rows.n_features) and time_left() > 0:
        return plusplus(rows, n_clusters, rng)
    return np.concatenate(found)
