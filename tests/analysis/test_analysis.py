"""From a table to an explained result: frames, scores, descriptions, pictures and progress."""

import matplotlib as mpl
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import sklearn.metrics
from memory import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

from kmeansjit import KMeans, choose_k, kmeans, plot, silhouette_samples, silhouette_score

mpl.use("agg")
X = blobs(600, 4, 5, spread=1)
COLUMNS = {"age": [20, 22, 60, 62, None], "spend": [1.5, 2.5, 1.5, 2.5, 2], "member": [True, True, False, False, True]}


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
        pl.DataFrame(COLUMNS, strict=False),
    ],
    ids=["nullable", "arrow", "polars"],
)
def test_frames_with_gaps_and_mixed_types(frame):
    with pytest.raises(ValueError, match=r"NaN in column 'age' \(row 4\)"):
        kmeans(frame, 2)
    result = kmeans(frame, 2, metric="standardized", nan_policy="omit", random_state=0)
    assert_allclose(result.centers, [[21, 2, 1], [61, 2, 0]], atol=1e-12)
    assert result.labels.tolist() == [0, 0, 1, 1, -1]
    assert_array_equal(result.predict(frame[["spend", "age", "member"]]), result.labels)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_text_column_is_refused_even_if_it_spells_numbers(library):
    with pytest.raises(ValueError, match="column 'zip'"):
        kmeans(library.DataFrame({"age": [1, 2], "zip": ["02134", "90210"]}), 1)


def test_columns_may_be_named_like_attributes():
    frame = pd.DataFrame(X, columns=["column_names", "dask", "dtype", "shape"])
    model = KMeans(2).fit(frame)
    assert list(model.feature_names_in_) == list(frame.columns)
    assert_array_equal(model.predict(frame), model.labels_)


def test_a_description_names_what_sets_each_cluster_apart():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": np.repeat([0, 10], [300, 100]) + rng.normal(size=400), "noise": rng.normal(size=400)})
    model = KMeans(2, random_state=0).fit(frame)
    table = model.describe()
    assert list(table.columns) == ["cluster size", "share", "spread", "size", "noise", "set apart by"]
    assert table["cluster size"].tolist() == [300, 100]
    assert table["set apart by"].tolist() == ["low size", "high size"]
    assert_allclose(table["spread"], [np.sqrt(frame[model.labels_ == j].var(ddof=0).sum()) for j in range(2)])
    assert repr(model.result_).startswith("<Result: 2 clusters of 400 rows x 2, euclidean, inertia")


@pytest.mark.parametrize(
    ("metric", "container"), [("euclidean", np.asarray), ("manhattan", np.asarray), ("cosine", scipy.sparse.csr_array)]
)
def test_silhouettes_are_scikit_learns(metric, container):
    labels = np.array(list("abcde"))[np.random.default_rng(0).integers(4, size=len(X))]
    labels[5] = "e"
    expected = sklearn.metrics.silhouette_samples(X, labels, metric=metric)
    assert_allclose(silhouette_samples(container(X), labels, metric=metric), expected, atol=1e-9)
    assert silhouette_score(container(X), labels, metric=metric) == pytest.approx(expected.mean())


def test_rows_in_no_cluster_have_no_part_in_a_silhouette():
    data = np.where(np.arange(len(X))[:, None] % 40, X, np.nan)
    labels = kmeans(data, 5, trim=0.1, nan_policy="omit", random_state=0).labels
    expected, found = (
        sklearn.metrics.silhouette_samples(X[labels >= 0], labels[labels >= 0]),
        silhouette_samples(data, labels),
    )
    assert_allclose(found[labels >= 0], expected, atol=1e-9)
    assert np.isnan(found[labels < 0]).all()
    assert silhouette_score(data, labels) == pytest.approx(expected.mean())


def test_a_sparse_silhouette_takes_no_memory_for_empty_columns():
    rows, labels = scipy.sparse.csr_array(X), np.arange(len(X)) % 3
    wide = scipy.sparse.csr_array((rows.data, rows.indices << 20, rows.indptr), (len(X), 1 << 22))
    assert silhouette_score(wide, labels) == pytest.approx(silhouette_score(X, labels))
    assert peak_bytes(lambda: silhouette_score(wide, labels)) < 8 * wide.shape[1]


