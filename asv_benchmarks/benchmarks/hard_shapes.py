"""Ordinary data on which a careless method takes many times as long."""

import time
import warnings
from functools import partial

import numpy as np
import scipy.sparse

from kmeansjit import TimeLimit, kmeans, silhouette_score

from .common import Timed, groups, scaled


def dummies(n, n_categories):
    columns = np.random.default_rng(0).integers(n_categories, size=n)
    return scipy.sparse.csr_array((np.ones(n), columns, np.arange(n + 1)), (n, n_categories))


class DummiesBesideAYear(Timed):
    def prepare(self):
        n = scaled(30_000)
        X = scipy.sparse.hstack([dummies(n, 3000), 1980 + np.arange(n)[:, None] % 41], format="csr")
        return partial(kmeans, X, 16, init=X[:16], max_iter=10, tol=0)


class ManyClusters(Timed):
    """The second should take about ten times as long as the first."""

    params, param_names = [16_000, 160_000], ["rows"]

    def prepare(self, n):
        return partial(kmeans, np.random.default_rng(0).random((scaled(n), 2)), scaled(n) // 16, random_state=0)


class SizeLimits(Timed):
    params, param_names = [0, 0.75], ["share of equal rows"]

    def prepare(self, share):
        X = groups(30_000, 3, 5)[0]
        X[: int(share * len(X))] = 0
        return partial(kmeans, X, 25, size_max=len(X) // 24, random_state=0)


class WideSparseSilhouette(Timed):
    def prepare(self):
        return partial(silhouette_score, dummies(500, 2**20), np.arange(500) % 4)


class FewDistinctRows(Timed):
    def prepare(self):
        warnings.filterwarnings("ignore", "X has only")
        return partial(kmeans, np.resize(groups(600, 2, 3)[0][:6], (5000, 2)), 9, metric="haversine", random_state=0)


class HeavyTails(Timed):
    params, param_names = ["draft", "standard"], ["effort"]

    def prepare(self, effort):
        X = np.random.default_rng(0).pareto(1.2, (scaled(300_000), 3))
        return partial(kmeans, X, 50, effort=effort, random_state=0)

    def track_inertia(self, effort):
        return self.result.inertia


class Deadline:
    def track_share_of_the_limit(self):
        X = groups(80_000, 96, 10)[0]
        for _ in range(2):  # the first may compile
            began = time.perf_counter()
            kmeans(X, len(X) // 100, effort="thorough", stop=TimeLimit(1.0), random_state=0)
        return time.perf_counter() - began
