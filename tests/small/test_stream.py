"""Compiled mini-batch steps, beside running means in NumPy."""

import pickle

import naive
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

from kmeansjit import MiniBatchKMeans
from kmeansjit.compiler import Kernel

X = np.maximum(blobs(900, 21, 6, spread=2), 0) + np.eye(1, 21)
HOLDERS = [np.asarray, scipy.sparse.csr_array]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("holder", HOLDERS)
def test_steps_are_running_means(holder, metric, dtype):
    rows, weights = X.astype(dtype), np.arange(900) % 3
    points = (
        rows / np.linalg.norm(rows.astype(float), axis=1, keepdims=True) if metric == "cosine" else rows.astype(float)
    )
    model, centers, counts = (
        MiniBatchKMeans(19, metric=metric, init=rows[:19], reassignment_ratio=0),
        points[:19].copy(),
        np.zeros(19),
    )
    for batch in np.split(np.arange(900), 6):
        model.partial_fit(holder(rows[batch]), sample_weight=weights[batch])
        labels = naive.squared(points[batch], centers).argmin(axis=1)
        for j in np.unique(labels[weights[batch] > 0]):
            own = batch[labels == j]
            centers[j] = (centers[j] * counts[j] + weights[own] @ points[own]) / (counts[j] + weights[own].sum())
            centers[j] /= np.linalg.norm(centers[j]) if metric == "cosine" else 1
            counts[j] += weights[own].sum()
        assert_allclose(model.cluster_centers_, centers, rtol=1e-5, atol=1e-6)
        assert_array_equal(model.labels_, model.predict(holder(rows[batch])))
        assert model.inertia_ == -model.score(holder(rows[batch]), sample_weight=weights[batch])
    assert model.cluster_centers_.dtype == dtype


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_step_is_one_call_besides_the_checks_of_its_values_and_indices(holder, monkeypatch):
    model, calls = MiniBatchKMeans(6, random_state=0).partial_fit(holder(X)), []

    def counted(name, call):
        return lambda *arguments, **how: calls.append(name) or call(*arguments, **how)

    for name in "__call__", "lead":
        monkeypatch.setattr(Kernel, name, counted(name, getattr(Kernel, name)))
    model.partial_fit(holder(X))
    assert calls == ["__call__"] * (1 if holder is np.asarray else 2) + ["lead"]


def test_labels_are_of_the_batch_as_it_was():
    model, batch = MiniBatchKMeans(6, random_state=0).partial_fit(X), X[:100].copy()
    model.partial_fit(batch)
    batch[:] = 0
    assert_array_equal(pickle.loads(pickle.dumps(model)).labels_, model.predict(X[:100]))
    assert not hasattr(model.set_params(compute_labels=False).partial_fit(X), "labels_")


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_starved_center_moves_unless_its_rows_are_far(holder):
    far, start = np.full((1, 21), 1e3), np.vstack([X[:6], np.full((1, 21), 1e3), np.full((1, 21), -1e3)])
    model = MiniBatchKMeans(8, init=start, random_state=0).partial_fit(holder(np.vstack([X[:8], far])))
    model.partial_fit(holder(X))
    assert_array_equal(model.cluster_centers_[6], far[0])
    assert (model.cluster_centers_[7] == X).all(axis=1).any()


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_refused_batch_changes_nothing(holder):
    model, bad = MiniBatchKMeans(6, random_state=0).partial_fit(holder(X)), X.copy()
    before, bad[7, 3] = pickle.dumps(model), np.nan
    with pytest.raises(ValueError, match=r"NaN in column 3 \(row 7\)"):
        model.partial_fit(holder(bad))
    assert_array_equal(
        model.partial_fit(holder(X)).cluster_centers_, pickle.loads(before).partial_fit(holder(X)).cluster_centers_
    )