def test_the_scores_of_a_sweep_count_a_weight_as_copies():
    weights = np.arange(len(X)) % 7 // 2
    choice = choose_k(X, [4], sample_weight=weights, random_state=0)
    for name in "silhouette", "calinski_harabasz", "davies_bouldin":
        expected = getattr(sklearn.metrics, f"{name}_score")(X.repeat(weights, 0), choice.model.labels.repeat(weights))
        assert getattr(choice, name)[0] == pytest.approx(expected, rel=1e-3)


def test_a_silhouette_needs_two_clusters():
    with pytest.raises(ValueError, match="distinct labels"):
        silhouette_score(X, np.zeros(len(X)))


def test_the_scores_of_a_sweep_are_scikit_learns():
    choice = choose_k(X, range(1, 9), random_state=0)
    labels, place = choice.model.labels, choice.k - 1
    assert choice.k == len(choice.model.centers) == 5
    assert choice.inertia[place] == pytest.approx(choice.model.inertia)
    for name in "silhouette", "calinski_harabasz", "davies_bouldin":
        expected = getattr(sklearn.metrics, f"{name}_score")(X, labels)
        assert getattr(choice, name)[place] == pytest.approx(expected, rel=1e-3)
        assert np.isnan(getattr(choice, name)[0])


@pytest.mark.parametrize("ks", [range(2, 25), [3, 7, 14], range(2, 8), range(7, 12)])
def test_the_recommendation_sees_small_groups_beside_large_ones(ks):
    rng, places = np.random.default_rng(0), [[0, 0], [9, 0], [4, 9], [60, 0], [60, 16], [76, 0], [76, 16]]
    data = np.repeat(places, [2000] * 3 + [100] * 4, axis=0) + rng.normal(size=(6400, 2))
    assert choose_k(data, ks, silhouette_rows=500, random_state=0).k == 7


@pytest.mark.parametrize("d", [1, 2, 4])
def test_pictures_show_every_row_and_keep_text_as_text(d, tmp_path):
    frame = pd.DataFrame(X[:, :d], columns=[f"$\\cost{f}$" for f in range(d)])
    model = KMeans(5, refine=None, keep_centers=True, trim=0.02, random_state=0).fit(frame)
    ax = plot.clusters(model, frame)
    assert [len(dots.get_offsets()) for dots in ax.collections] == [600, 5]
    assert ax.get_xlabel() == "$\\cost0$" or d > 2
    assert_array_equal(plot.convergence(model).lines[0].get_ydata(), [line.inertia for line in model.history_])
    assert len(plot.silhouettes(model, frame).patches) == 5
    assert len(plot.choice(choose_k(frame, range(2, 6))).lines) == 6
    plot.animation(model, frame).save(tmp_path / "moving.gif", writer="pillow", dpi=20)
    ax.figure.savefig(tmp_path / "clusters.png")
    mpl.pyplot.close("all")


def dots(model, rows):
    drawn = plot.clusters(model, rows).collections[0]
    mpl.pyplot.close("all")
    return sorted(np.c_[drawn.get_offsets(), drawn.get_facecolors()].tolist())


def test_a_picture_is_the_same_in_any_order_of_rows_and_columns():
    frame = pd.DataFrame(X[:, :2], columns=["x", "y"])
    model = KMeans(5, random_state=0).fit(frame)
    assert dots(model, frame[::-1]) == dots(model, frame[["y", "x"]]) == dots(model, frame)
    with pytest.raises(ValueError, match="has the columns"):
        dots(model, frame.rename(columns={"y": "z"}))


def test_a_picture_of_a_sized_fits_own_rows_has_its_labels():
    result = kmeans(np.c_[np.arange(12.0) ** 3, np.zeros(12)], 2, size_max=6, random_state=0)
    colors = [tuple(dot[2:]) for dot in dots(result, np.c_[np.arange(12) ** 3, np.zeros(12)])]
    assert colors == colors[:1] * 6 + colors[-1:] * 6


def test_progress_shows_only_on_request(capsys):
    kmeans(X, 12)
    assert capsys.readouterr() == ("", "")
    kmeans(np.random.default_rng(0).random((30_000, 4)), 12, verbose=1)
    shown = capsys.readouterr().err
    assert all(word in shown for word in ("seeding", "iterating", "refining", "inertia"))
