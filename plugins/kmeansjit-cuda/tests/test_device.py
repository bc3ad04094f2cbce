"""On a GPU, or with ``NUMBA_ENABLE_CUDASIM=1`` on the simulator."""

import numpy as np
import pytest
from kmeansjit_cuda import to_device
from numba import cuda
from numpy.testing import assert_allclose, assert_array_equal

from kmeansjit import Metric, Result, kmeans
from kmeansjit.testing import check_backend

pytestmark = pytest.mark.skipif(not cuda.is_available(), reason="needs a GPU or the simulator")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(45, 5))


def fetch(labels):
    return labels.copy_to_host()


def test_the_back_end_check():
    check_backend(to_device, fetch, n_rows=40)


def test_rows_that_do_not_fit_go_in_blocks():
    found, expected = (kmeans(data, 4, init=X[:4], max_iter=3) for data in (to_device(X, 1000), X))
    assert_array_equal(fetch(found.labels), expected.labels)
    assert_allclose(found.centers, expected.centers, rtol=1e-13)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    "data",
    [
        RNG.integers(3, size=(45, 3)),
        1e6 + RNG.integers(64, size=(45, 18)) / 8,
        X * 1e30,
        X * 1e-30,
        RNG.standard_cauchy((45, 2)) ** 3,
    ],
    ids=["ties", "far from the origin", "huge", "tiny", "heavy tails"],
)
def test_float32_labels_are_those_of_float64_distances(data):
    data = data.astype(np.float32)
    centers = (data[:7].astype(float) + data[7:14]) / 2
    model = Result.from_centers(centers)
    assert_array_equal(fetch(model.predict(cuda.to_device(data))), model.predict(data))


def gap(x, c):
    return abs(x - c)


@pytest.mark.parametrize(
    "metric",
    ["geometric", Metric(term=lambda x, c, p: p * gap(x, c), params=[1, 2, 3, 4, 5], fold="max", center="median")],
)
def test_a_plugins_term_labels_rows(metric):
    model = Result.from_centers(X[:5] + 0.1, metric)
    assert_array_equal(fetch(model.predict(to_device(X))), model.predict(X))


def test_a_sample_stands_for_the_weight():
    from kmeansjit_cuda.rows import DeviceRows

    from kmeansjit.contracts import Request
    from kmeansjit.metrics import named

    data, weights = np.tile(X, (4, 1)), np.arange(180) % 2 * 3.0
    rows = DeviceRows(Request(to_device(data), weights, named("euclidean")), labels_only=True)
    assert (weights[rows.draw(20, RNG)] > 0).all()
    for centers in None, X[:2]:
        assert rows.sample(60, RNG, centers).total_weight == pytest.approx(weights.sum(), rel=0.1)


@pytest.mark.parametrize(
    "options", [{"metric": "manhattan"}, {"metric": "haversine"}, {"trim": 0.1}, {"nan_policy": "omit"}]
)
def test_what_is_not_supported_is_refused(options):
    with pytest.raises(ValueError, match="not supported for a GPU"):
        kmeans(to_device(X), 2, **options)
