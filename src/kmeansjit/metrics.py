"""Built-in metrics that take parameters, registered ones as objects, and their functions for other targets."""

import math
from dataclasses import replace
from functools import partial

from numpy.typing import ArrayLike

from kmeansjit.builtin.maps import fit_mixed, whitening
from kmeansjit.compiler.authored import jitted
from kmeansjit.contracts import Metric
from kmeansjit.registry import named_metric as named
from kmeansjit.registry import with_medoids

__all__ = ["jitted", "mahalanobis", "medoids", "minkowski", "mixed", "named"]


def minkowski(p: float) -> Metric:
    """Make the metric in which a row's cost is the sum of ``|x - c| ** p``.

    Parameters
    ----------
    p : float
        At least 1. It is quickest at 1, 1.5, 2, 3 and 4.

    Returns
    -------
    Metric

    Examples
    --------
    >>> from kmeansjit import Result, metrics
    >>> Result.from_centers([[0.0, 0.0]], metrics.minkowski(3)).score([[1.0, 2.0]])
    -9.0
    """
    if not 1 <= p < math.inf:
        raise ValueError(f"minkowski needs a finite p of at least 1, not {p}")
    return named("minkowski").with_params(float(p))


def mahalanobis(covariance: ArrayLike) -> Metric:
    """Make the Mahalanobis metric for a known covariance. The name ``"mahalanobis"`` estimates it from the data.

    Parameters
    ----------
    covariance : array-like of shape (d, d)
        Symmetric and positive definite.

    Returns
    -------
    Metric

    Examples
    --------
    >>> from kmeansjit import Result, metrics
    >>> Result.from_centers([[0.0, 0.0]], metrics.mahalanobis([[1, 0], [0, 100]])).transform([[0.0, 20.0]]).tolist()
    [[2.0]]
    """
    return named("mahalanobis").with_params(whitening(0.0, covariance))


def mixed(category_weight: float = 1.0) -> Metric:
    """k-prototypes (Huang, 1998), for tables with numbers beside text, categorical and Boolean columns.

    Parameters
    ----------
    category_weight : float, default 1
        What each category that differs adds to a row's summed squared z-scores.

    Returns
    -------
    Metric

    Examples
    --------
    >>> from kmeansjit import kmeans, metrics
    >>> rows = [[1.0, "red"], [2.0, "blue"], [3.0, "red"], [4.0, "blue"], [2.5, "red"]]
    >>> kmeans(rows, 2, metric=metrics.mixed(category_weight=10)).labels.tolist()
    [0, 1, 0, 1, 0]
    """
    if not 0 <= category_weight <= 1e100:
        raise ValueError(f"category_weight must be from 0 to 1e100, not {category_weight}")
    return replace(named("mixed"), fit=partial(fit_mixed, category_weight=float(category_weight)))


def medoids(metric: str | Metric) -> Metric:
    """The same costs, with rows as the centers: k-medoids.

    Parameters
    ----------
    metric : str or Metric
        A row's cost stays what it was, so that of ``"euclidean"`` is squared. ``"geometric"`` is plain distance.

    Returns
    -------
    Metric

    Examples
    --------
    >>> from kmeansjit import kmeans, metrics
    >>> kmeans([[0.0], [1.0], [5.0], [20.0]], 2, metric=metrics.medoids("manhattan")).medoids.tolist()
    [1, 3]
    """
    if not isinstance(metric, str | Metric):
        raise TypeError(f"medoids takes a metric's name or a Metric, not {metric!r}")
    return with_medoids(named(metric) if isinstance(metric, str) else metric)
