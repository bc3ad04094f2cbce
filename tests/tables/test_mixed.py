"""Tables with categories, and what follows a fit on one."""

import pickle
import warnings
from dataclasses import replace

import matplotlib as mpl
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn.cluster
from memory import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from kmeansjit import IdentifierWarning, KMeans, Result, kmeans, kmeans_many, load, metrics, plot, silhouette_score

mpl.use("agg")


def people(n=300, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    city = np.array(["Oslo", "$\\Lima$", "Pune"])[np.where(rng.random(n) < 0.2, rng.integers(3, size=n), group)]
    return pd.DataFrame({"age": 20 * group + rng.normal(20, 2, n), "city": city, "member": group == 1, "n": group * 3})


TABLE = people()


@pytest.fixture(scope="module")
def fitted():
    return kmeans(TABLE, 3, metric="mixed", random_state=0)


def costs_of(table, result, weight=1.0):
    centers, numbers = result.describe(), ["age", "n"]
    gaps = (table[numbers].to_numpy()[:, None] - centers[numbers].to_numpy()) / TABLE[numbers].std(ddof=0).to_numpy()
    differing = sum(table[name].to_numpy()[:, None] != centers[name].to_numpy() for name in ("city", "member"))
    return (gaps**2).sum(axis=2) + weight * differing


@pytest.mark.parametrize("weight", [0, 0.3, 1, 7])
def test_a_cost_is_squared_z_scores_and_a_weight_for_each_mismatch(weight, tmp_path):
    result = kmeans(TABLE, 5, metric=metrics.mixed(weight), tol=0, random_state=0)
    costs, shown = costs_of(TABLE, result, weight), result.describe()
    assert_allclose(result.transform(TABLE) ** 2, costs, atol=1e-12)
    assert result.inertia == pytest.approx(costs.min(axis=1).sum())
    assert_allclose(shown["age"], TABLE.groupby(result.labels)["age"].mean())
    assert shown["city"].tolist() == TABLE.groupby(result.labels)["city"].agg(lambda own: own.mode()[0]).tolist()
    result.save(tmp_path / "model.npz")
    for copy in load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(result)), result.with_metric("mixed"):
        assert copy.categories == {"city": ["$\\Lima$", "Oslo", "Pune"], "member": [False, True]}
        assert_array_equal(copy.transform(TABLE), result.transform(TABLE))


@pytest.mark.parametrize(
    "hold",
    [
        lambda table: table.astype({"city": "category", "member": object}),
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
        lambda table: table.astype(object),
        lambda table: pl.from_pandas(table).cast({"city": pl.Categorical}),
        pa.Table.from_pandas,
        lambda table: table.to_numpy(),
        lambda table: table.to_numpy().tolist(),
    ],
)
def test_any_holder_gives_the_same_fit(hold, fitted):
    result = kmeans(hold(TABLE), 3, metric="mixed", random_state=0)
    assert_array_equal(result.centers, fitted.centers)
    assert_array_equal(fitted.predict(hold(TABLE)), fitted.labels)


def test_an_unseen_value_matches_no_center(fitted):
    new = TABLE[:9].assign(city="Quito")
    assert_allclose(fitted.transform(new) ** 2, costs_of(new, fitted))
    assert "Quito" in kmeans(new, 1, metric=fitted.metric).categories["city"]


def test_ten_thousand_categories_take_no_more_memory_than_three():
    table = people(40_000).assign(street=[f"street {i % 10_000}" for i in range(40_000)])
    assert peak_bytes(lambda: kmeans(table, 3, metric="mixed", random_state=0)) < 500 * len(table)
    assert kmeans(table, 3, metric="mixed", random_state=0).describe()["city"].tolist() == ["Oslo", "$\\Lima$", "Pune"]


def test_refinement_finds_groups_that_only_categories_part():
    rng = np.random.default_rng(0)
    group, kinds = rng.integers(25, size=30_000), rng.integers(40, size=(25, 8))
    table = pd.DataFrame(np.where(rng.random((30_000, 8)) < 0.1, rng.integers(40, size=(30_000, 8)), kinds[group]))
    result = kmeans(table.astype("category"), 25, metric="mixed", random_state=0)
    assert result.inertia <= (table.to_numpy() != kinds[group]).sum()


