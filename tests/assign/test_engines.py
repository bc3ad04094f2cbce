"""Every engine, forced, against the oracle. ``test_targets`` runs this file again for other CPUs."""

import naive
import numpy as np
import pytest
import scipy.sparse
from hypothesis import assume, given
from numpy.testing import assert_allclose, assert_array_equal
from samples import ENGINES, problems

from kmeansjit import kmeans, kmeans_plusplus

pytestmark = pytest.mark.filterwarnings("ignore:X has only")


def fit(problem, X=None, max_iter=4, **options):
    X = problem.X if X is None else X
    return kmeans(X, problem.k, init=problem.start, sample_weight=problem.weights, max_iter=max_iter, tol=0, **options)


def check_against(costs, result, weights, rtol=1e-9):
    assert_array_equal(result.labels, costs.argmin(axis=1))
    assert_array_equal(result.sizes, np.bincount(result.labels, minlength=costs.shape[1]))
    least = costs.min(axis=1).astype(float)
    assert result.inertia == pytest.approx(least.sum() if weights is None else least @ weights, rel=rtol, abs=0)


@pytest.mark.parametrize("engine", ENGINES)
@given(problem=problems())
def test_euclidean_labels_and_inertia_are_the_oracles(engine, problem):
    result = fit(problem, algorithm=engine)
    check_against(naive.squared(problem.X, result.centers), result, problem.weights)


@pytest.mark.parametrize("engine", ENGINES)
@given(problem=problems(np.float64, kinds=("noise", "blobs", "one huge feature")))
def test_iterations_are_lloyds(engine, problem):
    problem = problem._replace(start=np.unique(problem.start, axis=0))
    assume((expected := naive.lloyd(problem.X, problem.start, 4, problem.weights)) is not None)
    assert_allclose(fit(problem, algorithm=engine).centers, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("engine", ["direct", "bounded"])
@given(problem=problems(np.float32))
def test_manhattan_labels_and_inertia_are_the_oracles(engine, problem):
    result = fit(problem, algorithm=engine, metric="manhattan")
    check_against(naive.manhattan(problem.X, result.centers), result, problem.weights)


@given(problem=problems(np.float64, kinds=("noise", "blobs", "heavy tails")))
def test_sparse_rows_get_a_nearest_center(problem):
    X = np.where(np.random.default_rng(0).random(problem.X.shape) < 0.4, problem.X, 0)
    result = fit(problem, scipy.sparse.csr_array(X))
    costs = naive.squared(X, result.centers)
    own, scale = costs[np.arange(len(X)), result.labels], (X**2).sum(axis=1)
    assert (own <= costs.min(axis=1) * (1 + 1e-11) + 1e-25 * scale).all()
    weights = np.ones(len(X)) if problem.weights is None else problem.weights
    assert result.inertia == pytest.approx(own @ weights, rel=1e-8, abs=1e-25 * scale.sum())
    assert_array_equal(result.predict(scipy.sparse.csr_array(X)), result.labels)


@pytest.mark.parametrize("offset", [2000, 1e6, 1.7e9])
@pytest.mark.parametrize("engine", ["auto", "grouped"])
def test_sparse_dummies_beside_a_large_column(offset, engine):
    rng = np.random.default_rng(0)
    X = np.c_[np.eye(60)[rng.integers(60, size=900)], offset + rng.integers(4, size=900)]
    result = kmeans(scipy.sparse.csr_array(X), 40, algorithm=engine, random_state=0)
    costs = naive.squared(X, result.centers)
    assert_allclose(costs[np.arange(900), result.labels], costs.min(axis=1), rtol=1e-9, atol=1e-12)
    assert result.inertia == pytest.approx(costs.min(axis=1).sum(), rel=1e-9)


@pytest.mark.parametrize("merging", ["boxed", "narrow"])
def test_repeated_rows_are_deduplicated_without_a_trace(merging):
    rng = np.random.default_rng(0)
    X, weights = rng.integers(12, size=(150_000, 3)).astype(np.float32), rng.integers(1, 4, size=150_000)
    start = np.unique(X[:20], axis=0)
    merged, plain = (
        kmeans(X, len(start), init=start, sample_weight=weights, max_iter=5, algorithm=engine)
        for engine in (merging, "direct")
    )
    assert_array_equal(merged.labels, plain.labels)
    assert_array_equal(merged.sizes, plain.sizes)
    assert merged.inertia == pytest.approx(plain.inertia, rel=1e-12)


@pytest.mark.parametrize(("n", "d"), [(300, 5), (40_000, 2), (4_000, 64)])
def test_seeding_puts_one_center_in_each_far_group(n, d):
    rng = np.random.default_rng(1)
    groups = rng.integers(40, size=n)
    X = (1e3 * rng.normal(size=(40, d))[groups] + 1e-2 * rng.normal(size=(n, d))).astype(np.float32)
    centers, indices = kmeans_plusplus(X, 40, random_state=0)
    assert_array_equal(centers, X[indices])
    assert len(set(groups[indices])) == 40


@pytest.mark.parametrize("weighted", [False, True])
def test_repeated_rows_are_merged_within_parts_and_then_across_them(weighted, engines_used):
    rng = np.random.default_rng(0)
    X, weights = rng.integers(12, size=(200_000, 3)).astype(np.uint8), 1 + rng.integers(3, size=200_000) * weighted
    options = {"init": rng.random((9, 3)) * 12, "sample_weight": weights, "max_iter": 9, "tol": 0}
    merged, plain = (kmeans(X, 9, algorithm=name, **options) for name in ("boxed", "direct"))
    assert engines_used == [("boxed", 12**3), ("direct", len(X))]
    assert_array_equal(merged.labels, plain.labels)
    assert_array_equal(merged.sizes, np.bincount(plain.labels))
    assert merged.inertia == pytest.approx(plain.inertia, rel=1e-12)


@pytest.mark.parametrize("d", [63, 64, 66, 200, 1030])
def test_byte_sums_hold_where_every_product_is_as_large_as_it_can_be(d):
    rng = np.random.default_rng(d)
    signs = (
        rng.choice([-1.0, 1.0], (20, d)) * [np.ones(d), np.arange(d) % 4 < 2, np.arange(d) % 64 < 9, np.ones(d)][d % 4]
    )
    signs[0] = 1
    centers = np.vstack([signs, -signs])
    X = centers[rng.integers(40, size=500)] * rng.uniform(0.9, 1.1, (500, 1))
    result = kmeans(X, 40, init=centers, max_iter=2, algorithm="screened")
    check_against(naive.squared(X, result.centers), result, None)
