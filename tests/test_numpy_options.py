"""Options that are NumPy's narrow scalars, such as ``labels.max() + 1``, mean what Python's numbers do."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeansjit import BisectingKMeans, KMeans, MiniBatchKMeans, kmeans, kmeans_many, kmeans_plusplus

X = np.random.default_rng(0).normal(size=(3000, 3))
RUN = {"n_init": 2, "max_iter": 7, "tol": 0.25}
CALLS = {
    "small": (lambda **given: kmeans(X[:120], **given).centers, RUN),
    "large": (lambda **given: kmeans(np.tile(X, (20, 1)), **given).centers, RUN),
    "sized": (lambda **given: kmeans(X[:900], **given).centers, {"size_min": 20, "size_max": 120}),
    "many": (lambda **given: kmeans_many(X.reshape(10, 300, 3), **given).centers, RUN),
    "plusplus": (lambda **given: kmeans_plusplus(X, **given)[0], {"n_local_trials": 100}),
    "KMeans": (lambda **given: KMeans(**given).fit(X).cluster_centers_, RUN | {"n_threads": 1}),
    "bisecting": (lambda **given: BisectingKMeans(**given).fit(X).cluster_centers_, RUN),
    "minibatch": (lambda **given: MiniBatchKMeans(**given).fit(X).cluster_centers_, RUN | {"batch_size": 100}),
    "partial_fit": (lambda **given: MiniBatchKMeans(**given).partial_fit(X).partial_fit(X).cluster_centers_, {}),
}


@pytest.mark.parametrize("name", CALLS)
def test_narrow_scalars_change_no_bit(name):
    call, plain = CALLS[name]
    plain = plain | {"n_clusters": 12, "random_state": 5}
    narrow = {key: np.float32(value) if type(value) is float else np.int8(value) for key, value in plain.items()}
    assert_array_equal(call(**narrow), call(**plain))
