"""scikit-learn estimators. Only this package imports scikit-learn."""

from kmeansjit.estimators.kmeans import KMeans, k_means

__all__ = ["KMeans", "k_means"]
