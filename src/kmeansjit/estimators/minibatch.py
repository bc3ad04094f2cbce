"""``MiniBatchKMeans``."""

import math
import time
from collections.abc import Callable
from typing import Any, Self

from sklearn.exceptions import ConvergenceWarning

from kmeansjit import api, driver, options
from kmeansjit.backends.batches import Batches, Memory
from kmeansjit.backends.labeling import Labeler
from kmeansjit.builtin.centers import Mean
from kmeansjit.builtin.stopping import SLOWING, shift
from kmeansjit.contracts import Floats, Progress, Rows, StoppingRule
from kmeansjit.estimators.base import RESULT_FIELDS, CentersEstimator
from kmeansjit.kernels.threads import ThreadLimit
from kmeansjit.planning import Options, schedule_of
from kmeansjit.result import result_of

_WARM_UP = driver.Schedule(SLOWING, tol=3e-3, max_iter=10)
"""Iterations on the seeding sample. Running means never forget their first steps, so a good start matters."""


class _NoImprovement:
    """The batches' smoothed cost has found no new low in ``patience`` steps."""

    def __init__(self, patience: float, smoothing: float) -> None:
        self._patience, self._smoothing = patience, smoothing
        self.cost, self._lowest, self._idle = math.inf, math.inf, 0

    def observe(self, progress: Progress) -> None:
        cost = progress.step.inertia / progress.rows.total_weight
        self.cost = cost if progress.iteration <= 2 else self.cost + self._smoothing * (cost - self.cost)
        if progress.iteration > 1:
            self._lowest, self._idle = (self.cost, 0) if self.cost < self._lowest else (self._lowest, self._idle + 1)

    def __call__(self, progress: Progress) -> bool:
        return progress.iteration > 1 and self._idle >= self._patience


class MiniBatchKMeans(CentersEstimator):
    """k-means on one small batch at a time, with scikit-learn's interface, for metrics whose center is a mean.

    A step takes time in proportion to the batch. ``max_iter`` counts passes over the data, and ``n_steps_`` batches.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: Any = "euclidean",
        init: Any = "k-means++",
        stop: Any = "auto",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.stop = stop
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.n_threads = n_threads

    def _rows(self, X: Any, sample_weight: Any, metric: Any, least_rows: int) -> Rows:
        rows = options.rows_of(X, sample_weight, metric, "auto", least_rows)
        if not isinstance(rows.metric.center, Mean):
            raise ValueError("MiniBatchKMeans keeps running means, which do not minimize this metric; use KMeans")
        return rows

    def _start(self, rows: Rows, X: Any) -> Floats:
        k, self._rng = self.n_clusters, options.generator(self.random_state)
        self._memory, self.n_steps_, seeder = Memory(k), 0, options.seeder_of(self.init, X)
        size = 3 * options.whole_number("batch_size", self.batch_size)
        size = max(size if self.init_size is None else options.whole_number("init_size", self.init_size), 3 * k)
        usual = 3 if isinstance(self.init, str) and self.init == "random" else 1
        n_init = usual if options.is_auto(self.n_init) else options.whole_number("n_init", self.n_init)
        if options.is_array(self.init):
            return options.given_centers(self.init, rows, k)
        sample = rows.sample(size, self._rng) if rows.n_rows > size else rows
        plan = driver.Plan(k, seeder, _WARM_UP, _WARM_UP, None, n_init, None, True, True)
        return driver.fit(sample, plan, self._rng)[0].centers

    def _run(
        self, rows: Rows, next_batch: Callable[[], Rows], centers: Floats, schedule: driver.Schedule
    ) -> driver.Run:
        starving = options.non_negative("reassignment_ratio", self.reassignment_ratio)
        run = driver.lloyd(Batches(rows, next_batch, self._memory, min(starving, 1), self._rng), centers, schedule)
        self.n_steps_ += len(run.history)
        return run

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of ``X``. ``y`` is ignored."""
        schedule, patience = schedule_of(Options.of(self), time.monotonic()), self.max_no_improvement
        limit = math.inf if patience is None else options.whole_number("max_no_improvement", patience, 0)
        with ThreadLimit(n_threads := options.thread_count(self.n_threads)):
            rows = self._rows(X, sample_weight, self.metric, self.n_clusters)
            centers, size = self._start(rows, X), min(self.batch_size, rows.n_rows)
            stalled, show = _NoImprovement(limit, min(2 * size / (rows.n_rows + 1), 1)), schedule.observer
            rules: dict[str, StoppingRule] = {"no_improvement": stalled} | ({"shift": shift} if self.tol else {})

            def observe(progress: Progress) -> None:
                stalled.observe(progress)
                if show is not None:
                    show(progress)

            schedule = schedule._replace(
                rules=rules if options.is_auto(self.stop) else {**schedule.rules, "no_improvement": stalled},
                max_iter=self.max_iter * rows.n_rows // size,
                observer=observe,
            )
            run = self._run(rows, lambda: rows.sample(size, self._rng), centers, schedule)
            self._memory.counts *= size / rows.total_weight  # a batch stands for all rows, but counts as its own
            if self.compute_labels:
                rows.expect(1)
                centers, step = driver.settle(rows, run.centers, keep_order=True)
                result = result_of(rows, run._replace(centers=centers), step, False, n_threads)
                api.warn_if_empty(result, ConvergenceWarning)
                self._keep(X, result)
            else:
                self._keep_centers(X, rows, run)
                self.inertia_ = stalled.cost * rows.total_weight
        self.n_iter_ = math.ceil(self.n_steps_ * size / rows.n_rows)
        return self

    def _keep_centers(self, X: Any, rows: Rows, run: driver.Run) -> None:
        for name in RESULT_FIELDS:
            self.__dict__.pop(f"{name}_", None)
        self._note_features(X, rows.n_features)
        self.cluster_centers_, self._labeler = run.centers.astype(rows.dtype), Labeler(rows.metric)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one step, with ``X`` as the batch. The first batch also seeds the centers."""
        begun = hasattr(self, "cluster_centers_")
        with self._threads_for(X) if begun else ThreadLimit(options.thread_count(self.n_threads)):
            rows = self._rows(
                X, sample_weight, self._labeler.metric if begun else self.metric, 1 if begun else self.n_clusters
            )
            centers = (
                options.given_centers(self.cluster_centers_, rows, self.n_clusters) if begun else self._start(rows, X)
            )
            self._keep_centers(X, rows, self._run(rows, lambda: rows, centers, driver.Schedule({}, max_iter=1)))
            if self.compute_labels:
                self.labels_, self.inertia_ = self._labeler.labels_and_inertia(X, self.cluster_centers_, sample_weight)
        return self
