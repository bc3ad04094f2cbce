"""The plain functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kmeansjit import options
from kmeansjit.builtin.seeders import plusplus_indices
from kmeansjit.contracts import Indices
from kmeansjit.data.arrays import is_sparse
from kmeansjit.data.categories import coded
from kmeansjit.data.subsets import take
from kmeansjit.data.table import table_of
from kmeansjit.options import DEFAULT_TOL, Options
from kmeansjit.result import Result
from kmeansjit.shortcut import fit_kmeans


class FewDistinctRowsWarning(UserWarning):
    """Some clusters are empty, because the data has fewer distinct rows than clusters."""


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
    """Cluster the rows of ``X``: an array, a list of rows, a DataFrame, a SciPy sparse matrix or a ``.npy`` file.

    Args:
        sample_weight: one non-negative weight for each row. A row of weight 0 only gets a label.
        metric: a name or a ``Metric``.
        init: a seeder's name, a ``Seeder``, a function as scikit-learn takes it, an array of centers, or an
            earlier ``Result`` or fitted estimator, whose clusters keep their numbers.
        stop: a rule's name, a function of a ``Progress``, a ``TimeLimit``, or a list of them.
        refine: a refiner's name, a refiner, or None for plain Lloyd.
        effort: ``"draft"``, ``"standard"`` or ``"thorough"``; fills in whatever is left on ``"auto"``.
        n_init: how many times to start afresh. The best run is kept.
        max_iter: the most iterations in one run.
        tol: stop when the centers' summed movement is at most this share of a row's mean cost.
        random_state: an integer, a NumPy generator, or None for NumPy's global state.
        algorithm: the engine. It changes speed only.
        n_threads: the most threads for this call, and for the result's methods.
        verbose: show a progress bar.
        copy_x: has no effect, because ``X`` is never modified.
        trim: this share of the weight, the costliest, gets the label -1 and moves no center.
        nan_policy: ``"raise"``, ``"omit"`` to give rows with NaN the label -1, or ``"mask"`` to use what they have.
        size_min: the fewest rows in a cluster, or in each of them.
        size_max: the most rows in a cluster, or in each of them.
        memory_limit: bytes. Larger data is read in blocks, on every pass.
        keep_costs: keep each row's cost in ``result.costs``.
        keep_centers: keep each iteration's centers in ``result.history``.
        fixed: centers that never move. They are the first clusters, may end empty, and count toward ``n_clusters``.
    """
    given = (
        n_clusters, metric, init, stop, refine, effort, n_init, max_iter, tol, algorithm, n_threads, verbose, trim,
        nan_policy, size_min, size_max, memory_limit, keep_costs, keep_centers, fixed, True, random_state,
    )  # fmt: skip
    return fit_kmeans(X, sample_weight, given, FewDistinctRowsWarning)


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
    """Greedy k-means++ alone, as in scikit-learn: the chosen rows, and their indices.

    ``x_squared_norms`` is accepted and not needed.
    """
    n_trials = None if n_local_trials is None else options.whole_number("n_local_trials", n_local_trials)
    rows = options.rows_of(X, sample_weight, Options(n_clusters, metric))
    indices = plusplus_indices(rows, n_clusters, options.generator(random_state), n_trials)
    if (input_rows := getattr(rows, "input_rows", None)) is not None:
        indices = input_rows[indices]
    if is_sparse(X):
        return X.tocsr()[indices].toarray().astype(rows.dtype), indices
    return take(table_of(np.asarray(coded(rows.on_host(X), rows.metric, as_stored=True)[0])), indices).astype(
        rows.dtype
    ), indices
