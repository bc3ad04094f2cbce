"""Samples a metric's claims, and reports what slows it down."""

import time
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from kmeansjit import driver, options
from kmeansjit.api import kmeans
from kmeansjit.builtin.centers import Medoid
from kmeansjit.compiler.authored import term_flaws
from kmeansjit.contracts import Floats, Metric
from kmeansjit.options import Options
from kmeansjit.result import Result
from kmeansjit.starts import given_centers
from kmeansjit.testing.claims import require, skewed_groups

_SLACK = 1e-6
_TIMED_SECONDS = 0.02


@dataclass(frozen=True)
class MetricReport:
    """How fast a metric is, and what slows it down. Printing it gives advice.

    Attributes
    ----------
    pairs_per_second : float
        Of rows and centers, in ``predict``.
    scalar : bool
        Whether costs are computed one at a time, instead of in SIMD lanes.
    float64 : bool
        Whether a term widens float32 data.

    Examples
    --------
    >>> from kmeansjit.testing import MetricReport
    >>> print(MetricReport(2e8, scalar=False, float64=False))
    200.0 million (row, center) pairs a second in predict
    """

    pairs_per_second: float
    scalar: bool
    float64: bool

    def __str__(self) -> str:
        notes = [f"{self.pairs_per_second / 1e6:,.1f} million (row, center) pairs a second in predict"]
        notes += ["scalar code: whole rows, log, exp, pow and loops run one value at a time"] * self.scalar
        notes += ["float64 on float32 data halves the speed: write np.float32(0.5) for 0.5"] * self.float64
        return "\n".join(notes)


def _python_cost(metric: Metric, x: Floats, c: Floats) -> float:
    def call(function: Any, *args: Any, params: Any) -> Any:
        return function(*args, params) if metric.takes_params(function, len(args)) else function(*args)

    params = np.array(0 if metric.params is None else metric.params, float, ndmin=1)
    if metric.distance is not None:
        return float(call(metric.distance, x, c, params=params))
    params = params[-1] if params.ndim == 2 else params
    terms = [
        float(call(metric.term, *pair, params=p)) for *pair, p in zip(x, c, np.resize(params, len(x)), strict=True)
    ]
    total = sum(terms) if metric.fold == "sum" else reduce(max, terms)
    return float(call(metric.finish, total, params=params.flat[0]) if metric.finish else total)


def _check_maps(metric: Metric, X: Floats) -> None:
    encoded = metric.encoded(X)
    scale = _SLACK * np.abs(encoded).max()
    alone = np.vstack([metric.encoded(X[i : i + 1]) for i in range(min(len(X), 8))])
    require(np.abs(alone - encoded[:8]) <= scale, "encode must map each row alone, whatever rows come with it")
    require(np.abs(metric.restored(metric.decoded(encoded)) - encoded) <= scale, "decode must undo encode")


def _check_center(metric: Metric, rows: Floats, weights: Floats) -> None:
    """From any start, an update must not raise the cost."""
    cluster = options.rows_of(rows, weights, Options(1, metric))
    averages = [
        np.average(rows, axis=0, weights=weights),
        np.median(np.repeat(rows, weights.astype(int), axis=0), axis=0),
    ]
    for start in [*rows[:12], *([] if isinstance(metric.center, Medoid) else averages)]:
        before = cluster.assign(centers := given_centers([start], cluster, 1)).inertia
        after = cluster.assign(driver.update_centers(cluster, centers)).inertia
        require(
            after <= before * (1 + _SLACK),
            f"the center must lower the cost, but raised it from {before:.6g} to {after:.6g}",
        )


def _check_distance(metric: Metric, X: Floats, start: Floats) -> None:
    points = metric.decoded(metric.encoded(X[:40]))
    distances = Result.from_centers(points, metric).transform(X[:40])
    slack = _SLACK * distances.max()
    require(np.abs(distances - distances.T) <= slack, "with to_distance, distances must be symmetric")
    broken = (distances[:, None, :] - distances[:, :, None] - distances[None]).max()
    require(broken <= slack, f"to_distance must obey the triangle inequality, but breaks it by {broken:.3g}")
    pruned, plain = (
        kmeans(X, len(start), metric=metric, init=start, algorithm=name, max_iter=8) for name in ("bounded", "direct")
    )
    require(pruned.labels == plain.labels, "pruning must not change labels, so to_distance must give a true distance")


def _pairs_per_second(result: Result, X: Floats) -> float:
    while True:
        result.predict(X)
        started = time.perf_counter()
        result.predict(X)
        if (seconds := time.perf_counter() - started) > _TIMED_SECONDS or X.size > 1e7:
            return len(X) * len(result.centers) / seconds
        X = np.tile(X, (4, 1))


def _check_precomputed(metric: Metric, X: Any) -> MetricReport:
    rows = skewed_groups(d=5)
    costs = np.abs(rows[:, None] - rows).sum(axis=2) if X is None else np.asarray(X, float)
    result = kmeans(costs, min(16, 1 + len(costs) // 8), metric=metric, random_state=0)
    require(result.labels == costs[:, result.medoids].argmin(axis=1), "each row must get its cheapest medoid")
    return MetricReport(_pairs_per_second(result, costs), True, False)


def check_metric(metric: Any, X: Any = None) -> MetricReport:
    """Check a metric's claims on samples: its maps, its center rule and any triangle inequality.

    Parameters
    ----------
    metric : Metric or str
        The metric, or its name.
    X : array-like, optional
        A few hundred rows in its domain. By default, positive numbers.

    Returns
    -------
    MetricReport

    Examples
    --------
    >>> from kmeansjit.testing import check_metric
    >>> check_metric("manhattan").scalar
    False
    """
    metric = options.metric_of(metric)
    if metric.precomputed:
        return _check_precomputed(metric, X)
    X = skewed_groups(d=2 if metric.name == "haversine" else 5) if X is None else np.asarray(X, float)
    distinct = X[np.sort(np.unique(X, axis=0, return_index=True)[1])]
    start = distinct[: min(16, 1 + len(distinct) // 8)]
    _check_maps(metric := options.rows_of(X, None, Options(1, metric)).metric, X)
    result = kmeans(X, len(start), metric=metric, init=start, max_iter=1, keep_costs=True)
    if not metric.is_euclidean:
        centers, rows = metric.restored(result.centers)[result.labels[:5]], metric.encoded(X[:5])
        expected = [_python_cost(metric, *pair) for pair in zip(rows, centers, strict=True)]
        require(np.isclose(result.costs[:5], expected, _SLACK), "the compiled cost must be what Python computes")
    for cluster in X[:60], X[result.labels == result.sizes.argmax()]:
        _check_center(metric, cluster, np.resize([1.0, 2, 3, 4], len(cluster)))
    if metric.to_distance is not None:
        _check_distance(metric, X, start)
    flaws = (metric.distance is not None, False)
    if metric.term is not None:
        flaws = term_flaws(metric.term, 2 + metric.takes_params(metric.term, 2))
    return MetricReport(_pairs_per_second(result, X), *flaws)
