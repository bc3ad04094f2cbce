"""The Dask back end, on a real cluster of worker processes."""

import os
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

from kmeansjit import KMeans, Metric, kmeans
from kmeansjit.testing import check_backend

pytestmark = pytest.mark.xdist_group("dask")
X = blobs(3000, 4, 6, spread=2)


@pytest.fixture(scope="module")
def cluster():
    quiet = {"dashboard_address": "127.0.0.1:0", "host": "127.0.0.1", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **quiet) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def uneven(data):
    n = len(data)
    return da.from_array(data, chunks=((7, 0, n // 4, n - 7 - n // 4), (2, data.shape[1] - 2)))


def test_on_the_local_scheduler():
    check_backend(uneven)


def test_many_chunks_merge_as_a_tree():
    found, expected = (kmeans(data, 6, init=X[:6], max_iter=3) for data in (da.from_array(X, chunks=(40, 4)), X))
    assert_array_equal(found.labels, expected.labels)


def test_on_workers(client):
    check_backend(uneven, n_rows=300)


def test_results_are_lazy_and_chunk_sizes_may_be_unknown(client):
    data = uneven(X)
    data, kept = data[data[:, 0] > 0], X[X[:, 0] > 0]
    model, expected = (
        KMeans(4, init=kept[:4], max_iter=3).fit(rows, sample_weight=rows[:, 0]) for rows in (data, kept)
    )
    pairs = (model.labels_, expected.labels_), (model.transform(data), expected.transform(kept))
    for lazy, values in *pairs, *zip(model.nearest(data, 2), expected.nearest(kept, 2), strict=True):
        assert isinstance(lazy, da.Array)
        assert_allclose(lazy.compute(), values)
    assert model.score(data) == pytest.approx(expected.score(kept))


def test_data_frames_keep_their_names():
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abcd")), npartitions=3)
    model = KMeans(6, init=X[:6]).fit(frame)
    assert list(model.feature_names_in_) == list("abcd")
    assert_array_equal(model.predict(frame).compute(), KMeans(6, init=X[:6]).fit(X).labels_)
    with pytest.raises(ValueError, match="column 'town'"):
        KMeans(2).fit(frame.assign(town="Ayr"))


@pytest.mark.parametrize(
    "held",
    [
        xarray.DataArray(X).chunk(dim_0=700),
        da.from_array(X, (700, 4)).map_blocks(scipy.sparse.csr_array),
        da.ma.masked_greater(uneven(X), 1e9),
    ],
    ids=["xarray", "sparse blocks", "masked blocks"],
)
def test_what_wraps_or_fills_a_dask_array(held):
    model, expected = (KMeans(6, init=X[:6], max_iter=3).fit(rows) for rows in (held, X))
    assert_array_equal(np.asarray(model.labels_), expected.labels_)
    assert_array_equal(np.asarray(model.predict(held)), expected.labels_)
    assert model.score(held) == pytest.approx(expected.score(X))


def test_masked_values_are_gaps():
    labels = kmeans(da.ma.masked_greater(uneven(X), 8), 6, nan_policy="omit", random_state=0).labels
    assert_array_equal(np.asarray(labels) < 0, (X > 8).any(axis=1))


def test_a_score_checks_its_weights():
    result, weights = kmeans(X, 6, random_state=0), np.arange(len(X)) % 3
    for form in weights, da.from_array(weights, 500):
        assert result.score(uneven(X), form) == pytest.approx(result.score(X, weights))
    with pytest.raises(ValueError, match="sample_weight"):
        result.score(uneven(X), -weights)


def test_a_pickle_has_the_labels_but_not_the_rows():
    wide = np.tile(X, 20)
    model = KMeans(6, keep_costs=True, random_state=0).fit(da.from_array(wide, (1000, 80)))
    pickled = pickle.dumps(model)
    assert len(pickled) < wide.nbytes / 20
    assert_array_equal(pickle.loads(pickled).labels_, model.predict(wide))


def test_a_custom_metric_reaches_the_workers(client):
    metric = Metric(term=lambda x, c, p: p * (x - c) ** 2, params=[1, 2, 3, 4], center="mean")
    found, expected = (kmeans(data, 6, init=X[:6], metric=metric, max_iter=3) for data in (uneven(X), X))
    assert_array_equal(found.labels, expected.labels)


def test_killing_a_worker_changes_nothing(client):
    def kill(progress):
        if progress.iteration == 2:
            holder = max(held := client.has_what(), key=lambda worker: len(held[worker]))
            os.kill(client.run(os.getpid)[holder], 9)
        return False

    found, expected = kmeans(uneven(X), 6, init=X[:6], stop=[kill, "labels"]), kmeans(X, 6, init=X[:6], tol=0)
    assert found.n_iter == expected.n_iter > 2
    assert_array_equal(found.labels, expected.labels)
    assert_allclose(found.centers, expected.centers)


@pytest.mark.parametrize(
    "options", [{"metric": "manhattan"}, {"metric": "standardized"}, {"trim": 0.1}, {"size_min": 2}]
)
def test_what_needs_all_rows_together_is_refused(options):
    with pytest.raises(ValueError, match=r"not supported for Dask|fitted to rows in memory"):
        kmeans(da.from_array(np.full((9, 2), np.nan)), 2, **options)
