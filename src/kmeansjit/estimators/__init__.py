"""scikit-learn estimators. Only this package imports scikit-learn."""

from kmeansjit.estimators.bisecting import BisectingKMeans
from kmeansjit.estimators.kmeans import KMeans, k_means
from kmeansjit.estimators.minibatch import MiniBatchKMeans

__all__ = ["BisectingKMeans", "KMeans", "MiniBatchKMeans", "k_means"]
