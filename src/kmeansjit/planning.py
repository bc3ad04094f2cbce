"""Turns a fit's options into a plan for the driver. This is where every ``"auto"`` gets its meaning."""

from typing import Any, NamedTuple

from kmeansjit import options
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
    options.one_of("effort", given.effort, ("draft", "standard", "thorough"))
    init = given.init
    if options.is_auto(init):
        init = "k-means++" if rows.offers("coverage") else "random"
    refiner = None if options.is_auto(given.refine) else options.refiner_of(given.refine)
    restarts = 10 if isinstance(init, str) and init == "random" and refiner is None else 1
    n_init = restarts if options.is_auto(given.n_init) else options.whole_number("n_init", given.n_init)
    seeder = options.seeder_of(init, X)
    return Plan(given.n_clusters, seeder, schedule, schedule, refiner, n_init, None, options.is_array(init))
