"""On a GPU, or with ``NUMBA_ENABLE_CUDASIM=1`` on the simulator, which gets small inputs."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from kmeansjit_cuda import to_device
from kmeansjit_cuda.rows import device_rows
from kmeansjit_cuda.runtime.card import SIMULATED
from numba import cuda
from numpy.testing import assert_allclose, assert_array_equal

from kmeansjit import FewDistinctRowsWarning, KMeans, Metric, MiniBatchKMeans, Result, Seeder, kmeans, kmeans_plusplus
from kmeansjit.contracts import Request
from kmeansjit.metrics import minkowski
from kmeansjit.testing import check_backend

pytestmark = [
    pytest.mark.skipif(not cuda.is_available(), reason="needs a GPU or the simulator"),
    pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning"),
]
N = 30 if SIMULATED else 20_011
X = np.random.default_rng(0).normal(size=(N, 5))
on_hardware = pytest.mark.skipif(SIMULATED, reason="too slow for the simulator")


def fetch(labels):
    return labels.copy_to_host()


def squared(data, centers):
    return np.column_stack([((data.astype(float) - center) ** 2).sum(axis=1) for center in centers])


def assert_nearest(labels, costs):
    """Ties go to the lower index. NumPy sums in another order, so costs that are not whole may differ in a last bit."""
    wrong = labels != costs.argmin(axis=1)
    assert not (wrong & (costs % 1 == 0).all(axis=1) & (costs.max() < 2**50) & (costs.max() > 0)).any()
    assert_allclose(costs[wrong, labels[wrong]], costs[wrong].min(axis=1), rtol=1e-14)


def rows_of(data, weights=None, metric="euclidean"):
    return device_rows(Request(to_device(data), weights, Result.from_centers(data[:1], metric).metric))


def test_the_back_end_check():
    check_backend(to_device, fetch, n_rows=24 if SIMULATED else 5000, refine=None if SIMULATED else "auto")


def test_a_fit_is_pickled_whole_and_opens_without_cuda(tmp_path):
    model = KMeans(2, init=X[:2], max_iter=1, keep_costs=True).fit(to_device(X))
    (path := tmp_path / "model.pickle").write_bytes(pickle.dumps((model, model.result_, fetch(model.labels_), X)))
    assert not any(name in path.read_bytes() for name in (b"cuda", b"numba"))
    code = f"""
