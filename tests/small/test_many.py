"""``kmeans_many``."""

import pickle
import signal
import subprocess
import sys
import time

import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from memory import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal
from samples import KINDS, blobs

from kmeansjit import FewDistinctRowsWarning, kmeans, kmeans_many, load

STACK = np.abs(np.array([blobs(60, 3, 4, spread=1.5, seed=seed) for seed in range(9)])) + 1
UNEVEN = [rows[: 20 + 5 * i] for i, rows in enumerate(STACK)]
KEYS = np.random.default_rng(0).choice(["north", "é", "a"], 60)


def check(many, problems, weights=None):
    assert len(many) == len(problems)
    for i, (result, X) in enumerate(zip(many, problems, strict=True)):
        costs, own = (
            naive.squared(X.astype(float), result.centers.astype(float)),
            np.ones(len(X)) if weights is None else weights[i],
        )
        assert_allclose(costs[np.arange(len(X)), result.labels], costs.min(axis=1), rtol=1e-12)
        assert result.inertia == many.inertia[i] == pytest.approx(costs.min(axis=1) @ own, rel=1e-9)
        assert_array_equal(result.sizes, np.bincount(result.labels, minlength=len(result.centers)))
        assert len(result.history) == result.n_iter


@pytest.mark.filterwarnings("ignore::kmeansjit.FewDistinctRowsWarning")
@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 2, 5, 17]),
    st.integers(1, 9),
    st.booleans(),
    st.sampled_from(["f4", "f8"]),
)
def test_uneven_problems_of_every_kind_keep_the_promises(seed, d, k, weighted, dtype):
    rng = np.random.default_rng(seed)
    problems = [kind(rng, (rng.integers(1, 90), d)).astype(dtype) for kind in KINDS.values()]
    weights = [rng.integers(3, size=len(X)) + (np.arange(len(X)) == 0) for X in problems] if weighted else None
    many = kmeans_many(problems, k, sample_weight=weights, random_state=0)
    check(many, problems, weights)
    assert_array_equal(np.concatenate(many.predict(problems)), np.concatenate(many.labels))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "cosine"},
        {"metric": "manhattan"},
        {"metric": "standardized"},
        {"metric": "correlation"},
        {"metric": "hamming"},
        {"trim": 0.1},
        {"size_max": 16},
        {"keep_costs": True, "keep_centers": True},
        {"stop": lambda progress: progress.iteration == 2},
    ],
)
def test_each_problem_is_as_if_alone(options):
    weights = np.arange(9 * 60).reshape(9, 60) % 7
    many = kmeans_many(STACK, 4, init=STACK[:, :4], sample_weight=weights, **options)
    for i, X in enumerate(STACK):
        alone = kmeans(X, 4, init=X[:4], sample_weight=weights[i], algorithm="direct", **options)
        assert_array_equal(many.labels[i], alone.labels)
        assert_array_equal(many[i].sizes, alone.sizes)
        assert_allclose(many[i].centers, alone.centers)
        assert_allclose(many[i].transform(X), alone.transform(X), atol=1e-12)
        assert_array_equal(many.predict(STACK)[i], alone.predict(X))
        assert (many[i].n_iter, many[i].stopped_by, many[i].costs is None) == (
            alone.n_iter,
            alone.stopped_by,
            alone.costs is None,
        )


@pytest.mark.parametrize(
    "form",
    [
        lambda stack: stack.swapaxes(0, 1).copy().swapaxes(0, 1),
        np.asfortranarray,
        lambda stack: stack[::-1, ::-1].copy()[::-1, ::-1],
        lambda stack: stack.repeat(2, axis=2)[..., ::2],
        lambda stack: stack.astype(np.uint8),
        lambda stack: stack.astype(">f8"),
        list,
        np.ndarray.tolist,
        lambda stack: [*map(pd.DataFrame, stack)],
    ],
)
def test_every_form_and_thread_count_gives_the_same_bits(form):
    whole = np.rint(STACK)
    found, expected = kmeans_many(form(whole), 4, random_state=1), kmeans_many(whole, 4, random_state=1, n_threads=1)
    assert_array_equal(found.centers, expected.centers)
    assert_array_equal(found.labels, expected.labels)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_table_is_grouped_by_a_column(library, tmp_path):
    columns = dict(zip("xyz", STACK[0].T, strict=True)) | {"store": KEYS.tolist()}
    many = kmeans_many(
        table := library.DataFrame(columns), 3, by="store", sample_weight=np.arange(60) % 4, random_state=0
    )
    assert (many.keys.tolist(), many[0].feature_names) == (["a", "north", "é"], ("x", "y", "z"))
    check(many, [STACK[0][key == KEYS] for key in many.keys], [(np.arange(60) % 4)[key == KEYS] for key in many.keys])
    assert_array_equal(many.labels[KEYS == "é"], many[-1].labels)
    many.save(tmp_path / "many")
    for model in many, load(tmp_path / "many"), pickle.loads(pickle.dumps(many)):
        assert_array_equal(model.predict(table), many.labels)
        assert_array_equal(model.predict(table[:1]), many.labels[:1])
        assert_array_equal(model.predict(STACK[0], by=KEYS), many.labels)
        assert model[1].describe().equals(many[1].describe())
    with pytest.raises(ValueError, match="no problem with the key 'south'"):
        many.predict(STACK[0], by=["south"] * 60)


def test_fitted_params_are_saved_for_each_problem(tmp_path):
    (many := kmeans_many(UNEVEN, 3, metric="standardized")).save(tmp_path / "many")
    assert_array_equal(load(tmp_path / "many")[4].transform(STACK[0]), many[4].transform(STACK[0]))


