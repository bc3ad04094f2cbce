"""Whole fits, with their quality."""

from functools import partial

import kmeansjit
from kmeansjit import Result, kmeans

from .common import Timed, groups


class _Search(Timed):
    def data(self):
        X, centers = groups(60_000, 4, 100, spread=0.05)
        self.ideal = -Result.from_centers(centers).score(X)
        return X

    def track_excess(self, *params):
        """Percent of inertia above that of the true centers, plus 1, so that asv's ratios show small losses."""
        inertia = self.result.inertia if isinstance(self.result, Result) else self.result.inertia_
        return 1 + 100 * max(inertia / self.ideal - 1, 0)

    track_excess.unit = "percent"


class Effort(_Search):
    params, param_names = ["draft", "standard", "thorough"], ["effort"]

    def prepare(self, effort):
        return partial(kmeans, self.data(), 100, effort=effort, random_state=0)


class Seeder(_Search):
    params = ["k-means++", "k-means||", "random", "uniform", "farthest", "bisecting", "two-level"]
    param_names = ["init"]

    def prepare(self, init):
        return partial(kmeans, self.data(), 100, init=init, refine=None, n_init=1, max_iter=1, random_state=0)


class Estimator(_Search):
    params, param_names = ["KMeans", "MiniBatchKMeans", "BisectingKMeans"], ["name"]

    def prepare(self, name):
        return partial(getattr(kmeansjit, name)(100, random_state=0).fit, self.data())


class Option(Timed):
    params, param_names = ["trim", "size_max", "choose_k"], ["option"]

    def prepare(self, option):
        X = groups(20_000, 8, 12)[0]
        if option == "choose_k":
            return partial(kmeansjit.choose_k, X, range(2, 16), silhouette_rows=3000, random_state=0)
        return partial(kmeans, X, 12, random_state=0, **{option: 0.05 if option == "trim" else len(X) // 11})
