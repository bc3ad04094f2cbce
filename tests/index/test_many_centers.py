"""Drafts, labels and rankings among hundreds or thousands of centers."""

import time

import faiss
import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from memory import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal
from samples import KINDS, blobs, problems
from scipy.spatial.distance import cdist

from kmeansjit import KMeans, Metric, Result, kmeans, progress
from kmeansjit.assign import grouped
from kmeansjit.builtin.metrics import METRICS
from kmeansjit.compiler import kernel, simd, threads
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.table import dense
from kmeansjit.refine.neighbors import near_centers

pytestmark = pytest.mark.filterwarnings("ignore:X has only")


def embeddings(n, d=32, seed=0):
    """Features of falling spread, turned at random."""
    rng = np.random.default_rng(seed)
    X = blobs(n, d, 60, spread=2, seed=seed) * 0.75 ** np.arange(d)
    return (X @ np.linalg.qr(rng.normal(size=(d, d)))[0] + 5).astype(np.float32)


def check_nearest(X, centers, labels):
    costs = cdist(X, centers, "sqeuclidean")
    assert_allclose(costs[np.arange(len(X)), labels], costs.min(axis=1), rtol=1e-12, atol=0)


@pytest.mark.parametrize(("n", "metric"), [(12_000, "euclidean"), (12_000, "cosine"), (160_000, "euclidean")])
def test_a_large_draft_trains_on_near_centers_and_returns_the_nearest(n, metric, engines_used):
    X = embeddings(n)
    result = kmeans(X, 800, metric=metric, effort="draft", random_state=0)
    assert "probed" in dict(engines_used)
    assert result.sizes.min() > 0
    assert (np.diff(result.weights) <= 0).all()
    check_nearest(naive.unit(X[::9]) if metric == "cosine" else X[::9], result.centers, result.labels[::9])
    assert result.inertia == pytest.approx(-result.score(X))
    assert result.inertia < 1.05 * kmeans(X, 800, metric=metric, init=X[:800], max_iter=5).inertia


