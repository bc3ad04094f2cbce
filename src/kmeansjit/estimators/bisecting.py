"""``BisectingKMeans``."""

import math
from typing import Any, Literal, Self

import numpy as np

from kmeansjit import driver, options
from kmeansjit.backends.memory import MemoryRows
from kmeansjit.builtin.seeders import plusplus
from kmeansjit.builtin.stopping import SLOWING
from kmeansjit.builtin.trees import bisect
from kmeansjit.contracts import Seeder
from kmeansjit.data.arrays import as_matrix, is_sparse
from kmeansjit.documenting import documented
from kmeansjit.estimators.base import CentersEstimator, with_fitted_attributes
from kmeansjit.fitting import Fit, fitting
from kmeansjit.options import Options
from kmeansjit.planning import EFFORTS

_STRATEGIES: dict[str, Literal["costs", "weights"]] = {"biggest_inertia": "costs", "largest_cluster": "weights"}
_DEFAULT_TOL = 3e-4
_SMALL = 2**16
"""A sparse matrix of up to this size is halved as a dense one, in the compiled loop."""
_SEARCHING_SHARE = 0.4
"""Of a time limit. The halvings that remain after it take their seeds as they are, which still takes time."""


@documented
@with_fitted_attributes
class BisectingKMeans(CentersEstimator):
    """Halve one cluster at a time, with scikit-learn's interface and any metric.

    A row's label is the leaf of ``tree_`` that it reaches, which need not have the nearest center. Leaves are numbered
    from left to right, and ``cluster_centers_`` are the centers of their rows. ``n_iter_`` is the longest halving's.

    Parameters
    ----------
    {shared}
    init : str, Seeder or callable
        How each halving starts: a seeder or its name, or a function as scikit-learn takes it.
    tol : float
        A halving ends when an iteration gains less than this share of the cluster's inertia, unless ``stop`` is set.
    bisecting_strategy : {"biggest_inertia", "largest_cluster"}
        Which cluster is halved next.

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from kmeansjit import BisectingKMeans
    >>> sorted(BisectingKMeans(2).fit([[0.0, 0.0], [0.0, 2.0], [9.0, 9.0]]).cluster_centers_.tolist())
    [[0.0, 1.0], [9.0, 9.0]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: Any = "euclidean",
        init: Any = "random",
        stop: Any = "auto",
        n_init: int = 1,
        random_state: Any = None,
        max_iter: int = 300,
        verbose: int = 0,
        tol: float = _DEFAULT_TOL,
        copy_x: bool = True,
        algorithm: str = "auto",
        bisecting_strategy: str = "biggest_inertia",
        n_threads: int | None = None,
    ) -> None:
        self._set_parameters(locals())

    def _plan(self, fit: Fit) -> driver.Plan:
        if options.is_array(self.init):
            raise ValueError("init starts every halving, so it must be a name or a function, not an array")
        schedule = fit.schedule._replace(rules=SLOWING) if options.is_auto(self.stop) else fit.schedule
        seeder, n_init = options.seeder_of(self.init, fit.X, whole=False), options.whole_number("n_init", self.n_init)
        deadline = schedule.started + _SEARCHING_SHARE * (schedule.deadline - schedule.started)
        schedule = schedule._replace(deadline=deadline)
        plan = driver.Plan(2, seeder, schedule, schedule, n_init, finish=False, announce=fit.bar.announce)
        reseeder = Seeder(plusplus) if self.init == "random" else None  # random rows are never the rare ones
        return plan._replace(
            tolerated_miss=EFFORTS["draft"].tolerated_miss, reseeder=reseeder, search_deadline=deadline
        )

    @documented
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of ``X``.

        Parameters
        ----------
        {shared}

        Returns
        -------
        self
        """
        by = _STRATEGIES[options.one_of("bisecting_strategy", self.bisecting_strategy, _STRATEGIES)]
        if is_sparse(X) and X.ndim == 2 and math.prod(X.shape) <= _SMALL and self.metric == "euclidean":
            X = X if callable(self.init) else as_matrix(X).toarray()
        with fitting(X, sample_weight, Options.of(vars(self))) as fit:
            if not isinstance(fit.rows, MemoryRows):
                raise TypeError("BisectingKMeans needs X in memory")
            k = fit.given.n_clusters
            tree, runs, labels = bisect(fit.rows, k, self._plan(fit), by, np.random.default_rng(fit.seed))
            rows = fit.rows.routed(tree, labels)
            rows.assign(centers := tree.centers[np.resize(tree.leaves, k)])
            outcome = driver.publish(rows, driver.update_centers(rows, centers))
            unsplit = driver.Run(centers, outcome.step, "labels", True, [])
            run = max(runs, key=lambda run: (run.stopped_by == "time", len(run.history)), default=unsplit)
            return self._fitted(fit._replace(rows=rows).result(run, outcome, tree))
