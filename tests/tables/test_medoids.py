"""Rows as centers."""

import naive
import numpy as np
import pytest
import scipy.sparse
from memory import peak_bytes
from numpy.testing import assert_array_equal
from samples import blobs
from scipy.spatial.distance import cdist
from scipy.special import kl_div
from sklearn.metrics import silhouette_score as their_silhouette
from sklearn.model_selection import cross_val_score

from kmeansjit import KMeans, Metric, kmeans, load, metrics, silhouette_score

X = np.abs(blobs(400, 4, 6, spread=1)) + 0.1
COSTS, WEIGHTS = cdist(X, X, "cityblock"), np.arange(400) % 3


def lopsided(x, c):
    total = 0.0
    for f in range(len(x)):
        total += max(x[f] - c[f], 3 * (c[f] - x[f]))
    return total


@pytest.mark.parametrize(
    ("metric", "costs"),
    [
        ("manhattan", COSTS),
        ("euclidean", cdist(X, X, "sqeuclidean")),
        ("kl", kl_div(X[:, None], X).sum(axis=2)),
        (Metric(distance=lopsided, center="mean"), np.maximum(gaps := X[:, None] - X, -3 * gaps).sum(axis=2)),
    ],
    ids=["manhattan", "euclidean", "kl", "whole rows"],
)
@pytest.mark.parametrize("k", [1, 21])
def test_no_swap_gains_after_a_thorough_fit(metric, costs, k):
    result = kmeans(X, k, metric=metrics.medoids(metric), sample_weight=WEIGHTS, effort="thorough", random_state=0)
    assert_array_equal(result.centers, X[result.medoids])
    assert WEIGHTS[result.medoids].all()
    assert result.inertia == pytest.approx(costs[:, result.medoids].min(axis=1) @ WEIGHTS)
    assert naive.best_swap(costs[:, WEIGHTS > 0], costs[:, result.medoids], WEIGHTS) >= result.inertia * (1 - 1e-6)


def test_a_large_default_fit_holds_no_matrix_and_ignores_the_threads():
    rows, options = blobs(6000, 4, 30, spread=1).astype(np.float32), {"metric": "medoids(manhattan)", "random_state": 0}
    assert peak_bytes(lambda: kmeans(rows, 30, **options)) < len(rows) ** 2 / 10
    result = kmeans(rows, 30, **options)
    assert_array_equal(kmeans(rows, 30, n_threads=1, **options).medoids, result.medoids)
    assert result.inertia < 1.003 * kmeans(rows, 30, effort="thorough", **options).inertia
    assert result.inertia < 0.995 * kmeans(rows, 30, refine=None, **options).inertia


@pytest.mark.parametrize(
    ("metric", "rows"), [("medoids(standardized)", X), ("precomputed", COSTS)], ids=["rows", "costs"]
)
def test_medoids_are_rows_and_are_saved(metric, rows, tmp_path):
    (model := KMeans(5, metric=metric, random_state=0).fit(rows)).save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert_array_equal(loaded.centers, rows[model.medoids_])
    assert_array_equal(loaded.describe()["medoid"], model.medoids_)
    assert_array_equal(loaded.predict(rows[:70]), model.labels_[:70])
    assert_array_equal(kmeans(rows, 5, metric=metric, init=loaded).medoids, model.medoids_)
    assert kmeans(X, 5).medoids is None


def test_fixed_medoids_stay_and_trimmed_rows_attract_none():
    rows = np.vstack([X, 1000 * X[:8]])
    result = kmeans(rows, 4, metric="medoids(manhattan)", fixed=[X[7], X[7] + 0.5], trim=0.02, random_state=0)
    assert result.medoids[:2].tolist() == [7, -1]
    assert (result.labels[400:] == -1).all()
    assert kmeans(COSTS, 3, metric="precomputed", fixed=[[7]], random_state=0).medoids[0] == 7


def test_precomputed_costs_work_as_in_scikit_learn():
    model = KMeans(4, metric="precomputed", random_state=0)
    assert (cross_val_score(model, COSTS, cv=2, error_score="raise") < 0).all()
    labels = model.fit_predict(COSTS)
    expected = their_silhouette(COSTS, labels, metric="precomputed")
    assert silhouette_score(COSTS, labels, metric="precomputed") == pytest.approx(expected)
    with pytest.raises(ValueError, match="costs to all rows of the fit"):
        model.result_.predict(COSTS[:, :9])


def spoiled(value):
    costs = COSTS.copy()
    costs[3, 8] = value
    return costs


@pytest.mark.parametrize(
    ("costs", "options", "message"),
    [
        (COSTS[:50], {}, r"square matrix.*\(50, 400\)"),
        (spoiled(np.nan), {"nan_policy": "omit"}, r"NaN in column 8 \(row 3\)"),
        (spoiled(-1), {}, r"negative cost -1 in column 8 \(row 3\)"),
        (spoiled(np.inf), {}, "must be finite"),
        (COSTS, {"init": [0, 400]}, "one row's index for each center"),
        (scipy.sparse.csr_array(X), {"metric": "euclidean", "refine": "pam"}, "needs dense rows"),
    ],
)
def test_bad_costs_are_refused_by_cause(costs, options, message):
    with pytest.raises(ValueError, match=message):
        kmeans(costs, 2, **{"metric": "precomputed"} | options)
