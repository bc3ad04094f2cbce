"""``MiniBatchKMeans``."""

import copy
import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np

from kmeansjit import driver, options
from kmeansjit.backends.batches import Batches, CompiledBatches, Memory, compiled_step
from kmeansjit.backends.labeling import Labeler
from kmeansjit.backends.memory import MemoryRows, NoRowsError
from kmeansjit.builtin.centers import Mean, NormalizedMean
from kmeansjit.builtin.compiled import quick_fit
from kmeansjit.builtin.stopping import SLOWING, shift
from kmeansjit.compiler import ThreadLimit
from kmeansjit.contracts import Floats, Metric, Progress, Rows, StoppingRule
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.arrays import is_sparse
from kmeansjit.data.dataset import read
from kmeansjit.data.frames import feature_names
from kmeansjit.data.table import Table
from kmeansjit.documenting import documented
from kmeansjit.estimators.base import RESULT_FIELDS, CentersEstimator, with_fitted_attributes
from kmeansjit.fitting import Fit, fitting
from kmeansjit.options import Options
from kmeansjit.planning import EFFORTS, search_deadline
from kmeansjit.result import Result
from kmeansjit.small.stream import can_step

_WARM_UP = driver.Schedule(SLOWING, tol=3e-3, max_iter=10)
"""Iterations on the seeding sample. Running means never forget their first steps, so a good start matters."""
_WIDE_CENTERS = 200_000
"""With more values in the centers, each of those iterations on sparse rows takes as long as several steps."""
_LEAST_GAIN = 2e-3
"""A batch that is nearly all the rows has no noise to end a run, so a new low must be this much lower."""
_CHECKED_ROWS_EACH = 32
"""Rows for each cluster, beyond one batch, in the sample that shows what the batches have seen."""


def _takes_compiled_steps(compiled: CompiledMetric, table: Table, size: int, k: int) -> bool:
    return type(compiled.metric.center) in {Mean, NormalizedMean} and can_step(compiled, table, size, k)


class _NoImprovement:
    """The batches' smoothed cost has found no new low in ``patience`` steps."""

    def __init__(self, patience: float, smoothing: float) -> None:
        self._patience, self._smoothing = patience, smoothing
        self.cost, self._lowest, self._idle = math.inf, math.inf, 0

    def observe(self, progress: Progress) -> None:
        cost = progress.step.inertia / progress.rows.total_weight
        self.cost = cost if progress.iteration <= 2 else self.cost + self._smoothing * (cost - self.cost)
        if progress.iteration > 1:
            lower = self.cost < self._lowest * (1 - _LEAST_GAIN * self._smoothing)
            self._lowest, self._idle = (self.cost, 0) if lower else (self._lowest, self._idle + 1)

    def __call__(self, progress: Progress) -> bool:
        return progress.iteration > 1 and self._idle >= self._patience


