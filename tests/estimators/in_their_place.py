"""A pytest plugin under which scikit-learn's own tests import our classes and functions."""

import sklearn.cluster

import kmeansjit

for name in "KMeans", "MiniBatchKMeans", "BisectingKMeans", "k_means", "kmeans_plusplus":
    setattr(sklearn.cluster, name, getattr(kmeansjit, name))
