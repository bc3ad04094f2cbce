"""Data as users hold it, and input that is refused."""

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xarray
from memory import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal

from kmeansjit import BisectingKMeans, KMeans, MiniBatchKMeans, kmeans, kmeans_plusplus

CLEAN = np.random.default_rng(0).integers(100, size=(203, 5)).astype(float)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unsorted_with_duplicates(X):
    halves = scipy.sparse.csr_array(X / 2)
    indices, data = (np.tile(part.reshape(len(X), -1)[:, ::-1], 2).ravel() for part in (halves.indices, halves.data))
    return scipy.sparse.csr_array((data, indices, 2 * halves.indptr), shape=X.shape)


FORMS = {
    "list": np.ndarray.tolist,
    "frame": pd.DataFrame,
    "nullable frame": lambda X: pd.DataFrame(X).astype("Int64"),
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "big-endian": lambda X: X.astype(">f8"),
    "object": lambda X: X.astype(object),
    "uint8": lambda X: X.astype(np.uint8),
    "int64": lambda X: X.astype(np.int64),
    "float16": lambda X: X.astype(np.float16),
    "csc": scipy.sparse.csc_matrix,
    "untidy csr": unsorted_with_duplicates,
    "bfloat16": lambda X: X.astype(ml_dtypes.bfloat16),
    "xarray": xarray.DataArray,
    "masked, with no gap": np.ma.masked_invalid,
    "names of mixed types": lambda X: pd.DataFrame(X, columns=["a", 1, 2.5, ("b", 2), None]),
    "sparse columns": lambda X: pd.DataFrame(X).astype(dict.fromkeys([0, 1, 3, 4], pd.SparseDtype(float, 0))),
    "pandas column of arrays": lambda X: pd.Series(list(X), index=np.arange(len(X))[::-1]),
    "pandas frame of one such column": lambda X: pd.DataFrame({"embedding": X.tolist()}),
    "polars column of arrays": pl.Series,
    "polars column of lists": lambda X: pl.Series(X.tolist()),
    "polars frame of one such column": lambda X: pl.Series("embedding", X).to_frame(),
    "arrow lists": lambda X: pa.chunked_array([X[:50].tolist(), X[50:].tolist()]),
    "arrow table of one such column": lambda X: pa.table({"v": pa.FixedSizeListArray.from_arrays(X.ravel(), 5)}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(form):
    clean = CLEAN + 1
    expected, X = kmeans(clean, 6, init=clean[:6]), FORMS[form](clean)
    result = kmeans(X, 6, init=clean[:6])
    assert_array_equal(result.labels, expected.labels)
    assert_allclose(result.centers, expected.centers, rtol=1e-7 if form == "bfloat16" else 1e-12)
    assert_array_equal(expected.predict(X), expected.labels)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans, BisectingKMeans])
def test_what_an_estimator_fits_it_also_predicts(kind, form):
    model = kind(4, random_state=0).fit(X := FORMS[form](CLEAN + 1))
    assert_array_equal(model.predict(X), model.labels_)
    assert model.transform(X).shape == (len(CLEAN), 4)
    assert model.score(X) == pytest.approx(-model.inertia_)


def test_sparse_dummies_beside_a_dense_column_stay_sparse():
    rng = np.random.default_rng(0)
    frame = pd.get_dummies(rng.integers(1000, size=10_000), sparse=True).assign(age=rng.random(10_000))
    assert peak_bytes(lambda: KMeans(3, random_state=0).fit(frame).predict(frame)) < frame.size


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans, BisectingKMeans])
def test_a_seeding_function_gets_sparse_rows_as_they_are(kind):
    def init(X, n_clusters, random_state):
        seen.append(scipy.sparse.issparse(X))
        return X[:n_clusters]

    seen = []
    kind(3, init=init).fit(scipy.sparse.csr_array(CLEAN))
    assert set(seen) == {True}


@pytest.mark.parametrize("library", [pd, pl])
def test_starting_centers_are_matched_by_column_name(library):
    X = library.DataFrame(dict(zip("abcde", CLEAN.T, strict=True)))
    assert_array_equal(kmeans(X, 4, init=X[list("cadeb")][:4]).centers, kmeans(CLEAN, 4, init=CLEAN[:4]).centers)
    with pytest.raises(ValueError, match="init has the columns"):
        kmeans(X, 4, init=library.DataFrame(dict(zip("abcdz", CLEAN[:4].T, strict=True))))


@pytest.mark.parametrize("form", [np.ma.asarray, list], ids=["array", "list of rows"])
def test_masked_values_are_gaps(form):
    masked = np.ma.masked_greater(CLEAN.astype(int), 97)
    assert_array_equal(kmeans(form(masked), 3, nan_policy="omit").labels < 0, masked.mask.any(axis=1))


@pytest.mark.parametrize("option", ["sample_weight", "init"])
def test_masked_options_are_refused(option):
    value = np.ma.masked_less(CLEAN[:, 0] if option == "sample_weight" else CLEAN[:3], 20)
    with pytest.raises(ValueError, match=option):
        kmeans(CLEAN, 3, **{option: value})