@pytest.mark.parametrize("n", [15_000, 160_000], ids=["all rows", "a sample"])
def test_a_large_draft_finds_rare_far_groups_beside_repeated_rows(n):
    X, rng = embeddings(n), np.random.default_rng(0)
    X[n // 2 :] = X[:50][rng.integers(50, size=n // 2)]
    X[:120] = np.repeat(300 * rng.normal(size=(60, 32)), 2, axis=0) + rng.normal(size=(120, 32))
    result = kmeans(X, 800, effort="draft", random_state=0, keep_costs=True)
    assert result.costs[:120].max() < 200
    assert result.sizes.min() > 0


@pytest.mark.parametrize("kind", KINDS)
def test_boxes_rule_out_no_nearest_center(kind, engines_used):
    rng = np.random.default_rng(0)
    X = KINDS[kind](rng, (1500, 24)) * (0.5 ** np.arange(24) if kind in {"noise", "blobs"} else 1)
    start = X[rng.integers(1500, size=600)]  # some are equal, so that ties and refills follow
    result = kmeans(X, 600, init=start, max_iter=2, algorithm="pruned")
    assert engines_used[0][0] == "pruned"
    assert_array_equal(result.labels, naive.squared(X, result.centers).argmin(axis=1))


def test_predict_among_many_centers_takes_the_pruned_engine(engines_used):
    X = embeddings(40_000, 128)
    labels = Result.from_centers(centers := X[:3000] + 0.1).predict(X)
    assert engines_used == [("pruned", len(X))]
    check_nearest(X[::20], centers, labels[::20])


@pytest.mark.parametrize("engine", ["grouped", "screened", "pruned"])
def test_a_log_that_runs_out_of_room_changes_no_label(engine, monkeypatch):
    monkeypatch.setattr(grouped, "_LOGGED_EACH", 1)
    X = np.random.default_rng(0).integers(2, size=(700, 20)).astype(float)
    result = kmeans(X, 200, init=X[:200], max_iter=3, algorithm=engine)
    assert_array_equal(result.labels, naive.squared(X, result.centers).argmin(axis=1))


def test_a_draft_of_thousands_of_centers_keeps_the_promised_memory():
    X, k = embeddings(30_000, 16), 6000
    peak = peak_bytes(lambda: kmeans(X, k, effort="draft", random_state=0))
    assert peak <= 2 * X.nbytes + 64 * len(X) + 512 * k * 16


@pytest.mark.parametrize(("metric", "scipys"), [("euclidean", "euclidean"), ("manhattan", "cityblock")])
def test_many_centers_find_their_neighbors_without_meeting_all(metric, scipys):
    centers = np.random.default_rng(0).random((9000, 3))
    found = near_centers(CompiledMetric(METRICS[metric], dense(centers)), centers, 5)
    assert (found != np.arange(9000)[:, None]).all()
    assert (found[:500, 0] == cdist(centers[:500], centers, scipys).argsort(axis=1)[:, 1]).mean() > 0.97


@pytest.mark.parametrize("d", [1, 2, 4])
def test_many_centers_of_few_features_find_exact_neighbors_among_repeats(d):
    centers = np.random.default_rng(0).pareto(1.5, (5000, d))
    centers[:100] = centers[0]
    found = near_centers(CompiledMetric(METRICS["euclidean"], dense(centers)), centers, 31)[:500]
    gaps = cdist(centers[:500], centers)
    assert (found != np.arange(500)[:, None]).all()
    assert_allclose(np.take_along_axis(gaps, found, axis=1), np.sort(gaps)[:, 1:32], rtol=1e-12, atol=0)


@given(problem=problems(), m=st.integers(1, 40))
def test_nearest_ranks_as_the_oracle_does_with_ties_to_the_lower_index(problem, m):
    costs, m = naive.squared(problem.X, problem.start), min(m, problem.k)
    indices, distances = Result.from_centers(problem.start).nearest(problem.X, m)
    assert_array_equal(indices, costs.argsort(axis=1, kind="stable")[:, :m])
    assert_allclose(distances, np.sqrt(np.sort(costs)[:, :m]), rtol=1e-6)
    assert distances.dtype == problem.X.dtype


@pytest.mark.parametrize("kind", ["noise", "ties", "far tight groups"])
def test_nearest_among_several_stretches_of_wide_centers(kind):
    X = KINDS[kind](np.random.default_rng(0), (3500, 70))
    model = KMeans.from_centers(X[:2200])
    expected = np.vstack([naive.squared(rows, X[:2200]) for rows in np.split(X[2200::13], 5)])
    assert_array_equal(model.nearest(X[2200:], 8)[0][::13], expected.argsort(axis=1, kind="stable")[:, :8])


def test_nearest_holds_no_matrix_of_all_distances():
    X, model = embeddings(20_000), Result.from_centers(embeddings(2000))
    assert peak_bytes(lambda: model.nearest(X, 4)) < len(X) * 2000 * 4 / 20


def lopsided(x, c):
    return np.abs(x - c).sum() + np.maximum(x - c, 0).sum()


def test_nearest_under_a_cost_of_whole_rows():
    X = blobs(300, 4, 5, spread=2)
    indices, distances = Result.from_centers(X[:20], Metric(distance=lopsided, center="medoid")).nearest(X, 3)
    assert_array_equal(indices, cdist(X, X[:20], lopsided).argsort(axis=1)[:, :3])
    assert_allclose(distances, np.sort(cdist(X, X[:20], lopsided))[:, :3])


def test_nearest_names_bad_input_and_skips_omitted_rows():
    X = blobs(50, 3, 4)
    strict, lenient = (kmeans(X, 4, nan_policy=policy, random_state=0) for policy in ("raise", "omit"))
    X[7, 1] = np.nan
    indices, distances = lenient.nearest(X, 2)
    assert_array_equal(indices[:, 0], lenient.predict(X))
    assert_array_equal(np.isnan(distances), indices < 0)
    for m, message in (2, r"NaN in column 1 \(row 7\)"), (5, "more than the 4 centers"), (0, "at least 1"):
        with pytest.raises(ValueError, match=message):
            strict.nearest(X, m)


def test_faiss_puts_the_rows_in_our_lists():
    X = embeddings(6000)
    result = kmeans(X, 64, effort="draft", random_state=0)
    quantizer = faiss.IndexFlatL2(32)
    quantizer.add(result.centers)
    index = faiss.IndexIVFFlat(quantizer, 32, 64)
    index.add(X)
    theirs = np.full(len(X), -1)
    for j in range(64):
        theirs[faiss.rev_swig_ptr(index.invlists.get_ids(j), index.invlists.list_size(j))] = j
    distances = result.nearest(X, 2)[1]
    clear = distances[:, 1] > 1.001 * distances[:, 0]  # faiss rounds to float32
    assert clear.mean() > 0.98
    assert_array_equal(theirs[clear], result.labels[clear])


@kernel
def _spin(item, worker, out):
    for _ in range(20_000):
        out[item] = simd.sum_lanes(simd.root(simd.full(4, out[item] + 2)))


@pytest.mark.parametrize("n_workers", [1, 2])
def test_a_long_kernel_tells_how_far_it_is(n_workers):
    shares, count = [], 2000
    token = threads.watcher.set(shares.append)
    deadline = time.monotonic() + 60
    while not shares and time.monotonic() < deadline:  # it tells when the clock's second changes
        _spin(count, n_workers, np.zeros(count))
    threads.watcher.reset(token)
    assert shares == sorted(shares)
    assert 0 < shares[0] <= shares[-1] == 1


def test_the_bar_of_a_long_step_shows_the_time_left(capsys):
    with progress.shown(1) as bar:
        bar.announce("labeling")
        for share in 0.1, 0.2:
            threads.watcher.get()(share)
            time.sleep(0.6)
    assert "labeling:  20%" in (shown := capsys.readouterr().err)
    assert " left" in shown
