"""``BisectingKMeans``."""

from typing import Any, Literal, Self

import numpy as np

from kmeansjit import driver, options
from kmeansjit.backends.memory import MemoryRows
from kmeansjit.builtin.seeders import plusplus
from kmeansjit.builtin.stopping import SLOWING
from kmeansjit.builtin.trees import bisect
from kmeansjit.contracts import Seeder
from kmeansjit.estimators.base import CentersEstimator
from kmeansjit.fitting import Fit, fitting
from kmeansjit.options import Options
from kmeansjit.planning import EFFORTS

_STRATEGIES: dict[str, Literal["costs", "weights"]] = {"biggest_inertia": "costs", "largest_cluster": "weights"}
_DEFAULT_TOL = 3e-4
_SEARCHING_SHARE = 0.4
"""Of a time limit. The halvings that remain after it take their seeds as they are, which still takes time."""


class BisectingKMeans(CentersEstimator):
    """Halves one cluster at a time, with scikit-learn's interface and any metric.

    A row's label is the leaf of ``tree_`` that it reaches, which need not have the nearest center, and
    ``cluster_centers_`` are the centers of the leaves' rows. ``n_iter_`` is that of the longest halving. Each halving
    ends when an iteration gains less than ``tol`` of the cluster's inertia, unless ``stop`` says otherwise.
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of ``X``. ``y`` is ignored."""
        by = _STRATEGIES[options.one_of("bisecting_strategy", self.bisecting_strategy, _STRATEGIES)]

        with fitting(X, sample_weight, Options.of(vars(self))) as fit:
            if not isinstance(fit.rows, MemoryRows):
                raise TypeError("BisectingKMeans needs X in memory")
            tree, runs, labels = bisect(fit.rows, self.n_clusters, self._plan(fit), by, np.random.default_rng(fit.seed))
            rows = fit.rows.routed(tree, labels)
            rows.assign(centers := tree.centers[np.resize(tree.leaves, self.n_clusters)])
            outcome = driver.publish(rows, driver.update_centers(rows, centers))
            unsplit = driver.Run(centers, outcome.step, "labels", True, [])
            run = max(runs, key=lambda run: (run.stopped_by == "time", len(run.history)), default=unsplit)
            return self._fitted(fit._replace(rows=rows).result(run, outcome, tree))
