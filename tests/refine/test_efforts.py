"""Refiners, efforts and the optimum for one feature."""

from itertools import combinations, pairwise

import naive
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import KINDS, blobs, problems

from kmeansjit import Seeder, kmeans

pytestmark = pytest.mark.filterwarnings("ignore:X has only")


def grid(side, rows_each, d=2, seed=0):
    """Groups on a square grid, and their true centers."""
    centers = np.zeros((side * side, d))
    centers[:, :2] = 9 * np.indices((side, side)).reshape(2, -1).T
    rng = np.random.default_rng(seed)
    return rng.permutation(
        np.repeat(centers, rows_each, axis=0) + rng.normal(size=(len(centers) * rows_each, d))
    ), centers


def pair_off(found, true):
    costs = naive.squared(found, true)
    return len(set(costs.argmin(axis=0))) == len(set(costs.argmin(axis=1))) == len(true)


@pytest.mark.parametrize(("side", "rows_each", "d"), [(2, 4, 2), (3, 30, 2), (12, 25, 2), (8, 700, 2), (6, 60, 40)])
@pytest.mark.parametrize("init", ["auto", "random"])
def test_the_default_finds_every_true_cluster(side, rows_each, d, init):
    X, true = grid(side, rows_each, d)
    assert all(pair_off(kmeans(X, len(true), init=init, random_state=seed).centers, true) for seed in range(5))


def test_refinement_works_for_other_metrics():
    X, true = grid(7, 40)
    assert pair_off(kmeans(X, 49, metric="manhattan", init="random", random_state=0).centers, true)
    directions = np.c_[X, np.full(len(X), 400)]
    found = kmeans(directions, 49, metric="cosine", init="random", random_state=0).centers
    assert pair_off(400 * found[:, :2] / found[:, 2:], true)


def test_groups_far_apart_are_each_refined():
    X, true = grid(4, 30)
    found = kmeans(np.vstack([X, X + 1e9]), 32, init="random", random_state=0).centers
    assert pair_off(found, np.vstack([true, true + 1e9]))


def test_a_small_input_always_reaches_its_optimum():
    X = np.random.default_rng(4).random((9, 2))
    labelings = np.indices((3,) * 9).reshape(9, -1).T[:, :, None] == np.arange(3)
    sums, sizes = np.einsum("lnk,nd->lkd", labelings, X), np.maximum(labelings.sum(axis=1), 1)
    optimum = (X**2).sum() - ((sums**2).sum(axis=2) / sizes).sum(axis=1).max()
    assert_allclose([kmeans(X, 3, random_state=seed).inertia for seed in range(100)], optimum)


@given(problem=problems(np.float64), refine=st.sampled_from(["swap", "long-swap"]))
def test_refinement_never_makes_it_worse(problem, refine):
    options = {"init": problem.start, "sample_weight": problem.weights, "random_state": 0}
    plain, refined = (kmeans(problem.X, problem.k, refine=one, **options) for one in (None, refine))
    assert refined.inertia <= plain.inertia * (1 + 1e-12)


@pytest.mark.parametrize("effort", ["draft", "standard", "thorough"])
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_every_effort_labels_every_row_exactly(effort, container):
    X = blobs(40_000, 4, 9, spread=2, dtype=np.float32)
    result = kmeans(container(X), 6, effort=effort, random_state=0)
    costs = naive.squared(X, result.centers)
    assert_array_equal(result.labels, costs.argmin(axis=1))
    assert result.inertia == pytest.approx(costs.min(axis=1).sum())


