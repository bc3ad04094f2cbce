"""What the estimators share: feature bookkeeping, fitted attributes, and everything that follows a fit."""

import copy
import os
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from kmeansjit import options
from kmeansjit.data.arrays import as_matrix, is_sparse
from kmeansjit.data.files import names_files
from kmeansjit.data.frames import check_names, column_labels, feature_names
from kmeansjit.fitting import warn_if_empty
from kmeansjit.result import Result

RESULT_FIELDS = (
    *("labels", "inertia", "sizes", "weights", "inertias", "n_iter", "converged", "stopped_by", "history", "costs"),
    *("metric", "scales", "cutoff", "tree", "medoids", "categories"),
)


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

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's label."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's distance to each center."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Any:
        """Each row's nearest center."""
        return self.result_.predict(self._checked(X))

    def transform(self, X: Any) -> Any:
        """(n, k): each row's distance to each center."""
        return self.result_.transform(self._checked(X))

    def nearest(self, X: Any, m: int) -> tuple[Any, Any]:
        """Each row's ``m`` nearest centers, and their distances. See ``Result.nearest``."""
        return self.result_.nearest(self._checked(X), m)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The inertia of these rows, negated so that higher is better."""
        return self.result_.score(self._checked(X), sample_weight)

    def with_metric(self, metric: Any) -> Self:
        """A copy of the fitted model. See ``Result.with_metric``."""
        result, model = self.result_.with_metric(metric), copy.copy(self)
        model.metric, model.metric_, model._result = metric, result.metric, result
        return model

    def describe(self) -> Any:
        """See ``Result.describe``."""
        return self.result_.describe()

    def save(self, path: str | os.PathLike[str]) -> None:
        """See ``Result.save``."""
        self.result_.save(path)
