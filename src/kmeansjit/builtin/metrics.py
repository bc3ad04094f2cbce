"""Metrics."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from kmeansjit.builtin import maps, minimizers
from kmeansjit.builtin.centers import NormalizedMean
from kmeansjit.builtin.maps import EARTH_RADIUS
from kmeansjit.compiler.elementary import QUICK_EXPONENTS
from kmeansjit.contracts import Floats, Metric

_LEAST_PROBABILITY = np.float32(1e-30)
"""A center's 0 counts as this, so that a row which has that feature still has a finite cost."""


def absolute_gap(x: float, c: float) -> float:
    return abs(x - c)


def squared_gap(x: float, c: float) -> float:
    return (x - c) * (x - c)


def powered_gap(x: float, c: float, p: float) -> float:
    return abs(x - c) ** p


powered_gap.compiled_params = QUICK_EXPONENTS  # type: ignore[attr-defined]


def mismatch(x: float, c: float) -> bool:
    return x != c


def capped_square(x: float, c: float, cap: float) -> float:
    return min((x - c) * (x - c), cap)


def divergence(x: Any, c: Any) -> Any:
    gained = x * math.log(np.float64(max(x, _LEAST_PROBABILITY)) / max(c, _LEAST_PROBABILITY))
    return max(gained + (np.float64(c) - x), 0.0)  # rounding can leave it just under 0


def unchanged(cost: float) -> float:
    return cost


def square_root(total: float) -> float:
    return math.sqrt(total)


def pth_root(cost: float, p: float) -> float:
    return np.float64(cost) ** (1 / np.float64(p))


def share(mismatches: float, n_features: float) -> float:
    return mismatches / n_features


def count_features(blocks: Iterable[tuple[Floats, Floats]]) -> int:
    return next(iter(blocks))[0].shape[1]


def great_circle(chord_squared: float) -> float:
    return 2 * EARTH_RADIUS * math.asin(min(math.sqrt(chord_squared) / (2 * EARTH_RADIUS), 1.0))


METRICS = {
    "euclidean": Metric(center="mean", takes_gaps=True, summary="Squared distance, with means: ordinary k-means."),
    "standardized": Metric(
        center="mean",
        encode=maps.to_z_scores,
        decode=maps.from_z_scores,
        fit=maps.fit_scales,
        takes_gaps=True,
        summary="Euclidean on z-scores, with centers in the original units.",
    ),
    "mahalanobis": Metric(
        center="mean",
        encode=maps.whitened,
        decode=maps.unwhitened,
        fit=maps.fit_whitening,
        summary="Euclidean after whitening by a covariance.",
    ),
    "cosine": Metric(center="normalized_mean", unit_rows=True, summary="1 - cosine similarity: spherical k-means."),
    "correlation": Metric(
        center="normalized_mean", unit_rows=True, encode=maps.centered, summary="1 - Pearson correlation."
    ),
    "haversine": Metric(
        center=NormalizedMean(EARTH_RADIUS),
        encode=maps.on_the_globe,
        decode=maps.in_degrees,
        to_distance=great_circle,
        summary="Latitude and longitude in degrees, with distances in km.",
    ),
    "manhattan": Metric(
        center="median",
        term=absolute_gap,
        to_distance=unchanged,
        takes_gaps=True,
        summary="Summed absolute gaps: k-medians.",
    ),
    "geometric": Metric(
        center="geometric_median",
        term=squared_gap,
        finish=square_root,
        to_distance=unchanged,
        summary="Unsquared Euclidean distance, which outliers pull less.",
    ),
    "minkowski": Metric(
        center=minimizers.least_power,
        term=powered_gap,
        to_distance=pth_root,
        params=2.0,
        summary="Summed gaps to the power p.",
    ),
    "hamming": Metric(
        center="mode",
        term=mismatch,
        finish=share,
        to_distance=unchanged,
        fit=count_features,
        summary="The share of features that differ: k-modes.",
    ),
    "kl": Metric(
        center="mean", term=divergence, encode=maps.non_negative, summary="Generalized Kullback-Leibler divergence."
    ),
    "mixed": Metric(
        center=minimizers.prototype,
        term=capped_square,
        to_distance=square_root,
        encode=maps.to_z_scores,
        decode=maps.from_z_scores,
        fit=maps.fit_mixed,
        takes_categories=True,
        takes_gaps=True,
        summary="Squared z-scores, plus 1 for each category that differs: k-prototypes.",
    ),
    "precomputed": Metric(center="medoid", precomputed=True, summary="X is a square matrix of costs: k-medoids."),
}
