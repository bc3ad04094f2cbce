"""Centers that users give, for ``init`` and ``fixed``: arrays, tables and earlier fits, checked and encoded."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from kmeansjit.contracts import Floats, Rows
from kmeansjit.data.arrays import is_sparse, numbers
from kmeansjit.data.categories import coded, recoded
from kmeansjit.data.dataset import NO_DIRECTION, outside_domain
from kmeansjit.data.frames import column_labels, column_order

_UNCHANGED = 1e-6
"""A center that encoding and decoding move by less than this share has only been rounded."""


def _earlier_fit(given: Any, name: str) -> Any:
    """What has a result's ``centers``, ``feature_names``, ``categories`` and ``medoids``, or None."""
    if hasattr(type(given), "fit"):
        if not hasattr(given, "cluster_centers_"):
            raise ValueError(f"{name} is an estimator that is not fitted, as clone leaves it; pass its result_")
        names = getattr(given, "feature_names_in_", None)
        foreign = SimpleNamespace(centers=given.cluster_centers_, feature_names=names, metric=None, medoids=None)
        return getattr(given, "result_", foreign)
    return given if hasattr(type(given), "from_centers") else None


def _indices(given: Any, n: int, name: str) -> Floats:
    indices = numbers(given, name).astype(float)
    indices = indices[:, None] if indices.ndim == 1 else indices
    if indices.shape[1:] != (1,) or not ((indices >= 0) & (indices < n) & (indices == indices.round())).all():
        raise ValueError(f"with precomputed costs, {name} holds one row's index for each center, from 0 to {n - 1}")
    return indices


def _as_floats(given: Any, rows: Rows, columns: tuple[Any, ...] | None, name: str) -> Floats:
    """With the ``columns`` of X in their order, and with its codes for categories."""
    metric, named, lists = rows.metric, given, None
    if (earlier := _earlier_fit(given, name)) is not None:
        given = earlier.medoids if metric.precomputed else earlier.centers
        named, lists = SimpleNamespace(columns=earlier.feature_names), earlier.metric and earlier.metric.categories
    if metric.precomputed:
        return _indices(given, len(metric.matrix), name)  # type: ignore[attr-defined]
    order = column_order(named, columns, name)
    if metric.categories and earlier is None and (column_labels(given) or np.asarray(given).dtype.kind not in "iuf"):
        places = np.arange(len(metric.categories))[order].argsort()
        given, own = coded(given, replace(metric, categories=tuple(metric.categories[f] for f in places)), True)
        lists = own.categories
    centers = numbers(given.toarray() if is_sparse(given) else rows.on_host(given), name).astype(np.float64)
    if centers.ndim != 2:
        return centers
    centers, blank = centers[:, order], (None,) * centers.shape[1]
    if (lists or (earlier is not None and metric.categories)) and len(metric.categories or blank) == len(blank):
        before = [(lists or blank)[f] for f in np.arange(len(blank))[order]]
        return recoded(centers, before, metric.categories or blank, SimpleNamespace(columns=columns))
    return centers


def given_centers(
    init: Any, rows: Rows, n_clusters: int, columns: tuple[Any, ...] | None = None, name: str = "init"
) -> Floats:
    """Checked and encoded. A DataFrame or an earlier fit is matched with the labels of the ``columns`` of X."""
    centers = _as_floats(init, rows, columns, name)
    if centers.ndim != 2 or len(centers) != n_clusters:
        raise ValueError(f"{name} has shape {centers.shape}, not one row for each of {n_clusters} clusters")
    if not (finite := np.isfinite(centers).all(axis=1)).all():
        raise ValueError(f"{name} has NaN or infinity in row {finite.argmin()}")
    encode = rows.metric.encoded if _earlier_fit(init, name) is None else rows.metric.restored
    shape, centers = centers.shape, encode(centers).astype(np.float64, copy=False)
    if centers.shape[1] != rows.n_features:
        raise ValueError(f"{name} has shape {shape}, which does not match the features of X")
    if not (finite := np.isfinite(centers).all(axis=1)).all():
        raise outside_domain(rows.metric, int(finite.argmin()), name)
    if rows.metric.unit_rows:
        if not (peaks := np.abs(centers).max(axis=1, keepdims=True)).all():
            raise ValueError(f"row {peaks.argmin()} of {name} has no direction: {NO_DIRECTION}")
        centers /= peaks
        centers /= np.linalg.norm(centers, axis=1, keepdims=True)
    return centers


def fixed_centers(fixed: Any, n_fixed: int, rows: Rows, X: Any) -> Any:
    """As the result will have them: as given, in its dtype, unless the metric must change them, as to unit length."""
    encoded = given_centers(fixed, rows, n_fixed, columns := column_labels(X), "fixed")
    shown, own = rows.metric.decoded(encoded), _as_floats(fixed, rows, columns, "fixed")
    same = shown.shape == own.shape and np.abs(shown - own).max() <= _UNCHANGED * np.abs(own).max()
    with np.errstate(over="ignore"):
        if not np.isfinite(shown := (own if same else shown).astype(rows.dtype)).all():
            raise ValueError(f"fixed has a value too large for the {rows.dtype} centers of this X")
    return shown


def start_beside(init: Any, fixed: Floats, n_clusters: int, rows: Rows, X: Any) -> Floats:
    """The encoded ``fixed`` centers, and then those of an ``init`` that has the free ones, or all."""
    n_free, columns = n_clusters - len(fixed), column_labels(X)
    count = n_clusters if len(_as_floats(init, rows, columns, "init")) == n_clusters else n_free
    return np.vstack([fixed, given_centers(init, rows, count, columns)[count - n_free :]])
