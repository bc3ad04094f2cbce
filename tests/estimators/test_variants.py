"""``BisectingKMeans`` and ``MiniBatchKMeans``."""

import pickle

import naive
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, column

from kmeansjit import BisectingKMeans, KMeans, MiniBatchKMeans

X = blobs(9000, 4, 8)


@pytest.mark.parametrize(
    ("metric", "costs", "center"),
    [("euclidean", naive.squared, naive.mean), ("manhattan", naive.manhattan, naive.median)],
)
def test_rows_descend_the_tree_to_true_centers(metric, costs, center):
    weights = np.arange(len(X)) % 3
    model = BisectingKMeans(11, metric=metric, random_state=0).fit(X, sample_weight=weights)
    tree = model.tree_
    assert_array_equal(tree.leaves[model.labels_], naive.descend(tree, costs(X, tree.centers)))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.labels_)
    assert_allclose(
        model.cluster_centers_, [center(X[model.labels_ == j], weights[model.labels_ == j]) for j in range(11)]
    )
    assert model.inertia_ == pytest.approx(costs(X, model.cluster_centers_)[np.arange(len(X)), model.labels_] @ weights)


@pytest.mark.parametrize(("strategy", "sizes"), [("biggest_inertia", [1, 1, 6]), ("largest_cluster", [2, 3, 3])])
def test_the_strategy_picks_the_cluster_to_halve(strategy, sizes):
    data = column(0, 0.1, 0.2, 1, 1.1, 1.2, 1000, 1010)
    model = BisectingKMeans(3, bisecting_strategy=strategy, n_init=5, random_state=0).fit(data)
    assert sorted(model.sizes_) == sizes


def test_bisecting_stops_when_nothing_can_be_halved():
    with pytest.warns(UserWarning, match="only 2 distinct"):
        model = BisectingKMeans(4).fit(np.repeat(column(1, 2), 5, axis=0))
    assert (model.inertia_, sorted(model.sizes_)) == (0, [0, 0, 5, 5])


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_mini_batches_come_close_to_the_full_fit(container):
    model = MiniBatchKMeans(8, batch_size=256, n_init=3, random_state=0).fit(container(X))
    assert_array_equal(model.labels_, naive.squared(X, model.cluster_centers_).argmin(axis=1))
    assert model.inertia_ == pytest.approx(KMeans(8, random_state=0).fit(X).inertia_, rel=0.02)
    assert model.stopped_by_ == "no_improvement"


def test_partial_fit_keeps_running_weighted_means():
    model = MiniBatchKMeans(2, init=column(0, 100), reassignment_ratio=0)
    model.partial_fit(column(1, 3, 90)).partial_fit(column(8), sample_weight=[2])
    assert_allclose(model.cluster_centers_, column(5, 90))
    assert (model.n_steps_, model.labels_.tolist(), model.inertia_) == (2, [0], 18)


@pytest.mark.parametrize("unit", [2.0**-20, 2.0**10])
def test_the_unit_of_the_weights_changes_no_stream(unit):
    def centers(weights):
        model = MiniBatchKMeans(8, random_state=0).fit(X, sample_weight=weights)
        return model.partial_fit(X[:900] + 1, sample_weight=weights[:900]).cluster_centers_

    for weights in np.ones(len(X)), 1.0 + np.arange(len(X)) % 3:
        assert_allclose(centers(weights * unit), centers(weights))


def test_empty_documents_in_a_stream_cost_one_and_move_no_center():
    model = MiniBatchKMeans(8, metric="cosine", random_state=0).partial_fit(scipy.sparse.csr_array(X))
    before = model.cluster_centers_.copy()
    model.partial_fit(scipy.sparse.csr_array((3, 4)))
    assert_array_equal(model.cluster_centers_, before)
    assert (model.labels_.tolist(), model.inertia_) == ([0, 0, 0], 3)


def test_a_starved_center_is_moved_into_the_data():
    model = MiniBatchKMeans(2, init=column(0, 1e6), random_state=0)
    for seed in range(5):
        model.partial_fit(np.random.default_rng(seed).random((100, 1)))
    assert model.cluster_centers_.max() < 1


def test_mini_batches_refuse_a_center_that_is_no_mean():
    with pytest.raises(ValueError, match="running means"):
        MiniBatchKMeans(metric="manhattan").fit(X)
