"""Turns a fit's options into a plan for the driver. This is where every ``"auto"`` gets its meaning."""

import math
from typing import Any, NamedTuple

from kmeansjit import options
from kmeansjit.builtin.line import has_line_optimum
from kmeansjit.builtin.stopping import SLOWING
from kmeansjit.contracts import Progress, Rows
from kmeansjit.driver import Plan, Schedule

DEFAULT_TOL = 1e-4


class Options(NamedTuple):
    """As ``kmeans`` documents them, not yet checked."""

    n_clusters: Any
    metric: Any = "euclidean"
    init: Any = "auto"
    stop: Any = "auto"
    refine: Any = "auto"
    effort: Any = "standard"
    n_init: Any = "auto"
    max_iter: Any = 300
    tol: Any = DEFAULT_TOL
    random_state: Any = None
    algorithm: Any = "auto"
    n_threads: Any = None
    verbose: Any = 0
    keep_costs: bool = False
    keep_centers: bool = False

    @classmethod
    def of(cls, estimator: Any) -> "Options":
        own = vars(estimator)
        return cls(**{name: own[name] for name in cls._fields if name in own})


def _print_progress(progress: Progress) -> None:
    print(f"Iteration {progress.iteration}, inertia {progress.step.inertia:.8g}")


class _Effort(NamedTuple):
    """The search for a start works on ``rows_each`` rows a cluster, and at least ``least_rows``, until an iteration
    gains less than ``rough_tol`` of the inertia."""

    rows_each: int
    least_rows: int
    rough_tol: float
    refiner: str | None


EFFORTS = {
    "draft": _Effort(64, 4096, 3e-3, None),
    "standard": _Effort(256, 16_384, 3e-4, "swap"),
    "thorough": _Effort(1024, 65_536, 1e-4, "long-swap"),
}
_RESTARTS = 10
"""scikit-learn's number for random starts."""
_MOST_REFINED_VALUES = 2**22
"""Clusters * features. Refinement takes about 256 bytes for each, which only a thorough fit spends past this."""
_TWO_LEVELS_FROM = 2e8
"""Rows * features * clusters in a draft's sample, past which k-means++ would take longer than all the rest."""


def schedule_of(given: Options, started: float) -> Schedule:
    tol = options.non_negative("tol", given.tol)
    rules, seconds = options.rules_of(given.stop, tol)
    max_iter, observer = options.whole_number("max_iter", given.max_iter), _print_progress if given.verbose else None
    return Schedule(rules, tol, max_iter, started + seconds, started, bool(given.keep_centers), observer)


def _auto_refiner(effort: str, rows: Rows, k: int) -> str | None:
    if effort == "thorough" and has_line_optimum(rows):
        return "line"
    if effort == "standard" and k * rows.n_features > _MOST_REFINED_VALUES:
        return None
    return EFFORTS[effort].refiner if rows.offers("survey") or (rows.offers("sample") and not rows.one_block) else None


def plan_of(given: Options, schedule: Schedule, rows: Rows, X: Any) -> Plan:
    effort, k, init, refine = (
        options.one_of("effort", given.effort, EFFORTS),
        given.n_clusters,
        given.init,
        given.refine,
    )
    level, from_array, draft = EFFORTS[effort], options.is_array(init), effort == "draft"
    if options.is_auto(refine):
        refine = None if from_array else _auto_refiner(effort, rows, k)
    # refine=None asks for the textbook algorithm.
    samples = rows.offers("sample") and not from_array and refine != "line" and (draft or given.refine is not None)
    size = max(level.rows_each * k, level.least_rows)
    sample_size = size if samples and rows.n_rows > 2 * size else None
    if options.is_auto(init):
        large = draft and (sample_size or rows.n_rows) * rows.n_features * k > _TWO_LEVELS_FROM
        init = "two-level" if large else "k-means++" if sample_size or rows.offers("coverage") else "random"
    restarts = refine is None and not from_array and (effort == "thorough" or (init == "random" and not draft))
    n_init = given.n_init if not options.is_auto(given.n_init) else _RESTARTS if restarts else 1
    n_init = min(options.whole_number("n_init", n_init), 1 if from_array and refine is None else math.inf)
    rough = Schedule(SLOWING, level.rough_tol, schedule.max_iter, schedule.deadline, schedule.started)
    if draft and not from_array and options.is_auto(given.stop):
        schedule = schedule._replace(rules=SLOWING, tol=level.rough_tol)
    seeder, refiner = options.seeder_of(init, X), options.refiner_of(refine)
    return Plan(k, seeder, schedule, rough, refiner, int(n_init), sample_size, not draft, from_array)
