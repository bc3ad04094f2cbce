"""Ordinary k-means. A small fit goes to the compiled loop, and the next one like it skips all planning."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kmeansjit import driver, options
from kmeansjit.backends.memory import MemoryRows
from kmeansjit.builtin.metrics import METRICS
from kmeansjit.compiler.buffers import frozen
from kmeansjit.contracts import Floats, Step
from kmeansjit.data.arrays import as_matrix, is_sparse
from kmeansjit.data.binding import unbound
from kmeansjit.data.dataset import with_unit_rows
from kmeansjit.data.frames import feature_names
from kmeansjit.data.table import NOTHING, Dense, Table, as_floats, table_of
from kmeansjit.fitting import Fit, fitting, warn_if_empty
from kmeansjit.options import Options
from kmeansjit.planning import recipe_for, team_cycles
from kmeansjit.registry import DEPENDENT_CACHES
from kmeansjit.result import Result, small_result
from kmeansjit.small.cycles import MEDIUM_CYCLES, SMALL_CYCLES, iteration_cycles, row_cycles
from kmeansjit.small.recipe import Recipe
from kmeansjit.small.search import INERTIA, N_FILLED, Fitted

_METRIC, _INIT, _SEED = Options._fields.index("metric"), Options._fields.index("init"), -1
_FIXED = Options._fields.index("fixed")
_MOST_SHARING = 8
"""Restarts count as at most so many threads' work, so that a CPU with few cores does not lose by them."""


class _Known(NamedTuple):
    """How the last fit with some options, dtype and width went, and the fields that its result had besides."""

    recipe: Recipe
    fields: dict[str, Any]
    most_rows: float
    """Whether sparse rows are few enough also depends on what they store."""


@lru_cache(256, typed=True)
def _remembered(*key: Any) -> list[Any]:
    return []


DEPENDENT_CACHES.append(_remembered)


def remembered(given: tuple[Any, ...], *kind: Any) -> list[Any] | None:
    """A list in which to keep what was planned for these options and this kind of rows, if they can be a key.

    An author's function may read a global that changes, so it is compiled, or found unchanged, in every fit.
    """
    if type(metric := given[_METRIC]) is not str or metric not in METRICS:
        return None
    if type(init := given[_INIT]) is not np.ndarray and type(init) is not str and options.is_array(init):
        return None
    try:
        if type(init) is np.ndarray:
            return _remembered(*kind, *given[:_INIT], np.ndarray, *given[_INIT + 1 : _SEED])
        return _remembered(*kind, *given[:_SEED])
    except TypeError:  # such as a list of stopping rules
        return None


def _is_small(recipe: Recipe, table: Table, most_cycles: float = SMALL_CYCLES) -> bool:
    return iteration_cycles(recipe.compiled, table, recipe.k) * recipe.settings.n_init <= most_cycles


def _known_fit(known: _Known, X: Any, given: Any) -> tuple[Result, Fitted] | None:
    """Anything unusual, bad input included, gives None, and so takes the long way."""
    (recipe, fields, most_rows), init = known, given[_INIT]
    if not recipe.k <= X.shape[0] <= most_rows:
        return None
    if type(init) is not np.ndarray:
        start = NOTHING
    elif (
        init.shape == (recipe.k, recipe.d)
        and init.dtype.kind in "iuf"
        and np.abs(start := init.astype(float).reshape(-1)).max() < 1e100
    ):
        start = frozen(start)
    else:
        return None
    table: Table
    if type(X) is np.ndarray:
        values = np.require(X, recipe.dtype, ["C", "A"]) if X.dtype != recipe.dtype or not X.flags.carray else X
        table = Dense(frozen(values), NOTHING, NOTHING, len(X), recipe.d)
    elif _is_small(recipe, table := table_of(as_matrix(X))):
        table = as_floats(table)
    else:
        return None
    if recipe.compiled.metric.unit_rows:
        table = as_floats(with_unit_rows(table))
        if start is not NOTHING or not 1e-100 < table.scales.min() <= table.scales.max() < np.inf:
            return None
    fitted = recipe.fit_one(table, start, options.kernel_seed(given[_SEED]))
    return fitted and (small_result(recipe, fitted, fields), fitted)


