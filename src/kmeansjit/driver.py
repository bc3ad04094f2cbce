"""The one k-means loop: seed, assign, update, stop, refine. It knows only the contracts."""

import math
import time
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeansjit.contracts import (
    CenterRule,
    Floats,
    Indices,
    Progress,
    Refiner,
    Rows,
    Seeder,
    Solution,
    Step,
    StoppingRule,
)

_FINISHING_SHARE = 0.3
"""Of a time limit, what refining a sample leaves for the iterations over all rows."""
_SETTLING_ROUNDS = 8
"""Ties can move when clusters are renumbered, and change the order again. Real data needs one round."""


class Iteration(NamedTuple):
    """One line of a run's history: the inertia of the centers it began with, and those centers if they are kept."""

    inertia: float
    centers: Floats | None


class Schedule(NamedTuple):
    """When Lloyd's iterations end. ``rules`` mean convergence; ``max_iter`` and ``deadline`` do not."""

    rules: Mapping[str, StoppingRule]
    tol: float = 0.0
    max_iter: int = 300
    deadline: float = math.inf
    started: float = 0.0
    keep_centers: bool = False
    observer: Callable[[Progress], None] | None = None


class Run(NamedTuple):
    """``inertia`` is that of the last assignment, so ``centers`` reach or beat it."""

    centers: Floats
    inertia: float
    stopped_by: str
    converged: bool
    history: list[Iteration]


class Plan(NamedTuple):
    """With a ``sample_size``, the search for a good start works on that many rows, on its own ``rough`` schedule.

    Unless ``finish`` is set, that search is all there is.
    """

    n_clusters: int
    seeder: Seeder
    schedule: Schedule
    rough: Schedule
    n_init: int
    refiner: Refiner | None = None
    sample_size: int | None = None
    finish: bool = True
    keep_order: bool = True
    announce: Callable[[str], None] = lambda phase: None
    """Told of each phase as it begins."""


def update_centers(rows: Rows, centers: Floats) -> Floats:
    rule = rows.metric.center
    assert isinstance(rule, CenterRule)
    for passes in count(1):
        before, centers = centers, rule.finish(rows.summarize(rule, centers), centers)
        if not rule.wants_another_pass(passes, before, centers):
            break
    return centers


def refill_empty(rows: Rows, centers: Floats, step: Step) -> Floats:
    """Move centers without rows onto the rows that are served worst. Returns ``centers`` itself if none moved."""
    if np.count_nonzero(step.weights) == len(centers):
        return centers
    empty = np.flatnonzero(step.weights == 0)
    replacements, _ = rows.costliest(centers, len(empty))
    if len(replacements):
        centers = centers.copy()
        centers[empty[: len(replacements)]] = replacements
    return centers


def lloyd(rows: Rows, centers: Floats, schedule: Schedule) -> Run:
    """Lloyd's algorithm from these centers."""
    history: list[Iteration] = []
    inertia = math.inf
    rows.expect(schedule.max_iter + 1)
    while True:
        step = rows.assign(centers)
        previous, updated = centers, update_centers(rows, centers)
        centers = refill_empty(rows, updated, step)
        history.append(Iteration(step.inertia, previous if schedule.keep_centers else None))
        progress = Progress(rows, len(history), step, previous, centers, inertia, schedule.tol, schedule.started)
        inertia = step.inertia
        if schedule.observer is not None:
            schedule.observer(progress)
        if centers is updated:  # a run that has just refilled a cluster has not converged
            for name, rule in schedule.rules.items():
                if rule(progress):
                    return Run(centers, inertia, name, True, history)
        if len(history) >= schedule.max_iter:
            return Run(centers, inertia, "max_iter", False, history)
        if time.monotonic() >= schedule.deadline:
            return Run(centers, inertia, "time", False, history)


