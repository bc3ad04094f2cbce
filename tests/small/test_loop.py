"""The compiled loop, beside the driver and the oracle."""

import itertools
import pickle
import warnings

import naive
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, problems

import kmeansjit
from kmeansjit import FewDistinctRowsWarning, KMeans, Metric, Seeder, hookimpl, kmeans, metrics

X = blobs(300, 4, 7, spread=1.5)


def same(first, second):
    assert_array_equal(first.centers, second.centers)
    assert_array_equal(first.labels, second.labels)
    assert (first.inertia, first.n_iter, first.stopped_by) == (second.inertia, second.n_iter, second.stopped_by)


@pytest.mark.filterwarnings("ignore::kmeansjit.FewDistinctRowsWarning")
@given(problems(), st.sampled_from(["auto", "inertia", "max_iter"]))
def test_from_one_start_both_loops_give_the_same_labels(problem, stop):
    options = {"init": problem.start, "sample_weight": problem.weights, "max_iter": 12, "stop": stop}
    compiled, driven = (kmeans(problem.X, problem.k, algorithm=name, **options) for name in ("auto", "direct"))
    assert_array_equal(compiled.labels, driven.labels)
    assert_array_equal(compiled.sizes, driven.sizes)
    assert_allclose(compiled.centers, driven.centers, rtol=1e-6)
    assert compiled.inertia == pytest.approx(driven.inertia, rel=1e-9)


@pytest.mark.filterwarnings("ignore::kmeansjit.FewDistinctRowsWarning")
@given(problems(), st.sampled_from(["draft", "standard", "thorough"]), st.sampled_from(["auto", "random"]))
def test_a_search_keeps_the_promises(problem, effort, init):
    X, weights = problem.X, np.ones(len(problem.X)) if problem.weights is None else problem.weights
    result = kmeans(X, problem.k, sample_weight=problem.weights, effort=effort, init=init, random_state=0)
    costs = naive.squared(X.astype(float), result.centers.astype(float))
    assert_array_equal(result.predict(X), result.labels)
    assert_allclose(costs[np.arange(len(X)), result.labels], costs.min(axis=1), rtol=1e-12)
    assert result.inertia == pytest.approx(costs.min(axis=1) @ weights, rel=1e-9)
    assert_array_equal(result.weights, np.bincount(result.labels, weights, problem.k))
    assert_array_equal(result.weights, np.sort(result.weights)[::-1])
    assert np.count_nonzero(result.weights) == min(problem.k, len(np.unique(X[weights > 0], axis=0)))


def test_a_small_default_fit_makes_no_engine(engines_used):
    kmeans(X, 7, random_state=0)
    KMeans(7, metric=Metric(term=lambda x, c: abs(x - c), center="median")).fit(X)
    assert engines_used == [("compiled", len(X))] * 2


@pytest.mark.parametrize(
    "plain_python",
    [
        {"init": Seeder(lambda rows, k, rng: rows.take(np.arange(k)))},
        {"stop": lambda progress: progress.iteration == 2},
        {"refine": lambda rows, solution, rng: solution},
    ],
)
def test_plain_python_plugins_take_the_driver(plain_python, engines_used):
    result = kmeans(X, 7, **plain_python)
    assert "compiled" not in dict(engines_used)
    assert_array_equal(result.labels, naive.squared(X, result.centers).argmin(axis=1))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_a_remembered_plan_and_other_forms_of_input_give_the_same_bits(metric, capsys):
    options = {"n_clusters": 7, "metric": metric, "max_iter": 299, "random_state": 4}
    whole = np.rint(X)
    first = kmeans(whole, **options)
    for form in (
        whole,
        whole.astype(int),
        whole.astype(int),
        np.asfortranarray(whole),
        whole.tolist(),
        pd.DataFrame(whole),
    ):
        same(kmeans(form, **options), first)
    for harmless in {"verbose": 1}, {"keep_costs": True}, {"keep_centers": True}, {"algorithm": "direct"}:
        same(kmeans(whole, **options, **harmless), first)
    assert "iterations" in capsys.readouterr().err


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e141, "rescale")])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_a_remembered_plan_still_refuses_bad_input(value, message, metric):
    rows = blobs(2000, 3, 4)
    kmeans(rows, 4, metric=metric)
    rows[1201, 2] = value
    with pytest.raises(ValueError, match=f"column 2 .row 1201.*{message}|{message} in column 2 .row 1201"):
        kmeans(rows, 4, metric=metric)
    with pytest.raises(ValueError, match="too few rows"):
        kmeans(rows[:3], 4, metric=metric)
    with pytest.raises(TypeError, match="n_clusters must be an integer"):
        kmeans(rows[:100], 4.0, metric=metric)


def test_a_remembered_plan_warns_of_empty_clusters_and_yields_to_a_new_plugin():
    class Refusing:
        @hookimpl
        def kmeansjit_backend(self, request):
            raise LookupError

    for _ in range(2):
        with pytest.warns(FewDistinctRowsWarning, match="only 2 distinct rows"):
            kmeans(np.arange(10.0)[:, None] % 2 * [1, 1], 3)
    kmeansjit.register(plugin := Refusing())
    try:
        with pytest.raises(LookupError):
            kmeans(np.ones((10, 2)), 3)
    finally:
        kmeansjit.unregister(plugin)


def test_a_long_run_keeps_its_whole_history():
    result = kmeans(X[:20], 3, init=X[:3], stop="max_iter", max_iter=90, keep_centers=True)
    assert len(result.history) == result.n_iter == 90
    assert_array_equal(result.history[0].centers, X[:3])
    assert result.history[-1].inertia == result.inertia
    assert kmeans(X[:20], 3, stop="max_iter", max_iter=2100).n_iter == 2100