@pytest.mark.parametrize("values", [[f"u{i}" for i in range(300)], np.arange(300)[::-1] + 1000])
def test_an_identifier_is_named(values):
    with pytest.warns(IdentifierWarning, match="column 'customer' looks like an identifier") as caught:
        result = kmeans(TABLE.assign(customer=values), 2, metric="mixed")
    assert [one.filename for one in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        result.predict(TABLE.assign(customer=values))
        kmeans(TABLE.assign(salary=np.arange(300) ** 2), 2, metric="mixed")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: kmeans(TABLE, 2), "column 'city'.*metric=\"mixed\""),
        (lambda _: kmeans(TABLE.to_numpy(), 2, metric="manhattan"), 'metric="mixed"'),
        (lambda _: kmeans(TABLE.assign(day=pd.Timestamp(0)), 2, metric="mixed"), "Datetime values in column 'day'"),
        (lambda _: kmeans(TABLE.mask(TABLE == "Pune"), 2, metric="mixed"), "NaN in column 'city'.*\"mask\""),
        (lambda _: kmeans(TABLE.assign(tags=[{}] * 300), 2, metric="mixed"), "column 'tags'"),
        (lambda _: kmeans_many([TABLE], 2, metric="mixed"), "kmeans_many does not take"),
        (lambda _: kmeans(np.ones((999, 2)), 2, metric="mixed", memory_limit=999), "not supported for data past"),
        (lambda _: metrics.mixed(-1), "category_weight"),
        (lambda result: result.predict(TABLE.assign(city=1)), "numbers in column 'city', but the fit had text"),
        (lambda result: result.predict(TABLE.assign(age="old")), "numbers in column 'age'"),
        (lambda result: result.predict(TABLE.drop(columns="n")), r"lacks the columns \['n'\]"),
        (lambda result: result.predict(pd.concat([TABLE, TABLE["n"]], axis=1)), r"\['n'\] occur more than once"),
        (lambda result: kmeans(TABLE.assign(city=1.0), 3, metric="mixed", init=result), "'city' has categories"),
        (lambda result: kmeans(TABLE, 4, metric="mixed", init=result), "each of 4 clusters"),
    ],
)
def test_what_cannot_work_is_refused_by_cause(call, message, fitted):
    with pytest.raises(ValueError, match=message):
        call(fitted)


def test_users_can_write_a_metric_for_categories():
    def marks(blocks, categorical):
        return categorical.astype(float)

    def gap(x, c, is_category):
        return 50.0 * (x != c) if is_category else abs(x - c)

    own = replace(metrics.named("manhattan"), term=gap, fit=marks, center="medoid", takes_categories=True)
    result = kmeans(TABLE[["age", "city"]], 3, metric=own, random_state=0)
    assert pd.crosstab(result.labels, TABLE["city"]).astype(bool).sum().tolist() == [1, 1, 1]


@pytest.mark.parametrize("hold", [lambda table: table, pl.from_pandas, pa.Table.from_pandas])
def test_a_result_picks_columns_by_name(hold, fitted):
    other = hold(TABLE.assign(day=pd.Timestamp(0)).iloc[:, ::-1])
    assert_array_equal(fitted.predict(other), fitted.labels)
    assert_array_equal(fitted.nearest(other, 1)[1][:, 0], fitted.transform(other).min(axis=1))
    assert -fitted.score(other) == pytest.approx(fitted.inertia)


def test_an_estimator_stays_strict():
    model = KMeans(3, metric="mixed").fit(TABLE)
    assert list(model.categories_) == ["city", "member"]
    assert_array_equal(model.predict(TABLE), model.labels_)
    with pytest.raises(ValueError, match="same order"):
        model.predict(TABLE.iloc[:, ::-1])


def test_next_months_clusters_keep_their_numbers(fitted):
    """The smallest is now the largest, the columns are in another order, and a new city shifts the codes."""
    table = people(seed=1)
    table = pd.concat([table, *[table[table["n"] == 6]] * 4, table[:2].assign(city="#")]).iloc[:, ::-1]
    for init in fitted, fitted.describe()[list(TABLE)]:
        result = kmeans(table, 3, metric="mixed", init=init, keep_centers=True)
        assert_array_equal(result.labels, fitted.predict(table))
        assert_array_equal(result.history[0].centers[:, 2], fitted.centers[:, 1] + 1)
    assert_array_equal(Result.from_centers(init, fitted.metric).predict(TABLE), fitted.labels)
    assert_array_equal(Result.from_centers(fitted.centers, fitted.metric).predict(TABLE), fitted.labels)


@pytest.mark.parametrize("kind", [KMeans, sklearn.cluster.KMeans])
def test_a_fitted_estimator_is_a_start(kind):
    earlier = kind(3, random_state=0).fit(numbers := TABLE[["age", "n"]])
    model = KMeans(3, init=earlier)
    assert_array_equal(model.fit(numbers.iloc[:, ::-1]).labels_, earlier.labels_)
    with pytest.raises(ValueError, match="not fitted"):
        clone(model).fit(numbers)


def test_a_start_that_can_be_hashed_is_used_every_time():
    X, start = TABLE[["age"]].to_numpy(), ((60.0,), (20.0,), (40.0,))
    for init in [start, kmeans(X, 3, init=start)] * 2:
        assert_allclose(kmeans(X, 3, init=init).centers, start, atol=1)


def test_descriptions_and_pictures_show_values(fitted, tmp_path):
    assert "member True" in fitted.describe()["set apart by"][1]
    ax = plot.profiles(fitted)
    assert {"$\\Lima$", "Oslo", "True", "6"} <= {text.get_text() for text in ax.texts}
    assert ax.images[0].get_array()[0].argsort().tolist() == [0, 1, 2]
    ax.figure.savefig(tmp_path / "profiles.png")
    assert len(plot.profiles(fitted, most_features=2).get_yticks()) == 2
    assert len(plot.clusters(fitted, TABLE).collections[0].get_offsets()) == len(TABLE)
    assert plot.silhouettes(fitted, TABLE).lines[0].get_xdata()[0] == pytest.approx(
        silhouette_score(TABLE, fitted.labels, metric="mixed")
    )
    mpl.pyplot.close("all")
