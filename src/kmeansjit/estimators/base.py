"""What the estimators share: feature bookkeeping, fitted attributes, and everything that follows a fit."""

import copy
import os
import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from kmeansjit import options
from kmeansjit.data.arrays import as_matrix, is_sparse
from kmeansjit.data.files import names_files
from kmeansjit.data.frames import check_names, column_labels, feature_names
from kmeansjit.documenting import attributes, documented, with_attributes
from kmeansjit.fitting import warn_if_empty
from kmeansjit.result import Result

RESULT_FIELDS = (
    *("labels", "inertia", "sizes", "weights", "inertias", "n_iter", "converged", "stopped_by", "history", "costs"),
    *("metric", "scales", "cutoff", "tree", "medoids", "categories"),
)
_OWN_ATTRIBUTES = """cluster_centers_ : ndarray of shape (k, d)
    In float32 for float32 input, and otherwise float64.
n_features_in_ : int
    The number of features.
feature_names_in_ : ndarray of shape (d,)
    The columns' names, if they had any.
result_ : Result
    The fit as ``kmeansjit.kmeans`` would return it.
"""
with_fitted_attributes = with_attributes(_OWN_ATTRIBUTES + attributes(RESULT_FIELDS, "_"))


class CentersEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    n_threads: int | None
    cluster_centers_: Any
    _result: Result

    def _set_parameters(self, arguments: dict[str, Any]) -> None:
        """``__init__`` only stores its arguments, as scikit-learn requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = getattr(self, "nan_policy", None) in ("omit", "mask")
        metric = getattr(self, "metric", None)
        tags.input_tags.pairwise = metric == "precomputed" or getattr(metric, "precomputed", False)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Lazy labels and costs are replaced as the result's are."""
        state = dict(super().__getstate__())
        lazy = [name for name in ("labels", "costs") if not isinstance(state.get(f"{name}_"), np.ndarray | None)]
        return state | {f"{name}_": self._result.__getstate__()[name] for name in lazy}

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    @property
    def result_(self) -> Result:
        """The fit as ``kmeansjit.kmeans`` would return it, with any edits to ``cluster_centers_``."""
        if "_result" not in self.__dict__:
            check_is_fitted(self, "_result")
        if self._result.centers is self.cluster_centers_ and self._result.n_threads == self.n_threads:
            return self._result
        return replace(
            self._result, centers=np.asarray(self.cluster_centers_), n_threads=options.thread_count(self.n_threads)
        )

    def _keep(self, result: Result, fields: tuple[str, ...] = RESULT_FIELDS) -> None:
        for name in "feature_names_in", *RESULT_FIELDS:
            self.__dict__.pop(f"{name}_", None)
        if result.feature_names is not None:
            self.feature_names_in_ = np.array(result.feature_names, object)
        self._result, self.cluster_centers_, self.n_features_in_ = result, result.centers, result.centers.shape[1]
        self.__dict__.update({f"{name}_": getattr(result, name) for name in fields})

    def _warn_of_unused_restarts(self) -> None:
        """It begins as scikit-learn's warning does, so that users' filters still match."""
        if isinstance(self.n_init, Integral) and int(self.n_init) > 1 and options.is_array(self.init):
            message = "Explicit initial center position passed: performing only one init"
            warnings.warn(f"{message}, so n_init={self.n_init} has no effect", RuntimeWarning, stacklevel=3)

    def _fitted(self, result: Result) -> Self:
        warn_if_empty(result, ConvergenceWarning, stacklevel=4)
        self._keep(result)
        return self

    def _checked(self, X: Any) -> Any:
        """Checks that the model is fitted and that ``X`` has its features. A column of arrays is stacked."""
        names = self.result_.feature_names
        if names is None and (type(X) is np.ndarray or is_sparse(X)) and X.shape[1:] == (self.n_features_in_,):
            return X
        if names_files(X) or hasattr(type(X), "__dask_graph__"):
            check_names(X, names)
            return X  # the result checks the rest as it reads them
        if (labels := column_labels(X)) is None:
            flat = np.ndim(X[:1]) != 2 if isinstance(X, list) else len(getattr(X, "shape", ())) != 2
            X = as_matrix(X) if flat or hasattr(type(X), "columns") else X
        elif labels == names:
            return X
        elif (own := feature_names(X)) is not None and own != labels:
            check_names(X, names)  # scikit-learn refuses labels of mixed types
            return X
        validate_data(self, X, skip_check_array=True, reset=False)
        return X

    @documented
    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's label.

        Parameters
        ----------
        {shared}

        Returns
        -------
        ndarray of shape (n,)
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    @documented
    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's distance to each center.

        Parameters
        ----------
        {shared}

        Returns
        -------
        ndarray of shape (n, k)
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @documented
    def predict(self, X: Any) -> Any:
        """Find each row's nearest center.

        Parameters
        ----------
        {shared}

        Returns
        -------
        ndarray of shape (n,)
        """
        return self.result_.predict(self._checked(X))

    @documented
    def transform(self, X: Any) -> Any:
        """Find each row's distance to each center.

        Parameters
        ----------
        {shared}

        Returns
        -------
        ndarray of shape (n, k)
        """
        return self.result_.transform(self._checked(X))

    @documented
    def nearest(self, X: Any, m: int) -> tuple[Any, Any]:
        """Find each row's ``m`` nearest centers. See ``Result.nearest``.

        Parameters
        ----------
        {shared}

        Returns
        -------
        indices, distances : ndarray of shape (n, m)
        """
        return self.result_.nearest(self._checked(X), m)

    @documented
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Find the inertia of these rows, negated so that higher is better.

        Parameters
        ----------
        {shared}

        Returns
        -------
        float
        """
        return self.result_.score(self._checked(X), sample_weight)

    @documented
    def with_metric(self, metric: Any) -> Self:
        """Copy the fitted model, with its metric supplied again. See ``Result.with_metric``.

        Parameters
        ----------
        {shared}

        Returns
        -------
        estimator
        """
        result, model = self.result_.with_metric(metric), copy.copy(self)
        model.metric, model.metric_, model._result = metric, result.metric, result
        return model

    def describe(self) -> Any:
        """See ``Result.describe``."""
        return self.result_.describe()

    def to_sklearn(self) -> Any:
        """See ``Result.to_sklearn``."""
        return self.result_.to_sklearn()

    @documented
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file. See ``Result.save``.

        Parameters
        ----------
        {shared}
        """
        self.result_.save(path)