def _seed(rows: Rows, plan: Plan, rng: np.random.Generator) -> Floats:
    plan.announce("seeding")
    centers = np.asarray(plan.seeder(rows, plan.n_clusters, rng), np.float64)
    if centers.shape != (plan.n_clusters, rows.n_features):
        raise ValueError(f"init gave shape {centers.shape}, not {(plan.n_clusters, rows.n_features)}")
    plan.announce("iterating")
    return centers


def _attempt(rows: Rows, plan: Plan, rng: np.random.Generator) -> Run:
    schedule = plan.schedule
    if plan.sample_size is None:
        trial, run = rows, lloyd(rows, _seed(rows, plan, rng), schedule)
    else:
        trial = rows.sample(plan.sample_size, rng)
        run = lloyd(trial, _seed(trial, plan, rng), plan.rough if plan.finish else schedule)
        if plan.refiner is not None:  # a second sample finds the rows that the first one served badly
            trial = rows.sample(plan.sample_size, rng, run.centers)
            run = lloyd(trial, run.centers, plan.rough)
    centers = run.centers
    if plan.refiner is not None and run.stopped_by != "time":
        plan.announce("refining")
        deadline = schedule.deadline
        if trial is not rows and deadline < math.inf:
            deadline -= _FINISHING_SHARE * (deadline - schedule.started)
        start = Solution(centers, run.inertia, deadline, schedule.max_iter, schedule.observer)
        centers = plan.refiner(trial, start, rng).centers
        plan.announce("finishing")
        if np.shape(centers) != run.centers.shape:
            raise ValueError(f"refine gave centers of shape {np.shape(centers)}, not {run.centers.shape}")
    last = rows if plan.finish else trial
    return run if last is trial and centers is run.centers else lloyd(last, centers, schedule)


class Outcome(NamedTuple):
    """``shown`` are the centers that users get: decoded and rounded. ``centers`` are those in the metric's space,
    and ``step`` their assignment. Center ``j`` was the run's ``order[j]``."""

    shown: NDArray[np.floating[Any]]
    centers: Floats
    step: Step
    order: Indices | slice = slice(None)


def publish(rows: Rows, centers: Floats) -> Outcome:
    shown = rows.metric.decoded(centers).astype(rows.dtype)
    centers = np.array(rows.metric.restored(shown), np.float64)
    return Outcome(shown, centers, rows.assign(centers))


def settle(rows: Rows, centers: Floats, keep_order: bool) -> Outcome:
    """The centers that a fit returns: rounded, with no cluster empty, and heaviest first."""
    rows.expect(1)
    (shown, centers, step, _), places = publish(rows, centers), np.arange(len(centers))
    for _ in range(_SETTLING_ROUNDS):
        while (refilled := refill_empty(rows, centers, step)) is not centers:
            earlier, (shown, centers, step, _) = step, publish(rows, refilled)
            if step.inertia >= earlier.inertia and np.count_nonzero(step.weights) <= np.count_nonzero(earlier.weights):
                break
        if keep_order or (order := _by_falling_weight(shown, step.weights)) is None:
            break
        rows.renumber(order)
        shown, places, step = shown[order], places[order], rows.assign(centers := centers[order])
    return Outcome(shown, centers, step, places)


def _by_falling_weight(centers: NDArray[Any], weights: Floats) -> np.ndarray | None:
    """The order, with ties by center; None if they are in it already."""
    order = sorted(range(len(centers)), key=(-weights).tolist().__getitem__)
    if len(set(weights.tolist())) < len(weights):
        keys = [(-weight, center) for weight, center in zip(weights.tolist(), centers.tolist(), strict=True)]
        order.sort(key=keys.__getitem__)
    return None if order == sorted(order) else np.array(order)


def fit(rows: Rows, plan: Plan, rng: np.random.Generator) -> tuple[Run, Outcome]:
    """The best of the plan's attempts, with the rows left assigned to its final centers."""
    best = _attempt(rows, plan, rng)
    for _ in range(plan.n_init - 1):
        if time.monotonic() >= plan.schedule.deadline:
            break
        best = min(best, _attempt(rows, plan, rng), key=lambda run: run.inertia)
    return best, settle(rows, best.centers, plan.keep_order)
