"""Exact silhouettes (Rousseeuw, 1987), in any metric."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kmeansjit import options
from kmeansjit.backends.reading import read
from kmeansjit.contracts import Floats, Indices
from kmeansjit.engines.buffers import aligned, ceil_div
from kmeansjit.engines.distances import all_distances
from kmeansjit.engines.measure import Measure
from kmeansjit.engines.tables import subset, take
from kmeansjit.kernels.distances import sum_by_group
from kmeansjit.kernels.table import CHUNK, Table
from kmeansjit.kernels.threads import ThreadLimit, workers_for

_BLOCK_VALUES = 1 << 20
"""Distances held at a time, to stay in the last cache."""


def silhouettes(table: Table, measure: Measure, labelings: Sequence[Indices]) -> Floats:
    """(labelings, n). Each distance is taken once, however many labelings there are."""
    n, dense_labels = table.n, [np.unique(labels, return_inverse=True)[1] for labels in labelings]
    firsts = np.cumsum([0, *(labels.max() + 1 for labels in dense_labels)])
    groups = (np.array(dense_labels) + firsts[:-1, None]).astype(np.int32)
    sizes, out = np.bincount(groups.ravel()), np.empty(groups.shape)
    width = min(max(_BLOCK_VALUES // max(n, table.d) // 32, 1) * 32, 512)
    for start in range(0, n, width):
        rows = np.arange(start, min(start + width, n))
        distances, failed = all_distances(table, measure, measure.centers(take(table, rows)))
        if failed >= 0:
            raise measure.no_finite_cost(failed)
        sums, columns = aligned((len(sizes), width), float, zeroed=True), rows - start
        distances[rows, columns] = 0
        sum_by_group(
            len(groups) * ceil_div(len(rows), CHUNK), workers_for(groups.size * width / 3), distances, groups, sums
        )
        own, means = groups[:, rows], sums[:, : len(rows)] / sizes[:, None]
        inside = sums[own, columns] / np.maximum(sizes[own] - 1, 1)
        means[own, columns] = np.inf
        outside = np.minimum.reduceat(means, firsts[:-1])
        with np.errstate(invalid="ignore"):
            out[:, rows] = np.where(sizes[own] > 1, np.nan_to_num((outside - inside) / np.maximum(outside, inside)), 0)
    return out


def _of_rows(X: Any, labels: Any, metric: Any, sample_size: Any, random_state: Any, n_threads: Any) -> Floats:
    with ThreadLimit(options.thread_count(n_threads)):
        reading, labels = read(X, options.metric_of(metric)), np.asarray(labels)
        if labels.shape != ((table := reading.table).n,):
            raise ValueError(f"labels has shape {labels.shape}, but X has {table.n} rows")
        if sample_size is not None and options.whole_number("sample_size", sample_size) < table.n:
            rows = np.sort(options.generator(random_state).choice(table.n, sample_size, replace=False))
            table, labels = subset(table, rows), labels[rows]
        if not 1 < (k := len(np.unique(labels))) < table.n:
            raise ValueError(f"a silhouette needs from 2 to n - 1 distinct labels, but {table.n} rows have {k}")
        return silhouettes(table, Measure(reading.metric, table), [labels])[0]


def silhouette_samples(X: Any, labels: Any, *, metric: Any = "euclidean", n_threads: int | None = None) -> Floats:
    """Each row's silhouette, from -1 to 1, by the distances that ``transform`` gives. Time grows as n squared."""
    return _of_rows(X, labels, metric, None, None, n_threads)


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    n_threads: int | None = None,
) -> float:
    """The mean silhouette, of all rows or of a random sample."""
    return float(_of_rows(X, labels, metric, sample_size, random_state, n_threads).mean())
