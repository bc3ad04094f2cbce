"""Checks of seeders, stopping rules and refiners. Each takes an object or a registered name."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from kmeansjit import driver, options
from kmeansjit.contracts import Progress, Rows, Solution
from kmeansjit.options import Options
from kmeansjit.registry import lookup
from kmeansjit.testing.claims import require, skewed_groups


def _problems(X: Any) -> Iterator[tuple[Rows, int]]:
    """Plain, weighted with one cluster, and with few distinct rows."""
    X = skewed_groups() if X is None else np.asarray(X)
    yield options.rows_of(X, None, Options(6)), 6
    yield options.rows_of(X, np.arange(len(X)) % 3, Options(1)), 1
    yield options.rows_of(np.repeat(X[:3], 4, axis=0), None, Options(5)), 5


def _require_centers(centers: Any, rows: Rows, k: int) -> None:
    shape = np.shape(centers)
    require(shape == (k, rows.n_features), f"centers must have shape {k, rows.n_features}, not {shape}")
    require(np.isfinite(centers), "centers must be finite")


def check_seeder(seeder: Any, X: Any = None) -> None:
    """Check that a seeder gives k finite centers, and takes its randomness from ``rng`` alone.

    Parameters
    ----------
    seeder : callable or str
        The seeder, or its name.
    X : array-like, optional
        A few hundred rows that suit it.

    Examples
    --------
    >>> from kmeansjit.testing import check_seeder
    >>> check_seeder(lambda rows, n_clusters, rng: rows.take(range(n_clusters)))
    """
    seeder = lookup("init", seeder) if isinstance(seeder, str) else seeder
    for rows, k in _problems(X):
        first, second = (seeder(rows, k, np.random.default_rng(0)) for _ in range(2))
        _require_centers(first, rows, k)
        require(np.allclose(first, second, 1e-12, 0), "the same seed must give the same centers; draw only from rng")


def check_stopping_rule(rule: Any, X: Any = None) -> None:
    """Check that a rule answers with a bool, remembers nothing of earlier runs, and fires once nothing changes.

    Parameters
    ----------
    rule : callable or str
        The rule, or its name.
    X : array-like, optional
        A few hundred rows that suit it.

    Examples
    --------
    >>> from kmeansjit.testing import check_stopping_rule
    >>> check_stopping_rule(lambda progress: progress.shift == 0)
    """
    rule = lookup("stop", rule) if isinstance(rule, str) else rule

    def checked(progress: Progress) -> bool:
        require(isinstance(answer := rule(progress), bool | np.bool), f"a rule must return a bool, not {answer!r}")
        return bool(answer)

    rows, k = next(_problems(X))
    schedule = driver.Schedule({"rule": checked}, options.DEFAULT_TOL, started=time.monotonic())
    first, second = (driver.lloyd(rows, rows.take(np.arange(k)), schedule) for _ in range(2))
    require(first.converged, f"the rule did not fire in {schedule.max_iter} iterations, long after the centers stopped")
    require(len(first.history) == len(second.history), "a rule serves many runs, so it must keep no state between them")


def check_refiner(refiner: Any, X: Any = None) -> None:
    """Check that a refiner's centers reach the inertia that it reports, which is no higher than it was given.

    Parameters
    ----------
    refiner : callable or str
        The refiner, or its name.
    X : array-like, optional
        A few hundred rows that suit it.

    Examples
    --------
    >>> from kmeansjit.testing import check_refiner
    >>> check_refiner(lambda rows, solution, rng: solution)
    """
    refiner = lookup("refine", refiner) if isinstance(refiner, str) else refiner
    for rows, k in _problems(X):
        start = driver.lloyd(rows, rows.take(np.arange(k)), driver.Schedule({}, max_iter=30)).centers.copy()
        start.flags.writeable = False
        for deadline in math.inf, 0.0:
            given = Solution(start, rows.assign(start).inertia, deadline)
            first, second = (refiner(rows, given, np.random.default_rng(0)) for _ in range(2))
            require(isinstance(first, Solution), f"a refiner must return a Solution, not {type(first).__name__}")
            _require_centers(first.centers, rows, k)
            reached = rows.assign(first.centers).inertia / (1 + 1e-9)
            require(
                reached <= given.inertia, f"it must not raise the inertia, but {given.inertia:.6g} became {reached:.6g}"
            )
            require(
                reached <= first.inertia, f"it reports an inertia of {first.inertia:.6g}, but reaches {reached:.6g}"
            )
            require(np.allclose(first.centers, second.centers), "the same seed must give the same centers")