@pytest.mark.parametrize(("n", "polished"), [(5000, False), (40_000, True), (70_000, False)])
def test_a_draft_iterates_once_over_all_rows_if_that_is_cheap(n, polished):
    result = kmeans(blobs(n, 4, 9, spread=2), 6, effort="draft", random_state=0)
    assert result.converged
    assert (result.stopped_by == "effort" and result.n_iter == 1) == polished


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("columns_each", [1, 40], ids=["narrow", "wide"])
def test_sparse_fits_are_refined(metric, columns_each):
    rng, topics = np.random.default_rng(0), np.arange(1200) % 12
    X = np.zeros((1200, 12 * columns_each + 12))
    X[np.arange(1200), topics] = 5
    X[np.arange(1200), rng.integers(12, X.shape[1], size=1200)] = 1
    start = np.vstack([X[:10], X[10:12].mean(axis=0), X[topics == 0].mean(axis=0)])
    for refine, found_all in (None, False), ("swap", True):
        labels = kmeans(scipy.sparse.csr_array(X), 12, metric=metric, init=start, refine=refine, random_state=0).labels
        assert (len(set(zip(labels, topics, strict=True))) == len(set(labels)) == 12) == found_all
    labels = kmeans(scipy.sparse.csr_array(X), 12, metric=metric, init="random", random_state=0).labels
    assert len(set(zip(labels, topics, strict=True))) == 12


def test_refinement_among_more_clusters_than_a_row_is_compared_with():
    X, true = grid(24, 12)
    assert pair_off(kmeans(X, len(true), init="random", random_state=0).centers, true)


@pytest.mark.parametrize("init", ["two-level", "bisecting"])
@pytest.mark.parametrize("n_distinct", [20, 3000])
def test_seeding_from_the_top_down(init, n_distinct):
    X = np.resize(blobs(n_distinct, 5, 40), (3000, 5))
    result = kmeans(X, 60, init=init, refine=None, random_state=0)
    assert np.count_nonzero(result.sizes) == min(60, n_distinct)
    assert result.inertia <= 2 * kmeans(X, 60, random_state=0).inertia


def test_an_array_is_refined_only_on_request():
    X, true = grid(4, 30)
    assert not pair_off(kmeans(X, 16, init=X[:16]).centers, true)
    assert pair_off(kmeans(X, 16, init=X[:16], refine="swap").centers, true)


def test_without_refinement_the_seeder_sees_all_rows():
    seen = []
    seeder = Seeder(lambda rows, k, rng: seen.append(rows.n_rows) or rows.take(np.arange(k)))
    for refine in None, "auto":
        kmeans(blobs(50_000, 2, 3), 3, init=seeder, refine=refine)
    assert seen[0] == 50_000 > seen[1]


def brute_force(x, weights, k):
    order = x.argsort()
    x, weights = x[order], weights[order]

    def cost(start, stop):
        run, own = x[start:stop] - x[start], weights[start:stop]
        return own @ (run - own @ run / own.sum()) ** 2

    return min(
        sum(cost(*run) for run in pairwise([0, *cuts, len(x)])) for cuts in combinations(range(1, len(x)), k - 1)
    )


@given(seed=st.integers(0, 2**32), kind=st.sampled_from([*KINDS, "even"]), n=st.integers(1, 13), k=st.integers(1, 7))
def test_one_feature_gets_the_global_optimum(seed, kind, n, k):
    rng, k = np.random.default_rng(seed), min(k, n)
    x = (np.arange(n) if kind == "even" else KINDS[kind](rng, (n, 1))[:, 0]).astype(float)
    weights = rng.uniform(0.1, 10, n) if seed % 2 else np.ones(n)
    result = kmeans(x[:, None], k, sample_weight=weights, effort="thorough", init="uniform", random_state=seed)
    assert result.inertia == pytest.approx(brute_force(x, weights, k), rel=1e-9, abs=0)


@pytest.mark.parametrize("k", [7, 61, 400, 599])
def test_evenly_spaced_values_are_cut_evenly(k):
    sizes = np.diff(np.arange(k + 1) * 600 // k)
    result = kmeans(np.arange(600.0)[:, None], k, effort="thorough", init="random", random_state=0)
    assert result.inertia == pytest.approx(((sizes**3 - sizes) / 12).sum())
