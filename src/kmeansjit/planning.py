"""Turns a fit's options into a plan for the driver. This is where every ``"auto"`` gets its meaning."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from kmeansjit import options, starts
from kmeansjit.assign.assigner import ENGINES
from kmeansjit.assign.probed import PROBED_CLUSTERS
from kmeansjit.backends.memory import MemoryRows
from kmeansjit.builtin.balancing import Balancer
from kmeansjit.builtin.centers import Mean
from kmeansjit.builtin.compiled import quick_search, recipe_of
from kmeansjit.builtin.fixed import beside
from kmeansjit.builtin.line import has_line_optimum, line_optimum
from kmeansjit.builtin.pam import has_medoids
from kmeansjit.builtin.seeders import plusplus
from kmeansjit.builtin.stopping import SLOWING, crawl
from kmeansjit.builtin.swaps import FEW_CLUSTERS
from kmeansjit.builtin.trees import two_level
from kmeansjit.contracts import Progress, Rows, Seeder
from kmeansjit.data.table import is_compact
from kmeansjit.driver import STRIDE, Plan, Schedule, closing_passes
from kmeansjit.options import Options
from kmeansjit.small.cycles import SMALL_CYCLES, TEAM_CYCLES, iteration_cycles
from kmeansjit.small.recipe import Recipe


class _Effort(NamedTuple):
    rows_each: int
    """The search for a start works on a sample of this many rows a cluster, and of at least ``least_rows``."""
    least_rows: int
    tolerated_miss: float
    """A sample is drawn again if it failed to foresee this share of the inertia."""
    seeder: Any
    two_levels_from: float
    """Past so many rows * features * clusters, k-means++ would take as long as all the rest."""
    rough_tol: float
    """The search iterates until it gains less than this share of the inertia."""
    refiner: str | None
    most_refined: float
    """Clusters * features. Refinement takes about 256 bytes for each."""
    ending: Literal["sample", "crawl", "exact"]
    """Whether a fit ends with the search, or goes on over all rows until gains crawl, or until ``tol`` says so."""
    compiled_cycles: float
    """Of an iteration. Up to this, the compiled loop's search is the faster, and finds as much."""
    balancing_swaps: int


EFFORTS = {
    "draft": _Effort(64, 4096, 3e-2, Seeder(partial(plusplus, n_trials=3)), 2e8, 3e-3, None, 0, "sample", 7e5, 0),
    "standard": _Effort(256, 16_384, 3e-3, "k-means++", 2.5e9, 3e-4, "swap", 2**22, "crawl", 2.5e6, 6),
    "thorough": _Effort(1024, 65_536, 1e-3, "k-means++", math.inf, 1e-4, "long-swap", math.inf, "exact", 0, 32),
}
_MEDOID_REFINERS: dict[str | None, str] = {"swap": "pam", "long-swap": "long-pam"}
_RESTARTS = 10
"""scikit-learn's number for random starts."""
_FEW_RESTARTS = 3
_MANY_CLUSTERS = 64
_LOCAL_CLUSTERS = 128
"""Among more, the driver's local trials find more than the compiled loop's rounds over all rows."""
_SMALL_DRAFTS = (Seeder(plusplus), 5e-3, 1.6), (Seeder(partial(plusplus, n_trials=2)), 1.5e-3, 1.85)
"""The seeder, tolerance and stride of a draft in the compiled loop, with fewer clusters and with more. Among many, more
trials gain little, and centers crawl for longer."""
_BOXED_FEATURES, _BOXED_CLUSTERS = 3, 48
"""With so few features and more clusters, the driver's boxes skip nearly all the work."""
_MOST_PLUSPLUS = 8192
"""On a sample that grows with k, k-means++ takes time as k squared. Past so many clusters, two levels seed."""
_HASTY_TWO_LEVEL, _PROBED_FEATURES = Seeder(partial(two_level, hasty=True)), 16
"""The seeder of a draft that trains on near centers. With fewer features, exact engines skip as much."""
_PROBED_WHOLE, _PROBED_ROWS_EACH, _MOST_PROBED = 3, 24, 4
"""Such a draft takes all rows up to so many times the usual sample. Centers with more rows take longer to settle, so it
makes an iteration for each so many rows a cluster, up to the third number."""
_ONCE = {"effort": lambda _: True}
_POLISHED_SHARE, _POLISHED_TOL = 1 / 16, 1e-2
"""If a draft samples at least this share, one iteration over all rows gains more than the sample's last few."""
_LEAST_RESERVED, _MOST_RESERVED = 0.3, 0.75
"""Shares of a time limit that a search on a sample leaves for the last run. The most guards against a poor estimate."""
_TIMED_SHARE, _LEAST_TIMED = 64, 2048
"""A labeling is timed on one row in this many, and on at least so many."""


