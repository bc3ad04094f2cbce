"""Built-in metrics against the oracle."""

import naive
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import kl_div
from sklearn.metrics.pairwise import haversine_distances

from kmeansjit import Metric, kmeans, metrics
from kmeansjit.builtin.metrics import METRICS
from kmeansjit.testing import check_metric

X = blobs(501, 7, 9, spread=2)
WEIGHTS = np.arange(501) % 4


def test_manhattan_is_k_medians():
    result = kmeans(X, 9, metric="manhattan", init=X[:9], sample_weight=WEIGHTS, max_iter=3)
    assert_allclose(result.centers, naive.lloyd(X, X[:9], 3, WEIGHTS, naive.manhattan, naive.median))
    assert_allclose(result.transform(X), naive.manhattan(X, result.centers))


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_cosine_is_spherical_k_means(container):
    rows = container(X * np.logspace(-30, 30, len(X))[:, None])
    result = kmeans(rows, 9, metric="cosine", init=X[:9], sample_weight=WEIGHTS, max_iter=3)
    assert_allclose(result.centers, naive.lloyd(X, naive.unit(X[:9]), 3, WEIGHTS, naive.cosine, naive.direction))
    costs = 1 - naive.unit(X) @ result.centers.T
    assert_allclose(result.transform(rows), costs, atol=1e-12)
    assert_array_equal(result.predict(rows), costs.argmin(axis=1))
    assert result.inertia == pytest.approx(costs.min(axis=1) @ WEIGHTS)
    assert result.score(rows, WEIGHTS) == pytest.approx(-result.inertia)


@pytest.mark.parametrize("init", ["auto", "uniform", "k-means||"])
def test_cosine_centers_have_length_one(init):
    centers = kmeans(X, 30, metric="cosine", init=init, max_iter=1, random_state=0).centers
    assert_allclose(np.linalg.norm(centers, axis=1), 1)


def test_a_dense_row_without_direction_is_refused():
    with pytest.raises(ValueError, match="row 1 of X has no direction"):
        kmeans([[1.0, 0], [0, 0]], 1, metric="cosine")


def test_an_empty_document_costs_one_and_moves_no_center():
    result = kmeans(scipy.sparse.csr_array([[3.0, 0], [0, 0]]), 1, metric="cosine")
    assert (result.centers.tolist(), result.inertia) == ([[1, 0]], 1)


def test_opposite_rows_keep_a_direction():
    result = kmeans([[1.0, 0], [-1, 0]], 1, metric="cosine")
    assert (abs(result.centers).tolist(), result.inertia) == ([[1, 0]], 2)


POSITIVE = np.round(np.abs(X)) + 1
PLACES = np.random.default_rng(0).uniform([-90, -180], [90, 180], (300, 2))


