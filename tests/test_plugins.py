"""Plugins by entry point, by registration and as objects."""

from contextlib import contextmanager

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

import kmeansjit
from kmeansjit import hookimpl, kmeans
from kmeansjit.contracts import Rows, Step
from kmeansjit.registry import manager

X = blobs(400, 3, 6, spread=2)


@contextmanager
def registered(plugin):
    kmeansjit.register(plugin)
    try:
        yield
    finally:
        kmeansjit.unregister(plugin)


def test_the_example_distribution_is_found_by_entry_point():
    result = kmeans(X, 6, metric="taxicab", init="quantiles", stop="plateau", refine=None)
    assert result.stopped_by == "plateau"
    assert_array_equal(result.labels, naive.manhattan(X, result.centers).argmin(axis=1))


class Undecorated:
    def kmeansjit_metrics(self):
        return {}


class Misspelled:
    @hookimpl
    def kmeansjit_metric(self):
        return {}


@pytest.mark.parametrize(
    ("plugin", "message"),
    [({}, "has no hooks"), (Undecorated(), "until it is decorated"), (Misspelled(), "the hooks are")],
)
def test_a_plugin_that_would_never_be_called_is_refused(plugin, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kmeansjit.register(plugin)
    assert not manager().is_registered(plugin)


class NumPyBlock:
    def __init__(self, rows):
        self.rows = rows

    def assign(self, centers):
        self.centers, self.labels = centers, naive.squared(self.rows, centers).argmin(axis=1)
        return self.labels

    def means(self):
        members = [self.rows[self.labels == j] for j in range(len(self.centers))]
        means = [rows.mean(axis=0) if len(rows) else center for rows, center in zip(members, self.centers, strict=True)]
        return np.array(means), np.array([len(rows) for rows in members], float)


class Pair(tuple):
    """An input type that only the plugin below claims."""


class TwoBlocks(Rows):
    def __init__(self, request):
        self.blocks, self.metric = [NumPyBlock(rows) for rows in request.X], request.metric
        self.n_rows = self.total_weight = sum(map(len, request.X))
        self.n_features, self.dtype, self._labels = request.X[0].shape[1], np.dtype(float), None

    def take(self, indices):
        first, second = (block.rows for block in self.blocks)
        return np.array([first[i] if i < len(first) else second[i - len(first)] for i in indices])

    def draw(self, count, rng):
        return rng.permutation(self.n_rows)[:count]

    def _costs(self, centers):
        return np.concatenate([((block.rows - centers[block.labels]) ** 2).sum(axis=1) for block in self.blocks])

    def assign(self, centers):
        earlier, self._labels = self._labels, np.concatenate([block.assign(centers) for block in self.blocks])
        costs = np.bincount(self._labels, self._costs(centers), len(centers))
        return Step(costs.sum(), not np.array_equal(earlier, self._labels), self.sizes(centers) * 1.0, costs)

    def summarize(self, rule, centers):
        return rule.merge(*(rule.accumulate(block, centers) for block in self.blocks))

    def shift(self, before, after):
        return ((before - after) ** 2).sum(axis=1)

    def costliest(self, centers, count):
        costs = self._costs(centers)
        worst = np.argsort(-costs)[:count]
        return self.take(worst), costs[worst]

    def labels(self, centers):
        return self._labels

    def sizes(self, centers):
        return np.bincount(self._labels, minlength=len(centers))


class TwoBlockPlugin:
    @hookimpl
    def kmeansjit_backend(self, request):
        return TwoBlocks(request) if isinstance(request.X, Pair) else None


def test_a_back_end_with_two_blocks_runs_the_same_loop():
    start = np.vstack([X[:5], [99, 99, 99]])  # the last cluster needs refilling
    with registered(TwoBlockPlugin()):
        result = kmeans(Pair([X[:37], X[37:]]), 6, init=start)
    expected = kmeans(X, 6, init=start)
    assert_array_equal(result.labels, expected.labels)
    assert_allclose(result.centers, expected.centers)
    assert result.n_iter == expected.n_iter


def test_defaults_ask_a_back_end_only_for_what_it_offers():
    with registered(TwoBlockPlugin()):
        result = kmeans(Pair([X[:37], X[37:]]), 6, random_state=0)
    assert_array_equal(result.labels, naive.squared(X, result.centers).argmin(axis=1))


@pytest.mark.parametrize(
    ("options", "message"), [({"metric": "manhattan"}, "one block"), ({"init": "farthest"}, "no 'coverage' operation")]
)
def test_what_a_back_end_lacks_is_refused(options, message):
    with registered(TwoBlockPlugin()), pytest.raises((ValueError, TypeError), match=message):
        kmeans(Pair([X[:37], X[37:]]), 6, **options)


def test_two_plugins_with_one_name_are_both_named():
    class Rival:
        @hookimpl
        def kmeansjit_stopping_rules(self):
            return {"plateau": lambda progress: True}

    kmeansjit.register(rival := Rival(), "the rival")
    try:
        with pytest.raises(ValueError, match=r"kmeansjit-example.* and the rival"):
            kmeans(X, 2, stop="plateau")
    finally:
        kmeansjit.unregister(rival)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda rows, rng: rows.take([400]),
        lambda rows, rng: rows.coverage().add(np.array([-1])),
        lambda rows, rng: rows.survey(X[:3]).attempt([3], [0], rng),
        lambda rows, rng: rows.survey(X[:3]).attempt([-1], [-1], rng),
        lambda rows, rng: rows.survey(X[[0, 1, 1]]).attempt([0], [2], rng),
    ],
)
def test_a_plugins_bad_index_raises_before_a_kernel_sees_it(misuse):
    with pytest.raises((IndexError, ValueError), match=r"from 0 to|without rows"):
        kmeans(X, 3, init=kmeansjit.Seeder(lambda rows, k, rng: misuse(rows, rng)))
