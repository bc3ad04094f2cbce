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
    Iteration,
    Progress,
    Refiner,
    Rows,
    Seeder,
    Solution,
    Step,
    StoppingRule,
)
from kmeansjit.contracts.clock import time_left, until
from kmeansjit.data.binding import unbound
from kmeansjit.seeding.sampling import unforeseen_cost

STRIDE = 1.75
"""From 1.5 to 1.9, strides saved a fifth to two fifths of the iterations on seven real tables, at no higher inertia."""
_CRAWLING = 0.2
"""Centers crawl if an iteration gains at least this share of what the one before gained."""
_MOST_REPAIRS = 5
"""Each finds the rare rows on one scale of distance. Heavy tails take two or three."""
_FUTILE_REFILLS = 2
"""After this many refills in a row that only rename clusters, the rows are taken to be too few."""
_SETTLING_ROUNDS = 8
"""Ties can move when clusters are renumbered, and change the order again. Real data needs one round."""


class Schedule(NamedTuple):
    """When Lloyd's iterations end. ``rules`` mean convergence; ``max_iter`` and ``deadline`` do not.

    With a ``stride`` over 1, Euclidean means are overshot by that factor, but for the last update. Any stride below 2
    still lowers the inertia, and where centers crawl it saves iterations (over-relaxation).
    """

    rules: Mapping[str, StoppingRule]
    tol: float = 0.0
    max_iter: int = 300
    deadline: float = math.inf
    started: float = 0.0
    keep_centers: bool = False
    observer: Callable[[Progress], None] | None = None
    stride: float = 1.0
    refill: bool = True
    """Whether a center without rows moves at once. If labels are only near, its new row might never find it."""
    n_fixed: int = 0
    """So many of the first centers never move."""


class Run(NamedTuple):
    """``step`` is the last assignment. ``centers`` were updated after it, so their inertia is no higher."""

    centers: Floats
    step: Step
    stopped_by: str
    converged: bool
    history: list[Iteration]


