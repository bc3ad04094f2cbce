"""Turns a fit's options into a plan for the driver. This is where every ``"auto"`` gets its meaning."""

from collections.abc import Callable
from typing import Any, NamedTuple

from kmeansjit import options
from kmeansjit.builtin import stopping
from kmeansjit.contracts import Progress, Rows
from kmeansjit.driver import Plan, Schedule


class Options(NamedTuple):
    """As ``kmeans`` documents them, not yet checked."""

    n_clusters: Any
    metric: Any
    init: Any
    stop: Any
    refine: Any
    effort: Any
    n_init: Any
    max_iter: Any
    tol: Any
    random_state: Any
    algorithm: Any
    n_threads: Any
    verbose: Any
    keep_costs: bool
    keep_centers: bool


def _print_progress(progress: Progress) -> None:
    print(f"Iteration {progress.iteration}, inertia {progress.step.inertia:.8g}")


def schedule_of(given: Options, started: float) -> Schedule:
    tol = options.non_negative("tol", given.tol)
    rules, seconds = options.rules_of(given.stop, tol)
    max_iter, observer = options.whole_number("max_iter", given.max_iter), _print_progress if given.verbose else None
    return Schedule(rules, tol, max_iter, started + seconds, started, bool(given.keep_centers), observer)


def plan_of(given: Options, schedule: Schedule, rows: Rows, X: Any) -> Plan:
    init = given.init
    return Plan(
        given.n_clusters,
        options.seeder_of("k-means++" if options.is_auto(init) else init, X),
        schedule,
        schedule,
        None,
        1 if given.n_init == "auto" else given.n_init,
        None,
        options.is_array(init),
    )
