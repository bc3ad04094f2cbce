"""Centers that never move."""

import pickle

import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from samples import blobs
from sklearn.base import clone

from kmeansjit import FewDistinctRowsWarning, KMeans, kmeans, kmeans_many

TRUE = 20.0 * np.indices((4, 3)).reshape(2, -1).T


def around_true(n):
    return TRUE[np.arange(n) % 12] + np.random.default_rng(0).normal(size=(n, 2))


@pytest.mark.parametrize("n", [600, 60_000])
@pytest.mark.parametrize(
    "options", [{}, {"refine": None}, {"effort": "draft"}, {"init": "random"}, {"init": "farthest", "refine": None}]
)
def test_free_centers_go_where_no_fixed_one_is(n, options):
    fixed = TRUE[[7, 2, 3, 9, 0]] + 0.5
    for seed in range(3):
        result = kmeans(around_true(n), 12, fixed=fixed, random_state=seed, **options)
        assert_array_equal(result.centers[:5], fixed)
        assert naive.squared(TRUE, result.centers).min(axis=1).max() < 1
        assert (np.diff(result.weights[5:]) <= 0).all()


@pytest.mark.filterwarnings("error")
def test_a_fixed_center_may_end_empty():
    result = kmeans(around_true(600), 14, fixed=[[1e4, 0], [1e4, 0]], random_state=0)
    assert_array_equal(result.sizes, [0, 0, *[50] * 12])


def test_all_may_be_fixed_and_outnumber_the_rows():
    result = kmeans(TRUE[:3] + 1, 12, fixed=TRUE)
    assert_array_equal(result.centers, TRUE)
    assert result.inertia == 6


def test_free_clusters_that_stay_empty_are_reported():
    with pytest.warns(FewDistinctRowsWarning, match="2 clusters are empty"):
        kmeans(np.repeat(TRUE[:3], 3, axis=0), 6, fixed=TRUE[[0, 11]])


def test_init_has_the_free_centers_or_all():
    X, start = around_true(600), TRUE + 1
    free, every = (kmeans(X, 12, fixed=TRUE[:4], init=init) for init in (start[4:], start))
    assert_array_equal(free.centers, every.centers)
    assert_array_equal(free.labels, np.arange(600) % 12)


def test_an_index_grows():
    X = blobs(20_000, 16, 40, spread=2, dtype=np.float32)
    old = kmeans(X[:8000], 400, effort="draft", random_state=0)
    grown = kmeans(X, 900, fixed=old.centers, effort="draft", random_state=0)
    assert_array_equal(grown.centers[:400], old.centers)
    assert_array_equal(grown.labels, grown.predict(X))
    assert grown.sizes[400:].min() > 0
    assert grown.inertia < 0.92 * -old.score(X)


def test_depots_keep_their_own_capacities():
    result = kmeans(around_true(1200), 12, fixed=TRUE[:2], size_max=[40, 100, *[120] * 10], random_state=0)
    assert_array_equal(result.centers[:2], TRUE[:2])
    assert result.sizes[0] == 40


def test_a_frame_is_matched_by_name_and_float32_rounds():
    X = pd.DataFrame(around_true(600).astype(np.float32), columns=["a", "b"])
    model = KMeans(12, metric="standardized", fixed=pd.DataFrame({"b": [0.1], "a": [20.1]}), random_state=0).fit(X)
    assert_array_equal(model.cluster_centers_[0], np.float32([20.1, 0.1]))


@pytest.mark.filterwarnings("error")
def test_each_of_many_problems_keeps_them():
    many = kmeans_many(around_true(600).reshape(3, 200, 2), 4, fixed=[[0, -1e4]], random_state=0)
    assert_array_equal(many.centers[:, 0], [[0, -1e4]] * 3)


def test_a_model_pickled_without_the_parameter_can_be_fitted_again():
    del (model := KMeans(3)).fixed
    assert clone(pickle.loads(pickle.dumps(model))).fit(TRUE).fixed is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": TRUE[:4]}, "fixed has 4 centers, but n_clusters=3"),
        ({"fixed": [1.0, 2.0]}, "one row for each center"),
        ({"fixed": [[1.0, 2.0, 3.0]]}, "fixed has shape .* does not match"),
        ({"fixed": [[1.0, np.nan]]}, "fixed has NaN or infinity in row 0"),
        ({"fixed": TRUE[:1], "init": TRUE[:1]}, "init has shape"),
    ],
)
def test_bad_fixed_centers_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        kmeans(around_true(60), 3, **options)