class Plan(NamedTuple):
    """With a ``sample_size``, the search for a good start works on that many rows.

    A run on a sample, or before a refiner, has the ``rough`` schedule. Without ``finish``, the search is all there is.
    If more than ``tolerated_miss`` of the inertia of all rows was not foreseen by the sample, the search is repeated on
    a better one, from ``reseeder`` if there is one.
    Under size limits, that search is free of them, and a ``balancer`` follows it.
    The search ends by ``search_deadline``.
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
    tolerated_miss: float = 0.0
    reseeder: Seeder | None = None
    balancer: Refiner | None = None
    search_deadline: float = math.inf
    quick_search: Callable[[Rows, Plan, np.random.Generator], Run | None] | None = None
    """It may do the whole first search of a sample, and leave that assigned to what it found."""
    approximate: bool = False
    """Whether the search may give a row a near center instead of the nearest."""
    fixed: NDArray[np.floating[Any]] | None = None
    """The first centers, as users get them. The seeder places them, and the schedules keep them."""


def update_centers(rows: Rows, centers: Floats) -> Floats:
    rule = rows.metric.center
    assert isinstance(rule, CenterRule)
    for passes in count(1):
        before, centers = centers, rule.finish(rows.summarize(rule, centers), centers)
        if not rule.wants_another_pass(passes, before, centers):
            break
    return centers


def refill_empty(rows: Rows, centers: Floats, step: Step, n_fixed: int = 0) -> Floats:
    """Move free centers without rows onto the rows that are served worst. Returns ``centers`` itself if none moved."""
    if np.count_nonzero(step.weights[n_fixed:]) == len(centers) - n_fixed:
        return centers
    empty = n_fixed + np.flatnonzero(step.weights[n_fixed:] == 0)
    replacements, _ = rows.costliest(centers, len(empty))
    if len(replacements):
        centers = centers.copy()
        centers[empty[: len(replacements)]] = replacements
    return centers


def _with_first(centers: Floats, fixed: Floats, n_fixed: int) -> Floats:
    return np.concatenate([fixed[:n_fixed], centers[n_fixed:]]) if n_fixed and centers is not fixed else centers


def _only_renamed(before: Step, after: Step) -> bool:
    """Whether a refill took whole clusters. A center that rounding keeps off its equal rows invites that forever."""
    return np.allclose(np.sort(before.weights), np.sort(after.weights), rtol=1e-9, atol=0)


def closing_passes(rows: Rows) -> int:
    """Passes over the rows that follow a run. Blocks are read again to be renumbered, labeled and counted."""
    return 1 if rows.one_block else 4


def _next_start(progress: Progress, history: list[Iteration], schedule: Schedule) -> Floats:
    """Trimmed rows are chosen anew whenever centers are not the means, which would cost more than a stride saves."""
    if (
        schedule.stride == 1
        or len(history) < 3
        or not unbound((rows := progress.rows).metric).is_euclidean
        or rows.cutoff < math.inf
    ):
        return progress.centers
    first, second, third = (line.inertia for line in history[-3:])
    if second - third < _CRAWLING * (first - second) or not progress.step.any_changed:
        return progress.centers
    rule = rows.metric.center
    assert isinstance(rule, CenterRule)
    farther = rule.overshoot(progress.previous, progress.centers, schedule.stride)
    return _with_first(farther, progress.centers, schedule.n_fixed)


def lloyd(rows: Rows, centers: Floats, schedule: Schedule) -> Run:
    """Lloyd's algorithm from these centers. Under a deadline, it leaves time to label the rows once more.

    An iteration that refills a cluster begins again, once, so that the other centers give up that cluster's rows.
    """
    history: list[Iteration] = []
    inertia, refilled, futile, overshot, repeated = math.inf, None, 0, False, False
    deadline = min(schedule.deadline, (began := time.monotonic()) + time_left())
    rows.expect(schedule.max_iter + 1)
    while True:
        step = rows.assign(centers)
        history.append(Iteration(step.inertia, centers if schedule.keep_centers else None))
        if (now := time.monotonic()) + closing_passes(rows) * (now - began) >= deadline:
            return Run(centers, step, "time", False, history)
        if refilled is not None:
            futile = futile + 1 if _only_renamed(refilled, step) else 0
        previous, updated = centers, _with_first(update_centers(rows, centers), centers, schedule.n_fixed)
        centers = (
            refill_empty(rows, updated, step, schedule.n_fixed)
            if schedule.refill and futile < _FUTILE_REFILLS
            else updated
        )
        progress = Progress(rows, len(history), step, previous, centers, inertia, schedule.tol, schedule.started)
        inertia, refilled = step.inertia, None if centers is updated else step
        if schedule.observer is not None:
            schedule.observer(progress)
        # A run that has just refilled a cluster has not converged, and labels that hold past the means prove nothing.
        if refilled is None and (step.any_changed or not overshot):
            for name, rule in schedule.rules.items():
                if rule(progress):
                    return Run(centers, step, name, True, history)
        if not (repeated := refilled is not None and not repeated) and len(history) >= schedule.max_iter:
            return Run(centers, step, "max_iter", False, history)
        if (now := time.monotonic()) + (1 + closing_passes(rows)) * (now - began) >= deadline:
            return Run(centers, step, "time", False, history)
        centers = _next_start(progress, history, schedule) if refilled is None else centers
        del history[len(history) - repeated :]
        began, overshot = now, centers is not progress.centers


def _inertia(run: Run) -> float:
    return run.step.inertia


def _seed(rows: Rows, plan: Plan, rng: np.random.Generator) -> Floats:
    """Under a time limit, seeding gets half of what the search has left."""
    plan.announce("seeding")
    with until((time.monotonic() + plan.search_deadline) / 2):
        centers = np.asarray(plan.seeder(rows, plan.n_clusters, rng), np.float64)
    if centers.shape != (plan.n_clusters, rows.n_features):
        raise ValueError(f"init gave shape {centers.shape}, not {(plan.n_clusters, rows.n_features)}")
    plan.announce("iterating")
    return centers


def _refined(rows: Rows, run: Run, plan: Plan, rng: np.random.Generator) -> Floats:
    """``run.centers`` itself, unless the refiner changes something."""
    if plan.refiner is None or run.stopped_by == "time":
        return run.centers
    plan.announce("refining")
    schedule = plan.schedule
    start = Solution(
        run.centers, run.step.inertia, plan.search_deadline, schedule.max_iter, schedule.observer, schedule.n_fixed
    )
    with until(plan.search_deadline):
        centers = plan.refiner(rows, start, rng).centers
    plan.announce("finishing")
    if np.shape(centers) != run.centers.shape:
        raise ValueError(f"refine gave centers of shape {np.shape(centers)}, not {run.centers.shape}")
    return _with_first(centers, run.centers, schedule.n_fixed)


def _sample(rows: Rows, plan: Plan, rng: np.random.Generator, centers: Floats | None = None) -> Rows:
    assert plan.sample_size is not None
    sample = rows.sample(plan.sample_size, rng, centers)
    return sample.approximate() if plan.approximate else sample


def _search(sample: Rows, starts: list[Floats], plan: Plan, rng: np.random.Generator) -> Run:
    """The best of the runs from these starts, refined."""
    schedule = (plan.rough if plan.finish else plan.schedule)._replace(deadline=plan.search_deadline)
    run = min((lloyd(sample, start, schedule) for start in starts), key=_inertia)
    centers = _refined(sample, run, plan, rng)
    if centers is not run.centers and not plan.finish:
        return lloyd(sample, centers, schedule)
    if plan.refiner is not None or len(starts) > 1:  # leaves the sample assigned to them
        return run._replace(centers=centers, step=sample.assign(centers))
    return run


def repaired(rows: Rows, sample: Rows, run: Run, plan: Plan, rng: np.random.Generator) -> tuple[Rows, Run]:
    """Label all rows with the centers found on a sample, and search a better sample if that one missed costly rows.

    The labeling is the one that comes next in any case, and back ends remember it. Returns the last sample too.
    """
    best, lowest, repair = (sample, run), math.inf, plan._replace(seeder=plan.reseeder or plan.seeder)
    for repairs in range(_MOST_REPAIRS + 1):
        if sample.n_rows >= rows.n_rows and not repairs:
            break
        plan.announce("labeling")
        rows.expect(plan.schedule.max_iter + 1 if plan.finish else 1)
        centers, step = (
            (run.centers, rows.assign(run.centers)) if plan.finish else publish(rows, run.centers, plan.fixed)[1:3]
        )
        if step.inertia >= lowest:
            break
        best, lowest = (sample, run._replace(step=step)), step.inertia
        missed = unforeseen_cost(run.step, sample.sizes(centers), step) > plan.tolerated_miss * step.inertia
        if not missed or repairs == _MOST_REPAIRS or time.monotonic() >= plan.search_deadline:
            break
        sample = _sample(rows, plan, rng, centers)
        run = _search(sample, [centers, _seed(sample, repair, rng)], repair, rng)
    return best


def _attempt(rows: Rows, plan: Plan, rng: np.random.Generator) -> Run:
    if plan.sample_size is None:
        run = lloyd(rows, _seed(rows, plan, rng), plan.schedule if plan.refiner is None else plan.rough)
        if plan.refiner is None or run.stopped_by == "time":
            return run
        return lloyd(rows, _refined(rows, run, plan, rng), plan.schedule)
    searched = rows.sample(rows.n_rows, rng) if plan.balancer else rows
    sample = _sample(searched, plan, rng)
    if plan.quick_search and (run_on_sample := plan.quick_search(sample, plan, rng)):
        run = repaired(searched, sample, run_on_sample, plan, rng)[1]
    elif plan.refiner is not None and plan.search_deadline < math.inf:  # a refiner may leave no time for a repair
        unrefined = plan._replace(refiner=None)
        sample, run = repaired(
            searched, sample, _search(sample, [_seed(sample, plan, rng)], unrefined, rng), unrefined, rng
        )
        run = _search(sample, [run.centers], plan, rng)
    else:
        run = repaired(searched, sample, _search(sample, [_seed(sample, plan, rng)], plan, rng), plan, rng)[1]
    if plan.balancer:
        del sample, searched
        run = run._replace(centers=_refined(rows, run, plan._replace(refiner=plan.balancer), rng))
    return lloyd(rows, run.centers, plan.schedule) if plan.finish else run


class Outcome(NamedTuple):
    """``shown`` are the centers that users get: decoded and rounded. ``centers`` are those in the metric's space,
    and ``step`` their assignment. Center ``j`` was the run's ``order[j]``."""

    shown: NDArray[np.floating[Any]]
    centers: Floats
    step: Step
    order: Indices | slice = slice(None)


