"""scikit-learn estimators. Only this package imports scikit-learn."""

from kmeansjit.estimators.bisecting import BisectingKMeans
from kmeansjit.estimators.kmeans import KMeans, k_means
from kmeansjit.estimators.minibatch import MiniBatchKMeans

__all__ = ["BisectingKMeans", "KMeans", "MiniBatchKMeans", "k_means"]

for _pickled in BisectingKMeans, KMeans, MiniBatchKMeans:  # so that pickles name them by their public home
    _pickled.__module__ = "kmeansjit"
