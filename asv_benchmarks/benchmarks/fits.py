"""Time, peak memory and inertia of a fit."""

import numpy as np

from kmeansjit import kmeans


class Lloyd:
    params = ([(500_000, 3, 64), (100_000, 32, 100), (20_000, 256, 256)],)
    param_names = ("n, d, k",)

    def setup(self, shape):
        n, d, self.k = shape
        self.X = np.random.default_rng(0).standard_normal((n, d), np.float32)
        self.fit()

    def fit(self):
        return kmeans(self.X, self.k, init=self.X[: self.k], max_iter=20, tol=0)

    def time_fit(self, shape):
        self.fit()

    def peakmem_fit(self, shape):
        self.fit()

    def track_inertia(self, shape):
        return self.fit().inertia