def publish(rows: Rows, centers: Floats, fixed: NDArray[Any] | None = None) -> Outcome:
    """Round the centers as users will get them, and label the rows with those."""
    shown = rows.metric.decoded(centers).astype(rows.dtype)
    if fixed is not None:
        shown[: len(fixed)] = fixed
    centers = np.array(rows.metric.restored(shown), np.float64)
    return Outcome(shown, centers, rows.assign(centers))


def settle(rows: Rows, centers: Floats, keep_order: bool, fixed: NDArray[Any] | None = None) -> Outcome:
    """The centers that a fit returns: rounded, with no free cluster empty, and heaviest first after any fixed."""
    rows.expect(1)
    (shown, centers, step, _), places = publish(rows, centers, fixed), np.arange(len(centers))
    n_fixed = 0 if fixed is None else len(fixed)
    for _ in range(_SETTLING_ROUNDS):
        while (refilled := refill_empty(rows, centers, step, n_fixed)) is not centers:
            earlier, (shown, centers, step, _) = step, publish(rows, refilled, fixed)
            if step.inertia >= earlier.inertia and np.count_nonzero(step.weights) <= np.count_nonzero(earlier.weights):
                break
        if keep_order or (order := _by_falling_weight(shown[n_fixed:], step.weights[n_fixed:])) is None:
            break
        rows.renumber(order := np.concatenate([np.arange(n_fixed), n_fixed + order]))
        shown, places, step = shown[order], places[order], rows.assign(centers := centers[order])
    return Outcome(shown, centers, step, places)


