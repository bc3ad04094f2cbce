"""Seeders, stopping rules, restarts and what a result records."""

import subprocess
import sys

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, column

from kmeansjit import Seeder, TimeLimit, driver, kmeans, kmeans_plusplus, options
from kmeansjit.builtin import stopping
from kmeansjit.options import Options, rows_of
from kmeansjit.registry import lookup

X = blobs(900, 3, 12, spread=2)


def first_centers(data, k, init, **options):
    seen = []

    def note(progress):
        seen.append(progress.previous)
        return True

    kmeans(data, k, init=init, refine=None, n_init=1, stop=note, **options)
    return seen[0]


def test_importing_loads_neither_scikit_learn_nor_a_kernel():
    code = """
import sys, numba.core.event as event
with event.install_recorder("numba:compile") as compiled:
    import kmeansjit
assert not compiled.buffer
kmeansjit.kmeans([[0.0], [1.0]], 1)
assert "sklearn" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random", "farthest"])
def test_these_seeders_pick_distinct_rows(init):
    data = np.repeat(X[:30], 20, axis=0)
    centers = first_centers(data, 25, init, random_state=0)
    assert len(np.unique(centers, axis=0)) == 25
    assert (naive.squared(centers, data).min(axis=1) == 0).all()


def test_uniform_seeds_lie_in_the_bounding_box():
    """Some have no rows and move at once, so the history would not show them."""
    centers = lookup("init", "uniform")(rows_of(X, None, Options(50)), 50, np.random.default_rng(0))
    assert ((X.min(axis=0) <= centers) & (centers <= X.max(axis=0))).all()
    assert (naive.squared(centers, X).min(axis=1) > 0).all()


def test_each_farthest_seed_is_farthest_from_those_before():
    centers = first_centers(X, 9, "farthest", random_state=0)
    for j in range(1, 9):
        assert_array_equal(centers[j], X[naive.squared(X, centers[:j]).min(axis=1).argmax()])


def test_plusplus_draws_in_proportion_to_weight_and_cost():
    data, weights = column(0, 1, 3), [1e9, 3, 1]
    seconds = [
        kmeans_plusplus(data, 2, sample_weight=weights, n_local_trials=1, random_state=s)[1][1] for s in range(600)
    ]
    assert np.mean(np.equal(seconds, 1)) == pytest.approx(3 / 12, abs=0.06)


def test_a_bare_function_is_called_as_scikit_learn_calls_it():
    def init(data, n_clusters, random_state):
        assert isinstance(random_state, np.random.RandomState)
        return data[-n_clusters:]

    assert_array_equal(first_centers(X, 4, init), X[-4:])


def test_a_seeder_object_gets_the_rows():
    assert_array_equal(first_centers(X, 4, Seeder(lambda rows, k, rng: rows.take(np.arange(k)))), X[:4])


@pytest.mark.parametrize("rule", ["labels", "shift", "inertia"])
def test_the_result_names_the_rule_that_fired(rule):
    result = kmeans(X, 12, init=X[:12], stop=rule)
    assert (result.stopped_by, result.converged) == (rule, True)


def test_the_first_rule_to_fire_ends_the_run():
    def third(progress):
        return progress.iteration == 3

    result = kmeans(X, 12, init=X[:12], stop=["labels", third])
    assert (result.stopped_by, result.n_iter) == ("third", 3)


@pytest.mark.parametrize(("options", "name"), [({"max_iter": 1}, "max_iter"), ({"stop": TimeLimit(0)}, "time")])
def test_limits_are_not_convergence(options, name):
    result = kmeans(X, 12, init=X[:12], **options)
    assert (result.stopped_by, result.converged, result.n_iter) == (name, False, 1)


def test_history_holds_each_iterations_centers_and_their_inertia():
    result = kmeans(X, 12, init=X[:12], keep_centers=True, keep_costs=True)
    inertias = [naive.squared(X, line.centers).min(axis=1).sum() for line in result.history]
    assert_allclose([line.inertia for line in result.history], inertias)
    assert len(inertias) == result.n_iter
    assert_array_equal(result.costs, naive.squared(X, result.centers).min(axis=1))


def test_restarts_keep_the_best_run():
    starts = iter([column(0, 1, 15), column(0, 10, 20), column(0, 1, 15)])
    seeder = Seeder(lambda rows, k, rng: next(starts))
    assert kmeans(column(0, 1, 10, 11, 20, 21), 3, init=seeder, n_init=3, refine=None).inertia == 1.5


def test_numpys_global_seed_governs_an_unseeded_fit():
    def seeded():
        np.random.seed(5)
        return first_centers(X, 5, "random")

    assert_array_equal(seeded(), seeded())


def test_history_numbers_clusters_as_the_result_does():
    result = kmeans(X, 12, refine=None, tol=0, keep_centers=True, random_state=0)
    assert_allclose(result.history[-1].centers, result.centers)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine"])
def test_overshooting_lowers_the_inertia_at_each_step_and_ends_at_the_means(metric):
    data = np.random.default_rng(0).random((6000, 2 if metric == "haversine" else 4)) * 50
    rows = options.rows_of(data, None, options.Options(30, metric))
    start, rules = rows.take(np.arange(30)), {"labels": stopping.labels}
    plain, quick = (driver.lloyd(rows, start, driver.Schedule(rules, stride=stride)) for stride in (1, driver.STRIDE))
    assert quick.converged
    assert quick.history[9].inertia < plain.history[9].inertia
    assert (np.diff([line.inertia for line in quick.history]) <= 1e-12 * quick.step.inertia).all()
    assert not rows.assign(quick.centers).any_changed
