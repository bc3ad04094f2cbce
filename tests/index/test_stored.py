"""Embeddings as they are stored: in narrow dtypes, and in shards."""

import ml_dtypes
import numpy as np
import pytest
from memory import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

from kmeansjit import KMeans, kmeans


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int8])
@pytest.mark.parametrize(("k", "metric"), [(4, "euclidean"), (60, "cosine")])
def test_narrow_rows_are_never_copied_whole_to_floats(dtype, k, metric):
    X = (8 * blobs(50_000, 96, 20, spread=2)).astype(dtype)
    options = {"init": X[:k].astype(np.float32), "metric": metric, "max_iter": 4}
    result, wide = kmeans(X, k, **options), X.astype(float if dtype != ml_dtypes.bfloat16 else np.float32)
    assert_allclose(result.centers, kmeans(wide, k, **options).centers, rtol=1e-6, atol=1e-6)
    assert_array_equal(result.labels, result.predict(wide))
    for call in (
        lambda: kmeans(X, k, **options),
        lambda: kmeans(X, k, metric=metric, effort="draft", random_state=0),
        lambda: result.predict(X),
        lambda: result.nearest(X, 2),
    ):
        assert peak_bytes(call) < 0.9 * 4 * X.size


@pytest.mark.parametrize("k", [12, 100])
def test_refinement_copies_only_a_part_of_narrow_rows(k):
    X = np.tile((8 * blobs(40_000, 96, 20, spread=2)).astype(np.int8), (4, 1))
    X[:, 0] = np.arange(len(X)) // 40_000
    assert peak_bytes(lambda: kmeans(X, k, max_iter=3, random_state=0)) < 0.9 * 4 * X.size


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_bad_narrow_values_are_named(dtype, value, message):
    X = blobs(100, 20, 3).astype(dtype)
    X[41, 17] = value
    with pytest.raises(ValueError, match=rf"{message} in column 17 \(row 41\)"):
        kmeans(X, 3)


def saved(folder, parts):
    for s, part in enumerate(parts):
        np.save(folder / f"part-{s}.npy", part)
    return [folder / f"part-{s}.npy" for s in range(len(parts))]


@pytest.mark.parametrize("memory_limit", [None, 60_000])
@pytest.mark.parametrize("cuts", [[1000, 1000, 1001], range(7, 3000, 7)], ids=["few", "hundreds"])
def test_shards_are_one_table(cuts, memory_limit, tmp_path):
    X = blobs(3000, 12, 6, spread=2).astype(np.float16)
    paths, options = saved(tmp_path, np.split(X, cuts)), {"init": X[:6], "max_iter": 3, "memory_limit": memory_limit}
    model, whole = KMeans(6, **options).fit([*map(str, paths)]), kmeans(X, 6, **options)
    assert_array_equal(model.labels_, whole.labels)
    assert_allclose(model.cluster_centers_, whole.centers)
    assert_array_equal(model.predict(paths), whole.labels)
    assert_array_equal(model.nearest(paths, 2)[0], whole.nearest(X, 2)[0])
    assert model.score(paths) == pytest.approx(-whole.inertia)


def test_shards_may_differ_in_dtype_and_order(tmp_path):
    X = blobs(900, 5, 4).round()
    paths = saved(tmp_path, [X[:300].astype(np.int8), np.asfortranarray(X[300:600]), X[600:].astype(">f4")])
    for memory_limit in None, 9000:
        assert_array_equal(
            kmeans(paths, 4, init=X[:4], memory_limit=memory_limit).labels, kmeans(X, 4, init=X[:4]).labels
        )


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (np.ones((5, 4)), r"part-2.npy has 4 features, but .*part-0.npy has 3"),
        (np.ones(3), "part-2.npy is not a 2D table"),
        (np.full((2, 3), "a"), "part-2.npy is not a 2D table of numbers"),
        (np.full((2, 3), np.nan), r"NaN in column 0 \(row 10\)"),
    ],
)
def test_a_bad_shard_is_refused_by_name(odd, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        kmeans(saved(tmp_path, [np.eye(5, 3), np.eye(5, 3), odd]), 2)