def test_packed_fields_survive_pickling():
    opened = pickle.loads(pickle.dumps(kmeans(X, 7, random_state=0)))
    assert_array_equal(opened.sizes, np.bincount(opened.labels))
    assert_allclose(opened.scales, X.std(axis=0))
    assert opened.inertias.sum() == pytest.approx(opened.inertia)


def test_refinement_finds_every_group():
    groups = np.array(list(itertools.product(range(5), range(6)))) * 10.0
    rows = groups.repeat(20, axis=0) + np.random.default_rng(0).normal(size=(600, 2))
    for seed in range(10):
        assert kmeans(rows, 30, init="random", random_state=seed).sizes.tolist() == [20] * 30


@given(st.integers(0, 2**32), st.integers(1, 60), st.integers(1, 7), st.booleans())
def test_one_feature_gets_the_global_optimum(seed, n, k, weighted):
    rng = np.random.default_rng(seed)
    values, weights = rng.standard_t(2, n + k).round(2), 1 + weighted * rng.integers(3, size=n + k)
    order, least = values.argsort(), np.r_[0, np.full(n + k, np.inf)]
    x, w = values[order], weights[order]
    cost = {
        (a, b): np.average((x[a:b] - np.average(x[a:b], weights=w[a:b])) ** 2, weights=w[a:b]) * w[a:b].sum()
        for a, b in itertools.combinations(range(n + k + 1), 2)
    }
    for _ in range(k):
        least = [0] + [min(least[a] + cost[a, b] for a in range(b)) for b in range(1, n + k + 1)]
    with warnings.catch_warnings(action="ignore", category=FewDistinctRowsWarning):
        found = kmeans(values[:, None], k, sample_weight=weights, effort="thorough", random_state=0)
    assert found.inertia == pytest.approx(least[-1], rel=1e-9, abs=1e-12)


def test_restarts_on_threads_give_the_same_bits_and_the_best_run(engines_used):
    rows, options = blobs(9000, 8, 30, spread=2), {"refine": None, "init": "random", "random_state": 0}
    one, two = (kmeans(rows, 30, n_init=12, n_threads=n, **options) for n in (1, 2))
    same(one, two)
    assert ("batch", 12) in engines_used
    assert one.inertia < np.median(
        [kmeans(rows, 30, n_init=1, **options | {"random_state": s}).inertia for s in range(5)]
    )
    assert_array_equal(one.predict(rows), one.labels)


def test_params_reach_a_center_function():
    for p in 1.5, 3:
        compiled, driven = (
            kmeans(X, 3, metric=metrics.minkowski(p), init=X[:3], algorithm=name) for name in ("auto", "direct")
        )
        assert_allclose(compiled.centers, driven.centers, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::kmeansjit.FewDistinctRowsWarning")
@given(problems(), st.sampled_from(["draft", "standard"]), st.sampled_from([np.int32, np.int64]))
def test_a_sparse_search_keeps_the_promises(problem, effort, index_type):
    X = np.where(np.arange(problem.X.size).reshape(problem.X.shape) % 3, problem.X, 0).astype(float)
    held, weights = scipy.sparse.csr_array(X), np.ones(len(X)) if problem.weights is None else problem.weights
    held.indices, held.indptr = held.indices.astype(index_type), held.indptr.astype(index_type)
    result = kmeans(held, problem.k, sample_weight=problem.weights, effort=effort, random_state=0)
    costs = naive.squared(X, result.centers)
    assert_array_equal(result.predict(held), result.labels)
    assert_allclose(costs[np.arange(len(X)), result.labels], costs.min(axis=1), rtol=1e-9, atol=1e-20 * (X**2).max())
    assert result.inertia == pytest.approx(costs.min(axis=1) @ weights, rel=1e-8, abs=1e-20 * (X**2).max())
    assert np.count_nonzero(result.weights) == min(problem.k, len(np.unique(X[weights > 0], axis=0)))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_small_sparse_fit_is_compiled_and_remembered(metric, engines_used):
    groups = np.arange(300) % 6
    held = scipy.sparse.csr_matrix(
        np.eye(6).repeat(5, axis=1)[groups] * (3 + np.random.default_rng(0).random((300, 30)))
    )
    first, again = (kmeans(held, 6, metric=metric, random_state=1, max_iter=298) for _ in range(2))
    same(first, again)
    assert engines_used == [("compiled", 300)] * 2
    assert len(set(zip(groups, first.labels, strict=True))) == len(set(first.labels)) == 6
    assert not len(first.scales)
    held.data[7] = np.nan
    with pytest.raises(ValueError, match=r"NaN in column 7 \(row 1\)"):
        kmeans(held, 6, metric=metric, random_state=1, max_iter=298)


@pytest.mark.parametrize("options", [{}, {"refine": None}, {"metric": "cosine"}, {"init": "random", "n_init": 2}])
@pytest.mark.parametrize(
    ("n", "d", "k", "holder"),
    [(15_000, 5, 30, np.asarray), (700, 300, 9, np.asarray), (3000, 20, 9, scipy.sparse.csr_array)],
)
def test_a_team_shares_a_middling_fit_and_changes_no_bit(n, d, k, holder, options, engines_used):
    rows = blobs(n, d, k, spread=3)
    one, two = (kmeans(holder(rows), k, n_threads=count, random_state=0, **options) for count in (1, 2))
    same(one, two)
    assert engines_used == [("compiled", n)] * 2
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True) if "metric" in options else rows
    assert_array_equal(one.labels, naive.squared(rows, one.centers).argmin(axis=1))
    assert_allclose(one.sizes, np.bincount(one.labels))
