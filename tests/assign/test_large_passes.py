"""What only a large table takes: tiles of float16, a fused first pass, and a check of the values that waits for it."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from samples import KINDS, blobs
from scipy.spatial.distance import cdist

from kmeansjit import KMeans, Seeder, TimeLimit, kmeans
from kmeansjit.assign import assigner
from kmeansjit.assign.halved import HalvedEngine
from kmeansjit.backends import fused
from kmeansjit.compiler.intrinsics.memory import CONVERTS_HALVES

with_halves = pytest.mark.skipif(not CONVERTS_HALVES, reason="this CPU does not convert float16")


@with_halves
@given(
    seed=st.integers(0, 2**32),
    kind=st.sampled_from(list(KINDS)),
    d=st.sampled_from([48, 53, 200]),
    k=st.integers(1, 24),
    engine=st.sampled_from(["halved", "dense"]),
    nearness=st.sampled_from([1, 1e-2, 1e-5]),
)
def test_wide_rows_get_the_oracles_labels_however_near_the_centers_are(seed, kind, d, k, engine, nearness):
    X = KINDS[kind](np.random.default_rng(seed), (333, d)).astype(np.float32)
    start = (middle := np.median(X, axis=0)) + nearness * (X[:k] - middle)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(assigner.ENGINES, "dense", HalvedEngine if engine == "halved" else assigner.DenseEngine)
        result = kmeans(X, k, init=start, max_iter=2, algorithm="dense", keep_centers=True)
    first = naive.squared(X, result.history[0].centers)
    assert result.history[0].inertia == pytest.approx(first.min(axis=1).sum(), rel=1e-9, abs=0)
    assert_array_equal(result.labels, naive.squared(X, result.centers).argmin(axis=1))


@with_halves
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_few_clusters_of_many_wide_rows_are_read_as_float16(metric, engines_used):
    X = np.random.default_rng(0).random((70_000, 64), np.float32)
    result = kmeans(X, 5, init=X[:5], metric=metric, max_iter=20)
    assert engines_used == [("halved", len(X))]
    assert_array_equal(result.labels, cdist(X, result.centers, metric).argmin(axis=1))


def test_a_fused_first_pass_gives_the_same_bits(monkeypatch):
    X, launches = blobs(100_001, 33, 5, spread=3, dtype=np.float32), []
    options = {"init": X[:5], "sample_weight": 1 + np.arange(len(X)) % 3, "max_iter": 3, "algorithm": "dense"}
    monkeypatch.setattr(fused, "_label_and_sum", lambda *args, run=fused._label_and_sum: launches.append(run(*args)))
    together = kmeans(X, 5, n_threads=2, **options)
    monkeypatch.setattr(fused, "_LEAST_VALUES", np.inf)
    apart = kmeans(X, 5, **options)
    assert len(launches) == 1
    assert_array_equal(together.centers, apart.centers)
    assert together.history == apart.history


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (-2e140, r"-2e\+140")])
@pytest.mark.parametrize("row", [0, 77_777], ids=["in every sample", "in none"])
def test_a_check_that_waits_still_names_the_value(value, message, row):
    X = blobs(140_000, 16, 4)
    X[row, 3], start = value, X[1:5].copy()
    for options in [
        *({"init": start, "algorithm": name} for name in ("auto", "direct", "narrow", "screened")),
        *({"effort": "draft"}, {"refine": None}, {"stop": TimeLimit(9)}, {"init": "random", "n_init": 9}),
        *({"init": lambda X, k, random_state: X[:k]}, {"init": Seeder(lambda rows, k, rng: rows.take(np.arange(k)))}),
    ]:
        with pytest.raises(ValueError, match=rf"X has {message} in column 3 \(row {row}\)") as caught:
            KMeans(4, random_state=0, **options).fit(X)
        assert ("nan_policy" in str(caught.value)) == (message == "NaN")
