"""Saved models."""

import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

from kmeansjit import BisectingKMeans, KMeans, Metric, kmeans, load, metrics

X = pd.DataFrame(blobs(200, 3, 4, spread=2), columns=["a", "é", "c"])


@pytest.mark.parametrize(
    "model",
    [
        KMeans(4, trim=0.1),
        KMeans(4, metric="mahalanobis"),
        KMeans(4, metric=metrics.minkowski(3), max_iter=2),
        BisectingKMeans(9),
    ],
    ids=["trimmed", "fitted params", "given params", "tree"],
)
def test_a_loaded_model_is_the_same_model(model, tmp_path):
    model.fit(X).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.predict(X), model.labels_)
    assert_array_equal(loaded.transform(X), model.transform(X))
    assert loaded.describe().equals(model.describe())
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_format_1_opens():
    model = load(Path(__file__).parent / "fixtures" / "format-1" / "table.npz")
    assert (model.feature_names, model.metric.name, model.sizes.tolist()) == (("age", "income"), "standardized", [2, 2])
    assert_allclose(model.centers, [[20, 1000], [60, 5000]])
    assert_allclose(model.transform([[20, 1000]]), [[0, np.hypot(40 / 401**0.5, 2)]], atol=1e-12)
    assert model.predict([[np.nan, 0], [55, 4000]]).tolist() == [-1, 1]


def rewritten(path, **changes):
    with np.load(path) as file:
        arrays = dict(file)
    np.savez(path, **arrays | {"header": json.dumps(json.loads(str(arrays["header"])) | changes)})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "damaged"),
        (lambda path: np.savez(path, other=1), "not a saved kmeansjit model"),
        (lambda path: rewritten(path, format=4), "upgrade kmeansjit"),
        (lambda path: rewritten(path, metric="exotic"), "needs the metric 'exotic'"),
    ],
)
def test_a_file_that_cannot_be_opened_says_why(spoil, message, tmp_path):
    kmeans(X, 2).save(path := tmp_path / "model.npz")
    spoil(path)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_an_unregistered_metric_is_refused_before_the_old_file_is_touched(tmp_path):
    (path := tmp_path / "model.npz").write_text("old")
    with pytest.raises(ValueError, match="register"):
        kmeans(X, 2, metric=Metric(center="mean")).save(path)
    assert path.read_text() == "old"


@pytest.mark.parametrize("change", [{"fold": "max"}, {"center": "medoid"}, {"to_distance": None}])
def test_a_changed_copy_of_a_named_metric_is_not_saved_under_that_name(change, tmp_path):
    result = kmeans(X, 2, metric="manhattan")
    pickle.loads(pickle.dumps(result)).save(tmp_path / "unchanged.npz")
    with pytest.raises(ValueError, match="no registered metric is this one"):
        kmeans(X, 2, metric=dataclasses.replace(result.metric, **change)).save(tmp_path / "changed.npz")


def test_damage_anywhere_is_a_value_error_or_harmless(tmp_path):
    model = BisectingKMeans(3, metric="standardized", random_state=0).fit(X)
    model.save(path := tmp_path / "model.npz")
    whole, refused = np.fromfile(path, np.uint8), 0
    for at in range(0, len(whole), 3):
        (whole ^ np.uint8(1 << at % 8) * (np.arange(len(whole)) == at)).tofile(path)
        try:
            assert_array_equal(load(path).predict(X), model.labels_)
        except ValueError:
            refused += 1
    assert refused > len(whole) / 6


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "manhattan", "hamming"])
def test_centers_alone_predict(metric):
    fitted = KMeans(4, metric=metric).fit(X)
    centers = fitted.cluster_centers_ * ([[1], [2], [3], [4]] if metric in {"cosine", "correlation"} else 1)
    model = KMeans.from_centers(pd.DataFrame(centers + 5 * (metric == "correlation"), columns=X.columns), metric)
    assert_allclose(model.transform(X), fitted.transform(X), atol=1e-12)