def schedule_of(given: Options, observer: Callable[[Progress], None] | None = None) -> Schedule:
    """Its clock starts now."""
    started, tol = time.monotonic(), options.non_negative("tol", given.tol)
    rules, seconds = options.rules_of(given.stop, tol)
    max_iter = options.whole_number("max_iter", given.max_iter)
    return Schedule(
        rules, tol, max_iter, started + seconds, started, bool(given.keep_centers), observer, n_fixed=given.n_fixed
    )


def _labeling_seconds(rows: Rows, n_clusters: int) -> float:
    """An estimate, from the faster of two trials, because the first may have to load kernels."""
    if not rows.offers("sample") or rows.n_rows < 2 * _LEAST_TIMED:
        return 0.0
    rng, count, seconds = np.random.default_rng(0), max(rows.n_rows // _TIMED_SHARE, _LEAST_TIMED), math.inf
    began = time.monotonic()
    few = rows.sample(count, rng)
    reading = 0 if rows.one_block else time.monotonic() - began
    centers = few.take(rng.integers(few.n_rows, size=n_clusters))
    for _ in range(2):
        trial, began = few.sample(few.n_rows, rng), time.monotonic()
        trial.assign(centers)
        seconds = min(seconds, time.monotonic() - began)
    return reading + seconds * rows.n_rows / few.n_rows


def search_deadline(schedule: Schedule, rows: Rows, n_clusters: int, least_reserved: float = 0.0) -> float:
    """When seeding, refining and restarting must end, so that all rows are labeled within the time limit."""
    if schedule.deadline == math.inf or schedule.deadline <= time.monotonic():
        return schedule.deadline
    needed = (2 + closing_passes(rows)) * _labeling_seconds(rows, n_clusters)
    left = schedule.deadline - time.monotonic()
    return schedule.deadline - min(max(needed, least_reserved * left), _MOST_RESERVED * left)


class _Auto:
    """Each method gives one option: as it was set, or else what suits these rows and the other options."""

    def __init__(self, given: Options, rows: Rows, small: bool = False) -> None:
        self.small = small
        self.given, self.rows, self.effort = given, rows, EFFORTS[options.one_of("effort", given.effort, EFFORTS)]
        self.draft = self.effort.ending == "sample"
        self.from_array = options.is_array(given.init)
        self.sized = given.has_size_limits
        # Trials among a few clusters cost as much as restarts, and their means seldom suit a cost of whole rows.
        few = rows.metric.distance is not None and given.n_clusters <= FEW_CLUSTERS
        self.restarts_instead = few and not has_medoids(rows) and options.is_auto(given.refine)
        self.refine = self._refine() if options.is_auto(given.refine) else given.refine
        many = given.n_clusters >= PROBED_CLUSTERS and rows.n_features >= _PROBED_FEATURES
        probes = rows.metric.is_euclidean and not rows.sparse and rows.offers("sample")
        self.approximate = many and probes and self.draft and self.refine is None and not (self.from_array or small)
        self.sample_size = None if small else self._sample_size()

    def _refine(self) -> str | None:
        given, rows = self.given, self.rows
        if self.from_array:
            return None
        if (
            (self.effort.ending == "exact" or (self.small and not self.draft))
            and has_line_optimum(rows)
            and not (given.trim or self.sized or given.n_fixed)
        ):
            return "line"
        if has_medoids(rows):
            return _MEDOID_REFINERS.get(self.effort.refiner)
        too_large = given.n_clusters * rows.n_features > self.effort.most_refined
        possible = rows.offers("survey") or (rows.offers("sample") and not rows.one_block)
        return self.effort.refiner if possible and not too_large and not self.restarts_instead else None

    def _sample_size(self) -> int | None:
        rows = self.rows
        if not rows.offers("sample") or self.from_array or self.refine == "line":
            return None
        size = max(self.effort.rows_each * self.given.n_clusters, self.effort.least_rows)
        textbook = self.given.refine is None and not self.draft
        if rows.n_rows > (_PROBED_WHOLE if self.approximate else 1.5) * size and not (
            textbook and rows.offers("coverage")
        ):
            return size
        # A sample is in memory and free of size limits, so the search needs one even if that is all the rows.
        return (
            rows.n_rows
            if self.sized or self.approximate or not (rows.one_block or rows.offers("coverage", "survey"))
            else None
        )

    def init(self) -> Any:
        given, rows = self.given, self.rows
        if not options.is_auto(given.init):
            return given.init
        if given.trim or not (self.sample_size or rows.offers("coverage")):  # k-means++ is drawn to outliers
            return "random"
        if self.small:
            return _SMALL_DRAFTS[given.n_clusters > _MANY_CLUSTERS][0] if self.draft else "k-means++"
        if self.approximate:
            return _HASTY_TWO_LEVEL
        work = (self.sample_size or rows.n_rows) * rows.n_features * given.n_clusters
        large = work > self.effort.two_levels_from or given.n_clusters > _MOST_PLUSPLUS
        if large and (self.draft or given.refine is not None):
            return "two-level"
        return self.effort.seeder

    def reseeder(self) -> Seeder | None:
        """Rare rows need k-means++, whatever was quicker for the first sample, unless centers are many."""
        few = self.given.n_clusters <= _MOST_PLUSPLUS and not self.approximate
        return Seeder(plusplus) if options.is_auto(self.given.init) and few and not self.given.trim else None

    def balancer(self) -> Balancer | None:
        moves = self.given.refine is not None or self.draft
        return Balancer(moves, self.effort.balancing_swaps, self.approximate) if self.sized else None

    def shares_all(self) -> bool:
        """Whether a team can share all of the compiled loop's passes, and boxes would not skip most of their work."""
        boxed = self.rows.n_features <= _BOXED_FEATURES and self.given.n_clusters > _BOXED_CLUSTERS
        return self.rows.metric.is_euclidean and isinstance(self.rows.metric.center, Mean) and not boxed

    def searched_cycles(self) -> float:
        """The longest iteration with which a search suits the compiled loop and a team of threads."""
        return self.effort.compiled_cycles * (self.shares_all() and self.given.n_clusters <= _LOCAL_CLUSTERS)

    def n_init(self) -> int:
        if not options.is_auto(self.given.n_init):
            n_init = options.whole_number("n_init", self.given.n_init)
            return 1 if self.from_array and self.refine is None else n_init
        if self.refine is not None or self.from_array or self.draft:
            return 1
        if self.effort.ending == "exact" or self.init() == "random":
            return _RESTARTS
        return _FEW_RESTARTS if self.restarts_instead else 1

    def schedules(self, schedule: Schedule) -> tuple[Schedule, Schedule, bool]:
        """For the last run and for the rough ones, and whether the last is over all rows."""
        rough = schedule._replace(rules=SLOWING, tol=self.effort.rough_tol, keep_centers=False, stride=STRIDE)
        finish = not self.draft or (self.sized and not self.approximate)
        if self.refine in _MEDOID_REFINERS.values():  # swaps soon undo what more iterations find
            rough = rough._replace(max_iter=1)
        if self.approximate:
            rough = rough._replace(refill=False)
            schedule = schedule._replace(refill=False)
        if not options.is_auto(self.given.stop):
            return schedule, rough, finish
        if self.approximate:
            count = min((self.sample_size or 0) // (_PROBED_ROWS_EACH * self.given.n_clusters), _MOST_PROBED)
            return schedule._replace(rules={"effort": lambda progress: progress.iteration >= count}), rough, finish
        if self.draft and self.sized and not self.from_array:
            return schedule._replace(rules=_ONCE), rough, finish
        if self.draft and not self.from_array:
            if not finish and _POLISHED_SHARE <= (self.sample_size or 0) / self.rows.n_rows < 1:
                return schedule._replace(rules=_ONCE), rough._replace(tol=_POLISHED_TOL), True
            _, tol, stride = (
                _SMALL_DRAFTS[self.given.n_clusters > _MANY_CLUSTERS] if self.small else (None, rough.tol, STRIDE)
            )
            schedule = schedule._replace(rules=SLOWING, tol=tol, stride=stride)
        elif self.effort.ending == "crawl" and self.refine is not None and schedule.tol:
            schedule = schedule._replace(rules={**schedule.rules, "crawl": crawl}, stride=1.0 if self.small else STRIDE)
        return schedule, rough, finish


def plan_of(given: Options, schedule: Schedule, rows: Rows, X: Any, small: bool = False) -> Plan:
    auto = _Auto(given, rows, small)
    schedule, rough, finish = auto.schedules(schedule)
    seeder, refiner = options.seeder_of(auto.init(), X, rows.one_block), options.refiner_of(auto.refine)
    reseeder, fixed = (
        auto.reseeder(),
        starts.fixed_centers(given.fixed, given.n_fixed, rows, X) if schedule.n_fixed else None,
    )
    if fixed is not None:
        encoded = np.array(rows.metric.restored(fixed), float)
        seeder, reseeder = beside(seeder, encoded), reseeder and beside(reseeder, encoded)
        if auto.from_array:
            seeder = Seeder(lambda own, k, _: starts.start_beside(given.init, encoded, k, own, X))
    reserved = _MOST_RESERVED if auto.sized else _LEAST_RESERVED if auto.sample_size and finish else 0.0
    return Plan(
        given.n_clusters,
        seeder,
        schedule,
        rough,
        auto.n_init(),
        refiner,
        auto.sample_size,
        finish,
        keep_order=auto.from_array or bool(np.ndim(given.size_min) or np.ndim(given.size_max)),
        tolerated_miss=auto.effort.tolerated_miss,
        reseeder=reseeder,
        balancer=auto.balancer(),
        search_deadline=search_deadline(schedule, rows, given.n_clusters, reserved),
        quick_search=partial(quick_search, auto.searched_cycles()) if auto.sample_size else None,
        approximate=auto.approximate,
        fixed=fixed,
    )


def sample_size_of(given: Options, plan: Plan) -> float:
    """The rows on which one of many problems is searched, if it has over 1.5 times as many."""
    effort = EFFORTS[given.effort]
    textbook = plan.keep_order or plan.refiner is line_optimum or (plan.refiner is None and effort.ending != "sample")
    return math.inf if textbook or plan.n_init > 1 else max(effort.rows_each * plan.n_clusters, effort.least_rows)


def team_cycles(given: Options, rows: Rows) -> float:
    """The longest iteration with which one run on these rows suits the compiled loop and a team of threads."""
    auto = _Auto(given, rows)
    if not auto.shares_all() or auto.sample_size or auto.refine == "line":
        return SMALL_CYCLES
    if auto.refine is None and (auto.from_array or not auto.draft):
        return TEAM_CYCLES
    return max(SMALL_CYCLES, auto.searched_cycles())


def recipe_for(
    given: Options, schedule: Schedule, rows: Rows, X: Any, most_cycles: float
) -> tuple[Recipe, Plan] | None:
    """How the compiled loop would fit these rows, unless they are too many or the options need the driver.

    ``algorithm`` must not change what a seed draws, so it takes a fit to the driver only if ``init`` is an array.
    """
    if type(rows) is not MemoryRows or not rows.is_plain or schedule.deadline < math.inf or schedule.n_fixed:
        return None
    if iteration_cycles(rows.compiled, rows.table, given.n_clusters) > most_cycles or is_compact(rows.table):
        return None
    if (from_array := options.is_array(given.init)) and given.algorithm in ENGINES:
        return None
    plan = plan_of(given, schedule, rows, X, small=True)
    if plan.refiner is line_optimum and not has_line_optimum(rows):
        return None
    return (recipe, plan) if (recipe := recipe_of(plan, rows.compiled, rows.table, from_array)) else None
