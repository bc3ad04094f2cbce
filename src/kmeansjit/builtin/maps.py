"""Maps into and out of the spaces in which some metrics are Euclidean."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kmeansjit.compiler import Array, kernel, simd
from kmeansjit.contracts import Floats
from kmeansjit.data.table import CHUNK, load_chunk

EARTH_RADIUS = 6371.0088
"""The mean radius, in km."""
_DEPENDENT = 1e-12
"""A feature is taken to follow from the others if they leave this share of its variance."""
type Blocks = Iterable[tuple[Floats, Floats]]


def _moments(blocks: Blocks, products: str) -> tuple[Floats, Floats]:
    """The weighted mean and (co)variance, with blocks merged as by Chan, Golub and LeVeque (1979)."""
    total, mean, scatter = np.zeros(1), np.zeros(1), np.zeros(1)
    for rows, weights in blocks:
        weights, first = weights[:, None], rows[0]
        if (missing := np.isnan(rows)).any():  # then each feature has its own weights
            first = np.nan_to_num(np.fmin.reduce(rows))
            weights, rows = weights * ~missing, np.where(missing, first, rows)
        weight = weights.sum(axis=0)
        own = first + np.einsum("ij,ij->j", weights, rows - first) / np.where(weight > 0, weight, 1)
        gaps, share = (rows - own) * np.sqrt(weights), weight / np.where(weight > 0, total + weight, 1)
        step = (own - mean)[None] * np.sqrt(total * share)
        scatter = scatter + np.einsum(products, gaps, gaps, optimize=True) + np.einsum(products, step, step)
        total, mean = total + weight, mean + (own - mean) * share
    return mean, scatter / total


def _check_width(rows: Floats, d: int) -> None:
    if rows.shape[1] != d:
        raise ValueError(f"X has {rows.shape[1]} features, but the metric is for {d}")


def fit_scales(blocks: Blocks) -> Floats:
    """(2, d): means and standard deviations. A constant feature is left unscaled."""
    mean, variance = _moments(blocks, "ij,ij->j")
    return np.array([mean, np.sqrt(np.where(variance > 0, variance, 1))])


def fit_mixed(blocks: Blocks, categorical: NDArray[np.bool], category_weight: float = 1.0) -> Floats:
    """(3, d): ``fit_scales`` for numbers, and then the most that each feature can cost.

    Codes are spread by a power of 2, far enough that any two that differ cost that much.
    """
    spread = 2.0 ** np.ceil(np.log2(max(category_weight, 1)) / 2)
    scales = np.where(categorical, [[0.0], [1 / spread]], fit_scales(blocks))
    return np.vstack([scales, np.where(categorical, category_weight, np.inf)])


def to_z_scores(rows: Floats, params: Floats) -> Floats:
    """Any numbers."""
    _check_width(rows, params.shape[1])
    scores = rows - params[0]
    scores /= params[1]
    return scores


def from_z_scores(centers: Floats, params: Floats) -> Floats:
    return centers * params[1] + params[0]


def whitening(mean: ArrayLike, covariance: ArrayLike) -> Floats:
    """(1 + d, d): an origin, and the triangular matrix that makes this covariance the identity."""
    matrix = np.asarray(covariance, float)
    if matrix.ndim != 2 or matrix.shape != matrix.T.shape or not np.allclose(matrix, matrix.T, atol=0):
        raise ValueError(f"a covariance must be a symmetric matrix, but this one of shape {matrix.shape} is not")
    singular = "the covariance is not positive definite; drop features that are constant or follow from others"
    try:
        lower = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ValueError(singular) from None
    if not (lower.diagonal() ** 2 > _DEPENDENT * matrix.diagonal()).all():
        raise ValueError(singular)
    return np.vstack([np.broadcast_to(mean, len(matrix)), np.triu(np.linalg.inv(lower.T))])


def fit_whitening(blocks: Blocks) -> Floats:
    return whitening(*_moments(blocks, "ij,ik->jk"))


def whitened(rows: Floats, params: Floats) -> Floats:
    """Any numbers."""
    _check_width(rows, params.shape[1])
    gaps, upper = np.subtract(rows, params[0], order="C"), np.array(params[1:], float)
    multiply_triangle.each(len(rows), 10 + rows.shape[1] ** 2 / 8, gaps, upper, out := np.empty(rows.shape))
    return out


def unwhitened(centers: Floats, params: Floats) -> Floats:
    return np.linalg.solve(params[1:].T, centers.T).T + params[0]


def centered(rows: Floats) -> Floats:
    """Any numbers that are not all equal."""
    gaps = np.subtract(rows, rows[:, :1], dtype=float)  # exactly 0 for a constant row
    gaps -= gaps.mean(axis=1, keepdims=True)
    return gaps


def on_the_globe(rows: Floats) -> Floats:
    """Latitude from -90 to 90 and then longitude from -360 to 360, in degrees."""
    if rows.shape[1] != 2:
        raise ValueError(f"haversine takes 2 features, latitude and longitude, not {rows.shape[1]}")
    latitude, longitude = rows.T.astype(float)
    radius: Any = np.where((np.abs(latitude) <= 90) & (np.abs(longitude) <= 360), EARTH_RADIUS, np.nan)
    ring = radius * np.sin(np.radians(90 - np.abs(latitude)))  # exactly 0 at the poles
    turn = np.radians(
        np.where(longitude > 180, longitude - 360, np.where(longitude <= -180, longitude + 360, longitude))
    )
    return np.column_stack([ring * np.cos(turn), ring * np.sin(turn), radius * np.sin(np.radians(latitude))])


def in_degrees(centers: Floats) -> Floats:
    x, y, z = centers.T
    return np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))


def non_negative(rows: Floats) -> Floats:
    """Counts or probabilities, which are never negative."""
    rows[rows < 0] = np.nan
    return rows


@kernel
def multiply_triangle(i: int, worker: int, rows: Array, upper: Array, out: Array) -> None:
    """``out = rows @ upper``, for an upper triangular matrix."""
    d = rows.shape[1]
    for start in range(0, d, CHUNK):
        total = simd.full(CHUNK, 0.0)
        for f in range(min(start + CHUNK, d)):
            total = simd.fma(load_chunk(upper, f * d + start, d - start), rows[i, f], total)
        simd.store_first(out, i * d + start, d - start, total)
