"""Assembles a fit, for the function, the estimators and ``choose_k`` alike: options in, rows held, a result out."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from kmeansjit import describing, driver, options
from kmeansjit.backends.memory import MemoryRows
from kmeansjit.builtin.centers import Medoid
from kmeansjit.compiler import ThreadLimit
from kmeansjit.contracts import Rows, Tree
from kmeansjit.data.binding import unbound
from kmeansjit.data.categories import coded
from kmeansjit.data.frames import feature_names
from kmeansjit.options import Options
from kmeansjit.planning import plan_of, schedule_of
from kmeansjit.progress import Bar, shown
from kmeansjit.result import Result, fingerprint


class Fit(NamedTuple):
    """A fit under way. ``X`` is as the user gave it, and ``rows`` is the back end that holds it."""

    X: Any
    given: Options
    rows: Rows
    schedule: driver.Schedule
    seed: int | np.random.Generator
    bar: Bar

    def search(self) -> tuple[driver.Run, driver.Outcome]:
        """Ordinary k-means, as the options describe it."""
        if self.schedule.deadline < math.inf:  # planning then times a labeling
            self.rows.check_values()
        plan = plan_of(self.given, self.schedule, self.rows, self.X)
        assigns_first = options.is_array(self.given.init) and plan.sample_size is None
        if callable(self.given.init) or not (assigns_first or plan.sample_size):
            self.rows.check_values()
        return driver.fit(self.rows, plan._replace(announce=self.bar.announce), np.random.default_rng(self.seed))

    def result(self, run: driver.Run, outcome: driver.Outcome, tree: Tree | None = None) -> Result:
        (X, given, rows, *_), history = self, run.history
        metric, medoids = unbound(rows.metric), None
        if isinstance(metric.center, Medoid) and isinstance(rows, MemoryRows):
            medoids = rows.medoids(outcome.centers)
            if metric.decode and tree is None:  # decoding gives a row back only to within rounding
                exact = np.where(medoids[:, None] < 0, outcome.shown, coded(X, metric, sparse_frames=False)[0][medoids])
                outcome = driver.publish(rows, outcome.centers, exact)._replace(order=outcome.order)
        if given.keep_centers:
            kept = (rows.metric.decoded(np.asarray(line.centers)[outcome.order]) for line in history)
            history = [line._replace(centers=centers) for line, centers in zip(history, kept, strict=True)]
        return Result(
            centers=rows.metric.matrix[medoids] if metric.precomputed else outcome.shown,  # type: ignore[attr-defined]
            metric=metric,
            medoids=medoids,
            labels=rows.labels(outcome.centers),
            inertia=outcome.step.inertia,
            sizes=rows.sizes(outcome.centers),
            weights=outcome.step.weights.copy(),
            inertias=outcome.step.costs.copy(),
            n_iter=len(history),
            converged=run.converged,
            stopped_by=run.stopped_by,
            history=history,
            costs=rows.costs(outcome.centers) if given.keep_costs else None,
            feature_names=feature_names(X),
            scales=np.empty(0) if rows.sparse or metric.precomputed else describing.feature_scales(rows),
            cutoff=rows.cutoff,
            nan_policy=given.nan_policy,
            tree=tree,
            n_threads=given.n_threads,
            fingerprint=fingerprint(coded(X, metric, sparse_frames=False, as_stored=True)[0])
            if given.has_size_limits
            else None,
        )


@contextmanager
def fitting(X: Any, sample_weight: Any, given: Options, may_defer_check: bool = False) -> Iterator[Fit]:
    """Within the block, the clock runs, threads are limited and progress is shown.

    With ``may_defer_check``, the block must check the rows before it does anything with them but ``search``.
    """
    given = given.plain()
    with ThreadLimit(options.thread_count(given.n_threads)), shown(given.verbose) as bar, options.advising(given):
        schedule, seed = schedule_of(given, bar.observer), options.seed_of(given.random_state)
        yield Fit(X, given, options.rows_of(X, sample_weight, given, may_defer_check), schedule, seed, bar)


def warn_if_empty(result: Result, category: type[Warning], stacklevel: int = 3, n_fixed: int = 0) -> None:
    if n_empty := np.count_nonzero(result.weights[n_fixed:] == 0):
        message = f"X has only {np.count_nonzero(result.weights)} distinct rows, so {n_empty} clusters are empty"
        warnings.warn(f"{message}; lower n_clusters", category, stacklevel=stacklevel)
