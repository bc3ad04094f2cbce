"""Samples stand for all the rows, and every path that samples keeps rare, far ones."""

import dask.array as da
import naive
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import blobs

from kmeansjit import BisectingKMeans, KMeans, MiniBatchKMeans, Seeder, kmeans
from kmeansjit.builtin.seeders import plusplus
from kmeansjit.seeding.sampling import draw_at

N_COMMON, N_RARE = 5, 7
RARE = 2000 * np.random.default_rng(0).normal(size=(N_RARE, 3))
X = np.random.default_rng(1).permutation(
    np.vstack([blobs(120_000, 3, N_COMMON), RARE.repeat([1, 1, 2, 3, 5, 8, 13], 0)])
)


def in_a_file(rows, folder):
    np.save(folder / "rows.npy", rows)
    return folder / "rows.npy"


HOLDERS = {
    "array": lambda rows, _: rows,
    "sparse": lambda rows, _: scipy.sparse.csr_array(rows),
    "file": in_a_file,
    "dask": lambda rows, _: da.from_array(rows, (25_000, -1)),
}


def serves_rare_rows(model):
    return naive.squared(RARE, model.cluster_centers_).min(axis=1).max() < 1e-6


@pytest.mark.parametrize("effort", ["draft", "standard", "thorough"])
@pytest.mark.parametrize("holder", HOLDERS)
def test_every_effort_gives_each_rare_group_a_center(effort, holder, tmp_path):
    options = {"effort": effort, "memory_limit": 2_000_000 if holder == "file" else None}
    for seed in range(3):
        assert serves_rare_rows(
            KMeans(N_COMMON + N_RARE, random_state=seed, **options).fit(HOLDERS[holder](X, tmp_path))
        )


@pytest.mark.parametrize(
    "model",
    [
        MiniBatchKMeans(),
        MiniBatchKMeans(compute_labels=False),
        KMeans(init="random"),
        KMeans(init="two-level"),
        KMeans(metric="standardized"),
        KMeans(size_max=len(X)),
    ],
    ids=repr,
)
@pytest.mark.parametrize("weighted", [False, True])
def test_so_do_other_fits_that_sample(model, weighted):
    weights = 1 + np.arange(len(X)) % 3 if weighted else None
    for seed in range(3):
        assert serves_rare_rows(model.set_params(n_clusters=N_COMMON + N_RARE, random_state=seed).fit(X, None, weights))


def test_bisecting_splits_rare_groups_off():
    assert all(serves_rare_rows(BisectingKMeans(N_COMMON + N_RARE, random_state=seed).fit(X)) for seed in range(5))


@pytest.mark.parametrize(
    ("model", "allowed"), [(KMeans(40), 1.03), (KMeans(40, effort="draft"), 1.3), (MiniBatchKMeans(40), 1.3)], ids=repr
)
def test_heavy_tails_cost_no_more_than_without_a_sample(model, allowed):
    data = np.random.default_rng(2).pareto(1.3, (100_000, 2))
    unsampled = max(kmeans(data, 40, refine=None, random_state=seed).inertia for seed in range(3))
    assert max(model.set_params(random_state=seed).fit(data).inertia_ for seed in range(12)) <= allowed * unsampled


@pytest.mark.parametrize("effort", ["draft", "standard"])
def test_even_rows_are_sampled_only_once(effort):
    def counting(rows, k, rng):
        sizes.append(rows.n_rows)
        return plusplus(rows, k, rng)

    sizes = []
    for seed in range(5):
        kmeans(blobs(100_000, 4, 30, spread=2), 20, init=Seeder(counting), effort=effort, random_state=seed)
    assert len(sizes) == 5
    assert max(sizes) < 20_000


@given(seed=st.integers(0, 2**32), weighted=st.booleans())
def test_a_draw_keeps_likely_rows_as_they_are_and_stands_for_the_rest(seed, weighted):
    rng = np.random.default_rng(seed)
    rates, weights = rng.pareto(1, 300) / 10 + 0.02, rng.integers(1, 4, 300) if weighted else np.ones(300)
    rows, stands_for = draw_at(rates, weights.astype(float) if weighted else np.empty(0), rng)
    found, likely = np.bincount(rows, stands_for, 300), rates * weights >= 1
    assert (np.diff(rows) > 0).all()
    assert_allclose(found[likely], weights[likely])
    assert found @ rates == pytest.approx(weights @ rates)