import pickle
model, result, labels, X = pickle.loads(open({str(path)!r}, "rb").read())
assert (model.labels_ == labels).all() and (result.labels == labels).all() and (result.predict(X) == labels).all()
assert abs(result.costs.sum() / result.inertia - 1) < 1e-9
"""
    without = os.environ | {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0"}
    subprocess.run([sys.executable, "-c", code], check=True, env=without)


def test_rows_that_do_not_fit_go_in_blocks():
    weights = np.arange(N) % 3
    blocked = to_device(X, X.nbytes - 1)
    found, expected = (kmeans(data, 4, init=X[:4], max_iter=3, sample_weight=weights) for data in (blocked, X))
    assert_array_equal(fetch(found.labels), expected.labels)
    assert_allclose(found.centers, expected.centers, rtol=1e-12)
    assert_array_equal(fetch((seeded := kmeans(blocked, 3, max_iter=1, refine=None)).labels), seeded.predict(X))


def awkward(name, n, d, rng):
    noise = rng.normal(size=(n, d))
    return {
        "noise": noise,
        "ties": rng.integers(3, size=(n, d)),
        "far from the origin": 1e6 + rng.integers(64, size=(n, d)) / 8,
        "huge": noise * 1e30,
        "tiny": noise * 1e-30,
        "heavy tails": rng.standard_cauchy((n, 1)) ** 3 * noise,
        "tight groups": rng.normal(size=(5, d))[np.arange(n) % 5] + noise / 300,
    }[name].astype(np.float32)


@pytest.mark.parametrize(
    "name", ["noise", "ties", "far from the origin", "huge", "tiny", "heavy tails", "tight groups"]
)
def test_float32_labels_are_those_of_float64_distances(name):
    for n, d, k in (
        [(14, 9, 3), (20, 18, 9)] if SIMULATED else [(30_011, 9, 3), (3001, 27, 700), (1000, 130, 257), (200, 790, 40)]
    ):
        data = awkward(name, n, d, np.random.default_rng(d))
        centers = (data[:k].astype(float) + data[k : 2 * k]) / 2
        centers[1] = centers[0]
        assert_nearest(fetch(Result.from_centers(centers).predict(to_device(data))), squared(data, centers))


def test_centers_far_outside_the_rows_can_still_be_nearest():
    data = awkward("noise", 14 if SIMULATED else 999, 12, np.random.default_rng(0))
    for centers in data[:3] * 1e3, data[:3] * [[1], [1e60], [1]]:
        (rows := rows_of(data)).assign(centers)
        assert_nearest(fetch(rows.labels(centers)), squared(data, centers))


@pytest.mark.parametrize("outlier", [1.0, 1e9, 1e35])
def test_a_far_row_costs_the_others_no_digits(outlier):
    data = X.astype(np.float32)
    data[0] *= outlier
    step = (rows := rows_of(data)).assign(centers := data[:3].astype(float))
    labels, costs = fetch(rows.labels(centers)), squared(data, centers).min(axis=1)
    assert_allclose(rows.means()[0], [data[labels == j].mean(axis=0, dtype=float) for j in range(3)], rtol=1e-11)
    assert_allclose(step.costs, np.bincount(labels, costs), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float16, np.uint8])
def test_any_dtype_and_order_is_used_in_place(dtype):
    data = np.asfortranarray((X * 9 + 50).astype(dtype))
    found = kmeans(cuda.to_device(data), 3, init=cuda.to_device(np.array(data[:3])), max_iter=2)
    expected = kmeans(data.astype(float), 3, init=data[:3], max_iter=2)
    assert_array_equal(fetch(found.labels), expected.labels)
    assert_allclose(found.centers, expected.centers, rtol=1e-13)


def gap(x, c):
    return abs(x - c)


def weighted_gap(x, c, p):
    return p * gap(x, c)


@pytest.mark.parametrize(
    "metric",
    [
        "cosine",
        "geometric",
        "hamming",
        minkowski(3),
        Metric(term=weighted_gap, params=[1, 2, 3, 4, 5], fold="max", center="median"),
    ],
)
def test_predict_transform_and_score_are_those_in_memory(metric):
    model, data, weights = Result.from_centers(X[:5] + 0.1, metric), to_device(X), np.arange(N) % 3.0
    assert_array_equal(fetch(model.predict(data)), model.predict(X))
    assert_allclose(fetch(model.transform(data)), model.transform(X), rtol=1e-7)
    assert_array_equal(model.nearest(data, 2)[0], model.nearest(X, 2)[0])
    assert model.score(data, cuda.to_device(weights)) == pytest.approx(model.score(X, weights), rel=1e-12)


@pytest.mark.parametrize("weights", [None, np.arange(N) % 3])
def test_a_plugins_term_is_fitted_with_medians(weights):
    data = np.tile(X.round(1), 1 if SIMULATED else 8)[:, 3:].astype(np.float32)
    k, metric = 3 if SIMULATED else 40, Metric(term=gap, center="median")
    options = {"metric": metric, "init": data[:k], "max_iter": 2, "sample_weight": weights, "keep_costs": True}
    found, expected = kmeans(to_device(data), k, **options), kmeans(data, k, **options)
    assert_array_equal(found.centers, expected.centers)
    assert_array_equal(fetch(found.labels), expected.labels)
    assert_array_equal(fetch(found.costs), expected.costs)
    assert found.inertia == pytest.approx(expected.inertia, rel=1e-12)


def fussy_gap(x, c):
    if x < 0:
        raise ValueError
    return abs(x - c)


@pytest.mark.parametrize("term", [lambda x, c: x + c, fussy_gap])
def test_a_term_without_a_cost_names_the_row(term):
    data = np.abs(X)
    data[7, 2] = -99
    with pytest.raises(ValueError, match="row 7 of X has no finite cost"):
        kmeans(to_device(data), 2, init=data[:2], metric=Metric(term=term, center="mean"))


def test_a_sample_stands_for_the_weight():
    weights, rng = np.arange(N) % 2 * 3.0, np.random.default_rng(0)
    rows = rows_of(X, weights)
    assert (rows.weigh(rows.draw(10, rng)) == 3).all()
    assert_array_equal(rows.bounding_box(), [X[1::2].min(axis=0), X[1::2].max(axis=0)])
    for centers in None, X[:2]:
        sample = rows.sample(N // 2, rng, centers)
        assert sample.total_weight == pytest.approx(weights.sum(), rel=0.15)
        assert np.isin(sample.take(np.arange(N // 2))[:, 0], X[1::2, 0]).all()


def test_coverage_follows_each_rows_cost():
    weights, rng, candidates = np.arange(N) % 3, np.random.default_rng(0), np.arange(20)
    coverage, costs = rows_of(X, weights).coverage(), squared(X, X[1:3]).min(axis=1) * (weights > 0)
    coverage.add(np.array([1, 2]))
    gains = weights @ np.maximum(costs[:, None] - squared(X, X[candidates]), 0)
    assert_allclose(coverage.gains(candidates), gains, atol=1e-9 * gains.max())
    assert coverage.farthest() == costs.argmax()
    drawn = coverage.draw(400, rng)
    assert costs[drawn].min() > 0
    assert costs[drawn].mean() == pytest.approx(np.average(costs, weights=costs * weights), rel=0.1)
    costs = np.minimum(costs, squared(X, X[coverage.add_best(3, 2, rng)]).min(axis=1))
    assert coverage.farthest() == costs.argmax()


def test_refilling_finds_distinct_rows_behind_many_copies():
    data = np.vstack([np.full((N, 5), 9.0), X])
    (rows := rows_of(data)).assign(centers := np.zeros((1, 5)))
    worst, costs = rows.costliest(centers, 3)
    assert_array_equal(worst, [data[0], *X[np.argsort(-squared(X, centers)[:, 0])[:2]]])
    assert_allclose(costs, squared(worst, centers)[:, 0])


def groups(k):
    return (np.arange(N)[:, None] % k * 30 + X[:, :2]).astype(np.float32)


def test_a_survey_prices_each_center():
    survey = (rows := rows_of(X)).survey(X[:3])
    labels, costs = fetch(rows.labels(X[:3])), squared(X, survey.centers)
    own = costs[np.arange(N), labels]
    costs[np.arange(N), labels] = np.inf
    assert_allclose(survey.costs, np.bincount(labels, own))
    assert_allclose(survey.utilities, np.bincount(labels, costs.min(axis=1) - own))
    for j, near in enumerate(survey.neighbors):
        assert set() < set(near) - {-1} <= set(costs[labels == j].argmin(axis=1))


def test_a_trial_moves_a_spare_center_to_a_merged_pair():
    data = groups(3)
    survey = rows_of(data).survey(np.array([data[0], data[3], [45, 45]]))
    trials = survey.attempt([0], [2], np.random.default_rng(0))
    found = trials.centers_of(0)[trials.members[0] >= 0]
    assert_allclose(np.sort(found[:, 0]), [data[j::3, 0].mean() for j in range(3)], atol=1e-3)
    assert trials.gains[0] == pytest.approx(survey.costs.sum() - squared(data, found).min(axis=1).sum(), rel=1e-4)


@on_hardware
@pytest.mark.parametrize("init", ["auto", "k-means||", "random", "uniform", "farthest", "bisecting", "two-level"])
def test_each_seeder_leads_to_the_groups(init):
    first, second = (KMeans(40, init=init, random_state=0).fit(to_device(groups(40))) for _ in range(2))
    assert first.inertia_ < 3 * N
    assert_array_equal(first.cluster_centers_, second.cluster_centers_)


@on_hardware
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_few_distinct_rows_leave_clusters_empty(dtype, metric):
    data = np.tile(X[:3].astype(dtype), (111, 1))
    with pytest.warns(FewDistinctRowsWarning):
        found = kmeans(to_device(data), 5, metric=metric, random_state=0)
    assert found.converged
    assert found.sizes.tolist() == [111, 111, 111, 0, 0]


@on_hardware
def test_the_other_entry_points_take_rows_on_the_device():
    data = cuda.to_device(host := groups(4))
    centers, indices = kmeans_plusplus(data, 4, random_state=0)
    assert_array_equal(centers, host[indices])
    assert sorted(indices % 4) == [0, 1, 2, 3]
    assert KMeans(4, init=lambda X, k, random_state: X[:k]).fit(data).inertia_ < 3 * N
    assert MiniBatchKMeans(4, random_state=0).fit(data).partial_fit(data).inertia_ < 3 * N
    assert kmeans(to_device(host[:1]), 1).inertia == 0
    assert kmeans(to_device(host, host.nbytes // 2), 4, random_state=0).inertia < 3 * N


def test_a_split_keeps_each_clusters_rows_in_order():
    rows = rows_of(X, weights := 1.0 + np.arange(N))
    parts = rows.split(centers := np.vstack([X[:2], X[0] + 99]))
    for j, part in enumerate(parts[:2]):
        own = fetch(rows.labels(centers)) == j
        assert_array_equal(part.take(np.arange(part.n_rows)), X[own])
        assert part.total_weight == weights[own].sum()
    assert parts[2] is None


@pytest.mark.parametrize(
    "options", [{"metric": "geometric"}, {"metric": "haversine"}, {"trim": 0.1}, {"nan_policy": "omit"}]
)
def test_what_is_not_supported_is_refused(options):
    with pytest.raises(ValueError, match="not supported for a GPU"):
        kmeans(to_device(X), 2, **options)


@pytest.mark.parametrize(
    ("weights", "message"),
    [(np.arange(N) - 1.0, "non-negative.* row 0"), (np.zeros(N), "zero in every row"), (np.ones(3), "one weight for")],
)
def test_weights_on_the_device_are_checked(weights, message):
    with pytest.raises(ValueError, match=message):
        kmeans(to_device(X), 2, sample_weight=cuda.to_device(weights))


def test_a_seeders_bad_center_is_refused():
    with pytest.raises(ValueError, match="a center has NaN"):
        kmeans(to_device(X), 2, init=Seeder(lambda *_: np.full((2, 5), np.nan)))


@on_hardware
def test_too_little_memory_is_a_clear_error():
    model = Result.from_centers(np.arange(2.0**20)[:, None])
    with pytest.raises(MemoryError, match="the GPU has"):
        model.transform(to_device(np.zeros((2**18, 1))))
