"""Data as users hold it, and input that is refused."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from kmeansjit import kmeans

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
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(form):
    clean = CLEAN + 1
    expected, X = kmeans(clean, 6, init=clean[:6]), FORMS[form](clean)
    result = kmeans(X, 6, init=clean[:6])
    assert_array_equal(result.labels, expected.labels)
    assert_allclose(result.centers, expected.centers, rtol=1e-12)
    assert_array_equal(expected.predict(X), expected.labels)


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