@pytest.mark.parametrize(
    ("metric", "data", "expected"),
    [
        ("standardized", X, lambda C: cdist(X, C, "seuclidean", V=X.var(axis=0))),
        ("mahalanobis", X, lambda C: cdist(X, C, "mahalanobis", VI=np.linalg.inv(np.cov(X.T, bias=True)))),
        (
            metrics.mahalanobis(np.cov(X[:50].T)),
            X,
            lambda C: cdist(X, C, "mahalanobis", VI=np.linalg.inv(np.cov(X[:50].T))),
        ),
        ("correlation", X, lambda C: cdist(X, C, "correlation")),
        ("geometric", X, lambda C: cdist(X, C)),
        (metrics.minkowski(1.5), X, lambda C: cdist(X, C, "minkowski", p=1.5)),
        ("hamming", POSITIVE, lambda C: cdist(POSITIVE, C, "hamming")),
        ("kl", POSITIVE, lambda C: kl_div(POSITIVE[:, None], C).sum(axis=2)),
        ("haversine", PLACES, lambda C: 6371.0088 * haversine_distances(np.radians(PLACES), np.radians(C))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_distances_are_scipys_and_labels_are_nearest(metric, data, expected):
    result = kmeans(data, 7, metric=metric, random_state=0)
    distances = expected(result.centers)
    assert_allclose(result.transform(data), distances, atol=1e-9)
    assert_allclose(distances[np.arange(len(data)), result.labels], distances.min(axis=1), atol=1e-9)
    assert_array_equal(result.predict(data), result.labels)
    assert result.score(data) == pytest.approx(-result.inertia)


@pytest.mark.parametrize("name", METRICS)
def test_every_built_in_passes_the_checks(name):
    assert check_metric(name).pairs_per_second > 0


@pytest.mark.parametrize(
    ("metric", "cost"),
    [
        ("geometric", lambda gaps: np.linalg.norm(gaps, axis=1)),
        *[(metrics.minkowski(p), lambda gaps, p=p: (np.abs(gaps) ** p).sum(axis=1)) for p in (1, 1.2, 7)],
    ],
)
def test_iterative_centers_reach_the_least_cost(metric, cost):
    data = np.exp(X[:, :2] / 4)
    result = kmeans(data, 1, metric=metric, sample_weight=WEIGHTS)
    best = minimize(lambda c: np.log(cost(data - c) @ WEIGHTS), result.centers[0], method="Nelder-Mead", tol=1e-12)
    assert result.inertia == pytest.approx(np.exp(best.fun), rel=1e-7)


def test_modes_are_weighted_and_ties_go_to_the_smaller_value():
    result = kmeans([[1, 9], [2, 5], [2, 5]], 1, metric="hamming", sample_weight=[2, 1, 1])
    assert (result.centers.tolist(), result.inertia) == ([[1, 5]], 2)


@pytest.mark.parametrize("n", [200, 3000])
def test_a_medoid_is_the_best_member(n):
    data = blobs(n, 3, 2, spread=3)
    result = kmeans(data, 1, metric=Metric(term=lambda x, c: abs(x - c), center="medoid"), random_state=0)
    assert_array_equal(result.centers[0], data[cdist(data, data, "cityblock").sum(axis=1).argmin()])


def test_haversine_centers_cross_the_date_line_and_the_pole():
    places = [[10, 179], [10, -177], [-10, 179], [-10, 183], [89, 0], [89, 180]]
    result = kmeans(places, 2, metric="haversine", random_state=0)
    assert_allclose([*result.centers[0], result.centers[1, 0]], [0, -179, 90], atol=1e-9)


def test_kl_takes_counts_with_zeros():
    counts = np.vstack([np.tile([[3, 1, 0, 0], [1, 3, 0, 0]], (5, 1)), np.tile([0, 0, 2, 5], (4, 1))])
    assert kmeans(counts, 2, metric="kl", random_state=0).centers.tolist() == [[2, 2, 0, 0], [0, 0, 2, 5]]


@pytest.mark.parametrize(
    ("metric", "data", "message"),
    [
        ("haversine", [[0, 0], [91, 0]], "row 1 of X is outside.*Latitude"),
        ("haversine", [[0, 0, 0]], "2 features"),
        ("kl", [[1, 1], [1, -1]], "row 1 of X is outside.*never negative"),
        ("correlation", [[1, 2, 3], [0.1, 0.1, 0.1]], "row 1 of X has no direction"),
        ("mahalanobis", [[1, 2], [2, 4], [3, 6]], "not positive definite"),
        ("standardized", scipy.sparse.eye_array(3), "sparse X works with"),
    ],
)
def test_input_outside_a_domain_is_named(metric, data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kmeans(data, 1, metric=metric)


def test_minkowski_needs_a_convex_cost():
    with pytest.raises(ValueError, match="at least 1"):
        metrics.minkowski(0.5)


@pytest.mark.parametrize("p", [1, 1.2, 1.5, 2, 2.5, 3, 4, 7])
def test_a_minkowski_center_has_no_slope(p):
    X, weights = np.random.default_rng(0).gamma(1, 5, (301, 3)) + np.array([0, 1e4, 0]), 1 + np.arange(301) % 3
    result = kmeans(X, 1, metric=metrics.minkowski(p), sample_weight=weights, init=X[:1])
    cost = lambda center: weights @ np.abs(X - center) ** p  # noqa: E731
    assert result.inertia == pytest.approx(cost(result.centers[0]).sum(), rel=1e-12)
    for step in -1e-5, 1e-5:
        assert (cost(result.centers[0] + step) >= cost(result.centers[0]) * (1 - 1e-14)).all()
