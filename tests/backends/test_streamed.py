"""Rows that are read in blocks."""

from itertools import count

import numpy as np
import pytest
import zarr
from memory import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

from kmeansjit import KMeans, kmeans
from kmeansjit.testing import check_backend

X = blobs(5000, 6, 8, spread=2)


@pytest.fixture
def saved(tmp_path):
    names = count()

    def save(data):
        np.save(path := tmp_path / f"{next(names)}.npy", data)
        return path

    return save


def test_the_memory_back_end_passes_its_own_check():
    check_backend(np.asarray)


def test_a_path(saved):
    check_backend(saved, memory_limit=25_000)


def test_an_hdf5_dataset(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        check_backend(lambda data: file.create_dataset(str(len(file)), data=data), memory_limit=25_000)


@pytest.mark.parametrize("engine", ["auto", "direct", "dense", "grouped", "screened"])
def test_blocks_that_keep_their_bounds_stay_exact(saved, engine):
    data = blobs(60_000, 24, 40, spread=3, dtype=np.float32)
    found = kmeans(saved(data), 40, init=data[:40], max_iter=12, algorithm=engine, memory_limit=5_000_000)
    assert_array_equal(found.labels, kmeans(data, 40, init=data[:40], max_iter=12).labels)


def test_an_engine_that_stores_the_rows_is_refused(saved):
    with pytest.raises(ValueError, match="stores a copy"):
        kmeans(saved(X), 3, algorithm="boxed", memory_limit=50_000)


@pytest.mark.parametrize("metric", ["standardized", "mahalanobis", "correlation"])
def test_fitted_metrics_and_gaps(saved, metric):
    data = np.asfortranarray(X)
    data[:300, 0] = np.nan
    options = {"init": X[-8:], "metric": metric, "nan_policy": "omit", "keep_costs": True}
    found, expected = kmeans(saved(data), 8, memory_limit=100_000, **options), kmeans(data, 8, **options)
    assert_array_equal(found.labels, expected.labels)
    assert_allclose(found.costs, expected.costs, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"init": "k-means||", "refine": None}, {"effort": "draft"}])
def test_seeding_works_on_a_sample(saved, options):
    data = blobs(60_000, 3, 8, spread=0.1)
    found = KMeans(8, memory_limit=1_000_000, random_state=0, **options).fit(path := saved(data))
    assert found.inertia_ == pytest.approx(kmeans(data, 8, random_state=0).inertia, rel=0.01)
    assert found.score(path) == pytest.approx(-found.inertia_)


def test_a_memory_map_that_fits_is_an_ordinary_array(saved):
    mapped = np.load(saved(X), mmap_mode="r")
    assert_array_equal(kmeans(mapped, 8, random_state=0).centers, kmeans(X, 8, random_state=0).centers)


def test_memory_stays_under_the_limit(saved):
    path, limit = saved(blobs(400_000, 32, 10, dtype=np.float32)), 8_000_000
    assert peak_bytes(lambda: kmeans(path, 10, memory_limit=limit, random_state=0)) < limit + 20 * 400_000


class Gappy:
    """Gives masked blocks, as a netCDF variable does."""

    shape, dtype = X.shape, X.dtype

    def __getitem__(self, rows):
        return np.ma.masked_equal(np.where((np.arange(len(X)) % 50 == 7)[:, None], -9999, X), -9999)[rows]

    def __array__(self, dtype=None, copy=None):
        return self[:]


@pytest.mark.parametrize("memory_limit", [None, 100_000])
def test_masked_blocks_have_gaps(memory_limit):
    expected = kmeans(Gappy()[:].filled(np.nan), 8, init=X[-8:], nan_policy="omit")
    found = kmeans(Gappy(), 8, init=X[-8:], nan_policy="omit", memory_limit=memory_limit)
    assert_array_equal(found.labels, expected.labels)
    assert_array_equal(found.predict(Gappy()), expected.labels)
    with pytest.raises(ValueError, match=r"\(row 7\), or a masked"):
        kmeans(Gappy(), 8, memory_limit=memory_limit)


def test_a_file_is_scored_as_its_array_is(saved):
    data, weights = X.copy(), np.arange(len(X)) % 3
    result, data[0] = kmeans(X, 8, metric="cosine", random_state=0), 0
    for form in weights, weights.tolist():
        assert result.score(saved(data), form) == pytest.approx(result.score(data, weights))
    for wrong in -weights, weights[:-1], np.where(weights, np.nan, 1), np.c_[weights, weights], weights + 1:
        for rows in data, saved(data):
            with pytest.raises(ValueError, match=r"sample_weight|row 0 of X has no direction"):
                result.score(rows, wrong)


def test_a_read_error_names_the_block():
    class Failing:
        shape, dtype, reads = X.shape, X.dtype, count()

        def __getitem__(self, rows):
            if next(self.reads) > 100 and rows.start <= 2500 < rows.stop:
                raise OSError("bad sector")
            return X[rows]

    with pytest.raises(OSError, match=r"block 22 of X \(rows 2442 to 2552\).*bad sector"):
        kmeans(Failing(), 8, init=X[:8], memory_limit=100_000)


def test_centers_that_do_not_merge_are_refused(saved):
    with pytest.raises(ValueError, match="cannot be merged"):
        kmeans(saved(X), 3, metric="manhattan", memory_limit=50_000)


def test_a_truncated_file_is_refused(saved):
    (path := saved(X)).write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ValueError, match="not a whole"):
        kmeans(path, 3)


@pytest.mark.parametrize("memory_limit", [None, 50_000])
def test_a_zarr_array_is_the_same_rows(memory_limit, tmp_path):
    rows = np.random.default_rng(0).random((5000, 6), np.float32)
    zarr.create_array(tmp_path / "rows.zarr", data=rows, chunks=(700, 4))
    stored, options = zarr.open_array(tmp_path / "rows.zarr", mode="r"), {"init": rows[:5], "max_iter": 2}
    result = kmeans(stored, 5, memory_limit=memory_limit, **options)
    assert_array_equal(result.labels, kmeans(rows, 5, **options).labels)
    assert_array_equal(result.predict(stored), result.labels)
    assert_array_equal(KMeans(5, **options).fit(stored).transform(stored).argmin(axis=1), result.labels)
    assert -result.score(stored) == pytest.approx(result.inertia)
    seeded = kmeans(stored, 5, memory_limit=memory_limit, max_iter=2, random_state=0)
    assert_array_equal(seeded.nearest(stored, 1)[0][:, 0], seeded.predict(rows))
