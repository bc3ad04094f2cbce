"""What holds for every fit."""

import os
import subprocess
import sys

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from memory import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, problems

from kmeansjit import FewDistinctRowsWarning, kmeans
from kmeansjit.compiler import team, threads

pytestmark = pytest.mark.filterwarnings("ignore:X has only")
seeders = st.sampled_from(["auto", "k-means++", "k-means||", "random", "uniform", "farthest"])


@given(problem=problems(), init=seeders, max_iter=st.sampled_from([1, 300]))
def test_a_result_is_exact_full_and_ordered(problem, init, max_iter):
    X, weights = problem.X, np.ones(len(problem.X)) if problem.weights is None else problem.weights
    before = X.copy()
    result = kmeans(X, problem.k, init=init, sample_weight=problem.weights, max_iter=max_iter, random_state=0)
    costs = naive.squared(X, result.centers)
    assert_array_equal(result.labels, costs.argmin(axis=1))
    assert_array_equal(result.predict(X), result.labels)
    assert result.inertia == pytest.approx(costs.min(axis=1) @ weights, rel=1e-9, abs=0)
    assert_array_equal(result.weights, np.bincount(result.labels, weights, problem.k))
    assert np.count_nonzero(result.weights) == min(problem.k, len(np.unique(X[weights > 0], axis=0)))
    assert result.centers.dtype == X.dtype
    assert_array_equal(X, before)


@given(problem=problems(np.float64, kinds=("noise", "blobs", "heavy tails")), seed=st.integers(0, 99))
def test_converged_centers_are_the_means_of_their_rows_heaviest_first(problem, seed):
    weights = np.ones(len(problem.X)) if problem.weights is None else problem.weights
    result = kmeans(problem.X, problem.k, sample_weight=problem.weights, tol=0, random_state=seed)
    assert result.converged
    assert (np.diff(result.weights) <= 0).all()
    for j in np.flatnonzero(result.weights):
        rows = result.labels == j
        scale = np.abs(problem.X[rows]).max()
        assert_allclose(result.centers[j], naive.mean(problem.X[rows], weights[rows]), rtol=0, atol=1e-10 * scale)


@given(problem=problems(np.float64, kinds=("noise", "blobs")), metric=st.sampled_from(["euclidean", "manhattan"]))
def test_an_integer_weight_equals_that_many_copies(problem, metric):
    X, weights = problem.X, np.arange(1, len(problem.X) + 1) % 3
    start = np.unique(X[weights > 0][: problem.k], axis=0)
    options = {"init": start, "metric": metric, "max_iter": 5}
    weighted = kmeans(X, len(start), sample_weight=weights, **options)
    copied = kmeans(np.repeat(X, weights, axis=0), len(start), **options)
    assert_allclose(weighted.centers, copied.centers, atol=1e-9)
    assert weighted.inertia == pytest.approx(copied.inertia)


@given(problem=problems(np.float64, kinds=("noise", "blobs")), init=seeders)
def test_a_row_of_weight_zero_is_absent(problem, init):
    X, k = problem.X, problem.k
    padded, weights = np.vstack([np.full((3, X.shape[1]), 1e9), X]), np.r_[np.zeros(3), np.ones(len(X))]
    with_them = kmeans(padded, k, sample_weight=weights, init=init, random_state=1)
    without = kmeans(X, k, sample_weight=weights[3:], init=init, random_state=1)
    assert_allclose(with_them.centers, without.centers, atol=1e-9)
    assert_array_equal(with_them.labels[3:], without.labels)


def test_too_few_distinct_rows_are_reported():
    with pytest.warns(FewDistinctRowsWarning, match="only 3 distinct rows"):
        result = kmeans(np.repeat([[1.0], [5], [9]], 4, axis=0), 5)
    assert result.inertia == 0
    assert_array_equal(result.sizes, [4, 4, 4, 0, 0])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "standardized", "haversine", "geometric"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_more_clusters_than_distinct_rows_ends_at_once(metric, dtype):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 80, (6, 2 if metric == "haversine" else 5)).astype(dtype)[rng.integers(6, size=2000)]
    result = kmeans(X, 9, metric=metric, random_state=0)
    assert result.converged
    assert result.n_iter < 10
    assert np.count_nonzero(result.sizes) == 6


SAME_BITS = """
import hashlib, numpy as np, scipy.sparse, kmeansjit
rng = np.random.default_rng(0)
inputs = [rng.normal(size=shape).astype("f4") for shape in [(60_000, 2), (30_000, 20), (6_000, 100)]]
for X in [*inputs, scipy.sparse.random_array((4000, 500), density=0.05, rng=rng, format="csr")]:
    weights = rng.random(X.shape[0])
    fits = [kmeansjit.kmeans(X, 40, sample_weight=weights, random_state=3, n_threads=n) for n in (1, 2, 5, 16)]
    assert len({(fit.centers.tobytes(), fit.labels.tobytes(), fit.inertia) for fit in fits}) == 1, X.shape
"""


def test_the_same_seed_gives_the_same_bits_at_any_thread_count():
    environment = os.environ | {"NUMBA_NUM_THREADS": "16", "OMP_WAIT_POLICY": "passive"}
    done = subprocess.run([sys.executable, "-c", SAME_BITS], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def check_memory(X, k, **options):
    (n, d), peak = X.shape, peak_bytes(lambda: kmeans(X, k, max_iter=3, random_state=0, **options))
    outputs, for_centers = 4 * n, 512 * k * (d + 16) + (n > 256 * k) * 256 * k * (8 * d + 64)  # a sample too
    assert peak <= 2 * X.nbytes + 64 * n + outputs + for_centers


@pytest.mark.parametrize(("n", "d", "k"), [(200_000, 2, 500), (40_000, 24, 1000), (20_000, 100, 1000)])
def test_working_memory_is_bounded_by_the_input(n, d, k):
    check_memory(blobs(n, d, 50, spread=2, dtype=np.float32), k)


def test_so_is_that_of_deduplicating():
    check_memory(np.random.default_rng(0).integers(36, size=(400_000, 3)).astype(np.float32), 30)


@pytest.mark.parametrize(
    ("n", "d", "k", "metric"),
    [
        (100_000, 3, 30, "euclidean"),
        (9000, 200, 40, "cosine"),
        (20_000, 16, 26, "euclidean"),
        (9000, 8, 3, "manhattan"),
    ],
)
def test_so_is_that_on_many_threads(n, d, k, metric, monkeypatch):
    """They get their scratch memory, but with the team busy, one does the work."""
    monkeypatch.setattr(threads, "POOL_SIZE", 64)
    with team._lock:
        check_memory(blobs(n, d, 50, spread=2, dtype=np.float32), k, metric=metric, n_threads=64)


@pytest.mark.parametrize("weighted", [False, True])
def test_so_is_that_of_the_optimum_for_one_feature(weighted):
    rng = np.random.default_rng(0)
    weights = rng.random(2_000_000) if weighted else None
    check_memory(rng.random((2_000_000, 1), np.float32), 8, effort="thorough", sample_weight=weights)


@pytest.mark.parametrize(("n", "k", "repeating"), [(400_000, 20, 0), (400_000, 20, 0.8), (6000, 1000, 0)])
def test_so_is_that_of_size_limits(n, k, repeating):
    X = np.random.default_rng(0).random((n, 2), np.float32)
    X[: int(repeating * n)] = 0.5
    check_memory(X, k, size_max=n // k + 1)