def _sort_key(center: NDArray[Any]) -> bytes:
    """Bytes that sort as the center's list of numbers would, and are far quicker to make for wide centers."""
    bits = np.add(center, 0.0, dtype=np.float64).view(np.int64)
    return (bits ^ (bits >> 63 | np.int64(-(2**63)))).astype(">i8").tobytes()


def _by_falling_weight(centers: NDArray[Any], weights: Floats) -> np.ndarray | None:
    """The order, with ties by center; None if they are in it already."""
    order = np.lexsort((centers[:, 0], -weights))
    tied = (np.diff(weights[order]) == 0) & (np.diff(centers[order, 0]) == 0)
    for start, stop in (
        np.flatnonzero(np.diff(tied, prepend=False, append=False)).reshape(-1, 2).tolist() if tied.any() else ()
    ):
        order[start : stop + 1] = sorted(order[start : stop + 1], key=lambda j: _sort_key(centers[j]))
    return order if (order[1:] < order[:-1]).any() else None


def fit(rows: Rows, plan: Plan, rng: np.random.Generator) -> tuple[Run, Outcome]:
    """The best of the plan's attempts, with the rows left assigned to its final centers."""
    best = _attempt(rows, plan, rng)
    for _ in range(plan.n_init - 1):
        if time.monotonic() >= plan.search_deadline:
            break
        best = min(best, _attempt(rows, plan, rng), key=_inertia)
    plan.announce("labeling")
    return best, settle(rows, best.centers, plan.keep_order, plan.fixed)
