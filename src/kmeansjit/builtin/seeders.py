"""Seeders."""

import math
import time

import numpy as np

from kmeansjit.backends.memory import MemoryRows
from kmeansjit.contracts import Coverage, Floats, Indices, Rows, time_left
from kmeansjit.data.table import as_floats
from kmeansjit.seeding.coverage import skips_rows
from kmeansjit.small.cycles import SMALL_CYCLES, iteration_cycles
from kmeansjit.small.uniterated import plusplus_rows

_PARALLEL_ROUNDS, _OVERSAMPLING = 5, 1
"""k-means|| draws ``_OVERSAMPLING * k`` rows in each round. Its authors found that five rounds suffice."""
_BRUTE_FEATURES, _BRUTE_CLUSTERS, _BRUTE_CLUSTERS_EACH, _BRUTE_WORK = 64, 64, 6, 2e9
"""The third is for each feature. The last keeps the call, which hears no Ctrl-C, to about a second."""
_ADDED_AT_ONCE = 128
"""Candidates in one pass of k-means||: enough to hide the reading of the rows, and few enough to watch the clock."""


def _padded(chosen: list[int], n_clusters: int) -> Indices:
    """With too few distinct rows, the first one fills the remaining places."""
    return np.array(chosen + chosen[:1] * (n_clusters - len(chosen)))


def _hurried(rows: Rows, chosen: list[int], n_clusters: int, rng: np.random.Generator) -> Indices:
    """When time is up, rows drawn by weight fill the remaining places."""
    return _padded(chosen + rows.draw(n_clusters - len(chosen), rng).tolist(), n_clusters)


def usual_trials(n_clusters: int) -> int:
    return 2 + int(math.log(n_clusters))


def _suits_one_call(rows: MemoryRows, k: int) -> bool:
    """Whether scoring every row in float32 beats the coverages, which skip rows when there are many centers."""
    n, d, table = rows.n_rows, rows.n_features, rows.table
    if not rows.compiled.euclidean or k > n:
        return False
    if iteration_cycles(rows.compiled, table, k) <= SMALL_CYCLES:
        return True
    if rows.sparse or table.values.dtype not in (np.float32, np.float64) or d > _BRUTE_FEATURES:
        return False
    few = k <= min(_BRUTE_CLUSTERS_EACH * d, _BRUTE_CLUSTERS)
    return (few or not skips_rows(table, rows.compiled)) and n * k * d <= _BRUTE_WORK


def plusplus_indices(rows: Rows, n_clusters: int, rng: np.random.Generator, n_trials: int | None = None) -> Indices:
    n_trials = n_trials or usual_trials(n_clusters)
    if time_left() <= 0:
        return _hurried(rows, [], n_clusters, rng)
    if type(rows) is MemoryRows and time_left() == math.inf and _suits_one_call(rows, n_clusters):
        table, seed = as_floats(rows.table), int(rng.bit_generator.random_raw()) >> 1
        if (found := plusplus_rows(rows.compiled, table, rows.total_weight, n_clusters, n_trials, seed)) is not None:
            return found
    coverage, chosen = rows.coverage(), rows.draw(1, rng).tolist()
    coverage.add(np.array(chosen))
    return extended(rows, coverage, chosen, n_clusters, n_trials, rng)


def extended(
    rows: Rows, coverage: Coverage, chosen: list[int], count: int, n_trials: int, rng: np.random.Generator
) -> Indices:
    """Greedy steps, until there are ``count`` rows."""
    while len(chosen) < count:
        if time_left() <= 0:
            return _hurried(rows, chosen, count, rng)
        if not len(added := coverage.add_best(n_trials, count - len(chosen), rng)):
            break
        chosen += added.tolist()
    return _padded(chosen or [0], count)


def plusplus(rows: Rows, n_clusters: int, rng: np.random.Generator, n_trials: int | None = None) -> Floats:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007): the best of a few rows drawn in proportion to cost."""
    return rows.take(plusplus_indices(rows, n_clusters, rng, n_trials))


def parallel_plusplus(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Floats:
    """k-means|| (Bahmani et al., 2012): draws many rows in a few passes, then runs k-means++ on those."""
    coverage, batches, spent = rows.coverage(), [rows.draw(1, rng)], 0.0
    while len(batches[-1]) and (len(batches) <= _PARALLEL_ROUNDS or sum(map(len, batches)) < n_clusters):
        for start in range(0, len(batches[-1]), _ADDED_AT_ONCE):
            if time_left() <= spent:  # weighing the candidates would take about as long again
                return rows.take(_hurried(rows, np.concatenate(batches)[: n_clusters - 1].tolist(), n_clusters, rng))
            began = time.monotonic()
            coverage.add(batches[-1][start : start + _ADDED_AT_ONCE])
            spent += time.monotonic() - began
        batches.append(np.unique(coverage.draw(_OVERSAMPLING * n_clusters, rng)))
    candidates = rows.take(np.concatenate(batches))
    return plusplus(rows.from_points(candidates, rows.assign(candidates).weights), n_clusters, rng)


def farthest(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Floats:
    """Each next center is the row farthest from those chosen (Gonzalez, 1985)."""
    coverage, chosen = rows.coverage(), [int(rows.draw(1, rng)[0])]
    while len(chosen) < n_clusters:
        if time_left() <= 0:
            return rows.take(_hurried(rows, chosen, n_clusters, rng))
        coverage.add(np.array(chosen[-1:]))
        chosen.append(coverage.farthest())
    return rows.take(np.array(chosen))


def random_rows(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Floats:
    """Distinct rows, drawn in proportion to weight."""
    distinct: dict[bytes, int] = {}
    count = n_clusters
    while True:
        drawn = rows.draw(count, rng)
        for start in range(0, len(drawn), n_clusters):
            batch = drawn[start : start + n_clusters]
            for index, row in zip(batch, rows.take(batch) + 0.0, strict=True):
                distinct.setdefault(row.tobytes(), index)
            if len(distinct) >= n_clusters:
                return rows.take(np.array(list(distinct.values())[:n_clusters]))
        if count >= min(rows.n_rows, 64 * n_clusters):  # any that are still missing are found by refilling
            return rows.take(_padded(list(distinct.values()), n_clusters))
        count *= 4


def uniform(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Floats:
    """Points drawn evenly from the data's bounding box."""
    low, high = rows.bounding_box()
    points = rng.uniform(low, high, (n_clusters, rows.n_features))
    return points / np.linalg.norm(points, axis=1, keepdims=True) if rows.metric.unit_rows else points
