"""Trimming, missing values and size limits."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import KINDS, blobs, column, problems

from kmeansjit import KMeans, kmeans
from kmeansjit.constraints import listed

pytestmark = pytest.mark.filterwarnings("ignore:X has only")


@pytest.mark.parametrize(
    ("metric", "costs", "center"),
    [("euclidean", naive.squared, naive.mean), ("manhattan", naive.manhattan, naive.median)],
)
@pytest.mark.parametrize(("n", "weighted"), [(400, True), (20_000, False)])
def test_the_costliest_share_is_trimmed_and_moves_no_center(metric, costs, center, n, weighted):
    X, weights = blobs(n, 3, 5, spread=2), 1 + weighted * (np.arange(n) % 5)
    result = kmeans(X, 7, metric=metric, trim=0.1, tol=0, sample_weight=weights, random_state=0, keep_costs=True)
    least, out = costs(X, result.centers).min(axis=1), result.labels < 0
    worst_first = np.argsort(-least)
    assert_array_equal(np.flatnonzero(out), np.sort(worst_first[weights[worst_first].cumsum() <= 0.1 * weights.sum()]))
    assert_allclose(result.centers, [center(X[result.labels == j], weights[result.labels == j]) for j in range(7)])
    assert result.inertia == pytest.approx(least[~out] @ weights[~out])
    assert result.sizes.sum() == n - out.sum()
    assert_allclose(result.costs, least)
    assert_array_equal(result.predict(X), result.labels)


@pytest.mark.parametrize("n", [600, 60_000])
@pytest.mark.parametrize("init", ["auto", "k-means++"])
def test_outliers_get_no_center(n, init):
    rng, true = np.random.default_rng(0), 20.0 * np.indices((3, 2)).reshape(2, -1).T
    X = true[np.arange(n) % 6] + rng.normal(size=(n, 2))
    X[: n // 25] = rng.uniform(-3000, 3000, (n // 25, 2))
    for seed in range(5):
        centers = kmeans(X, 6, trim=0.05, init=init, random_state=seed).centers
        assert naive.squared(true, centers).min(axis=1).max() < 0.5


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("seed", range(4))
def test_trimming_empties_no_cluster_when_a_few_rows_hold_the_weight(metric, seed):
    X, weights = blobs(400, 3, 4, spread=2, seed=seed), np.random.default_rng(seed).pareto(0.3, 400)
    result = kmeans(X, 15, metric=metric, sample_weight=weights, trim=0.2, random_state=seed)
    assert result.sizes.min() > 0
    assert weights[result.labels < 0].sum() <= 0.2 * weights.sum()
    assert_array_equal(result.predict(X), result.labels)


def test_equal_rows_are_trimmed_only_as_far_as_the_share():
    assert kmeans(column(*[0] * 7, 9, 9, 9), 1, trim=0.2).labels.tolist() == [0] * 8 + [-1] * 2


@pytest.mark.parametrize("metric", ["euclidean", "standardized", "cosine", "hamming"])
def test_rows_with_gaps_are_omitted(metric):
    X = np.round(blobs(300, 4, 5))
    X[::7, 1] = np.nan
    whole = ~np.isnan(X).any(axis=1)
    model = KMeans(5, metric=metric, nan_policy="omit", random_state=0).fit(X)
    expected = kmeans(X[whole], 5, metric=metric, random_state=0)
    assert_allclose(model.cluster_centers_, expected.centers)
    assert_array_equal(model.sizes_, expected.sizes)
    assert_array_equal(model.labels_ >= 0, whole)
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal(np.isfinite(model.transform(X)).all(axis=1), whole)
    assert model.score(X) == pytest.approx(-expected.inertia)


@pytest.mark.parametrize(
    ("X", "message"), [([[np.nan], [np.inf]], r"infinity.*row 1"), ([[np.nan]], "no row of X is left")]
)
def test_omitting_hides_nothing_else(X, message):
    with pytest.raises(ValueError, match=message):
        kmeans(X, 1, nan_policy="omit")


@given(
    problem=problems(np.float64, kinds=("noise", "blobs", "ties", "far from the origin"), most_rows=150),
    slack=st.tuples(st.integers(0, 4), st.integers(0, 4)),
    metric=st.sampled_from(["euclidean", "manhattan"]),
)
def test_sized_labels_are_the_cheapest_within_the_limits(problem, slack, metric):
    X, start = problem.X, problem.start[: 1 + problem.k % 13]
    weights = np.ones(len(X)) if problem.weights is None else problem.weights + 0.5
    least, most = max(len(X) // len(start) - slack[0], 0), -(-len(X) // len(start)) + slack[1]
    options = {"size_min": least, "size_max": most, "sample_weight": weights, "metric": metric, "max_iter": 3}
    result = kmeans(X, len(start), init=start, **options)
    costs = (naive.squared if metric == "euclidean" else naive.manhattan)(X, result.centers) * weights[:, None]
    assert least <= result.sizes.min() <= result.sizes.max() <= most
    assert_array_equal(result.sizes, np.bincount(result.labels, minlength=len(start)))
    assert result.inertia == pytest.approx(costs[np.arange(len(X)), result.labels].sum())
    assert result.inertia == pytest.approx(naive.cheapest_within(costs, least, most))


@pytest.mark.parametrize("k", [6, 90], ids=["every target listed", "the cheapest targets listed"])
@pytest.mark.parametrize("repeating", [0, 0.3, 0.9])
@pytest.mark.parametrize("slack", [0, 1])
def test_sized_labels_on_skewed_rows_that_repeat(k, repeating, slack):
    rng, n = np.random.default_rng(k), 360
    X = np.where(rng.random((n, 1)) < repeating, rng.integers(2, size=(n, 1)), rng.normal(size=(n, 2)) ** 3)
    weights, least, most = rng.integers(1, 2 + slack, size=n), n // k - slack, n // k + slack
    for init in X[:k], "k-means++":
        options = {"sample_weight": weights, "size_min": least, "size_max": most, "max_iter": 3, "random_state": 0}
        result = kmeans(X, k, init=init, **options)
        costs = naive.squared(X, result.centers) * weights[:, None]
        assert least <= np.bincount(result.labels, minlength=k).min() <= np.bincount(result.labels).max() <= most
        assert costs[np.arange(n), result.labels].sum() == pytest.approx(naive.cheapest_within(costs, least, most))


def test_equal_rows_that_fill_several_clusters_settle():
    X = np.where(np.arange(5000)[:, None] % 5, 0.1, np.random.default_rng(0).random((5000, 3)))
    result = kmeans(X, 10, size_max=520, tol=0, random_state=0)
    assert result.converged
    assert result.sizes.max() <= 520


@pytest.mark.parametrize("options", [{}, {"effort": "draft"}, {"refine": None, "tol": 0}, {"init": "k-means||"}])
def test_a_whole_fit_keeps_its_size_limits(options):
    X = np.round(blobs(6000, 2, 3, spread=1))
    result = kmeans(X, 8, size_min=700, size_max=760, random_state=0, **options)
    assert result.converged
    assert 700 <= result.sizes.min() <= result.sizes.max() <= 760


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size_min": 4}, "10 rows cannot make 3 clusters"),
        ({"size_max": 3}, "10 rows cannot make 3 clusters"),
        ({"size_max": [3, 3, 3]}, "10 rows cannot make 3 clusters whose size_max sums to 9"),
        ({"size_min": [9, 0, 2]}, "size_min sums to 11"),
        ({"size_min": [1, 5, 1], "size_max": 4}, "size_min=5 is above size_max=4 for cluster 1"),
        ({"size_max": [5, 5]}, "one for each of 3 clusters"),
        ({"size_max": [5, 0, 5]}, r"size_max\[1\] must be at least 1"),
        ({"size_min": 2, "trim": 0.1}, "not supported for size limits"),
        ({"trim": 1}, "below 1"),
        ({"nan_policy": "skip"}, "known ones are raise, omit"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        kmeans(blobs(10, 2, 2), 3, **options)


def test_many_rows_get_labels_that_no_exchange_improves():
    X = blobs(40_000, 2, 3, spread=1)
    result = kmeans(X, 5, init=X[:5], size_min=8000, size_max=8000, max_iter=2)
    costs = naive.squared(X, result.centers)
    chains = np.array([(costs - costs[:, [a]])[result.labels == a].min(axis=0) for a in range(5)])
    for _ in range(3):
        chains = (chains[:, :, None] + chains[None]).min(axis=1)
    assert (result.sizes == 8000).all()
    assert chains.diagonal().min() > -1e-9


@given(
    seed=st.integers(0, 2**32),
    kind=st.sampled_from(["noise", "blobs", "ties", "far from the origin", "far tight groups", "repeated"]),
    slack=st.sampled_from([(0, 0), (1, 1), (9, 0), (9, 2), (0, 3)]),
    k=st.sampled_from([9, 100, 130]),
    hopeful_rounds=st.sampled_from([0, 8]),
)
def test_labels_are_the_cheapest_within_a_limit_for_each_cluster(seed, kind, slack, k, hopeful_rounds):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 6, size=k)
    X = KINDS.get(kind, KINDS["noise"])(rng, (sizes.sum(), 6)).astype(float)
    X[rng.random(len(X)) < 0.6 * (kind == "repeated")] = 1
    least, most, weights = (sizes - slack[0]).clip(0), sizes + slack[1], rng.integers(1, 2 + seed % 3, size=len(X))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(listed, "_HOPEFUL_ROUNDS", hopeful_rounds)
        start = X[:k] + (seed % 2) * rng.normal(size=(k, 6))
        result = kmeans(X, k, init=start, sample_weight=weights, size_min=least, size_max=most, max_iter=2)
    costs = naive.squared(X, result.centers) * weights[:, None]
    assert_array_equal(result.sizes, np.bincount(result.labels, minlength=k).clip(least, most))
    assert costs[np.arange(len(X)), result.labels].sum() == pytest.approx(naive.cheapest_within(costs, least, most))


@pytest.mark.parametrize("effort", ["draft", "standard"])
def test_each_group_gets_the_limit_that_suits_it(effort):
    sizes, rng = np.array([300, 40, 900, 150]), np.random.default_rng(0)
    X = np.repeat(50 * np.eye(4), sizes, axis=0) + rng.normal(size=(sizes.sum(), 4))
    result = kmeans(X, 4, size_max=sizes + 10, effort=effort, random_state=0)
    assert_array_equal(result.labels, np.arange(4).repeat(sizes))


@pytest.mark.parametrize("effort", ["draft", "standard"])
def test_the_search_gives_a_tight_crowd_the_centers_that_its_limits_need(effort):
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(3000, 5)) * 0.01 + 30, rng.normal(size=(3000, 5))])
    aware = kmeans(X, 40, size_max=200, effort=effort, random_state=0)
    unaware = kmeans(X, 40, size_max=200, init=kmeans(X, 40, random_state=0).centers, max_iter=1)
    assert np.count_nonzero(aware.centers[:, 0] > 29) >= 15
    assert aware.history[0].inertia < unaware.history[0].inertia / 10
    assert aware.inertia < unaware.inertia


def test_a_rare_far_group_keeps_its_center_under_limits():
    X = blobs(60_000, 4, 3, spread=2)
    X[:3] += 1e4
    for seed in range(3):
        assert kmeans(X, 12, size_max=6500, random_state=seed).sizes.min() == 3


def test_thousands_of_balanced_lists_leave_no_row_a_cheaper_place(engines_used):
    X = blobs(24_000, 16, 30, spread=2, dtype=np.float32)
    result = kmeans(X, 2400, size_max=15, effort="draft", random_state=0)
    assert ("listed", len(X)) in engines_used
    assert 1 <= result.sizes.min() <= result.sizes.max() == 15
    own, has_room = np.linalg.norm(X - result.centers[result.labels], axis=1), result.sizes < 15
    assert (own[:2000] <= result.transform(X[:2000])[:, has_room].min(axis=1) * (1 + 1e-5)).all()
