"""Compares a back end with the one in memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kmeansjit.api import kmeans
from kmeansjit.testing.claims import require, skewed_groups


def check_backend(
    hold: Callable[[Any], Any], fetch: Callable[[Any], Any] = np.asarray, n_rows: int = 1500, **options: Any
) -> None:
    """Check that a back end's fits are those of a fit in memory.

    Parameters
    ----------
    hold : callable
        Turns a NumPy array into the back end's input.
    fetch : callable, default numpy.asarray
        Turns its labels back.
    n_rows : int, default 1500
        Of the test's rows.
    **options : dict
        They go to each of its fits.

    Examples
    --------
    >>> from kmeansjit.testing import check_backend
    >>> check_backend(lambda X: X, memory_limit=20_000)
    """
    X = skewed_groups(n_rows) + np.random.default_rng(1).random((n_rows, 5))
    weights = np.arange(n_rows) % 4 * (np.arange(n_rows) >= n_rows // 3)
    cases: dict[str, tuple[Any, dict[str, Any]]] = {
        "float64": (X, {"init": X[:7]}),
        "float32 far from the origin": ((X + 1e4).astype(np.float32), {"init": X[:7] + 1e4}),
        "weights": (X, {"init": X[:7], "sample_weight": weights}),
        "empty clusters": (X, {"init": np.vstack([X[:4], X[:2] + 1e3])}),
        "cosine": (X, {"init": X[:7], "metric": "cosine"}),
    }
    for name, (data, own) in cases.items():
        own = own | {"n_clusters": len(own["init"]), "tol": 0}
        expected, found = kmeans(data, **own), kmeans(hold(data), **own, **options)
        require(fetch(found.labels) == expected.labels, f"{name}: labels must be those of a fit in memory")
        require(np.allclose(found.centers, expected.centers, 2e-7, 0), f"{name}: centers must be equal to rounding")
        require(np.isclose(found.inertia, expected.inertia, 1e-7), f"{name}: the inertia must be equal to rounding")
        require(found.sizes == expected.sizes, f"{name}: sizes must count every row")
        require(found.n_iter == expected.n_iter, f"{name}: it must take as many iterations")
        require(fetch(found.predict(hold(data))) == expected.labels, f"{name}: predict must give the labels")
    for init in "auto", "random":
        first, second = (kmeans(hold(X), 6, init=init, n_init=1, random_state=0, **options) for _ in range(2))
        require(first.centers == second.centers, f"init={init!r}: the same seed must give the same bits")
        require(fetch(first.labels) == first.predict(X), f"init={init!r}: each label must be the nearest center")
        require(first.sizes > 0, f"init={init!r}: no cluster may be empty")
    X[n_rows - 2, 1] = np.nan
    try:
        kmeans(hold(X), 2, **options)
    except ValueError as error:
        require(f"row {n_rows - 2}" in str(error), f"an error must name the row with NaN, unlike: {error}")
    else:
        raise AssertionError("NaN must be refused")
