"""Metrics as plugin authors write them, their mistakes, and the checks that find those."""

import math
import pickle

import naive
import numpy as np
import pytest
from kmeansjit_dtw import dtw
from numba.core import event
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs
from scipy.spatial.distance import cdist

from kmeansjit import KMeans, Metric, Result, kmeans
from kmeansjit.__main__ import main
from kmeansjit.compiler.digest import digest
from kmeansjit.registry import catalog
from kmeansjit.testing import check_metric, check_refiner, check_seeder, check_stopping_rule

X = blobs(700, 4, 6, spread=2)


def gap(x, c):
    return abs(x - c)


def same(cost):
    return cost


def midrange(rows, weights):
    return np.array([(rows[:, f].min() + rows[:, f].max()) / 2 for f in range(rows.shape[1])])


def city_blocks(x, c):
    total = 0.0
    for f in range(len(x)):
        total += gap(x[f], c[f])
    return total


@pytest.mark.parametrize(
    ("term", "to_distance", "name"), [(gap, abs, "cityblock"), (lambda x, c: (x - c) ** 2, math.sqrt, "euclidean")]
)
def test_pythons_own_functions_serve_as_parts(term, to_distance, name):
    result = kmeans(X, 6, metric=Metric(term=term, to_distance=to_distance, center="median"), init=X[:6], max_iter=1)
    assert_allclose(result.transform(X), cdist(X, result.centers, name))


def test_a_matrix_of_params_keeps_its_shape():
    def projected(x, c, matrix):
        return sum([matrix[1, f] * (x[f] - c[f]) for f in range(len(x))]) ** 2

    matrix = np.arange(8.0).reshape(2, 4)
    result = kmeans(X, 3, metric=Metric(distance=projected, params=matrix, center="mean"), init=X[:3], max_iter=1)
    assert_allclose(result.transform(X), np.subtract.outer(X @ matrix[1], result.centers @ matrix[1]) ** 2)


@pytest.mark.parametrize("engine", ["direct", "bounded"])
def test_a_maximum_with_the_authors_own_center(engine):
    metric = Metric(term=gap, fold="max", to_distance=same, center=midrange)
    result = kmeans(X, 6, metric=metric, init=X[:6], max_iter=3, algorithm=engine)
    assert_allclose(
        result.centers, naive.lloyd(X, X[:6], 3, costs=lambda *pair: cdist(*pair, "chebyshev"), center=midrange)
    )
    assert_array_equal(result.labels, cdist(X, result.centers, "chebyshev").argmin(axis=1))


@pytest.mark.parametrize("engine", ["direct", "bounded"])
def test_whole_rows_give_what_terms_give(engine):
    metric, data = Metric(distance=city_blocks, to_distance=same, center="median"), (X * 4).astype(np.int8)
    found, expected = (kmeans(data, 6, metric=one, init=data[:6], algorithm=engine) for one in (metric, "manhattan"))
    assert_array_equal(found.labels, expected.labels)
    assert_array_equal(found.transform(data), expected.transform(data))


def test_new_params_compile_nothing():
    metric = Metric(term=lambda x, c, p: p * abs(x - c), params=1, center="median")
    kmeans(X, 6, metric=metric, init=X[:6])
    with event.install_recorder("numba:compile") as compiled:
        result = kmeans(X, 6, metric=metric.with_params([1, 0, 2, 5]), init=X[:6])
    assert not compiled.buffer
    assert_array_equal(result.labels, cdist(X, result.centers, "cityblock", w=[1, 0, 2, 5]).argmin(axis=1))


def test_maps_carry_rows_in_and_centers_out():
    result = kmeans(
        [[1.0], [100]], 1, metric=Metric(encode=np.log, decode=np.exp, center="mean"), keep_centers=True, init=[[3]]
    )
    assert_allclose(
        [result.history[0].centers, result.centers, result.transform([[10 * math.e]])], [[[3]], [[10]], [[1]]]
    )


def test_a_model_with_a_lambda_pickles():
    model = KMeans(
        6, metric=Metric(term=lambda x, c, floor=0: max(abs(x - c), floor), center="median"), init=X[:6]
    ).fit(X)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.labels_)


def uses_a_set_of_text(x, c):
    scale = 2
    return abs(x - c) * scale + "far"


def picky(x, c):
    if x > 1000:
        raise ValueError
    return abs(x - c)


