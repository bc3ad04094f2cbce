"""One table: every metric, with every engine, dtype and holder of rows that takes it, against the oracle.

A new metric, engine or way to hold rows gets a line here.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import ml_dtypes
import naive
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from samples import ENGINES, blobs, engine_name
from scipy.spatial.distance import cdist
from scipy.special import kl_div

from kmeansjit import BisectingKMeans, Result, kmeans, metrics
from kmeansjit.assign.assigner import Assigner
from kmeansjit.assign.direct import are_few
from kmeansjit.assign.engine import Engine
from kmeansjit.assign.layout import Layout
from kmeansjit.builtin.metrics import METRICS
from kmeansjit.costs.compiled import CompiledMetric
from kmeansjit.data.table import table_of
from kmeansjit.small.recipe import Recipe


def uneven_rows(n, d, seed=0):
    """Values from 0 to 250, off the origin, in rows whose lengths differ twentyfold. A fifth are 0."""
    rng = np.random.default_rng(seed)
    X = np.abs(blobs(n, d, 9, spread=2, seed=seed) + 12) * rng.uniform(0.4, 8, (n, 1))
    return np.minimum(np.where((rng.random((n, d)) < 0.2) & (np.arange(d) > 0), 0, X + 1), 250)


def covariance(X, weights):
    return np.cov(X.T, aweights=weights, bias=True)


def standardized(X, centers, weights):
    return cdist(X, centers, "seuclidean", V=covariance(X, weights).diagonal()) ** 2


def mahalanobis(X, centers, weights):
    return cdist(X, centers, "mahalanobis", VI=np.linalg.inv(covariance(X, weights))) ** 2


def on_the_globe(places):
    latitude, longitude = np.radians(places).T
    return np.c_[np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]


def mean_place(places, weights):
    x, y, z = naive.mean(on_the_globe(places), weights)
    return np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])


def mean_profile(X, weights):
    return naive.direction(X - X.mean(axis=1, keepdims=True), weights)


def scipys(name, **options):
    return lambda X, centers, _: cdist(X, centers, name, **options)


class Line(NamedTuple):
    """``costs(X, centers, weights)`` and ``center(rows, weights)`` are the oracle. Iterative centers have none."""

    costs: Callable
    center: Callable | None
    engines: list[str] = ENGINES
    holders: tuple[str, ...] = ("dense", "streamed")
    metric: object = None
    rows: Callable = lambda X: X


BY_TERMS = {"engines": ["direct", "bounded"], "holders": ("dense",)}
EVERY_HOLDER = "dense", "streamed", "sparse"
TABLE = {
    "euclidean": Line(scipys("sqeuclidean"), naive.mean, holders=EVERY_HOLDER),
    "cosine": Line(scipys("cosine"), naive.direction, holders=EVERY_HOLDER),
    "correlation": Line(scipys("correlation"), mean_profile),
    "standardized": Line(standardized, naive.mean),
    "mahalanobis": Line(mahalanobis, naive.mean),
    "haversine": Line(
        lambda X, centers, _: 6371.0088**2 * naive.squared(on_the_globe(X), on_the_globe(centers)),
        mean_place,
        rows=lambda X: (X[:, :2] + X[:, 2:4]) * [0.17, 0.5],
    ),
    "manhattan": Line(scipys("cityblock"), naive.median, **BY_TERMS),
    "geometric": Line(scipys("euclidean"), None, **BY_TERMS),
    "minkowski": Line(
        lambda X, centers, _: cdist(X, centers, "minkowski", p=3) ** 3, None, metric=metrics.minkowski(3), **BY_TERMS
    ),
    "hamming": Line(scipys("hamming"), naive.mode, rows=lambda X: X // 30, **BY_TERMS),
    "kl": Line(lambda X, C, _: kl_div(X[:, None], np.maximum(C, 1e-30)).sum(axis=2), naive.mean, ["direct"]),
    "mixed": Line(standardized, naive.mean, **BY_TERMS),
    "medoids(manhattan)": Line(scipys("cityblock"), None, **BY_TERMS),
}
DTYPES = ["float64", "float32", "float16", "bfloat16", "uint8", "int8"]
HOLDERS = {
    "dense": [*ENGINES, "compiled"],
    "streamed": ["direct", "dense", "grouped", "screened", "pruned"],
    "sparse": ["grouped", "sparse", "compiled"],
}
"""The engines that each takes. Small fits are ``compiled`` by default, and otherwise very short rows ``sparse``."""
CROSSED = [
    (name, engine, holder)
    for name, line in TABLE.items()
    for holder in line.holders
    for engine in HOLDERS[holder]
    if engine in [*line.engines, "sparse", "compiled"] and (engine, name) != ("compiled", "medoids(manhattan)")
]
N, D, K = 600, 20, 37
WEIGHTS = np.arange(N) % 4


def check_labels(costs, labels, rtol):
    assert labels.min() >= 0
    assert_allclose(costs[np.arange(len(costs)), labels], costs.min(axis=1), rtol=rtol, atol=rtol * costs.mean())


def fit(name, engine, holder, dtype, weights, folder, **others):
    line = TABLE[name]
    X = line.rows(uneven_rows(N, 4 if engine == "sparse" else D) / (2 if dtype == "int8" else 1))
    X = held = X.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    options = {"metric": line.metric or name, "algorithm": engine if engine in ENGINES else "auto"}
    if holder == "streamed":
        if dtype != "bfloat16":  # which a .npy file cannot name
            np.save(held := folder / "rows.npy", X)
        options["memory_limit"] = X.nbytes - 1
    elif holder == "sparse":
        held = scipy.sparse.csr_array(X)
        options["stop"] = ["auto", *[lambda _: False] * (engine == "sparse")]  # plain Python takes the driver
    start = X[1 : 4 * K : 4]
    return (
        X,
        held,
        kmeans(held, K, init=start, sample_weight=weights, max_iter=3, keep_centers=True, **options, **others),
    )


def check_fit(name, engine, holder, dtype, weights, folder):
    """Every assignment that the fit made, its last update, and the methods of its result."""
    X, held, result = fit(name, engine, holder, dtype, weights, folder)
    line, X, rtol = TABLE[name], X.astype(float), 1e-5 if dtype in {"float32", "bfloat16"} else 1e-9
    weights = np.ones(N) if weights is None else weights
    for centers, inertia in [(step.centers, step.inertia) for step in result.history]:
        assert inertia == pytest.approx(line.costs(X, centers.astype(float), weights).min(axis=1) @ weights, rel=rtol)
    before = line.costs(X, result.history[-1].centers.astype(float), weights).argmin(axis=1)
    for j in np.unique(before[weights > 0]) if line.center else []:
        own = (before == j) & (weights > 0)
        assert_allclose(result.centers[j], line.center(X[own], weights[own]), rtol=rtol, atol=rtol)
    costs = line.costs(X, result.centers.astype(float), weights)
    check_labels(costs, result.labels, rtol)
    assert result.inertia == pytest.approx(costs.min(axis=1) @ weights, rel=rtol)
    assert result.inertia <= result.history[-1].inertia * (1 + rtol)
    assert_array_equal(result.predict(held), result.labels)
    assert_array_equal(result.predict(X[:2].astype(dtype)), result.labels[:2])
    return held, result, costs, rtol


def is_crossed(dtype, name, engine, holder):
    """SciPy has no narrow floats. Bfloat16 and int8 differ from their twins only in loads, so they meet less."""
    if holder == "sparse" and dtype.endswith("float16"):
        return False
    if name in {"mixed", "medoids(manhattan)"}:  # they add no way to read a dtype
        return dtype in {"float64", "float32"}
    usual = name in {"euclidean", "cosine", "manhattan"} and engine not in {"boxed", "bounded", "grouped"}
    return usual or dtype not in {"bfloat16", "int8"}


def test_the_table_has_every_built_in_metric():
    """Precomputed costs, categories and gaps are no rows of numbers, so they have tests of their own below."""
    assert set(TABLE) - {"medoids(manhattan)"} == set(METRICS) - {"precomputed"}


@pytest.mark.parametrize(
    ("dtype", "name", "engine", "holder"),
    [(dtype, *cell) for dtype, cell in product(DTYPES, CROSSED) if is_crossed(dtype, *cell)],
)
def test_a_fit_is_the_oracles(dtype, name, engine, holder, tmp_path, engines_used):
    for weights in None, WEIGHTS:
        engines_used.clear()
        check_fit(name, engine, holder, dtype, weights, tmp_path)
        assert engines_used[0][0] == engine


BY_HOLDER = [(name, holder) for name, line in TABLE.items() for holder in line.holders]


@pytest.mark.parametrize(
    ("dtype", "name", "holder"),
    [("float64", *cell) for cell in BY_HOLDER] + [(dtype, "cosine", "dense") for dtype in DTYPES[1:]],
)
def test_nearest_centers_are_the_oracles(dtype, name, holder, tmp_path):
    engine = "grouped" if holder == "sparse" else "direct"
    held, result, costs, rtol = check_fit(name, engine, holder, dtype, None, tmp_path)
    for m in 1, 5, K:
        indices, distances = result.nearest(held, m)
        assert_array_equal(indices[:, 0], result.labels)
        assert (np.diff(np.sort(indices, axis=1)) > 0).all()
        assert_allclose(
            np.take_along_axis(costs, indices, 1), np.sort(costs)[:, :m], rtol=rtol, atol=rtol * costs.mean()
        )
        assert_allclose(distances, np.take_along_axis(result.transform(held), indices, 1), rtol=rtol, atol=rtol)


@pytest.mark.parametrize(("name", "holder"), BY_HOLDER)
def test_fixed_centers_stay_and_the_others_are_the_oracles(name, holder, tmp_path):
    line, fixed = TABLE[name], fit(name, "auto", "dense", "float64", None, tmp_path)[2].centers[::5]
    X, held, result = fit(name, "auto", holder, "float64", WEIGHTS, tmp_path, fixed=fixed)
    assert_array_equal(result.centers[: len(fixed)], fixed)
    before = line.costs(X, result.history[-1].centers, WEIGHTS).argmin(axis=1)
    for j in np.unique(before[(WEIGHTS > 0) & (before >= len(fixed))]) if line.center else []:
        own = (before == j) & (WEIGHTS > 0)
        assert_allclose(result.centers[j], line.center(X[own], WEIGHTS[own]), rtol=1e-9, atol=1e-9)
    seeded = kmeans(held, 12, metric=line.metric or name, sample_weight=WEIGHTS, fixed=fixed, random_state=0)
    assert_array_equal(seeded.centers[: len(fixed)], fixed)
    for one in result, seeded:
        costs = line.costs(X, one.centers, WEIGHTS)
        check_labels(costs, one.labels, 1e-9)
        assert one.inertia == pytest.approx(costs.min(axis=1) @ WEIGHTS)


@pytest.mark.parametrize("name", TABLE)
def test_what_the_table_leaves_out_is_refused(name, tmp_path):
    for holder, engine in product(HOLDERS, ENGINES):
        if (name, engine, holder) not in CROSSED:
            with pytest.raises((ValueError, TypeError), match=r"needs|sparse X works|cannot be merged|stores a copy"):
                fit(name, engine, holder, "float64", None, tmp_path)


def gappy_table(name, dtype):
    """A table with a fifth of its values missing, and the same as numbers. If mixed, every third column is text."""
    X = uneven_rows(N, 7).astype(dtype)
    X[np.random.default_rng(1).random(X.shape) < 0.2], X[5] = np.nan, np.nan
    if name != "mixed":
        return X, X.astype(float), np.zeros(7, bool)
    codes = np.arange(7) % 3 == 0
    X[:, codes] //= 30
    table = pd.DataFrame(X).astype(dict.fromkeys(np.flatnonzero(codes), "category"))
    return table, np.where(codes, pd.DataFrame(X).rank(method="dense") - 1, X).astype(float), codes


def gappy_costs(name, X, codes, centers, weights):
    gaps = X[:, None] - centers
    if name in {"standardized", "mixed"}:
        variances = [np.cov(own[own == own], aweights=weights[own == own], bias=True) for own in X.T]
        gaps = np.where(codes, np.sign(gaps), gaps / np.sqrt(variances))
    return np.nansum(np.abs(gaps) if name == "manhattan" else gaps**2, axis=2)


@pytest.mark.parametrize("engine", ["compiled", "direct", "bounded"])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("euclidean", "f4"), ("standardized", "f8"), ("manhattan", "f4"), ("manhattan", "f8"), ("mixed", "f8")],
)
def test_a_fit_with_gaps_is_the_oracles(name, dtype, engine, engines_used):
    held, X, codes = gappy_table(name, dtype)
    start, rtol = np.nan_to_num(X[1 : 4 * K : 4]).astype(dtype), 1e-5 if dtype == "f4" else 1e-9
    options = {"metric": name, "nan_policy": "mask", "algorithm": engine.replace("compiled", "auto")}
    result = kmeans(held, K, init=start, sample_weight=WEIGHTS, max_iter=6, keep_centers=True, **options)
    assert engines_used[0][0] == engine
    for step in result.history:
        costs = gappy_costs(name, X, codes, step.centers, WEIGHTS)
        assert step.inertia == pytest.approx(costs.min(axis=1) @ WEIGHTS, rel=rtol)
    for (j, f), found in np.ndenumerate(result.centers):
        if (own := (costs.argmin(axis=1) == j) & (WEIGHTS > 0) & ~np.isnan(X[:, f])).any():
            center = naive.mode if codes[f] else naive.median if name == "manhattan" else naive.mean
            assert found == pytest.approx(center(X[own, f, None], WEIGHTS[own])[0], rel=rtol, abs=rtol)
    costs, filled = gappy_costs(name, X, codes, result.centers, WEIGHTS), np.arange(N) != 5
    assert result.labels[5] == -1
    check_labels(costs[filled], result.labels[filled], rtol)
    assert_array_equal(result.predict(held), result.labels)
    assert_array_equal(result.nearest(held, 2)[0][:, 0], result.labels)
    assert -result.score(held, WEIGHTS) == pytest.approx(costs.min(axis=1) @ WEIGHTS, rel=rtol)
    distances = costs if name == "manhattan" else np.sqrt(costs)
    assert_allclose(result.transform(held)[filled], distances[filled], rtol=10 * rtol, atol=10 * rtol)


@pytest.mark.parametrize("dtype", ["float64", "float32", "uint8"])
def test_precomputed_costs_are_the_oracles(dtype):
    """They are not symmetric, so rows and columns cannot be confused."""
    costs = (cdist(X := uneven_rows(N, 3), X) / 3 + np.arange(N) % 50).astype(dtype)
    result = kmeans(costs, K, metric="precomputed", sample_weight=WEIGHTS, effort="thorough", random_state=0)
    own = costs[:, result.medoids].astype(float)
    assert_array_equal(result.centers, costs[result.medoids])
    assert_array_equal(result.labels, own.argmin(axis=1))
    assert result.inertia == pytest.approx(own.min(axis=1) @ WEIGHTS)
    assert naive.best_swap(costs[:, WEIGHTS > 0], own, WEIGHTS) >= result.inertia * (1 - 1e-6)
    assert_array_equal(result.predict(costs[:50]), result.labels[:50])
    assert_array_equal(result.transform(costs[:50]), own[:50])
    assert_array_equal(result.nearest(costs[:50], 3)[1], np.sort(own[:50])[:, :3])


def check_sized(name, n=90, k=7, least=11, most=14):
    line = TABLE[name]
    X, weights = line.rows(uneven_rows(n, 5)), 1 + WEIGHTS[:n]
    options = {"metric": line.metric or name, "size_min": least, "size_max": most, "max_iter": 2}
    result = kmeans(X, k, init=X[:k], sample_weight=weights, **options)
    costs = line.costs(X, result.centers, weights) * weights[:, None]
    assert least <= np.bincount(result.labels).min() <= np.bincount(result.labels).max() <= most
    assert costs[np.arange(n), result.labels].sum() == pytest.approx(naive.cheapest_within(costs, least, most))


def check_listed(name):
    check_sized(name, 400, 110, 2, 5)


def check_routed(name):
    line = TABLE[name]
    X = line.rows(uneven_rows(N, D))
    model = BisectingKMeans(6, metric=line.metric or name, random_state=0).fit(X)
    tree = model.tree_
    nodes = naive.descend(tree, line.costs(X, model.result_.metric.decoded(tree.centers), np.ones(N)))
    assert_array_equal(tree.leaves[model.labels_], nodes)


OWN_RULES = {"sized": check_sized, "listed": check_listed, "routed": check_routed}


@pytest.mark.parametrize("engine", OWN_RULES)
@pytest.mark.parametrize("name", TABLE)
def test_engines_with_their_own_label_rule(engine, name, engines_used):
    OWN_RULES[engine](name)
    assert engine in dict(engines_used)


def subclasses(kind):
    return [found for child in kind.__subclasses__() for found in (child, *subclasses(child))]


@pytest.mark.parametrize(
    "kind",
    [kind for kind in subclasses(Engine) if engine_name(kind) not in {"stateless", "probed", "halved"}],
    ids=lambda kind: kind.__name__,
)
def test_the_table_catches_a_fault_planted_in(kind, monkeypatch, tmp_path):
    """Of those left out, one is abstract, one labels no result, and ``test_large_passes`` has the last."""
    engine, assign = engine_name(kind), kind.assign

    def faulty(self, *arguments):
        assign(self, *arguments)
        self.labels[1] = (self.labels[1] + 1) % self.k

    monkeypatch.setattr(kind, "assign", faulty)
    if engine in OWN_RULES:
        check, arguments = OWN_RULES[engine], ()
    else:  # a handful of new rows go to the rowwise engine
        holder = "sparse" if engine == "sparse" else "dense"
        check, arguments = check_fit, (engine.replace("rowwise", "direct"), holder, "float64", None, tmp_path)
    with pytest.raises(AssertionError):
        check("cosine", *arguments)


def test_the_table_catches_a_fault_planted_in_the_compiled_loop(monkeypatch, tmp_path):
    def faulty(*arguments, fit=Recipe.fit_one):
        found = fit(*arguments)
        found.labels[1] = (found.labels[1] + 1) % K
        return found

    monkeypatch.setattr(Recipe, "fit_one", faulty)
    with pytest.raises(AssertionError):
        check_fit("cosine", "compiled", "dense", "float64", None, tmp_path)


SHAPES = [
    (3, 5, 2),
    (200, 4, 3),
    (4000, 12, 10),
    (1000, 384, 20),
    (3000, 130, 150),
    (20_000, 3, 200),
    (20_000, 16, 100),
]
USUAL = [("euclidean", np.asarray), ("cosine", np.asarray), ("correlation", np.asarray), ("manhattan", np.asarray)]


def problems_that_pick(engine, **use):
    """For each usual metric, the first rows that take this engine, if any do. The choice depends on the CPU."""
    found = {}
    for (n, d, k), (name, holder) in product(SHAPES, [*USUAL, ("cosine", scipy.sparse.csr_array)]):
        X = uneven_rows(n, d).astype(np.float32)
        table = table_of(holder(X))
        assigner = Assigner(Layout(table, **use), CompiledMetric(METRICS[name], table))
        assigner.job.k = k
        few = not use["repeated"] and are_few(table, assigner.job.compiled, k)
        if ("few" if few else engine_name(assigner._cheapest()[0])) == engine:
            found.setdefault((name, holder), (name, X, holder(X), k))
    return found.values() or pytest.skip(f"nothing here takes the {engine} engine on this CPU")


@pytest.mark.parametrize("engine", [*ENGINES[:-1], "sparse"])
def test_default_fits_at_sizes_that_take(engine, engines_used):
    for name, X, held, k in problems_that_pick(engine, repeated=True):
        engines_used.clear()
        result = kmeans(held, k, metric=name, random_state=0, stop=["auto", lambda _: False])  # so not compiled
        assert (engine, len(X)) in engines_used
        costs = TABLE[name].costs(X.astype(float), result.centers.astype(float), None)
        check_labels(costs, result.labels, 1e-5)
        assert result.inertia == pytest.approx(costs.min(axis=1).sum(), rel=1e-5, abs=1e-9)


@pytest.mark.parametrize("engine", ["few", "rowwise", "direct", "dense", "grouped", "screened", "sparse"])
def test_predict_and_transform_at_sizes_that_take(engine, engines_used):
    for name, X, held, k in problems_that_pick(engine, kept=False, repeated=False):
        model = Result.from_centers(uneven_rows(k, X.shape[1], seed=1).astype(np.float32), name)
        engines_used.clear()
        costs = TABLE[name].costs(X.astype(float), model.centers.astype(float), None)
        check_labels(costs, model.predict(held), 1e-5)
        assert engines_used == [(engine, len(X))]
        assert -model.score(held) == pytest.approx(costs.min(axis=1).sum(), rel=1e-5)
        assert_allclose(model.transform(held), np.sqrt(costs) if name == "euclidean" else costs, rtol=1e-4, atol=1e-6)
