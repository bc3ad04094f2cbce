"""The compiled forms of the built-in plugins, from which a plan becomes a recipe for the compiled loop."""

import math
from functools import partial

import numpy as np

from kmeansjit.backends.memory import MemoryRows
from kmeansjit.builtin import centers, seeders, stopping
from kmeansjit.builtin.line import line_optimum
from kmeansjit.builtin.swaps import SwapSearch
from kmeansjit.contracts import Floats, Rows, Seeder, Step, time_left
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.table import NOTHING, Table, as_floats, float_dtype, is_compact
from kmeansjit.driver import Plan, Run, Schedule
from kmeansjit.small import pieces
from kmeansjit.small.cycles import SMALL_CYCLES, iteration_cycles
from kmeansjit.small.line import solve_line
from kmeansjit.small.problem import Settings
from kmeansjit.small.recipe import CenterForm, Recipe, loop_with, method_of
from kmeansjit.small.search import FIRED, N_ITER, by_cluster, fit_problems, history_of, step_of
from kmeansjit.update import loop

_ROUGH = Schedule(stopping.SLOWING, tol=1e-3, max_iter=10, stride=1.6)
"""For the runs within refinement."""
_MOST_DEPTH, _DEPTH_SHARE = 16, 4
"""Refinement begins by adding one center for so many, up to the most."""


def _center_form(compiled: CompiledMetric) -> CenterForm | None:
    rule = compiled.metric.center
    if type(rule) in {centers.Mean, centers.NormalizedMean}:
        return CenterForm(radius := float(getattr(rule, "radius", 0)), pieces.normalize if radius else None)
    if type(rule) is centers.Median:
        return CenterForm(piece=pieces.find_medians, params=compiled.fills)
    if not isinstance(rule, centers.Compiled):
        return None
    function, params = rule.by_address(compiled.metric)
    return CenterForm(0.0, pieces.call_center_function, function, params, rule.is_authored) if function[0] else None


def _n_trials(seeder: Seeder, k: int) -> int | None:
    function = seeder.function
    if function is seeders.plusplus:
        return seeders.usual_trials(k)
    if isinstance(function, partial) and function.func is seeders.plusplus:
        return function.keywords.get("n_trials")
    return 0 if function is seeders.random_rows else None


def _rules(schedule: Schedule) -> dict[str, int]:
    """Each name has the bit of its rule, or 0 if that has no compiled form."""
    known = stopping.COMPILED_RULES.items()
    return {name: next((bit for one, bit in known if one is rule), 0) for name, rule in schedule.rules.items()}


def _compiled(schedule: Schedule, plain_means: bool) -> loop.Schedule:
    stride, max_iter = float(schedule.stride if plain_means else 1), int(min(schedule.max_iter, 2**62))
    return loop.Schedule(sum({*_rules(schedule).values()}), float(schedule.tol), max_iter, stride)


def recipe_of(plan: Plan, compiled: CompiledMetric, table: Table, given_start: bool = False) -> Recipe | None:
    """For rows like those of ``table``. It is None if any part of the plan is plain Python."""
    k, schedule, refiner, rules = int(plan.n_clusters), plan.schedule, plan.refiner, _rules(plan.schedule)
    n_trials, swaps = -1 if given_start else _n_trials(plan.seeder, k), refiner if type(refiner) is SwapSearch else None
    if (
        n_trials is None
        or schedule.n_fixed
        or not all(rules.values())
        or min(schedule.deadline, time_left()) < math.inf
        or (refiner not in (None, swaps, None if compiled.sparse else line_optimum))
    ):
        return None
    if (center := _center_form(compiled)) is None:
        return None
    seeding = pieces.add_centers if n_trials >= 0 or swaps else None
    if refiner is line_optimum:
        seeding, n_trials = solve_line, 0
    depth, patience = (min(max(k // _DEPTH_SHARE, 1), _MOST_DEPTH), 2 + swaps.patience) if swaps and k > 1 else (0, 0)
    plain_means = compiled.euclidean and not center.piece
    settings = Settings(
        k,
        1 if refiner is line_optimum else int(plan.n_init),
        int(n_trials),
        _compiled(schedule, plain_means),
        _compiled(_ROUGH._replace(max_iter=min(_ROUGH.max_iter, schedule.max_iter)), plain_means),
        depth,
        int(patience),
        float(swaps.worthwhile / 100 if swaps else 0),
        bool(plan.keep_order),
        1 + k * table.d * bool(schedule.keep_centers),
        method_of(compiled, center, dtype := float_dtype(table), seeding),
        loop_with(stopping.fired, compiled.sparse),
    )
    return Recipe(fit_problems, settings, rules, compiled, center, dtype, table.d)


def _recipe_within(rows: Rows, plan: Plan, most_cycles: float) -> tuple[Recipe, Table] | None:
    if type(rows) is not MemoryRows or not rows.is_plain or is_compact(rows.table):
        return None
    if iteration_cycles(rows.compiled, rows.table, plan.n_clusters) > most_cycles:
        return None
    recipe = recipe_of(plan, rows.compiled, rows.table)
    return None if recipe is None else (recipe, as_floats(rows.table))


def quick_fit(
    rows: Rows, plan: Plan, rng: np.random.Generator, most_cycles: float = SMALL_CYCLES
) -> tuple[Floats, Step] | None:
    """For a fit within a fit: its centers and their assignment, or None if it is not for the compiled loop."""
    found = _recipe_within(rows, plan, most_cycles)
    fitted = found and found[0].fit_one(found[1], NOTHING, int(rng.integers(2**63)))
    return fitted and (fitted.centers.astype(float), step_of(fitted.summaries[0], plan.n_clusters))


def quick_search(most_cycles: float, sample: Rows, plan: Plan, rng: np.random.Generator) -> Run | None:
    """A plan's ``quick_search``, for samples whose iterations take up to so many cycles."""
    alone = plan._replace(schedule=plan.rough if plan.finish else plan.schedule, n_init=1)
    if plan.search_deadline < math.inf or (found := _recipe_within(sample, alone, most_cycles)) is None:
        return None
    recipe, table = found
    plan.announce("seeding, iterating and refining" if plan.refiner else "seeding and iterating")
    if (fitted := recipe.fit_one(table, NOTHING, int(rng.integers(2**63)))) is None:
        return None
    (centers, _, summaries, lines), fired = fitted, int(fitted.summaries.item(FIRED))
    history = history_of(lines, recipe.line, int(summaries.item(N_ITER)), by_cluster(summaries[0], recipe.k)[3])
    plan.announce("finishing")
    sample.expect(1)
    return Run(centers := centers.astype(float), sample.assign(centers), recipe.stopped_by(fired), fired > 0, history)
