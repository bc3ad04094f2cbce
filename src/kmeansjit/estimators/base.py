"""What the estimators share: feature bookkeeping, fitted attributes, and everything that follows a fit."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from kmeansjit import options
from kmeansjit.backends.inputs import as_matrix
from kmeansjit.backends.labeling import Labeler
from kmeansjit.contracts import Indices
from kmeansjit.kernels.threads import ThreadLimit
from kmeansjit.result import Result

RESULT_FIELDS = "labels", "inertia", "sizes", "weights", "n_iter", "converged", "stopped_by", "history", "costs"


class CentersEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    n_threads: int | None
    cluster_centers_: Any
    _labeler: Labeler

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _keep(self, X: Any, result: Result) -> None:
        self._note_features(X, result.centers.shape[1])
        self.cluster_centers_, self._labeler = result.centers, result._labeler
        for name in RESULT_FIELDS:
            setattr(self, f"{name}_", getattr(result, name))

    def _note_features(self, X: Any, n_features: int) -> None:
        if type(X) is np.ndarray:
            self.__dict__.pop("feature_names_in_", None)
        else:
            validate_data(self, X, skip_check_array=True)
        self.n_features_in_ = n_features

    def _threads_for(self, X: Any) -> ThreadLimit:
        """Checks that the model is fitted and that ``X`` has its features."""
        plain = type(X) is np.ndarray and not hasattr(self, "feature_names_in_")
        if not (plain and X.shape[1:] == (getattr(self, "n_features_in_", None),)):
            check_is_fitted(self)
            if len(getattr(X, "shape", "2D")) != 2 or (isinstance(X, list) and np.ndim(X[:1]) != 2):
                as_matrix(X)  # says how to reshape it
            validate_data(self, X, skip_check_array=True, reset=False)
        return ThreadLimit(options.thread_count(self.n_threads))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's label."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's distance to each center."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Indices:
        """Each row's nearest center."""
        with self._threads_for(X):
            return self._labeler.labels(X, np.asarray(self.cluster_centers_))

    def transform(self, X: Any) -> Any:
        """(n, k): each row's distance to each center."""
        with self._threads_for(X):
            return self._labeler.distances(X, np.asarray(self.cluster_centers_))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The inertia of these rows, negated so that higher is better."""
        with self._threads_for(X):
            return -self._labeler.labels_and_inertia(X, np.asarray(self.cluster_centers_), sample_weight)[1]