def test_only_callers_that_have_nan_policy_advise_it():
    X = with_value(np.nan)
    with pytest.raises(ValueError, match='nan_policy="omit"'):
        KMeans(3).fit(X)
    for call in MiniBatchKMeans(3).fit, BisectingKMeans(3).fit, lambda X: kmeans_plusplus(X, 3):
        with pytest.raises(ValueError, match=r"impute it, or drop the row$"):
            call(X)


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, pd.DataFrame, lambda X: pd.DataFrame(X).assign(f=0.5)])
def test_category_codes_that_floats_would_merge_are_refused(form):
    codes = np.array([[0, 2**53 - 2], [0, 2**53 - 1]])
    assert kmeans(form(codes), 2, metric="hamming").sizes.tolist() == [1, 1]
    with pytest.raises(ValueError, match=r"code past 2\*\*53"):
        kmeans(form(codes + 2), 2, metric="hamming")


def test_bools_count_as_zero_and_one():
    assert_allclose(kmeans(CLEAN > 30, 1).centers[0], (CLEAN > 30).mean(axis=0))


def with_value(value):
    X = CLEAN.copy()
    X[17, 2] = value
    return X


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (with_value(np.nan), r"NaN in column 2 \(row 17\)"),
        (with_value(-np.inf), r"infinity in column 2 \(row 17\)"),
        (with_value(1e200), r"column 2 \(row 17\).*overflow"),
        (scipy.sparse.csr_array(with_value(np.nan)), r"NaN in column 2 \(row 17\)"),
        (pd.DataFrame(with_value(np.nan), columns=list("abcde")), r"NaN in column 'c' \(row 17\)"),
        (pd.DataFrame({"age": [1, 2], "town": ["Ayr", "Ely"]}), "column 'town'"),
        (np.ma.masked_greater(CLEAN, 98), "masked"),
        (np.empty((0, 5)), "empty"),
        (np.empty((5, 0)), "empty"),
        (np.arange(5), "must be 2D"),
        ([[1, 2], [3]], "ragged"),
        ([["a", "b"]], "text"),
        (CLEAN * 1j, "Complex"),
    ],
)
def test_bad_data_is_named(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kmeans(X, 1)


@pytest.mark.parametrize("method", ["predict", "transform", "score"])
@pytest.mark.parametrize("n", [1, 50])
def test_bad_new_rows_are_named(method, n):
    call = getattr(kmeans(CLEAN, 3), method)
    with pytest.raises(ValueError, match=r"NaN in column 2 \(row 17\)"):
        call(np.tile(with_value(np.nan), (n, 1)))
    with pytest.raises(ValueError, match="X has 4 features"):
        call(CLEAN[:, :4])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 0}, "n_clusters must be at least 1"),
        ({"n_clusters": 2.5}, "n_clusters must be an integer"),
        ({"n_clusters": 204}, "too few rows"),
        ({"sample_weight": -np.arange(203)}, "in row 1"),
        ({"sample_weight": np.zeros(203)}, "zero in every row"),
        ({"sample_weight": np.ones(7)}, "203 rows"),
        ({"init": CLEAN[:2]}, r"init has shape \(2, 5\)"),
        ({"init": with_value(np.nan)[15:18]}, "init has NaN or infinity in row 2"),
        ({"metric": "euclidian"}, "known ones are .*euclidean"),
        ({"metric": abs}, "metric must be a name or a Metric"),
        ({"init": "best"}, "known ones are .*farthest"),
        ({"stop": "never"}, "known ones are .*labels"),
        ({"stop": 3}, "stop takes names"),
        ({"refine": "more"}, "unknown refine"),
        ({"effort": "heroic"}, "known ones are draft"),
        ({"algorithm": "fast"}, "known ones are .*elkan"),
        ({"algorithm": "boxed", "metric": "manhattan"}, "needs a Euclidean"),
        ({"n_init": 0}, "n_init must be at least 1"),
        ({"max_iter": 0}, "max_iter must be at least 1"),
        ({"tol": -1}, "tol must be finite"),
        ({"n_threads": 0}, "n_threads must be at least 1"),
        ({"random_state": "x"}, "random_state must be an integer"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kmeans(CLEAN, **{"n_clusters": 3} | options)


def test_sparse_indices_out_of_range_are_refused():
    X = scipy.sparse.csr_array(CLEAN)
    X.indices[3] = 10**6
    with pytest.raises(ValueError, match="ind"):
        kmeans(X, 2)


def test_score_refuses_a_value_past_the_limit_even_if_its_square_is_finite():
    with pytest.raises(ValueError, match="rescale it"):
        kmeans(np.eye(2), 2).score([[1e145, 0.0]])


@pytest.mark.parametrize(("part", "place", "value"), [("indices", 3, 9), ("indices", 3, -1), ("indptr", 2, 99)])
def test_sparse_indices_out_of_range_are_refused_each_time(part, place, value):
    held = scipy.sparse.csr_array(np.arange(1.0, 31).reshape(10, 3))
    model = kmeans(held, 2)
    getattr(held, part)[place] = value
    for call in model.predict, lambda rows: kmeans(rows, 2):
        with pytest.raises(ValueError, match=r"ind(ices|ptr|ex)"):
            call(held)
