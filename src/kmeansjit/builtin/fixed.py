"""Seeding beside centers that are fixed."""

from functools import partial

import numpy as np

from kmeansjit.backends.memory import MemoryRows
from kmeansjit.builtin import seeders
from kmeansjit.contracts import Floats, Rows, Seeder


def _seed_beside(seeder: Seeder, fixed: Floats, rows: Rows, n_clusters: int, rng: np.random.Generator) -> Floats:
    """k-means++ goes on from the fixed centers. Any other seeder places all the centers, and those that stay are drawn
    in proportion to the square of their cost to the nearest fixed one."""
    function, count = seeder.function, n_clusters - len(fixed)
    if not count:
        return fixed
    if type(rows) is MemoryRows and seeders.plusplus in {function, getattr(function, "func", None)}:
        n_trials = getattr(function, "keywords", {}).get("n_trials") or seeders.usual_trials(n_clusters)
        return np.vstack(
            [fixed, rows.take(seeders.extended(rows, rows.coverage_beside(fixed), [], count, n_trials, rng))]
        )
    seeds = np.asarray(seeder(rows, n_clusters, rng), float)
    if seeds.shape != (n_clusters, rows.n_features):
        return seeds
    (points := rows.from_points(seeds)).expect(1)
    points.assign(fixed)
    costs = np.asarray(points.on_host(points.costs(fixed)))
    arrivals = np.log(rng.standard_exponential(n_clusters)) - 2 * np.log(costs + 1e-300)
    return np.vstack([fixed, seeds[np.sort(arrivals.argsort()[:count])]])


def beside(seeder: Seeder, fixed: Floats) -> Seeder:
    """A seeder whose first centers are these encoded ones."""
    return Seeder(partial(_seed_beside, seeder, fixed))
