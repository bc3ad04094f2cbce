"""Two uses of the compiled loop's pieces that do not iterate: labeling many problems, and seeding one."""

import numpy as np

from kmeansjit.compiler import ALONE, Kernel, workers_for
from kmeansjit.contracts import Floats, Indices
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.table import NOTHING, Dense, Table
from kmeansjit.small import pieces
from kmeansjit.small.cycles import iteration_cycles
from kmeansjit.small.problem import Batch
from kmeansjit.small.recipe import NO_SPANS, CenterForm, Recipe, idle_settings, method_of, team_words
from kmeansjit.small.search import label_problems, seed_problem


def _without_iterations(kernel: Kernel, compiled: CompiledMetric, table: Table, k: int, n_trials: int) -> Recipe:
    dtype = table.values.dtype.type
    method = method_of(compiled, CenterForm(), dtype, pieces.add_centers if n_trials > 0 else None)
    settings = idle_settings(k, n_trials, method)
    return Recipe(kernel, settings, {}, compiled, CenterForm(), dtype, table.d)


def label_many(
    compiled: CompiledMetric, table: Dense, spans: Indices, centers: Floats, k: int, labels: Indices
) -> None:
    """``centers`` is flat, with k for each problem. Rows with no finite cost get -1."""
    recipe = _without_iterations(label_problems, compiled, table, k, -1)
    batch, _ = recipe.batch_of(table, spans, centers, 2, 0)
    label_problems(len(spans), len(batch.scratch), ALONE, batch, k, recipe.settings.method, labels)


def plusplus_rows(
    compiled: CompiledMetric, table: Table, weight: float, k: int, n_trials: int, seed: int
) -> Indices | None:
    """Euclidean k-means++ on at least k float rows of this total weight. None leaves it to the driver."""
    recipe, chosen = _without_iterations(seed_problem, compiled, table, k, n_trials), np.empty(k, np.intp)
    n_workers = workers_for(iteration_cycles(compiled, table, n_trials))
    scratch = recipe.scratch(1, table.n, 0, spare=team_words(n_workers, 0, 2 * n_trials))
    batch = Batch(table, NO_SPANS, NOTHING, scratch)
    seed_problem.lead(n_workers, batch, seed, n_trials, recipe.settings.method, weight, chosen)
    return chosen if chosen.min() >= 0 else None