def no_center(rows, weights):
    return rows[len(rows)]


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (
            Metric(term=uses_a_set_of_text, center="mean"),
            r"(?s)^Numba cannot compile 'uses_a_set_of_text'.{0,400}scale \+ \"far\"$",
        ),
        (
            Metric(distance=uses_a_set_of_text, center="mean"),
            r"(?s)^Numba cannot compile 'uses_a_set_of_text'.{0,400}\"far\"$",
        ),
        (Metric(term=lambda x: x, center="mean"), "called with 2 arguments"),
        (Metric(term=lambda x, c: (x, c), center="mean"), "must always return a real number"),
        (Metric(term=picky, center="median"), "row 699 of X.*'picky' raised"),
        (Metric(term=lambda x, c: math.sqrt(1000 - x), fold="max", center="median"), "row 699 of X.*NaN"),
        (Metric(term=lambda x, c: 1000 - x, center="median"), "row 699 of X.*negative"),
        (Metric(distance=lambda x, c: abs(x[int(x[0] > 1000) * 9] - c[0]), center="median"), "row 699 of X.*raised"),
        (Metric(center=no_center), "'no_center' raised IndexError"),
        (Metric(center=lambda rows, weights: rows[0] * np.nan), "must return 4 finite numbers"),
    ],
)
def test_a_faulty_function_is_named(metric, message):
    data = X.copy()
    data[-1] = 2000
    with pytest.raises((TypeError, ValueError), match=message):
        kmeans(data, 3, metric=metric, init=X[:3])


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (Metric(term=gap, center="mean"), "must lower the cost"),
        (Metric(center="median"), "must lower the cost"),
        (Metric(term=lambda x, c: (x - c) * (x - c), center="mean", to_distance=same), "triangle inequality"),
        (Metric(center="mean", encode=lambda rows: rows - rows.mean(axis=0)), "each row alone"),
        (Metric(center="mean", encode=np.log, decode=np.square), "must undo"),
    ],
)
def test_the_check_finds_a_false_claim(metric, message):
    with pytest.raises(AssertionError, match=message):
        check_metric(metric)


def test_the_check_reports_slow_code():
    plain, wide = (check_metric(Metric(term=term, center="median")) for term in (gap, lambda x, c: 0.3 * abs(x - c)))
    assert (plain.scalar, plain.float64, wide.scalar, wide.float64) == (False, False, False, True)
    assert check_metric(Metric(term=lambda x, c: math.expm1(abs(x - c)), center="medoid")).scalar


@pytest.mark.parametrize(
    ("option", "check"), [("init", check_seeder), ("stop", check_stopping_rule), ("refine", check_refiner)]
)
def test_every_registered_strategy_passes(option, check):
    for name in catalog(option):
        check(name, X[:, :1] if name == "line" else None)


@pytest.mark.parametrize(
    ("check", "plugin", "message"),
    [
        (check_seeder, lambda rows, k, rng: rows.take(np.arange(k))[1:], "must have shape"),
        (check_seeder, lambda rows, k, rng: np.random.default_rng().random((k, 5)), "same seed"),
        (check_stopping_rule, lambda progress: progress.shift < 0, "did not fire"),
        (check_stopping_rule, lambda progress: progress.shift, "must return a bool"),
        (check_refiner, lambda rows, given, rng: given._replace(centers=given.centers + 1), "must not raise"),
        (check_refiner, lambda rows, given, rng: given._replace(inertia=0), "but reaches"),
    ],
)
def test_the_checks_find_a_wrong_strategy(check, plugin, message):
    with pytest.raises(AssertionError, match=message):
        check(plugin)


def test_the_command(capsys):
    commands = ["plugins"], ["info"], ["check", "taxicab"], ["check", "nothing"]
    assert list(map(main, commands)) == [0, 0, 0, 1]
    out, errors = capsys.readouterr()
    assert "taxicab metric kmeansjit-example The distance along city blocks." in " ".join(out.split())
    assert "CPU target" in out
    assert "metric='taxicab' passes" in out
    assert "no plugin is named 'nothing'" in errors


def plain_dtw(x, c, radius):
    table = np.full((len(x) + 1, len(c) + 1), np.inf)
    table[0, 0] = 0
    for i, j in np.ndindex(len(x), len(c)):
        if abs(i - j) <= radius:
            table[i + 1, j + 1] = (x[i] - c[j]) ** 2 + min(table[i, j], table[i, j + 1], table[i + 1, j])
    return table[-1, -1]


@pytest.mark.parametrize("radius", [0, 3, 99])
def test_dtw_is_the_textbook_cost(radius):
    series = np.random.default_rng(0).normal(size=(7, 12))
    expected = cdist(series, series[:3], plain_dtw, radius=radius)
    assert_allclose(Result.from_centers(series[:3], dtw(radius)).transform(series), expected)


def test_dtw_groups_shapes_whatever_their_timing():
    rng, times = np.random.default_rng(0), np.arange(60)
    signs = rng.choice([-1, 1], 40)
    series = signs[:, None] * np.exp(-((times - rng.integers(27, 33, (40, 1))) ** 2) / 2) + rng.normal(
        0, 0.01, (40, 60)
    )
    result = kmeans(series, 2, metric="dtw", random_state=0)
    assert len(set(zip(signs, result.labels, strict=True))) == 2
    assert np.abs(result.centers).max(axis=1).min() > 0.95
    check_metric("dtw", series)


def test_constants_of_every_kind_name_a_function_so_that_it_compiles_once():
    functions = [
        lambda x, c: abs(x[:2] - c[:2]).sum(),
        lambda x, c: abs(x[:3] - c[:3]).sum(),
        lambda x, c: abs(x[...] - c).sum(),
        lambda x, c: abs(x - c).sum() * (len(x) in {2, 3}),
        lambda x, c: abs(x - c).sum() * (len(x) in {2, 4}),
    ]
    assert len({digest(function) for function in functions} - {None}) == len(functions)