def test_sparse_problems():
    check(kmeans_many([*map(scipy.sparse.csr_array, UNEVEN)], 3), UNEVEN)
    assert kmeans_many(scipy.sparse.csr_array(STACK[0]), 3, by=KEYS).labels.shape == (60,)


@pytest.mark.parametrize("metric", ["euclidean", "standardized"])
def test_one_warning_counts_problems_with_too_few_distinct_rows(metric):
    with pytest.warns(FewDistinctRowsWarning, match="2 of 3 problems, such as 1,") as caught:
        many = kmeans_many([STACK[0], STACK[1][:2], np.ones((9, 3))], 3, metric=metric)
    assert len(caught) == 1
    assert many.sizes[1:].tolist() == [[1, 1, 0], [9, 0, 0]]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "standardized"])
def test_bad_input_names_the_problem_and_the_row(metric):
    stack = STACK.copy()
    stack[5, 17, 1] = np.nan
    for call in lambda X: kmeans_many(X, 3, metric=metric), kmeans_many(STACK, 3, metric=metric).predict:
        for form in stack, list(stack):
            with pytest.raises(ValueError, match=r"problem 5: X has NaN in column 1 \(row 17\)"):
                call(form)
    with pytest.raises(ValueError, match=rf"problem '{KEYS[17]}': X has NaN in column 'y' \(row 17\)"):
        kmeans_many(pd.DataFrame(stack[5], columns=list("xyz")).assign(store=KEYS), 3, by="store", metric=metric)
    omitting = kmeans_many(stack, 3, metric=metric, nan_policy="omit")
    assert np.argwhere(omitting.labels < 0).tolist() == [[5, 17]]
    assert omitting.sizes.sum(axis=1).tolist() == [60] * 5 + [59] + [60] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"problems": STACK[0]}, "pass by="),
        ({"problems": []}, "no problems"),
        ({"problems": [STACK[0], STACK[1][:, :2]]}, "problem 1 has 2 features"),
        ({"problems": [STACK[0], STACK[1][:0]]}, "problem 1: X is empty"),
        ({"problems": STACK[0], "by": [1.0, np.nan] * 30}, "no key in row 1"),
        ({"problems": STACK[0], "by": np.array(["a", None] * 30)}, "None in row 1"),
        ({"problems": pd.DataFrame(STACK[0]), "by": "store"}, "not one of the columns"),
        ({"init": STACK[:2, :3]}, "centers for 2 problems"),
        ({"init": STACK[:, :2]}, "init has shape"),
        ({"sample_weight": np.ones(60)}, r"needs \(9, 60\)"),
        ({"sample_weight": np.ones((9, 60)) * (np.arange(9) != 4)[:, None]}, "problem 4: sample_weight is zero"),
        ({"sample_weight": np.ones((9, 60)) - 2 * np.eye(9, 60, -3)}, "problem 3: sample_weight is -1.0 in row 0"),
        ({"efort": "draft"}, "unexpected keyword argument 'efort'"),
        ({"effort": "most"}, "unknown effort"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kmeans_many(**{"problems": STACK, "n_clusters": 3} | arguments)


def test_a_huge_problem_among_small_ones_gets_all_threads(engines_used, capsys):
    problems = [*UNEVEN[:4], blobs(200_000, 3, 9), *UNEVEN[4:]]
    check(kmeans_many(problems, 9, verbose=1), problems)
    assert engines_used[0] == ("batch", 9)
    assert 200_000 in [n for name, n in engines_used if name not in {"batch", "compiled"}]
    assert "10/10" in capsys.readouterr().err


@pytest.mark.parametrize(("effort", "n"), [("draft", 9000), ("standard", 26_000)])
def test_samples_keep_rare_rows(effort, n):
    stack = np.random.default_rng(0).normal(size=(16, n, 2))
    stack[::2, [11, 5000, 8000]] += [[300, 0], [0, 300], [-300, 0]]
    many = kmeans_many(stack, 8, effort=effort, random_state=0)
    check(many, stack)
    assert (many.sizes[::2, -3:] == 1).all()


def test_scratch_memory_is_by_thread():
    stack = np.random.default_rng(0).random((400, 500, 16), np.float32)
    assert peak_bytes(lambda: kmeans_many(stack, 2, effort="draft", n_threads=2)) < stack.nbytes / 4


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGINT")
def test_ctrl_c_ends_it_and_the_next_call_is_right():
    code = """
import numpy as np, kmeansjit
X = np.random.default_rng(0).random((20_000, 8))
first = kmeansjit.kmeans_many([X[:50]], 3, random_state=0)
try:
    print(flush=True)
    kmeansjit.kmeans_many(np.broadcast_to(X, (1500, *X.shape)), 256, effort="thorough")
except KeyboardInterrupt:
    print(kmeansjit.kmeans_many([X[:50]], 3, random_state=0).inertia == first.inertia)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[0].strip() == "[ True]"
        finally:
            process.kill()


def test_the_team_shares_a_large_problem_and_changes_no_bit():
    problems = [blobs(n, 6, 9, spread=2, seed=n) for n in (80, 14_000, 90, 100)]
    one, two = (kmeans_many(problems, 9, random_state=0, n_threads=count) for count in (1, 2))
    assert_array_equal(one.centers, two.centers)
    assert_array_equal(two.labels[1], naive.squared(problems[1], two.centers[1]).argmin(axis=1))
    assert [line.inertia for line in one[0].history] == [line.inertia for line in two[0].history]
