"""``kmeans_many``: threads take whole problems through the compiled loop, and what it leaves goes one by one."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from kmeansjit import options
from kmeansjit.api import FewDistinctRowsWarning
from kmeansjit.compiler import ThreadLimit
from kmeansjit.compiler.buffers import frozen
from kmeansjit.contracts import Floats, Indices, Rows
from kmeansjit.data.arrays import is_sparse
from kmeansjit.data.dataset import read
from kmeansjit.data.problems import Problems, problems_of
from kmeansjit.data.table import NOTHING
from kmeansjit.driver import Plan
from kmeansjit.many_result import ManyResults
from kmeansjit.options import Options
from kmeansjit.planning import recipe_for, sample_size_of, schedule_of
from kmeansjit.progress import Bar, shown
from kmeansjit.result import Result
from kmeansjit.shortcut import fit_kmeans, remembered
from kmeansjit.small.cycles import MEDIUM_CYCLES, SMALL_CYCLES, row_cycles
from kmeansjit.small.recipe import Recipe
from kmeansjit.small.sampled import fit_sampled
from kmeansjit.small.search import FIRED, HEADER, INERTIA, N_ITER, Fitted, by_cluster
from kmeansjit.small.spans import Spanned, spanned, spans_of
from kmeansjit.small.uniterated import label_many
from kmeansjit.starts import given_centers
from kmeansjit.storage import BY_PROBLEM

_LEAST_SHARING = 16
"""A problem that is not small gets one thread only if it is at most 1 / so many of the work. Else it gets them all."""


class _Gathering:
    """The fields of the result, filled in as the problems are fitted."""

    def __init__(self, problems: Problems, weights: Floats, given: Options) -> None:
        self.problems, self.weights, self.given, self.metric = problems, weights, given, options.metric_of(given.metric)
        self.b, self.k = len(problems.grouping.keys), options.whole_number("n_clusters", given.n_clusters)
        self.seed, self.done = options.kernel_seed(options.seed_of(given.random_state)), np.zeros(self.b, bool)
        self.by_row = {"labels": np.empty(n := problems.grouping.bounds[-1], np.int32)}
        self.by_row |= {"costs": np.empty(n)} if given.keep_costs else {}
        self.fields: dict[str, Any] = {"_histories": {}}
        self.init_by_problem = options.is_array(given.init) and np.ndim(given.init) == 3
        if self.init_by_problem and len(given.init) != self.b:
            raise ValueError(f"init has centers for {len(given.init)} problems, but there are {self.b}")

    def _weights_of(self, i: int) -> Floats | None:
        return self.weights[self.problems.grouping.rows(i)] if len(self.weights) else None

    def _spanned(self) -> Spanned:
        omit = options.one_of("nan_policy", self.given.nan_policy, ("raise", "omit")) == "omit"
        try:
            return spanned(self.problems, self.metric, self.weights, omit)
        except ValueError:
            for i in range(self.b):
                with self.problems.grouping.naming(i):
                    read(self.problems.named(i), self.metric, self._weights_of(i), omit)
            raise

    def _starts(self, rows: Rows) -> Floats:
        init, names = self.given.init, self.problems.names
        if not options.is_array(init):
            return NOTHING
        starts = []
        for i in range(self.b if self.init_by_problem else 1):
            with self.problems.grouping.naming(i):
                starts.append(given_centers(init[i] if self.init_by_problem else init, rows, self.k, names))
        return frozen(np.array(starts).reshape(-1))

    def _planned(self, given: Options, present: Indices | None) -> tuple[Recipe, Plan, Floats] | None:
        """With any given centers. Planning reads only the kind of the rows, so one that has weight stands for all."""
        problems, first = self.problems, 0 if present is None else int(present[0])
        known = remembered(given, kmeans_many, problems.values.dtype, problems.values.shape[-1])
        if known:
            return known[0]
        i = int(problems.grouping.bounds.searchsorted(first, "right")) - 1
        with problems.grouping.naming(i):
            own = problems.named(i) if present is None else problems(i)[first - problems.grouping.bounds[i], None]
            one = own[:1] if np.isfinite(own[:1]).all() else own
            rows = options.rows_of(one, None, given._replace(n_clusters=1))
        if (found := recipe_for(given, schedule_of(given), rows, None, np.inf)) is None:
            return None
        if known is not None and not options.is_array(given.init):
            known.append((*found, NOTHING))
        return *found, self._starts(rows)

    def together(self, bar: Bar) -> None:
        """Fit those that the compiled loop can."""
        given, metric, problems = self.given._replace(n_clusters=self.k), self.metric, self.problems
        unfitted = metric.fit is not None and metric.params is None
        if metric.decode or unfitted or given.keep_costs or given.has_size_limits or is_sparse(problems.values):
            return
        table, spans, whole, present, omitted = self._spanned()
        dtype = np.float32 if problems.values.dtype == np.float32 else np.float64
        if not table.n or table.values.dtype != dtype or (found := self._planned(given, present)) is None:
            return
        recipe, plan, starts = found
        work = spans[:, 4] * row_cycles(recipe.compiled, table.d, self.k)
        shared = (work <= SMALL_CYCLES) | (work <= min(work.sum() / _LEAST_SHARING, MEDIUM_CYCLES))
        if not len(spans := spans[shared & (work > 0)]):
            return
        spans = spans[np.argsort(-spans[:, 4], kind="stable")]
        labels = self.by_row["labels"] if present is None else np.empty(table.n, np.int32)
        out = Fitted(np.zeros((self.b * self.k, table.d), dtype), labels, np.zeros((self.b, recipe.width)), NOTHING)
        count, histories, whole_spans = np.inf if len(table.weights) else sample_size_of(given, plan), {}, spans
        if spans[0, 4] > 1.5 * count:
            large = spans[:, 4] > 1.5 * count
            histories = fit_sampled(
                recipe, table, spans[large], int(count), plan.tolerated_miss, self.seed, out, bar.advance
            )
            whole_spans = spans[~large | np.isnan(out.summaries[spans[:, 0], INERTIA])]
            if bar.advance:
                bar.advance(len(spans) - int(large.sum()) - len(whole_spans))
        histories |= recipe.fit_many(table, whole_spans, starts, self.seed, out, bar.advance)
        self.done[spans[:, 0]] = ~np.isnan(out.summaries[spans[:, 0], INERTIA])
        self._keep(recipe, out, histories)
        if present is not None and self.done.any():
            self._label_absent(recipe, Spanned(table, spans, whole, present, omitted))

    def _keep(self, recipe: Recipe, out: Fitted, histories: dict[int, Floats]) -> None:
        b, k, summaries = self.b, self.k, out.summaries
        sizes, weights, inertias, orders = by_cluster(summaries, k)
        fired = summaries[:, FIRED].astype(np.intp)
        self.fields = {
            "centers": out.centers.reshape(b, k, -1),
            "sizes": sizes.astype(np.intp),
            "weights": weights.copy(),
            "inertias": inertias.copy(),
            "scales": summaries[:, HEADER + 4 * k :].copy(),
            "inertia": summaries[:, INERTIA].copy(),
            "n_iter": summaries[:, N_ITER].astype(np.intp),
            "converged": fired > 0,
            "stopped_by": np.array([recipe.stopped_by(bits) for bits in range(fired.max() + 1)], object)[fired],
            "cutoff": np.full(b, np.inf),
            "_histories": histories,
            "_orders": orders,
            "_history_width": recipe.line,
        }

    def _label_absent(self, recipe: Recipe, rows: Spanned) -> None:
        """Rows of weight 0 get their nearest center, and count in ``sizes``."""
        labels, bounds = self.by_row["labels"], self.problems.grouping.bounds
        labels[:], whole = -1, rows.whole
        if len(rows.omitted):  # any finite row will do in their place
            whole = whole._replace(
                values=frozen(np.nan_to_num(whole.values)), scales=frozen(np.nan_to_num(whole.scales))
            )
        centers = frozen(self.fields["centers"].astype(float).reshape(-1))
        label_many(recipe.compiled, whole, spans_of(bounds, whole.d)[self.done], centers, self.k, labels)
        labels[rows.omitted] = 0
        self.done &= np.minimum.reduceat(labels, bounds[:-1]) >= 0
        labels[rows.omitted] = -1
        cells = (np.arange(self.b) * (self.k + 1) + 1).repeat(np.diff(bounds)) + labels
        self.fields["sizes"] = np.bincount(cells, minlength=self.b * (self.k + 1)).reshape(self.b, -1)[:, 1:]

    def _fit_alone(self, i: int) -> Result:
        X, weights, given = self.problems.named(i), self._weights_of(i), self.given
        given = given._replace(init=given.init[i] if self.init_by_problem else given.init, verbose=0)
        if (n := X.shape[0]) < self.k:  # rows of weight 0 make up the number
            read(X, replace(self.metric, fit=None, encode=None), weights, given.nan_policy == "omit")
            X, weights = X[np.arange(self.k) % n], np.pad(np.ones(n) if weights is None else weights, (0, self.k - n))
        result = fit_kmeans(X, weights, given._replace(random_state=self.seed * self.b + i), None)
        if n < self.k:
            sizes = np.bincount(result.labels[:n] + 1, minlength=self.k + 1)[1:]
            result = replace(result, sizes=sizes)
        return result

    def alone(self, i: int) -> None:
        with self.problems.grouping.naming(i):
            result = self._fit_alone(i)
        rows, fields = self.problems.grouping.rows(i), self.fields
        own = {name: np.asarray(getattr(result, name), object if name == "stopped_by" else None) for name in BY_PROBLEM}
        if self.metric.params is None and result.metric.params is not None:
            own["params"] = np.asarray(result.metric.params, float)
        for name, value in own.items():
            if name not in fields:
                fields[name] = np.empty((self.b, *value.shape), value.dtype)
            fields[name][i] = value[()]
        for name, values in self.by_row.items():
            values[rows] = getattr(result, name)[: rows.stop - rows.start]
        fields["_histories"][i] = result.history

    def result(self) -> ManyResults:
        grouping, given = self.problems.grouping, self.given
        fields: Any = self.fields | {"stopped_by": self.fields["stopped_by"].astype(str), "_by_row": self.by_row}
        shared: Any = {
            "feature_names": self.problems.names,
            "nan_policy": given.nan_policy,
            "n_threads": given.n_threads,
        }
        return ManyResults(
            **fields, **shared, keys=grouping.keys, metric=self.metric, by=grouping.by, _grouping=tuple(grouping)
        )


def kmeans_many(
    problems: Any, n_clusters: int, *, by: Any = None, sample_weight: Any = None, **others: Any
) -> ManyResults:
    """Cluster each of many problems on its own. Threads take whole problems.

    Parameters
    ----------
    problems : array, list or table
        A (b, n, d) array with any strides, a list of (n_i, d) arrays or DataFrames, or with ``by`` one table.
    n_clusters : int
        For each problem. One with fewer distinct rows leaves clusters empty, and a single warning counts those.
    by : label or array, optional
        A column of the table, or a key for each of its rows. Each key makes a problem.
    sample_weight : array or list, optional
        In the form of the result's ``labels``.
    **others
        The options of ``kmeans``, which hold for each problem alone. ``init`` may be (k, d) or (b, k, d).

    Returns
    -------
    ManyResults

    Examples
    --------
    >>> import numpy as np
    >>> from kmeansjit import kmeans_many
    >>> rows = np.array([[0.0], [1], [9], [5], [7], [7]])
    >>> many = kmeans_many(rows, 2, by=["a", "a", "a", "b", "b", "b"])
    >>> many.centers[..., 0].tolist(), many.labels.tolist()
    ([[0.5, 9.0], [7.0, 5.0]], [0, 0, 1, 1, 0, 0])
    """
    if unknown := others.keys() - ({*Options._fields, "copy_x"} - {"takes_nan_policy"}):
        raise TypeError(f"kmeans_many() got an unexpected keyword argument {min(unknown)!r}")
    given = Options.of({"nan_policy": "raise", "n_clusters": n_clusters} | others).plain()
    if (metric := options.metric_of(given.metric)).takes_categories or metric.precomputed or given.nan_policy == "mask":
        what = 'nan_policy="mask"' if given.nan_policy == "mask" else f"the metric {metric.name or metric!r}"
        raise ValueError(f"kmeans_many does not take {what}; call kmeans for each problem")
    held = problems_of(problems, by)
    gathering = _Gathering(held, held.grouping.weights(sample_weight), given)
    with ThreadLimit(options.thread_count(given.n_threads)), shown(given.verbose, gathering.b) as bar:
        gathering.together(bar)
        for i in np.flatnonzero(~gathering.done).tolist():
            gathering.alone(i)
            if bar.advance:
                bar.advance(1)
    many = gathering.result()
    if len(short := np.flatnonzero((many.weights[:, given.n_fixed :] == 0).any(axis=1))):
        first = many.keys[short[:1]].tolist()[0]
        message = f"{len(short)} of {len(many)} problems, such as {first!r}, have fewer than {n_clusters} distinct rows"
        warnings.warn(f"{message}, so some of their clusters are empty", FewDistinctRowsWarning, stacklevel=2)
    return many
