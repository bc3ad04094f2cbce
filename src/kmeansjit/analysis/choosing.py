"""One sweep over the number of clusters."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmeansjit import driver, options
from kmeansjit.analysis.silhouette import silhouettes
from kmeansjit.analysis.valleys import Valleys
from kmeansjit.assign.assigner import label_once
from kmeansjit.assign.distances import all_distances
from kmeansjit.backends.memory import MemoryRows
from kmeansjit.builtin.compiled import quick_search
from kmeansjit.builtin.seeders import plusplus
from kmeansjit.compiler.buffers import frozen
from kmeansjit.contracts import Floats, Indices, Rows, Seeder
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.subsets import subset
from kmeansjit.data.table import Table, dense
from kmeansjit.documenting import documented
from kmeansjit.fitting import Fit, fitting
from kmeansjit.options import Options
from kmeansjit.planning import plan_of, team_cycles
from kmeansjit.result import Result

SILHOUETTE_ROWS = 10_000
_LOOKAHEAD = 3
"""A bend is judged against the steepest of this many steps after it, so that one flat step is not an elbow."""
_FLATTEST = 0.02
"""Slopes of log inertia against log k count as at least this, so that noise in them makes no bend."""
_TESTED_ROWS, _NO_INERTIA = 10_000, 1e-24
_BORDER_SCORES, _LEAST_PARTED, _BEND_WEIGHT = (-2, 3), 0.5, 1.5
"""A border scores by how far its valley passes those of chance. Groups need this mean score, to which so many times
the elbow's logarithm is added."""


@dataclass(frozen=True, eq=False, repr=False)
class Choice:
    """The recommended ``k``, its ``model``, and each score for each of ``ks``.

    Attributes
    ----------
    k : int
        The k with the most ``evidence``. With none, it is 1 if ``ks`` has that, or else the greatest elbow.
    clear : bool
        Whether that k's clusters are groups at all.
    model : Result
        The fit with ``k`` clusters.
    ks : ndarray
        Those that were compared. The arrays below have a score for each.
    evidence : ndarray
        0 where the clusters are not groups. Otherwise the elbow, raised by how far rows thin out between them.
    elbow : ndarray
        How many times more steeply the inertia falls before a k than after it, on logarithmic axes.
    inertia, silhouette, calinski_harabasz, davies_bouldin : ndarray
        NaN for a k that has no such score.

    Examples
    --------
    >>> import numpy as np
    >>> from kmeansjit import choose_k
    >>> choice = choose_k(np.random.default_rng(0).random((300, 2)), range(2, 6))
    >>> choice.clear, choice.ks.tolist()
    (False, [2, 3, 4, 5])
    """

    k: int
    model: Result
    ks: Indices
    inertia: Floats
    elbow: Floats
    silhouette: Floats
    calinski_harabasz: Floats
    davies_bouldin: Floats
    evidence: Floats | None = None
    clear: bool = True

    def __repr__(self) -> str:
        doubt = "" if self.clear else " (no groups stand out)"
        return f"<Choice: k={self.k}{doubt}, of {len(self.ks)} from {self.ks[0]} to {self.ks[-1]}>"


