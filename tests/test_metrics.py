"""Built-in metrics against the oracle."""

import naive
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

from kmeansjit import kmeans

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
    with pytest.raises(ValueError, match="row 1 of X is all zeros"):
        kmeans([[1.0, 0], [0, 0]], 1, metric="cosine")


def test_an_empty_document_costs_one_and_moves_no_center():
    result = kmeans(scipy.sparse.csr_array([[3.0, 0], [0, 0]]), 1, metric="cosine")
    assert (result.centers.tolist(), result.inertia) == ([[1, 0]], 1)


def test_opposite_rows_keep_a_direction():
    result = kmeans([[1.0, 0], [-1, 0]], 1, metric="cosine")
    assert (abs(result.centers).tolist(), result.inertia) == ([[1, 0]], 2)
