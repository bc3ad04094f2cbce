"""``nan_policy="mask"``, beyond the oracle's table."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kmeansjit import FewDistinctRowsWarning, KMeans, kmeans, kmeans_many, load, metrics


def gappy(n, d, k, share=0.2, offset=0.0):
    rng = np.random.default_rng(0)
    centers = 8 * rng.normal(size=(k, d)) + offset
    X = centers[rng.choice(k, n, p=rng.dirichlet([2] * k))] + rng.normal(size=(n, d))
    return np.where(rng.random(X.shape) < share, np.nan, X), centers


def costs_of(X, centers):
    return np.column_stack([np.nansum((X - center) ** 2, axis=1) for center in centers])


@pytest.mark.parametrize(("n", "d", "k", "offset"), [(400, 8, 6, 0), (40_000, 8, 30, 1e9), (5000, 40, 40, 0)])
def test_a_default_fit_is_as_good_as_the_true_centers(n, d, k, offset):
    X, centers = gappy(n, d, k, offset=offset)
    result = kmeans(X, k, nan_policy="mask", random_state=0)
    assert result.inertia == pytest.approx(costs_of(X, result.centers).min(axis=1).sum())
    assert result.inertia <= costs_of(X, centers).min(axis=1).sum()
    assert_array_equal(kmeans(X, k, nan_policy="mask", random_state=0, n_threads=1).centers, result.centers)


@given(st.integers(0, 2**32), st.integers(1, 5), st.sampled_from([0.0, 1e-20, 1.0, 1e12]))
def test_no_value_is_taken_for_a_gap(seed, k, unit):
    """Few values, which repeat, so that many lie on the median."""
    rng = np.random.default_rng(seed)
    X = np.vstack([np.where(rng.random((30, 3)) < 0.3, np.nan, rng.integers(-1, 2, (30, 3))), [0, 0, 0]]) * unit
    with warnings.catch_warnings(action="ignore", category=FewDistinctRowsWarning):
        result = kmeans(X, k, nan_policy="mask", random_state=seed)
    assert_array_equal(result.labels < 0, np.isnan(X).all(axis=1))
    assert result.inertia == pytest.approx(costs_of(X, result.centers).min(axis=1).sum(), rel=1e-9, abs=1e-20 * unit**2)


@pytest.mark.parametrize("options", [{"trim": 0.1}, {"size_max": 110}, {"fixed": np.zeros((1, 5))}], ids=list)
def test_other_options_combine(options):
    X = gappy(400, 5, 4, 0.1)[0]
    result = kmeans(X, 4, nan_policy="mask", random_state=0, **options)
    kept = np.flatnonzero(result.labels >= 0)
    assert len(kept) == 400 - 400 * options.get("trim", 0)
    assert result.sizes.max() <= options.get("size_max", 400)
    assert result.inertia == pytest.approx(costs_of(X, result.centers)[kept, result.labels[kept]].sum())


def test_a_fit_without_gaps_is_the_usual_one_and_then_takes_rows_with_gaps(tmp_path):
    X, whole = gappy(300, 4, 3)[0], gappy(300, 4, 3, 0)[0]
    for rows in whole, X, whole:
        (result := kmeans(rows, 3, nan_policy="mask", random_state=0)).save(tmp_path / "model.npz")
        model = load(tmp_path / "model.npz")
        assert_allclose(model.transform(X[:50]) ** 2, costs_of(X[:50], result.centers))
        assert model.predict([[np.nan] * 4, [np.nan] * 3 + [model.centers[2, 3]]]).tolist() == [-1, 2]
    assert_array_equal(result.centers, kmeans(whole, 3, random_state=0).centers)
    assert KMeans(nan_policy="mask").__sklearn_tags__().input_tags.allow_nan


X = gappy(300, 2, 3)[0]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        *[(np.ones((9, 2)), {"metric": name}, "does not work with") for name in ("cosine", "hamming", "precomputed")],
        (X, {"metric": metrics.medoids("manhattan")}, "does not work with"),
        (pd.DataFrame(X).assign(blank=np.nan), {}, "no value in column 'blank'"),
        (np.vstack([X, [np.nan, np.inf]]), {}, r"infinity in column 1 \(row 300\)"),
        (X, {"memory_limit": 1000}, "not supported for data past"),
        (scipy.sparse.csr_array(X), {}, "needs dense X"),
    ],
)
def test_what_cannot_be_masked_is_refused(rows, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kmeans(rows, 2, nan_policy="mask", **options)


def test_many_problems_are_refused():
    with pytest.raises(ValueError, match='does not take nan_policy="mask"'):
        kmeans_many([X], 2, nan_policy="mask")
