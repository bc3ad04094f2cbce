"""Inputs on which k-means programs are known to lose digits, labels or clusters."""

import naive
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from samples import column

from kmeansjit import kmeans
from kmeansjit.compiler import team, threads


def sorted_centers(result):
    return np.sort(result.centers.ravel())


@pytest.mark.parametrize("offset", [0, 3e4, 4e6])
def test_float32_groups_stay_apart_at_any_offset(offset):
    pairs = column(0, 1, 6, 7, dtype=np.float32)
    result = kmeans(np.vstack([pairs - offset - 20, pairs + offset]), 4, random_state=0)
    assert result.inertia == 2


def test_many_small_costs_survive_beside_a_large_one():
    X = np.vstack([column(8192, -8192), np.tile(column(0.5, -0.5), (3000, 1))]).astype(np.float32)
    assert kmeans(X, 1).inertia == 2 * 8192**2 + 1500


def test_the_mean_of_equal_float32_rows_is_that_row():
    X = np.repeat(column(-777.7, 333.3, dtype=np.float32), 150_000, axis=0)
    assert_array_equal(kmeans(X, 2, init=column(-700, 300)).centers, X[[0, -1]])


def test_a_sum_is_rebuilt_after_a_huge_row_leaves():
    result = kmeans(column(0.3, 0.4, 2e18, 2.6e18), 2, init=column(0, 5e18), tol=0)
    assert_allclose(result.centers.ravel(), [0.35, 2.3e18], rtol=1e-14)


@pytest.mark.parametrize("scale", [1e-40, 1e-22, 1e19, 1e37])
def test_float32_squares_may_leave_their_range(scale):
    result = kmeans((column(2, 4, 16, 18) * scale).astype(np.float32), 2, random_state=0)
    assert_allclose(sorted_centers(result), [3 * scale, 17 * scale], rtol=1e-4)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_empty_clusters_are_refilled_before_labels_are_given(container):
    result = kmeans(container(column(1, 2, 3, 4)), 4, init=column(1, 50, 60, -70), max_iter=1)
    assert result.inertia == ((column(1, 2, 3, 4) - result.centers[result.labels]) ** 2).sum()
    assert sorted(result.labels) == [0, 1, 2, 3]


def test_a_run_cut_short_reports_the_inertia_of_its_last_centers():
    result = kmeans(column(0, 2, 4, 12), 2, init=column(0, 2), max_iter=1)
    assert_array_equal(result.centers, column(0, 6))
    assert (result.labels.tolist(), result.inertia, result.converged) == ([0, 0, 1, 1], 44, False)


def test_a_far_row_does_not_end_the_fit_early():
    X = np.random.default_rng(3).random((300, 2))
    alone = kmeans(X, 6, init=X[:6])
    beside = kmeans(np.vstack([X, [1e6, 0]]), 7, init=np.vstack([X[:6], [1e6, 0]]))
    assert beside.n_iter == alone.n_iter > 3
    assert beside.inertia == pytest.approx(alone.inertia)


def test_ties_go_to_the_lower_index():
    result = kmeans(column(0, 2), 2, init=column(2, 0))
    assert_array_equal(result.predict(column(1)), [0])


def test_predict_keeps_the_digits_of_a_wider_dtype():
    result = kmeans(column(0, 2, dtype=np.float32), 2, init=column(0, 2))
    assert_array_equal(result.predict(column(1 - 1e-12, 1 + 1e-12)), [0, 1])


@pytest.mark.parametrize("scale", [1e-155, 1e135])
def test_a_whole_fit_at_the_ends_of_float64(scale):
    X = (np.repeat(np.arange(12), 20) * 10 + np.tile([0, 1], 120))[:, None] * scale
    assert_allclose(sorted_centers(kmeans(X, 12, random_state=0)), (np.arange(12) * 10 + 0.5) * scale)


@pytest.mark.parametrize("kind", ["even", "repeated", "sorted", "periodic", "few heavy rows"])
def test_medians_of_large_clusters_are_the_oracles(kind):
    rng, n = np.random.default_rng(0), 6400
    X, weights = rng.normal(size=(n, 4)), np.ones(n, int)
    X = {
        "repeated": X.round(),
        "sorted": np.sort(X, axis=0),
        "periodic": X + 9 * (np.arange(n)[:, None] % 40 == 0),
    }.get(kind, X)
    if kind == "few heavy rows":
        weights[X[:, 0].argsort()[:3]] = n // 2
    result = kmeans(X, 1, init=X[:1], metric="manhattan", sample_weight=weights, algorithm="direct")
    assert_array_equal(result.centers[0], naive.median(X, weights))


@pytest.mark.parametrize(("n", "d", "k"), [(70_001, 2, 300), (9001, 60, 70), (9001, 200, 5)])
def test_shares_of_the_clusters_sum_as_one_share_does(n, d, k, monkeypatch):
    X = np.random.default_rng(0).normal(size=(n, d))
    options = {"init": X[:k], "max_iter": 25, "tol": 0, "algorithm": "dense"}
    monkeypatch.setattr(threads, "POOL_SIZE", 64)
    with team._lock:  # one thread does the work of all
        alone, shared = (kmeans(X, k, n_threads=count, **options) for count in (1, 64))
    assert_array_equal(shared.centers, alone.centers)
    assert shared.history == alone.history
