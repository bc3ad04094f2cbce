"""Turns a fit's options into a plan for the driver. This is where every ``"auto"`` gets its meaning."""

import math
from functools import partial
from typing import Any, NamedTuple

from kmeansjit import options
from kmeansjit.builtin.line import has_line_optimum
from kmeansjit.builtin.seeders import plusplus
from kmeansjit.builtin.stopping import SLOWING, crawl
from kmeansjit.builtin.swaps import FEW_CLUSTERS
from kmeansjit.contracts import Rows, Seeder
from kmeansjit.driver import Plan, Schedule
from kmeansjit.options import Options


class _Effort(NamedTuple):
    """The search for a start works on ``rows_each`` rows a cluster, and at least ``least_rows``, until an iteration
    gains less than ``rough_tol`` of the inertia. Past ``two_levels_from`` rows * features * clusters, k-means++ would
    take as long as all the rest."""

    rows_each: int
    least_rows: int
    rough_tol: float
    refiner: str | None
    two_levels_from: float


EFFORTS = {
    "draft": _Effort(64, 4096, 3e-3, None, 2e8),
    "standard": _Effort(256, 16_384, 3e-4, "swap", 2.5e9),
    "thorough": _Effort(1024, 65_536, 1e-4, "long-swap", math.inf),
}
_RESTARTS = 10
"""scikit-learn's number for random starts."""
_FEW_RESTARTS = 3
_MOST_REFINED_VALUES = 2**22
"""Clusters * features. Refinement takes about 256 bytes for each, which only a thorough fit spends past this."""
_DRAFT_SEEDER = Seeder(partial(plusplus, n_trials=3))


def schedule_of(given: Options, started: float) -> Schedule:
    tol = options.non_negative("tol", given.tol)
    rules, seconds = options.rules_of(given.stop, tol)
    max_iter = options.whole_number("max_iter", given.max_iter)
    return Schedule(rules, tol, max_iter, started + seconds, started, bool(given.keep_centers))


def _restarts_instead(given: Options, rows: Rows) -> bool:
    """Trials among a few clusters cost as much as restarts, and their means seldom suit a cost of whole rows."""
    return rows.metric.distance is not None and given.n_clusters <= FEW_CLUSTERS and options.is_auto(given.refine)


def _auto_n_init(given: Options, rows: Rows, init: Any, refine: Any) -> int:
    if refine is not None or options.is_array(init) or given.effort == "draft":
        return 1
    if given.effort == "thorough" or init == "random":
        return _RESTARTS
    return _FEW_RESTARTS if _restarts_instead(given, rows) else 1


def _auto_refiner(given: Options, rows: Rows) -> str | None:
    effort = given.effort
    if effort == "thorough" and has_line_optimum(rows) and not given.trim and not _is_sized(given):
        return "line"
    if _restarts_instead(given, rows):
        return None
    if effort == "standard" and given.n_clusters * rows.n_features > _MOST_REFINED_VALUES:
        return None
    return EFFORTS[effort].refiner if rows.offers("survey") or (rows.offers("sample") and not rows.one_block) else None


def _sample_size(given: Options, rows: Rows, refine: Any) -> int | None:
    if not rows.offers("sample") or options.is_array(given.init) or refine == "line":
        return None
    level = EFFORTS[given.effort]
    size = max(level.rows_each * given.n_clusters, level.least_rows)
    textbook = given.refine is None and given.effort != "draft"
    if rows.n_rows > 1.5 * size and not (textbook and rows.offers("coverage")):
        return size
    # A sample is in memory and free of size limits, so the search needs one even if that is all the rows.
    return rows.n_rows if (not rows.offers("coverage", "survey") and not rows.one_block) or _is_sized(given) else None


def _is_sized(given: Options) -> bool:
    return given.size_min is not None or given.size_max is not None


def _auto_init(given: Options, rows: Rows, refine: Any, sample_size: int | None) -> str | Seeder:
    if given.trim or not (sample_size or rows.offers("coverage")):  # k-means++ is drawn to outliers
        return "random"
    work, draft = (sample_size or rows.n_rows) * rows.n_features * given.n_clusters, given.effort == "draft"
    if work > EFFORTS[given.effort].two_levels_from and (draft or refine is not None):
        return "two-level"
    return _DRAFT_SEEDER if draft else "k-means++"


def plan_of(given: Options, schedule: Schedule, rows: Rows, X: Any) -> Plan:
    effort, k, init, refine = (
        options.one_of("effort", given.effort, EFFORTS),
        given.n_clusters,
        given.init,
        given.refine,
    )
    level, from_array, draft = EFFORTS[effort], options.is_array(init), effort == "draft"
    if options.is_auto(refine):
        refine = None if from_array else _auto_refiner(given, rows)
    sample_size = _sample_size(given, rows, refine)
    init = _auto_init(given, rows, refine, sample_size) if options.is_auto(init) else init
    n_init = _auto_n_init(given, rows, init, refine) if options.is_auto(given.n_init) else given.n_init
    n_init = options.whole_number("n_init", n_init)
    rough = schedule._replace(rules=SLOWING, tol=level.rough_tol, keep_centers=False)
    if draft and not from_array and options.is_auto(given.stop):
        schedule = schedule._replace(rules=SLOWING, tol=level.rough_tol)
    elif effort == "standard" and refine is not None and options.is_auto(given.stop) and schedule.tol:
        schedule = schedule._replace(rules={**schedule.rules, "crawl": crawl})
    seeder, refiner = options.seeder_of(init, X if rows.one_block else None), options.refiner_of(refine)
    n_init = 1 if from_array and refine is None else n_init
    return Plan(k, seeder, schedule, rough, refiner, n_init, sample_size, not draft or _is_sized(given), from_array)