def _grown(centers: Floats) -> Seeder:
    """The last centers, and rows drawn in proportion to their cost, unless they are trimmed."""

    def seed(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Floats:
        if not rows.assign(centers).inertia:
            return plusplus(rows, n_clusters, rng)
        costs = rows.costs(centers)[getattr(rows, "input_rows", None)].ravel()
        chances = costs * (costs <= rows.cutoff) * rows.weigh(np.arange(rows.n_rows))
        chances = chances if chances.any() else chances + 1
        drawn = rng.choice(rows.n_rows, n_clusters - len(centers), p=chances / chances.sum())
        return np.vstack([centers, rows.take(drawn)])

    return Seeder(seed)


def _shrunk(larger: driver.Outcome) -> Seeder:
    """Without the center whose rows would lose least, about, by joining its nearest neighbor."""

    def seed(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Floats:
        centers, places = larger.centers, np.arange(len(larger.centers))
        gaps = np.array([rows.shift(centers, centers[places - by]) for by in places[1:]])
        return np.delete(centers, (gaps.min(axis=0) * larger.step.weights).argmin(), axis=0)

    return Seeder(seed)


def _sweep(fit: Fit, ks: list[int]) -> dict[int, tuple[driver.Run, driver.Outcome]]:
    """Each k starts from the one before. Where the next gains more than it did, it is tried again from that one.

    A fit that suits the compiled loop starts afresh instead, which is quicker there.
    """
    rng = np.random.default_rng(fit.seed)

    def search(k: int, init: Any) -> tuple[driver.Run, driver.Outcome]:
        plan = plan_of(given := fit.given._replace(n_clusters=k), fit.schedule, fit.rows, fit.X, small=True)
        if run := quick_search(team_cycles(given, fit.rows), fit.rows, plan._replace(finish=False), rng):
            return run, driver.Outcome(run.centers, run.centers, run.step)
        return fit._replace(given=given._replace(init=init)).search()

    fits, centers = {}, np.empty((0, 0))
    for k in ks:
        fits[k] = search(k, _grown(centers) if k <= 2 * len(centers) else "auto")
        centers = fits[k][1].centers
    for k in reversed([k for k in ks if k - 1 in fits and k + 1 in fits]):
        fewer, own, more = (fits[one][1].step.inertia for one in (k - 1, k, k + 1))
        if own - more > fewer - own:
            fits[k] = min(fits[k], search(k, _shrunk(fits[k + 1][1])), key=lambda found: found[1].step.inertia)
    return fits


def _elbows(ks: Indices, inertia: Floats) -> Floats:
    logs = np.log(np.maximum(inertia, max(inertia[0] * 1e-30, 1e-300)))
    slopes = np.maximum(-np.diff(logs) / np.diff(np.log(ks)), _FLATTEST)
    after = np.array([slopes[at : at + _LOOKAHEAD].max(initial=_FLATTEST) for at in range(len(ks))])
    return np.concatenate([[np.nan], slopes / after[1:]])


def _davies_bouldin(rows: MemoryRows, compiled: CompiledMetric, centers: Floats, labels: Indices) -> float:
    """Davies and Bouldin (1979): how wide clusters are for their distance from the most similar other."""
    table, k = rows.table, len(centers)
    if labels.min() < 0:
        table, labels = subset(table, np.flatnonzero(labels >= 0)), labels[labels >= 0]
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


def _evidence(rows: MemoryRows, found: list[Floats], elbows: Floats, exact: Any) -> Floats:
    """For each set of centers. ``exact`` marks those that leave no inertia, which are groups if rows repeat."""
    valleys = Valleys(rows.drawn_by_weight(_TESTED_ROWS, np.random.default_rng(0)), rows.compiled)
    ks, evidence = np.array([len(centers) for centers in found]), np.zeros(len(found))
    for at, bar in enumerate(valleys.bars(ks)):
        if ks[at] == 1 or exact[at]:
            evidence[at] = elbows[at] if elbows[at] > 1 and 2 * ks[at] <= rows.n_rows else 0
            continue
        depths, drops = valleys.between(found[at])
        parted = (depths - bar).clip(*_BORDER_SCORES).mean() + _BEND_WEIGHT * np.log(elbows[at])
        if depths.min() >= 0 and depths.max() > bar and parted > _LEAST_PARTED:
            evidence[at] = elbows[at] * np.exp(drops.mean())
    return evidence


@documented
def choose_k(
    X: Any,
    ks: Iterable[int] = range(1, 21),
    *,
    sample_weight: Any = None,
    metric: Any = "euclidean",
    trim: float = 0.0,
    nan_policy: str = "raise",
    silhouette_rows: int = SILHOUETTE_ROWS,
    random_state: Any = None,
    n_threads: int | None = None,
) -> Choice:
    """Fit each k and recommend one, or say that there are no groups.

    Parameters
    ----------
    {shared}
    X : array-like, DataFrame or sparse matrix
        The rows, in memory.
    ks : iterable of int
        The numbers of clusters to compare.
    silhouette_rows : int
        Silhouettes are exact for up to so many rows, and otherwise for one random sample of that many.

    Returns
    -------
    Choice

    Examples
    --------
    >>> import numpy as np
    >>> from kmeansjit import choose_k
    >>> noise = np.random.default_rng(0).normal(size=(600, 2))
    >>> groups = noise + np.repeat([[0, 0], [8, 0], [0, 8]], 200, axis=0)
    >>> choose_k(noise, random_state=0).k, choose_k(groups, random_state=0).k
    (1, 3)
    """
    wanted = np.unique([options.whole_number("each of ks", k) for k in ks])
    if not len(wanted):
        raise ValueError("ks is empty; give the numbers of clusters to compare, such as range(1, 21)")
    given = Options.of(locals() | {"n_clusters": int(wanted[-1])})
    most_rows = options.whole_number("silhouette_rows", silhouette_rows, 2)
    with fitting(X, sample_weight, given) as fit:
        if not isinstance(rows := fit.rows, MemoryRows):
            raise TypeError("choose_k needs X in memory; pass a sample of its rows")
        fit = fit._replace(seed=(rng := np.random.default_rng(fit.seed)))
        beyond = np.arange(wanted[-1] + 1, min(wanted[-1] + _LOOKAHEAD, rows.n_rows) + 1)
        fitted = np.unique([1, max(wanted[0] - 1, 1), *wanted, *beyond])
        sample, compiled = _as_copies(rows, most_rows, rng), CompiledMetric(rows.metric, rows.table)
        fits, widths = _sweep(fit, fitted.tolist()), []
        inertia, found = [outcome.step.inertia for _, outcome in fits.values()], [fits[k][1].centers for k in wanted]
        for centers in found:
            rows.assign(centers)
            widths.append(_davies_bouldin(rows, compiled, centers, rows.labels(centers)[rows.input_rows].ravel()))
        places = fitted.searchsorted(wanted)
        within, elbow = np.array(inertia)[places], _elbows(fitted, np.array(inertia))[places]
        evidence = _evidence(rows, found, elbow, within <= _NO_INERTIA * inertia[0])
        clear, ungrouped = bool(evidence.any()), 0 if wanted[0] == 1 or not inertia[0] else elbow.argmax()
        best = int(wanted[evidence.argmax() if clear else ungrouped])
        model = fit.result(fits[best][0], outcome := driver.settle(rows, fits[best][0].centers, keep_order=False))
        if trim:
            prepared = compiled.centers(outcome.centers)
            costs = compiled.costs(sample, prepared, label_once(sample, compiled, prepared)) * compiled.cost_scale
            sample = subset(sample, np.flatnonzero(costs <= max(rows.cutoff, costs.min())))
        labelings = [label_once(sample, compiled, compiled.centers(centers)) for centers in found]
        copies = sample.weights if len(sample.weights) else None
        silhouette = np.average(silhouettes(sample, compiled, labelings), axis=1, weights=copies)
        silhouette[wanted == 1] = np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        n_copies = max(rows.total_weight, rows.n_rows) * (1 - trim)
        ratio = np.where(wanted > 1, (inertia[0] - within) / (wanted - 1) / within * (n_copies - wanted), np.nan)
    return Choice(best, model, wanted, within, elbow, silhouette, ratio, np.array(widths), evidence, clear)
