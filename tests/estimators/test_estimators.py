"""The scikit-learn interface."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import kmeansjit
from kmeansjit import KMeans, k_means

X = blobs(300, 4, 5)
ESTIMATORS = ["KMeans", "MiniBatchKMeans", "BisectingKMeans"]


def expected_failures(_):
    why = "copies of a row change the random draws that seeding makes"
    return {f"check_sample_weight_equivalence_on_{kind}_data": why for kind in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([getattr(kmeansjit, name)() for name in ESTIMATORS], expected_failed_checks=expected_failures)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", [*ESTIMATORS, "kmeans_plusplus"])
def test_every_scikit_learn_parameter_is_taken(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (kmeansjit, sklearn.cluster))
    assert set(theirs) <= set(ours)


def test_the_same_start_gives_scikit_learns_result():
    ours, theirs = (kind(5, init=X[:5], n_init=1, tol=0).fit(X) for kind in (KMeans, sklearn.cluster.KMeans))
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert_allclose(ours.transform(X), theirs.transform(X))
    assert (ours.n_iter_, ours.score(X)) == (theirs.n_iter_, pytest.approx(theirs.score(X)))


def test_k_means_returns_scikit_learns_tuple():
    centers, labels, inertia, n_iter = k_means(X, 5, init=X[:5], return_n_iter=True)
    assert inertia == pytest.approx(((X - centers[labels]) ** 2).sum())
    assert n_iter == KMeans(5, init=X[:5]).fit(X).n_iter_


def test_a_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    assert GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 5]}).fit(X).best_params_ == {"kmeans__n_clusters": 5}


def test_frames_keep_their_names():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = KMeans(2).set_output(transform="pandas").fit(frame)
    assert list(model.feature_names_in_) == list("abcd")
    assert list(model.transform(frame).columns) == ["kmeans0", "kmeans1"]
    with pytest.raises(ValueError, match="order"):
        model.predict(frame[list("bacd")])


def test_a_pickled_model_predicts_the_same():
    model = KMeans(5, metric="manhattan").fit(X)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.labels_)


def test_predict_follows_edited_centers():
    model = KMeans(5).fit(X)
    labels = model.predict(X)
    model.cluster_centers_[:] = model.cluster_centers_[::-1].copy()
    assert_array_equal(model.predict(X), 4 - labels)


def test_too_few_distinct_rows_warn_as_in_scikit_learn():
    with pytest.warns(ConvergenceWarning, match="distinct"):
        KMeans(3).fit(np.ones((5, 2)))
