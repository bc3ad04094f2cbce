"""A ``TimeLimit`` holds in every phase. The clock here counts work, so that nothing depends on the machine's speed."""

import time
from types import SimpleNamespace

import naive
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import blobs

from kmeansjit import KMeans, MiniBatchKMeans, Seeder, TimeLimit, kmeans
from kmeansjit.compiler.jit import Kernel
from kmeansjit.contracts import time_left

X = blobs(30_000, 24, 50, spread=3, dtype=np.float32)


@pytest.fixture
def clock(monkeypatch):
    """Each call of a kernel takes one second."""
    clock, call = SimpleNamespace(seconds=0), Kernel.__call__

    def ticking(*arguments, **how):
        clock.seconds += 1
        call(*arguments, **how)

    monkeypatch.setattr(Kernel, "__call__", ticking)
    monkeypatch.setattr(time, "monotonic", lambda: clock.seconds)
    return clock


SEEDERS = ["k-means++", "k-means||", "farthest", "two-level", "bisecting"]


@pytest.mark.parametrize(
    "model",
    [
        *[KMeans(init=init, refine=None) for init in SEEDERS],
        KMeans(),
        KMeans(effort="thorough"),
        KMeans(effort="draft", n_init=50),
        MiniBatchKMeans(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("limit", [0, 100, 300])
def test_a_fit_ends_in_time_with_a_valid_result(model, limit, clock):
    model.set_params(n_clusters=300, stop=TimeLimit(limit), random_state=0).fit(X)
    assert clock.seconds <= max(limit * 1.1, 50)
    costs = naive.squared(X[:500], model.cluster_centers_)
    assert_array_equal(model.labels_[:500], costs.argmin(axis=1))
    assert model.inertia_ == pytest.approx(-model.score(X))
    assert model.sizes_.min() > 0


def test_a_thorough_search_uses_its_time_and_no_more(clock):
    data = X[:2000, :2]
    unlimited = kmeans(data, 25, effort="thorough", stop=["auto", lambda _: False], random_state=0)  # by the driver
    limit, clock.seconds = 4 * clock.seconds, 0
    limited = kmeans(data, 25, effort="thorough", stop=TimeLimit(limit), random_state=0)
    assert 0.9 * limit <= clock.seconds <= 1.02 * limit
    assert limited.inertia <= unlimited.inertia * (1 + 1e-3)


def test_a_seeder_is_told_how_long_it_has(clock):
    left = []
    seeder = Seeder(lambda rows, k, rng: left.append(time_left()) or rows.take(np.arange(k)))
    for stop in "auto", TimeLimit(100):
        kmeans(X[:100], 3, init=seeder, refine=None, stop=stop)
    assert left[0] == time_left() == np.inf
    assert 40 <= left[1] <= 50
