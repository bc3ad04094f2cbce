"""Built-in metrics that take parameters, registered ones as objects, and their functions for other targets."""

import math

from numpy.typing import ArrayLike

from kmeansjit.builtin.maps import whitening
from kmeansjit.compiler.authored import jitted
from kmeansjit.contracts import Metric
from kmeansjit.registry import named_metric as named

__all__ = ["jitted", "mahalanobis", "minkowski", "named"]


def minkowski(p: float) -> Metric:
    """A row's cost is the sum of ``|x - c| ** p``."""
    if not 1 <= p < math.inf:
        raise ValueError(f"minkowski needs a finite p of at least 1, not {p}")
    return named("minkowski").with_params(float(p))


def mahalanobis(covariance: ArrayLike) -> Metric:
    """With a known covariance. The name ``"mahalanobis"`` estimates it from the data."""
    return named("mahalanobis").with_params(whitening(0.0, covariance))
