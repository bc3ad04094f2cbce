"""Each implementation of ``Coverage``, at a size that takes it, against the oracle."""

import naive
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from samples import blobs

from kmeansjit import kmeans_plusplus, options
from kmeansjit.seeding.pooled import PooledCoverage


def dummies(n, offset=0.0):
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(size)[rng.integers(size, size=n)] for size in (3, 9, 20)])
    return np.c_[X, offset + rng.integers(3, size=n), rng.normal(size=(n, 6)) * (rng.random((n, 6)) < 0.4)]


CASES = {
    "tiles": ("TileCoverage", lambda: blobs(3000, 5, 9), np.asarray, "euclidean"),
    "boxes": ("TileCoverage", lambda: blobs(140_000, 2, 40), np.asarray, "euclidean"),
    "pool": ("PooledCoverage", lambda: blobs(3001, 70, 9, spread=2), np.asarray, "euclidean"),
    "pool, cosine": ("PooledCoverage", lambda: blobs(3001, 70, 9, spread=2), np.asarray, "cosine"),
    "index": ("InvertedCoverage", lambda: dummies(7001), scipy.sparse.csr_array, "euclidean"),
    "index, cosine": ("InvertedCoverage", lambda: dummies(7001), scipy.sparse.csr_array, "cosine"),
    "index, timestamps": ("InvertedCoverage", lambda: dummies(7001, 1.7e9), scipy.sparse.csr_array, "euclidean"),
}


@pytest.fixture(params=CASES)
def covered(request):
    """A coverage with its first row added, the rows' weights, and their costs to some of them."""
    kind, make, hold, metric = CASES[request.param]
    weights = 1.0 + np.arange(len(X := make())) % 3
    coverage = options.rows_of(hold(X), weights, options.Options(1, metric)).coverage()
    assert type(coverage).__name__ == kind
    coverage.add(np.array([5]))
    X = naive.unit(X) if metric == "cosine" else X
    return coverage, weights, lambda picks: naive.squared(X, X[picks]) / (2 if metric == "cosine" else 1)


def test_greedy_steps_leave_each_rows_least_cost(covered):
    coverage, weights, costs_to = covered
    chosen, rng = [5], np.random.default_rng(0)
    for n_trials in 1, 4, 7, 33:
        chosen += coverage.add_best(n_trials, 9, rng).tolist()
    least, others = costs_to(chosen).min(axis=1), np.arange(40) * 71
    assert len(set(chosen)) == len(chosen)
    assert least[coverage.farthest()] == pytest.approx(least.max())
    gains = weights @ np.maximum(least[:, None] - costs_to(others), 0)
    rtol = 0.1 if isinstance(coverage, PooledCoverage) else 1e-7  # which estimates gains from bytes
    assert_allclose(coverage.gains(others), gains, rtol=rtol, atol=rtol * gains.mean() / 5)
    assert least[coverage.draw(2000, rng)].min() > 0


def test_more_trials_choose_rows_that_save_more(covered):
    coverage, weights, costs_to = covered
    first, rng = costs_to([5]), np.random.default_rng(0)
    gains = weights @ np.maximum(first - costs_to(np.r_[coverage.draw(30, rng), coverage.add_best(30, 1, rng)]), 0)
    assert gains[-1] >= np.quantile(gains[:-1], 0.7)


@pytest.mark.parametrize("hold", [np.asarray, scipy.sparse.csr_array])
def test_repeated_rows_are_each_chosen_once(hold):
    X = np.tile(np.unique(dummies(120, 1e6), axis=0)[:100], (90, 1))
    centers, _ = kmeans_plusplus(hold(X), 103, random_state=0)
    assert len(np.unique(centers, axis=0)) == 100
