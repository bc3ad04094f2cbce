"""One sweep over the number of clusters."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmeansjit import driver, options
from kmeansjit.analysis.silhouette import silhouettes
from kmeansjit.assign.assigner import label_once
from kmeansjit.assign.distances import all_distances
from kmeansjit.backends.memory import MemoryRows
from kmeansjit.builtin.seeders import plusplus
from kmeansjit.compiler.buffers import frozen
from kmeansjit.contracts import Floats, Indices, Rows, Seeder
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.table import Table, dense
from kmeansjit.fitting import fitting
from kmeansjit.options import Options
from kmeansjit.result import Result

SILHOUETTE_ROWS = 10_000
_LOOKAHEAD = 3
"""A bend is judged against the steepest of this many steps after it, so that one flat step is not an elbow."""
_FLATTEST = 0.02
"""Slopes of log inertia against log k count as at least this, so that noise in them makes no bend."""


@dataclass(frozen=True, eq=False, repr=False)
class Choice:
    """The recommended ``k``, its ``model``, and each score for each of ``ks``.

    ``elbow`` is how many times more steeply the inertia falls before a k than after it, on logarithmic axes. The
    recommendation is the greatest elbow. Scores that a k does not have are NaN.
    """

    k: int
    model: Result
    ks: Indices
    inertia: Floats
    elbow: Floats
    silhouette: Floats
    calinski_harabasz: Floats
    davies_bouldin: Floats

    def __repr__(self) -> str:
        return f"<Choice: k={self.k}, of {len(self.ks)} from {self.ks[0]} to {self.ks[-1]}>"


def _grown(centers: Floats | None) -> Seeder:
    """The last centers, and rows drawn in proportion to their cost."""

    def seed(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Floats:
        if centers is None or n_clusters > 2 * len(centers) or not rows.assign(centers).inertia:
            return plusplus(rows, n_clusters, rng)
        chances = rows.costs(centers)[getattr(rows, "input_rows", None)].ravel() * rows.weigh(np.arange(rows.n_rows))
        chances = chances if chances.any() else chances + 1
        drawn = rng.choice(rows.n_rows, n_clusters - len(centers), p=chances / chances.sum())
        return np.vstack([centers, rows.take(drawn)])

    return Seeder(seed)


def _elbows(ks: Indices, inertia: Floats) -> Floats:
    logs = np.log(np.maximum(inertia, max(inertia[0] * 1e-30, 1e-300)))
    slopes = np.maximum(-np.diff(logs) / np.diff(np.log(ks)), _FLATTEST)
    after = np.array([slopes[at : at + _LOOKAHEAD].max(initial=_FLATTEST) for at in range(len(ks))])
    return np.concatenate([[np.nan], slopes / after[1:]])


def _davies_bouldin(rows: MemoryRows, compiled: CompiledMetric, centers: Floats, labels: Indices) -> float:
    """Davies and Bouldin (1979): how wide clusters are for their distance from the most similar other."""
    table, k = rows.table, len(centers)
    own = compiled.distances(compiled.costs(table, compiled.centers(centers), labels))
    weights = np.bincount(labels, table.weights if len(table.weights) else None, k)
    if (filled := weights > 0).sum() < 2:
        return np.nan
    widths = np.bincount(labels, own * table.weights if len(table.weights) else own, k)[filled] / weights[filled]
    between = CompiledMetric(rows.metric, points := dense(centers[filled].astype(compiled.dtype)))
    gaps = all_distances(points, between, between.centers(centers[filled]))[0].astype(float)
    np.fill_diagonal(gaps, np.inf)
    return float(((widths + widths[:, None]) / np.where(gaps > 0, gaps, np.inf)).max(axis=1).mean())


def _as_copies(rows: MemoryRows, most: int, rng: np.random.Generator) -> Table:
    """All rows or a sample, with weights that count copies. Weights that average under 1 are scaled up to that."""
    table = rows.drawn_by_weight(most, rng)
    if most < rows.n_rows:
        return table._replace(weights=frozen(np.rint(table.weights * (most / rows.total_weight))))
    return table._replace(weights=frozen(table.weights * max(rows.n_rows / rows.total_weight, 1)))


def choose_k(
    X: Any,
    ks: Iterable[int] = range(2, 21),
    *,
    sample_weight: Any = None,
    metric: Any = "euclidean",
    nan_policy: str = "raise",
    silhouette_rows: int = SILHOUETTE_ROWS,
    random_state: Any = None,
    n_threads: int | None = None,
) -> Choice:
    """Fit each k, starting from the one before, and recommend one.

    Silhouettes are exact for up to ``silhouette_rows`` rows, and otherwise for one random sample of that many.
    In every score, a row's weight counts as that many copies of it.
    """
    wanted = np.unique([options.whole_number("each of ks", k) for k in ks])
    if not len(wanted):
        raise ValueError("ks is empty; give the numbers of clusters to compare, such as range(2, 21)")
    given = Options.of(locals() | {"n_clusters": int(wanted[-1])})
    most_rows = options.whole_number("silhouette_rows", silhouette_rows, 2)
    with fitting(X, sample_weight, given) as fit:
        if not isinstance(rows := fit.rows, MemoryRows):
            raise TypeError("choose_k needs X in memory; pass a sample of its rows")
        fit = fit._replace(seed=(rng := np.random.default_rng(fit.seed)))
        beyond = np.arange(wanted[-1] + 1, min(wanted[-1] + _LOOKAHEAD, rows.n_rows) + 1)
        fitted = np.unique([1, max(wanted[0] - 1, 1), *wanted, *beyond])
        sample, compiled = _as_copies(rows, most_rows, rng), CompiledMetric(rows.metric, rows.table)
        runs, inertia, labelings, widths, centers = {}, [], [], [], None
        for k in fitted.tolist():
            run, outcome = fit._replace(given=given._replace(n_clusters=k, init=_grown(centers))).search()
            runs[k], centers = run, outcome.centers
            inertia.append(outcome.step.inertia)
            if k in wanted:
                labels = rows.labels(centers)[rows.input_rows].ravel()
                labelings.append(label_once(sample, compiled, compiled.centers(centers)))
                widths.append(_davies_bouldin(rows, compiled, centers, labels))
        copies = sample.weights if len(sample.weights) else None
        silhouette = np.average(silhouettes(sample, compiled, labelings), axis=1, weights=copies)
        silhouette[wanted == 1] = np.nan
        places = fitted.searchsorted(wanted)
        within, elbow = np.array(inertia)[places], _elbows(fitted, np.array(inertia))[places]
        best = int(wanted[np.nan_to_num(elbow).argmax()] if inertia[0] else wanted[0])
        model = fit.result(runs[best], driver.settle(rows, runs[best].centers, keep_order=False))
    with np.errstate(divide="ignore", invalid="ignore"):
        n_copies = max(rows.total_weight, rows.n_rows)
        ratio = np.where(wanted > 1, (inertia[0] - within) / (wanted - 1) / within * (n_copies - wanted), np.nan)
    return Choice(best, model, wanted, within, elbow, silhouette, ratio, np.array(widths))
