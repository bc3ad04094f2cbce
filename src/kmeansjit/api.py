"""The plain functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kmeansjit import options
from kmeansjit.builtin.seeders import plusplus_indices
from kmeansjit.contracts import Indices
from kmeansjit.data.arrays import is_sparse
from kmeansjit.data.categories import coded
from kmeansjit.data.forms import by_content
from kmeansjit.data.subsets import take
from kmeansjit.data.table import table_of
from kmeansjit.documenting import documented
from kmeansjit.options import DEFAULT_TOL, Options
from kmeansjit.result import Result
from kmeansjit.shortcut import fit_kmeans


class FewDistinctRowsWarning(UserWarning):
    """Some clusters are empty, because the data has fewer distinct rows than clusters.

    Examples
    --------
    >>> import warnings
    >>> from kmeansjit import FewDistinctRowsWarning, kmeans
    >>> with warnings.catch_warnings(action="ignore", category=FewDistinctRowsWarning):
    ...     kmeans([[1.0, 2.0]] * 3, 2).sizes.tolist()
    [3, 0]
    """


@documented
def kmeans(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    metric: Any = "euclidean",
    init: Any = "auto",
    stop: Any = "auto",
    refine: Any = "auto",
    effort: str = "standard",
    n_init: int | str = "auto",
    max_iter: int = 300,
    tol: float = DEFAULT_TOL,
    random_state: Any = None,
    algorithm: str = "auto",
    n_threads: int | None = None,
    verbose: int = 0,
    copy_x: bool = True,
    trim: float = 0.0,
    nan_policy: str = "raise",
    size_min: int | Sequence[int] | None = None,
    size_max: int | Sequence[int] | None = None,
    memory_limit: int | None = None,
    keep_costs: bool = False,
    keep_centers: bool = False,
    fixed: Any = None,
) -> Result:
    """Split rows into groups, so that each row is near its group's center.

    Parameters
    ----------
    {shared}

    Returns
    -------
    Result
        With ``centers``, ``labels`` and ``inertia``, and methods such as ``predict``.

    Examples
    --------
    >>> from kmeansjit import kmeans
    >>> result = kmeans([[0.0, 0.0], [0.0, 2.0], [9.0, 9.0]], 2)
    >>> result.labels.tolist(), result.centers.tolist(), result.inertia
    ([0, 0, 1], [[0.0, 1.0], [9.0, 9.0]], 2.0)
    """
    given = (
        n_clusters, metric, init, stop, refine, effort, n_init, max_iter, tol, algorithm, n_threads, verbose, trim,
        nan_policy, size_min, size_max, memory_limit, keep_costs, keep_centers, fixed, True, random_state,
    )  # fmt: skip
    return fit_kmeans(X, sample_weight, given, FewDistinctRowsWarning)


@documented
def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
    metric: Any = "euclidean",
) -> tuple[Any, Indices]:
    """Pick rows that are far apart as starting centers, by greedy k-means++, as scikit-learn does.

    Parameters
    ----------
    {shared}
    x_squared_norms : array-like of shape (n,)
        Not needed. Only its length is checked.
    n_local_trials : int or None
        Each center is the best of so many draws. None is 2 + ln k.

    Returns
    -------
    centers : ndarray of shape (k, d)
        The chosen rows.
    indices : ndarray of shape (k,)
        Their places in ``X``.

    Examples
    --------
    >>> from kmeansjit import kmeans_plusplus
    >>> sorted(kmeans_plusplus([[0.0, 0.0], [0.0, 0.0], [9.0, 9.0]], 2)[0].tolist())
    [[0.0, 0.0], [9.0, 9.0]]
    """
    n_trials = None if n_local_trials is None else options.whole_number("n_local_trials", n_local_trials)
    X = by_content(X) if metric == "euclidean" else X
    rows = options.rows_of(X, sample_weight, Options(n_clusters, metric))
    n = getattr(rows, "n_input_rows", rows.n_rows)
    if x_squared_norms is not None and (shape := np.shape(x_squared_norms))[:1] != (n,):
        raise ValueError(f"The length of x_squared_norms {shape} should be equal to the length of n_samples, {n}")
    indices = plusplus_indices(rows, int(n_clusters), options.generator(random_state), n_trials)
    if (input_rows := getattr(rows, "input_rows", None)) is not None:
        indices = input_rows[indices]
    if is_sparse(X):
        return X.tocsr()[indices].toarray().astype(rows.dtype), indices
    return take(table_of(np.asarray(coded(rows.on_host(X), rows.metric, as_stored=True)[0])), indices).astype(
        rows.dtype
    ), indices
