"""A fit as scikit-learn's own ``KMeans``."""

import math

import numpy as np
import sklearn.cluster

from kmeansjit.result import Result


def _obstacle(result: Result) -> str | None:
    metric = result.metric
    if not metric.is_euclidean or metric.unit_rows or metric.encode or metric.decode or metric.to_distance:
        return f"the metric {metric.name or metric!r}, since it knows only Euclidean distance"
    if result.tree is not None:
        return "a bisecting tree; KMeans.from_centers(result.centers) labels by the nearest center instead"
    if result.cutoff < math.inf or result.nan_policy != "raise":
        option = "trim" if result.cutoff < math.inf else f"nan_policy={result.nan_policy!r}"
        return f"{option}; KMeans.from_centers(result.centers) is the same model without it"
    return None


def to_sklearn(result: Result) -> sklearn.cluster.KMeans:
    """It is first fitted to one center, so that scikit-learn sets whatever private state it needs."""
    if obstacle := _obstacle(result):
        raise ValueError(f"scikit-learn's KMeans cannot express {obstacle}")
    centers = np.array(result.centers, order="C")
    model = sklearn.cluster.KMeans(1, n_init=1, max_iter=1, random_state=0).fit(centers[:1])
    model.set_params(**sklearn.cluster.KMeans(len(centers)).get_params())
    model.cluster_centers_, model.inertia_, model.n_iter_ = centers, result.inertia, result.n_iter
    model.labels_, model._n_features_out = np.array(result.__getstate__()["labels"], np.int32), len(centers)
    if result.feature_names is not None:
        model.feature_names_in_ = np.array(result.feature_names, object)
    return model
