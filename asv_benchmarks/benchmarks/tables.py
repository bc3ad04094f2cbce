"""Categories, gaps and medoids."""

from functools import partial

import numpy as np

from kmeansjit import kmeans

from .common import Timed, groups


class _Fit(Timed):
    def track_inertia(self, *params):
        return self.result.inertia


class Mixed(_Fit):
    params, param_names = [5, 500], ["levels"]

    def prepare(self, levels):
        rows = (X := groups(20_000, 8, 12)[0]).astype(object)
        rows[:, :3] = (X[:, :3] * levels // 8).astype(int).astype(str)
        return partial(kmeans, rows, 12, metric="mixed", random_state=0)


class Gaps(_Fit):
    params, param_names = [["euclidean", "manhattan"], [0.0, 0.1]], ["metric", "missing"]

    def prepare(self, metric, missing):
        X = groups(50_000, 16, 20)[0]
        X[np.random.default_rng(0).random(X.shape) < missing] = np.nan
        return partial(kmeans, X, 20, metric=metric, nan_policy="mask", random_state=0)


class Medoids(_Fit):
    params, param_names = ["medoids(manhattan)", "precomputed"], ["metric"]

    def prepare(self, metric):
        X = groups(4000, 8, 30)[0]
        X = sum(np.abs(column - column[:, None]) for column in X.T) if metric == "precomputed" else X
        return partial(kmeans, X, 30, metric=metric, random_state=0)
