"""``BisectingKMeans``."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from kmeansjit import api, driver, options
from kmeansjit.backends.memory import MemoryRows
from kmeansjit.builtin.seeders import plusplus
from kmeansjit.builtin.stopping import SLOWING
from kmeansjit.builtin.trees import bisect
from kmeansjit.contracts import Floats, Rows, Seeder, Step
from kmeansjit.estimators.base import CentersEstimator
from kmeansjit.kernels.threads import ThreadLimit
from kmeansjit.options import Options
from kmeansjit.planning import EFFORTS, schedule_of
from kmeansjit.progress import Bar, shown
from kmeansjit.result import result_of

_STRATEGIES: dict[str, Literal["costs", "weights"]] = {"biggest_inertia": "costs", "largest_cluster": "weights"}
_SAMPLE_ROWS = 2048
"""A much larger cluster is halved on a sample of this size."""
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
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.stop = stop
        self.n_init = n_init
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.tol = tol
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bisecting_strategy = bisecting_strategy
        self.n_threads = n_threads

    def _plan(self, X: Any, bar: Bar) -> driver.Plan:
        if options.is_array(self.init):
            raise ValueError("init starts every halving, so it must be a name or a function, not an array")
        schedule = schedule_of(Options.of(self), bar.observer)
        schedule = schedule._replace(rules=SLOWING) if options.is_auto(self.stop) else schedule
        seeder, n_init = options.seeder_of(self.init, X, whole=False), options.whole_number("n_init", self.n_init)
        deadline = schedule.started + _SEARCHING_SHARE * (schedule.deadline - schedule.started)
        schedule = schedule._replace(deadline=deadline)
        plan = driver.Plan(2, seeder, schedule, schedule, n_init, finish=False, announce=bar.announce)
        reseeder = Seeder(plusplus) if self.init == "random" else None  # random rows are never the rare ones
        return plan._replace(
            tolerated_miss=EFFORTS["draft"].tolerated_miss, reseeder=reseeder, search_deadline=deadline
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of ``X``. ``y`` is ignored."""
        rng, runs = options.generator(self.random_state), list[driver.Run]()
        by = _STRATEGIES[options.one_of("bisecting_strategy", self.bisecting_strategy, _STRATEGIES)]

        def halve(part: Rows) -> tuple[Floats, Step]:
            sample_size = _SAMPLE_ROWS if part.n_rows > 2 * _SAMPLE_ROWS else None
            run, outcome = driver.fit(part, plan._replace(sample_size=sample_size), rng)
            runs.append(run)
            return outcome.centers, outcome.step

        with ThreadLimit(options.thread_count(self.n_threads)), shown(self.verbose) as bar:
            plan, rows = self._plan(X, bar), options.rows_of(X, sample_weight, given := Options.of(self))
            if not isinstance(rows, MemoryRows):
                raise TypeError("BisectingKMeans needs X in memory")
            tree = bisect(rows, self.n_clusters, halve, by)
            rows = rows.routed(tree)
            rows.assign(centers := tree.centers[np.resize(tree.leaves, self.n_clusters)])
            outcome = driver.publish(rows, driver.update_centers(rows, centers))
            unsplit = driver.Run(centers, outcome.step, "labels", True, [])
            run = max(runs, key=lambda run: (run.stopped_by == "time", len(run.history)), default=unsplit)
            result = replace(result_of(X, rows, run, outcome, given), tree=tree)
        api.warn_if_empty(result, ConvergenceWarning)
        self._keep(result)
        return self