def _best_restart(recipe: Recipe, table: Table, start: Floats, seed: int, n_init: int) -> Fitted | None:
    """Threads take whole restarts. The best has no labels."""
    spans, k = np.tile([0, 0, 0, table.d, table.n], (n_init, 1)), recipe.k
    spans[:, 0] = np.arange(n_init)
    out = Fitted(
        np.empty((n_init * k, table.d), recipe.dtype), np.empty(0, np.int32), np.empty((n_init, recipe.width)), NOTHING
    )
    histories = recipe.fit_many(table, spans, start, seed, out)
    if np.isnan(out.summaries[best := int(out.summaries[:, INERTIA].argmin()), INERTIA]):
        return None
    return Fitted(out.centers[best * k : (best + 1) * k], out.labels, out.summaries[best], histories[best])


def _small_fit(fit: Fit, known: list[_Known] | None) -> Result | None:
    X, given, rows = fit[:3]
    sharing, alone = min(given.n_init, _MOST_SHARING) if type(given.n_init) is int else 1, team_cycles(given, rows)
    most_cycles = max(min(SMALL_CYCLES * sharing**2, MEDIUM_CYCLES), alone)
    if (found := recipe_for(given, fit.schedule, rows, X, most_cycles)) is None:
        return None
    assert isinstance(rows, MemoryRows)
    rows.check_values()
    (recipe, plan), table, metric, seed = found, as_floats(rows.table), rows.metric, options.kernel_seed(fit.seed)
    start = frozen(np.array(plan.seeder(rows, recipe.k, None), float).reshape(-1)) if plan.keep_order else NOTHING  # type: ignore[arg-type]
    n_init = recipe.settings.n_init
    if spread := n_init > 1 and not _is_small(recipe, table, alone if n_init < _MOST_SHARING else SMALL_CYCLES):
        recipe.settings = recipe.settings._replace(n_init=1)
    fitted = _best_restart(recipe, table, start, seed, n_init) if spread else recipe.fit_one(table, start, seed)
    if fitted is None:
        return None
    fields = {"metric": unbound(metric), "nan_policy": given.nan_policy, "n_threads": given.n_threads}
    result = small_result(recipe, fitted, fields | {"feature_names": feature_names(X)})
    if fit.bar.advance:
        fit.bar.advance(result.n_iter)
    if spread or rows.input_rows is not None or metric.decode or recipe.dtype != rows.dtype:
        step = Step(result.inertia, False, result.weights, result.inertias)
        run = driver.Run(result.centers.astype(float), step, result.stopped_by, result.converged, result.history)
        return fit.result(run, driver.settle(rows, run.centers, plan.keep_order))
    if given.keep_costs:
        costs = rows.compiled.costs(table, rows.compiled.centers(result.centers.astype(float)), result.labels)
        vars(result)["costs"] = costs * rows.compiled.cost_scale
    elif (
        known is not None
        and metric is fields["metric"]
        and not (metric.encode or metric.fit or given.verbose or given.memory_limit)
    ):
        each = 1 if rows.sparse else row_cycles(rows.compiled, table.d, recipe.k)
        most_rows = SMALL_CYCLES / recipe.settings.n_init / each - 1
        known[:] = [_Known(recipe, fields, most_rows)]
    return result


def fit_kmeans(X: Any, sample_weight: Any, given: tuple[Any, ...], warning: type[Warning] | None) -> Result:
    """``given`` has the fields of ``Options``. Empty clusters get the ``warning``."""
    known, result = None, None
    if sample_weight is None and (type(X) is np.ndarray or is_sparse(X)):
        given = (*given[:_SEED], options.seed_of(given[_SEED]))
        known = remembered(given, type(X) is np.ndarray, X.dtype, X.shape[1:])
        if known and (found := _known_fit(known[0], X, given)):
            if found[1].summaries.item(N_FILLED) == len(found[0].centers):
                return found[0]
            result = found[0]
    if result is None:
        with fitting(X, sample_weight, Options._make(given), may_defer_check=True) as fit:
            result = _small_fit(fit, known) or fit.result(*fit.search())
    if warning is not None:
        warn_if_empty(result, warning, 4, 0 if given[_FIXED] is None else Options._make(given).n_fixed)
    return result
