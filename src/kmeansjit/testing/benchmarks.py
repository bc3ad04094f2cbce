"""An asv benchmark for a plugin's metric."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from kmeansjit.api import kmeans
from kmeansjit.result import Result


class MetricBenchmark(ABC):
    """An asv benchmark that times fit and predict, and tracks the inertia. Subclass it, and set ``metric``.

    Override ``rows`` if positive numbers do not suit the metric.

    Attributes
    ----------
    metric : Metric or str
        The one to time.
    n_rows, n_features, n_clusters : int
        The problem's size.
    timeout : float
        The seconds that asv allows.

    Examples
    --------
    >>> from kmeansjit.testing import MetricBenchmark
    >>> class Manhattan(MetricBenchmark):
    ...     metric, n_rows = "manhattan", 1000
    >>> Manhattan().rows().shape
    (1000, 16)
    """

    n_rows, n_features, n_clusters = 50_000, 16, 32
    timeout = 300

    @property
    @abstractmethod
    def metric(self) -> Any:
        """A ``Metric`` or a name."""

    def rows(self) -> Any:
        rng = np.random.default_rng(0)
        groups = rng.integers(1, 9, (self.n_clusters, self.n_features))[rng.integers(self.n_clusters, size=self.n_rows)]
        return (groups + rng.integers(5, size=groups.shape)).astype(np.float32)

    def setup(self) -> None:
        """Compiles, so that the timings do not."""
        self.X = self.rows()
        self.result = self._fit()
        self.result.predict(self.X)

    def _fit(self) -> Result:
        return kmeans(self.X, self.n_clusters, metric=self.metric, init=self.X[: self.n_clusters], max_iter=10, tol=0)

    def time_fit(self) -> None:
        self._fit()

    def time_predict(self) -> None:
        self.result.predict(self.X)

    def track_inertia(self) -> float:
        return self.result.inertia
