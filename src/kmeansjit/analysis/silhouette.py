"""Exact silhouettes (Rousseeuw, 1987), in any metric."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit import options
from kmeansjit.assign.distances import all_distances
from kmeansjit.compiler import Array, ThreadLimit, kernel, simd, workers_for
from kmeansjit.compiler.buffers import aligned, ceil_div, frozen
from kmeansjit.contracts import Floats, Indices
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.categories import coded
from kmeansjit.data.checks import check_values
from kmeansjit.data.dataset import read
from kmeansjit.data.subsets import subset, take, without_empty_columns
from kmeansjit.data.table import CHUNK, Sparse, Table, load_chunk, table_of
from kmeansjit.documenting import documented

_BLOCK_VALUES = 1 << 20
"""Distances held at a time, to stay in the last cache."""


@kernel
def sum_by_group(part: int, worker: int, distances: Array, groups: Array, weights: Array, sums: Array) -> None:
    """Add each row of ``distances`` (n, width), weighted, to ``sums[groups[g, i]]``, for each grouping ``g``.

    A part is one grouping and one chunk of columns. Groupings use different rows of ``sums``.
    """
    (n, width), g, start = distances.shape, part % len(groups), part // len(groups) * CHUNK
    for i in range(n):
        own, at = load_chunk(distances, i * width + start, width - start), groups[g, i] * sums.shape[1] + start
        simd.store(sums, at, simd.load(sums, at, CHUNK) + simd.convert(own, np.float64) * weights[i])


def silhouettes(table: Table, compiled: CompiledMetric, labelings: Sequence[Indices]) -> Floats:
    """(labelings, n). Each distance is taken once, however many labelings there are.

    A weight counts as that many copies of a row, and a weight below 1 as part of one.
    """
    table = without_empty_columns(table) if isinstance(table, Sparse) else table
    weights = frozen(table.weights if len(table.weights) else np.ones(table.n))
    n, dense_labels = table.n, [np.unique(labels, return_inverse=True)[1] for labels in labelings]
    firsts = np.cumsum([0, *(labels.max() + 1 for labels in dense_labels)])
    groups = (np.array(dense_labels) + firsts[:-1, None]).astype(np.int32)
    sizes, out = np.bincount(groups.ravel(), np.tile(weights, len(groups))), np.empty(groups.shape)
    width = min(max(_BLOCK_VALUES // max(n, table.d) // 32, 1) * 32, 512)
    for start in range(0, n, width):
        rows = np.arange(start, min(start + width, n))
        distances, failed = all_distances(table, compiled, compiled.centers(take(table, rows)))
        if failed >= 0:
            raise compiled.no_finite_cost(failed)
        sums, columns = aligned((len(sizes), width), float, zeroed=True), rows - start
        distances[rows, columns] = 0
        n_parts, n_workers = len(groups) * ceil_div(len(rows), CHUNK), workers_for(groups.size * width / 3)
        sum_by_group(n_parts, n_workers, distances, groups, weights, sums)
        own, means = groups[:, rows], sums[:, : len(rows)] / sizes[:, None]
        others = sizes[own] - np.minimum(weights[rows], 1)
        inside = sums[own, columns] / np.where(others > 0, others, 1)
        means[own, columns] = np.inf
        outside = np.minimum.reduceat(means, firsts[:-1])
        with np.errstate(invalid="ignore"):
            out[:, rows] = np.where(others > 0, np.nan_to_num((outside - inside) / np.maximum(outside, inside)), 0)
    return out


def _in_a_cluster(labels: Any) -> NDArray[np.bool]:
    values = np.asarray(labels)
    missing = (values == -1) | (values != values) if values.dtype.kind in "ifO" else False
    return ~(np.ma.getmaskarray(labels) | missing)


def _of_rows(
    X: Any, labels: Any, metric: Any, sample_size: Any, random_state: Any, n_threads: Any
) -> tuple[Indices, Floats]:
    """The rows that are in a cluster, or a sample of them, and their silhouettes."""
    with ThreadLimit(options.thread_count(n_threads)):
        metric, labels = options.metric_of(metric), np.asanyarray(labels)
        matrix, metric = coded(X, metric, learn=True, sparse_frames=metric.takes_sparse)
        if labels.shape != (matrix.shape[0],):
            raise ValueError(f"labels has shape {labels.shape}, but X has {matrix.shape[0]} rows")
        rows = np.flatnonzero(clustered := _in_a_cluster(labels))
        if sample_size is not None and options.whole_number("sample_size", sample_size) < len(rows):
            rows = rows[np.sort(options.generator(random_state).choice(len(rows), sample_size, replace=False))]
        if not 1 < (k := len(np.unique(labels := np.asarray(labels)[rows]))) < len(rows):
            raise ValueError(f"a silhouette needs from 2 to n - 1 distinct labels, but {len(rows)} rows have {k}")
        dataset = read(X, metric, clustered, omit=True)
        if len(gappy := dataset.omitted[clustered[dataset.omitted]]):
            check_values(table_of(matrix[gappy[:1]]), X, first_row=int(gappy[0]))
        table = dataset.table if len(rows) == len(clustered) else subset(dataset.table, rows)
        return rows, silhouettes(table, CompiledMetric(dataset.metric, table), [labels])[0]


@documented
def silhouette_samples(X: Any, labels: Any, *, metric: Any = "euclidean", n_threads: int | None = None) -> Floats:
    """Find how much nearer each row is to its own cluster than to the next, by the distances that ``transform`` gives.

    Time grows as the square of the rows.

    Parameters
    ----------
    {shared}

    Returns
    -------
    ndarray of shape (n,)
        From -1 to 1, and NaN for a row in no cluster.

    Examples
    --------
    >>> from kmeansjit import silhouette_samples
    >>> silhouette_samples([[0.0], [1.0], [5.0]], [0, 0, 1]).tolist()
    [0.8, 0.75, 0.0]
    """
    rows, values = _of_rows(X, labels, metric, None, None, n_threads)
    out = np.full(len(labels), np.nan)
    out[rows] = values
    return out


@documented
def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    n_threads: int | None = None,
) -> float:
    """Find the mean silhouette of the rows that are in a cluster.

    Parameters
    ----------
    {shared}
    sample_size : int or None
        If given, only a random sample of so many rows is compared.

    Returns
    -------
    float
        From -1 to 1; higher is better.

    Examples
    --------
    >>> from kmeansjit import silhouette_score
    >>> round(silhouette_score([[0.0], [1.0], [5.0]], [0, 0, 1]), 3)
    0.517
    """
    return float(_of_rows(X, labels, metric, sample_size, random_state, n_threads)[1].mean())