@documented
@with_fitted_attributes
class MiniBatchKMeans(CentersEstimator):
    """k-means on one small batch at a time, with scikit-learn's interface, for metrics whose center is a mean.

    A step takes time in proportion to the batch. After ``partial_fit``, or without ``compute_labels``, only the centers
    and what concerns the features and the last batch are set.

    Parameters
    ----------
    {shared}
    max_iter : int
        The most passes over the data.
    batch_size : int
        The rows in a step.
    compute_labels : bool
        Whether to keep ``labels_``.
    tol : float
        If not 0, the fit also ends once a step moves the centers by at most this share of a row's mean cost.
    max_no_improvement : int or None
        The fit ends after so many steps without a new low in the batches' smoothed cost.
    init_size : int or None
        The rows that seeding samples, and at least 3 for each cluster. None is 3 batches.
    reassignment_ratio : float
        A center that has seen less than this share of the busiest one's weight moves to a row.

    Attributes
    ----------
    {attributes}
    n_steps_ : int
        The batches that it has seen.

    Examples
    --------
    >>> from kmeansjit import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, init=[[0.0, 0.0], [9.0, 9.0]])
    >>> for batch in [[0.0, 0.0], [9.0, 9.0]], [[0.0, 2.0], [9.0, 9.0]]:
    ...     model = model.partial_fit(batch)
    >>> model.cluster_centers_.tolist()
    [[0.0, 1.0], [9.0, 9.0]]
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
        self._set_parameters(locals())

    @staticmethod
    def _rows(fit: Fit) -> Rows:
        rows = fit.rows
        if not rows.one_block:
            raise TypeError("MiniBatchKMeans needs X in memory; use KMeans, or pass it to partial_fit in pieces")
        if not isinstance(rows.metric.center, Mean):
            raise ValueError("MiniBatchKMeans keeps running means, which do not minimize this metric; use KMeans")
        return rows

    @property
    def _k(self) -> int:
        return options.whole_number("n_clusters", self.n_clusters)

    @property
    def _batch_size(self) -> int:
        return options.whole_number("batch_size", self.batch_size)

    def _plan(self, X: Any, deadline: float = math.inf) -> driver.Plan:
        """For the seeding sample, whose size it holds."""
        k, seeder = self._k, options.seeder_of(self.init, X)
        size = 3 * self._batch_size
        if self.init_size is not None and (size := options.whole_number("init_size", self.init_size)) < k:
            message = f"init_size={size} should be larger than n_clusters={k}, so seeding takes up to {3 * k} rows"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        size = max(size, 3 * k)
        usual = 3 if isinstance(self.init, str) and self.init == "random" else 1
        n_init = usual if options.is_auto(self.n_init) else options.whole_number("n_init", self.n_init)
        warm_up = _WARM_UP._replace(
            deadline=deadline, max_iter=min(_WARM_UP.max_iter, options.whole_number("max_iter", self.max_iter))
        )
        return driver.Plan(k, seeder, warm_up, warm_up, n_init, sample_size=size, search_deadline=deadline)

    def _start(self, rows: Rows, plan: driver.Plan, rng: np.random.Generator) -> Floats:
        self._memory, self.n_steps_, self._rng = Memory(self._k), 0, rng
        if options.is_array(self.init):
            return np.asarray(plan.seeder(rows, self._k, self._rng))
        assert plan.sample_size is not None
        sample = rows.sample(plan.sample_size, self._rng) if rows.n_rows > plan.sample_size else rows
        plan = plan._replace(sample_size=None)
        if sample.sparse and plan.n_init == 1 and self._k * sample.n_features > _WIDE_CENTERS:
            return np.asarray(plan.seeder(sample, self._k, rng), float)
        return (quick_fit(sample, plan, rng) or driver.fit(sample, plan, rng)[1][1:])[0]

    def _with_rare_rows(self, rows: Rows, run: driver.Run, plan: driver.Plan) -> driver.Run:
        """Batches seldom hold a rare row. If such rows cost much, the centers are found again on a sample with them."""
        draft = EFFORTS["draft"]
        size = max(draft.rows_each * self._k, draft.least_rows)
        plan = plan._replace(sample_size=size, finish=False, tolerated_miss=draft.tolerated_miss)
        sample = rows.sample(min(_CHECKED_ROWS_EACH * self._k + self._batch_size, rows.n_rows // 2), self._rng)
        sample.expect(1)
        last, found = driver.repaired(rows, sample, run._replace(step=sample.assign(run.centers)), plan, self._rng)
        if last is not sample:
            self._memory.counts = found.step.weights * (self._memory.counts.sum() / rows.total_weight)
        return run._replace(centers=found.centers, step=found.step)

    @property
    def _starving(self) -> float:
        return min(options.non_negative("reassignment_ratio", self.reassignment_ratio), 1)

    def _run(self, rows: Rows, size: int, centers: Floats, schedule: driver.Schedule) -> driver.Run:
        """On batches of ``size`` rows."""
        draw: Callable[[], Any] = lambda: rows.sample(size, self._rng) if size < rows.n_rows else rows  # noqa: E731
        kind = Batches
        if isinstance(rows, MemoryRows) and _takes_compiled_steps(rows.compiled, rows.table, size, len(centers)):
            kind, draw = CompiledBatches, partial(rows.drawn_by_weight, size, self._rng)
        run = driver.lloyd(kind(rows, draw, self._memory, self._starving, self._rng), centers, schedule)
        self.n_steps_ += len(run.history)
        return run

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
        self._warn_of_unused_restarts()
        patience = self.max_no_improvement
        limit = math.inf if patience is None else options.whole_number("max_no_improvement", patience, 0)
        with fitting(X, sample_weight, Options.of(vars(self))) as fit:
            rows, schedule, bar = self._rows(fit), fit.schedule, fit.bar
            plan = self._plan(X, search_deadline(schedule, rows, self._k))
            centers, size = self._start(rows, plan, np.random.default_rng(fit.seed)), min(self._batch_size, rows.n_rows)
            stalled = _NoImprovement(limit, min(2 * size / (rows.n_rows + 1), 1))
            rules: dict[str, StoppingRule] = {"no_improvement": stalled} | ({"shift": shift} if self.tol else {})

            def observe(progress: Progress) -> None:
                stalled.observe(progress)
                if bar.observer is not None:
                    bar.observer(progress)

            schedule = schedule._replace(
                rules=rules if options.is_auto(self.stop) else {**schedule.rules, "no_improvement": stalled},
                max_iter=fit.given.max_iter * rows.n_rows // size,
                deadline=plan.search_deadline,
                observer=observe,
            )
            run = self._run(rows, size, centers, schedule)
            if size < rows.n_rows:  # a batch stands for all rows, but counts as its own
                self._memory.counts *= size / rows.n_rows
                run = self._with_rare_rows(rows, run, plan)
            if self.compute_labels:
                self._fitted(fit.result(run, driver.settle(rows, run.centers, keep_order=True)))
            else:
                self._keep_centers(rows.metric.decoded(run.centers).astype(rows.dtype), rows.metric, feature_names(X))
                self.inertia_ = run.step.inertia
        self.n_iter_ = math.ceil(self.n_steps_ * size / rows.n_rows)
        return self

    def _keep(self, result: Result, fields: tuple[str, ...] = RESULT_FIELDS) -> None:
        self.__dict__.pop("_unlabeled", None)
        super()._keep(result, fields)

    def _keep_centers(self, centers: Any, metric: Metric, names: tuple[str, ...] | None) -> None:
        """Without labels, the weights that the centers have seen stand in for the clusters'."""
        counts = self._memory.counts
        by_cluster = np.rint(counts).astype(np.intp), counts.copy(), np.full(len(counts), np.nan)
        self._keep(Result(centers, metric, *by_cluster, feature_names=names, n_threads=self.n_threads), ("metric",))

    def _label_batch(self, X: Any, sample_weight: Any) -> None:
        with ThreadLimit(self.n_threads):
            self.labels_, self.inertia_ = Labeler(self.metric_).labels_and_inertia(
                X, self._result.centers, sample_weight
            )

    def __getattr__(self, name: str) -> Any:
        """After a compiled step, the batch is labeled again only if that is asked for."""
        if name not in {"labels_", "inertia_"} or (batch := self.__dict__.get("_unlabeled")) is None:
            return self.__getattribute__(name)  # to raise its error
        self._label_batch(*batch)
        return self.__dict__[name]

    def __getstate__(self) -> dict[str, Any]:
        getattr(self, "labels_", None)
        return {name: value for name, value in super().__getstate__().items() if name != "_unlabeled"}

    def _step_compiled(self, X: Any, sample_weight: Any) -> bool:
        """Says whether it could. Whatever is unusual, bad input included, is left to the general way."""
        (k, d), metric = (centers := self.result_.centers).shape, self.metric_
        if not (type(X) is np.ndarray or is_sparse(X)) or not metric.takes_sparse:
            return False
        try:
            dataset = read(X, metric, sample_weight)
        except TypeError, ValueError:
            return False
        compiled, table = CompiledMetric(metric, dataset.table), dataset.table
        if table.d != d or centers.dtype != dataset.dtype or not _takes_compiled_steps(compiled, table, table.n, k):
            return False
        found = compiled_step(compiled, table, centers, memory := copy.copy(self._memory), self._starving, self._rng)
        if not np.add.reduce(found.report[1]) < np.inf:
            return False
        self._memory, self.n_steps_ = memory, self.n_steps_ + 1
        self._keep_centers(found.moved, metric, self._result.feature_names)
        if self.compute_labels:
            self._unlabeled = X.copy(), table.weights if len(table.weights) else None
        return True

    @documented
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one step, with ``X`` as the batch. The first batch also seeds the centers.

        Parameters
        ----------
        {shared}

        Returns
        -------
        self
        """
        if not hasattr(self, "cluster_centers_"):
            given = Options(self.n_clusters, self.metric, random_state=self.random_state, n_threads=self.n_threads)
            with fitting(X, sample_weight, given) as fit:
                centers = self._start(rows := self._rows(fit), self._plan(X), np.random.default_rng(fit.seed))
                self._keep_centers(rows.metric.decoded(centers).astype(rows.dtype), rows.metric, feature_names(X))
        if self._step_compiled(X := self._checked(X), sample_weight):
            return self
        given = Options(1, metric := self.metric_, random_state=self._rng, n_threads=self.n_threads)
        with suppress(NoRowsError), fitting(X, sample_weight, given) as fit:  # empty documents move no center
            rows, centers = self._rows(fit), metric.restored(self.result_.centers).astype(np.float64)
            centers = self._run(rows, rows.n_rows, centers, driver.Schedule({}, max_iter=1)).centers
            self._keep_centers(metric.decoded(centers).astype(rows.dtype), metric, self._result.feature_names)
            X, sample_weight = rows.on_host(X), rows.on_host(sample_weight)
        if self.compute_labels:
            self._label_batch(X, sample_weight)
        return self
