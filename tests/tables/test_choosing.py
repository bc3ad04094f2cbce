"""``choose_k`` finds groups where there are some, and only there."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

from kmeansjit import choose_k

RNG = np.random.default_rng(0)
GROUP = RNG.integers(5, size=700)
GROUPS = 7 * np.eye(5)[GROUP] + RNG.normal(size=(700, 5))
NOISE = {
    "uniform": (RNG.random((1500, 2)), {}),
    "strip": (RNG.random((800, 2)) * [10, 1], {"trim": 0.1}),
    "skewed": (RNG.lognormal(size=(1000, 3)), {}),
    "heavy tails": (RNG.standard_t(2, size=(1000, 3)), {}),
    "wide": (RNG.normal(size=(80, 150)), {}),
    "ratings": (RNG.integers(1, 6, (1000, 4)), {}),
    "repeated": (RNG.normal(size=(80, 3)).repeat(10, 0), {}),
    "manhattan": (RNG.random((1500, 2)), {"metric": "manhattan"}),
    "sparse": (scipy.sparse.random_array((300, 900), density=0.02, rng=0), {"metric": "cosine"}),
    "mixed": (pd.DataFrame({"x": RNG.random(700), "y": GROUPS[:, 0] % 1, "c": GROUP.astype(str)}), {"metric": "mixed"}),
    "equal rows": (np.ones((30, 2)), {}),
}


@pytest.mark.parametrize("name", NOISE)
def test_noise_has_no_groups(name):
    X, options = NOISE[name]
    choice = choose_k(X, range(1, 11), random_state=0, silhouette_rows=100, **options)
    assert (choice.k, choice.clear, len(choice.model.centers)) == (1, False, 1)


def test_without_1_among_the_ks_the_choice_says_that_it_is_unclear():
    choice = choose_k(NOISE["uniform"][0], range(2, 8), random_state=0)
    assert choice.k > 1
    assert not choice.clear
    assert "no groups" in repr(choice)


@pytest.mark.parametrize(
    ("X", "options"),
    [
        (GROUPS, {}),
        (np.vstack([GROUPS, RNG.uniform(-300, 300, (25, 5))]), {"trim": 0.05}),
        (np.where(RNG.random(GROUPS.shape) < 0.05, np.nan, GROUPS), {"nan_policy": "mask"}),
        (cdist(GROUPS, GROUPS), {"metric": "precomputed"}),
        (GROUP[:, None] ** 2, {}),
    ],
    ids=["plain", "outliers", "gaps", "precomputed", "five values"],
)
def test_groups_are_found_whatever_the_seed(X, options):
    for seed in range(3):
        choice = choose_k(X, range(1, 11), random_state=seed, silhouette_rows=300, **options)
        assert (choice.k, choice.clear) == (5, True)
        assert choice.silhouette[4] > 0.5


@pytest.mark.parametrize("n", [1, 2, 3])
def test_a_handful_of_rows_have_no_groups(n):
    assert choose_k(GROUPS[:n], range(1, n + 1), random_state=0).k == 1
