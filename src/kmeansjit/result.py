"""What a fit returns."""

import hashlib
import math
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit import describing, options, storage
from kmeansjit.backends.labeling import Labeler
from kmeansjit.compiler import ThreadLimit
from kmeansjit.contracts import Floats, Indices, Iteration, Metric, Tree
from kmeansjit.data.arrays import as_matrix, is_sparse
from kmeansjit.data.categories import Coded, coded
from kmeansjit.data.checks import as_weights
from kmeansjit.data.dataset import no_direction, read
from kmeansjit.data.frames import column_labels, feature_names, with_columns
from kmeansjit.data.subsets import take
from kmeansjit.documenting import ATTRIBUTES, attributes, documented, with_attributes
from kmeansjit.registry import manager
from kmeansjit.small.recipe import Recipe
from kmeansjit.small.search import FIRED, HEADER, INERTIA, N_ITER, Fitted, by_cluster, history_of

if TYPE_CHECKING:
    import pandas as pd

_HASHED_VALUES = 1 << 16
_PACKED = frozenset({"sizes", "weights", "inertias", "scales", "history"})


@with_attributes(attributes(ATTRIBUTES))
@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A clustering, as ``kmeans`` and ``load`` return it. ``labels``, ``inertia`` and ``sizes`` belong to ``centers``.

    Its methods pick a DataFrame's columns by name, in any order and among others.

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from kmeansjit import kmeans
    >>> result = kmeans([[0.0, 0.0], [0.0, 2.0], [9.0, 9.0]], 2)
    >>> result.sizes.tolist(), result.predict([[8.0, 7.0]]).tolist()
    ([2, 1], [1])
    """

    centers: NDArray[np.floating[Any]]
    metric: Metric
    sizes: Indices
    weights: Floats
    inertias: Floats
    labels: Any = field(default_factory=lambda: np.empty(0, np.int32))
    inertia: float = 0.0
    n_iter: int = 0
    converged: bool = False
    stopped_by: str = ""
    history: list[Iteration] = field(default_factory=list)
    costs: Any = None
    feature_names: tuple[str, ...] | None = None
    scales: Floats = field(default_factory=lambda: np.empty(0))
    cutoff: float = math.inf
    nan_policy: str = "raise"
    tree: Tree | None = None
    n_threads: int | None = None
    fingerprint: bytes | None = None
    medoids: Indices | None = None

    @property
    def categories(self) -> dict[str | int, list[Any]] | None:
        """For a mixed table, the values of each column of categories. A center holds an index into them."""
        if (lists := self.metric.categories) is None:
            return None
        names: Sequence[str | int] = self.feature_names or range(len(lists))
        return {name: list(values) for name, values in zip(names, lists, strict=True) if values is not None}

    @classmethod
    @documented
    def from_centers(cls, centers: Any, metric: Any = "euclidean") -> Result:
        """Make a model of centers from anywhere, ready to predict.

        Parameters
        ----------
        {shared}
        centers : array-like of shape (k, d)
            A DataFrame's column names become the feature names.

        Returns
        -------
        Result

        Examples
        --------
        >>> from kmeansjit import Result
        >>> Result.from_centers([[0.0], [10.0]]).predict([[7.0]]).tolist()
        [1]
        """
        metric = options.metric_of(metric)
        if metric.fit is not None and metric.params is None and metric.encode is not None:
            raise ValueError(f"{metric!r} is fitted to data; pass a fitted result's metric, or give it params")
        if metric.precomputed:
            raise ValueError("precomputed costs have no centers but the medoids of a fit")
        names = feature_names(centers)
        if metric.takes_categories:
            is_coded = column_labels(centers) is None and np.asarray(centers).dtype.kind in "iuf"
            centers = np.asarray(centers).view(Coded) if is_coded and metric.categories else centers
            centers, metric = coded(centers, metric, learn=True)
        dataset = read(centers, metric if metric.decode or metric.unit_rows else replace(metric, encode=None))
        if metric.unit_rows and metric.decode is None:  # the cost compares unit vectors
            values = take(dataset.table, np.arange(dataset.table.n))
        else:
            values = matrix.toarray() if is_sparse(matrix := as_matrix(centers)) else matrix
        metric, k = replace(dataset.metric, encode=metric.encode), len(values)
        blank = np.zeros(k, np.intp), np.zeros(k), np.zeros(k)
        return cls(values.astype(dataset.dtype), metric, *blank, feature_names=names)

    def __repr__(self) -> str:
        (k, d), ending = self.centers.shape, "converged" if self.converged else f"stopped by {self.stopped_by}"
        run = f", inertia {self.inertia:.6g}, {ending} after {self.n_iter} iterations" if self.n_iter else ""
        return f"<Result: {k} clusters of {self.sizes.sum():,} rows x {d}, {self.metric.name or 'custom metric'}{run}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """The compiled loop leaves the rarer fields packed until one is read."""
            if name not in _PACKED or "_packed" not in vars(self):
                raise AttributeError(f"'Result' object has no attribute {name!r}")
            vars(self).update(unpacked(*vars(self)["_packed"]))
            return vars(self)[name]

    def _fields(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}

    def __getstate__(self) -> dict[str, Any]:
        return self._fields() | self._by_row

    @cached_property
    def _by_row(self) -> dict[str, Any]:
        """``labels`` and ``costs`` as a pickle holds them. Lazy arrays would bring every row of X with them."""
        try:
            return {name: np.asarray(own) for name in ("labels", "costs") if (own := getattr(self, name)) is not None}
        except Exception as error:  # whatever a back end raises once its workers are gone
            warnings.warn(f"the model is pickled without its rows' labels: {error!r:.200}", RuntimeWarning, 3)
            return {"labels": np.empty(0, np.int32), "costs": None}

    @cached_property
    def _labeler(self) -> Labeler:
        return Labeler(self.metric, self.tree, self.cutoff, self.nan_policy, medoids=self.medoids)

    def _by_block(self, method: str, X: Any, dtype: Any, width: tuple[int, ...] = (), *args: Any) -> Any:
        """For input that a back end reads in blocks; otherwise None."""
        if type(X) is np.ndarray or isinstance(X, Coded) or is_sparse(X):
            return None
        function = partial(_on_block, self._labeler, method, (self.centers, *args))
        return manager().hook.kmeansjit_map_rows(
            X=X, function=function, dtype=np.dtype(dtype), width=width, model=self, method=method
        )

    def _each_row(self, method: str, X: Any, dtype: Any, width: tuple[int, ...] = ()) -> Any:
        X = with_columns(X, self.feature_names)
        with ThreadLimit(self.n_threads):
            found = self._by_block(method, X, dtype, width)
            return getattr(self._labeler, method)(X, self.centers) if found is None else found

    @documented
    def predict(self, X: Any) -> Any:
        """Find each row's nearest center.

        Parameters
        ----------
        {shared}

        Returns
        -------
        ndarray of int32, shape (n,)
            Ties go to the lower index. A row that ``trim`` or ``nan_policy`` leaves out has -1.

        Examples
        --------
        >>> from kmeansjit import Result
        >>> Result.from_centers([[0.0], [10.0]]).predict([[7.0], [5.0]]).tolist()
        [1, 0]
        """
        return self._each_row("labels", X, np.int32)

    @documented
    def transform(self, X: Any) -> Any:
        """Find each row's distance to each center.

        Parameters
        ----------
        {shared}

        Returns
        -------
        ndarray of shape (n, k)

        Examples
        --------
        >>> from kmeansjit import Result
        >>> Result.from_centers([[0.0], [10.0]]).transform([[7.0]]).tolist()
        [[7.0, 3.0]]
        """
        return self._each_row("distances", X, self.centers.dtype, (len(self.centers),))

    @documented
    def nearest(self, X: Any, m: int) -> tuple[Any, Any]:
        """Find each row's ``m`` nearest centers, exactly, and without an (n, k) matrix.

        Parameters
        ----------
        {shared}

        Returns
        -------
        indices : ndarray of int32, shape (n, m)
            Nearest first, with ties to the lower index. Size limits, ``trim`` and a bisecting tree play no part.
            A row that ``nan_policy`` omits has -1.
        distances : ndarray, shape (n, m)
            As ``transform`` gives them.

        Examples
        --------
        >>> from kmeansjit import Result
        >>> Result.from_centers([[0.0], [10.0], [4.0]]).nearest([[3.0]], 2)
        (array([[2, 0]], dtype=int32), array([[1., 3.]]))
        """
        if (m := options.whole_number("m", m)) > len(self.centers):
            raise ValueError(f"m={m} asks for more than the {len(self.centers)} centers that there are")
        X = with_columns(X, self.feature_names)
        with ThreadLimit(self.n_threads):
            if (both := self._by_block("nearest_side_by_side", X, np.float64, (2 * m,), m)) is None:
                return self._labeler.nearest(X, self.centers, m)
        return both[:, :m].astype(np.int32), both[:, m:].astype(self.centers.dtype)

    @documented
    def score(self, X: Any, sample_weight: Any = None) -> float:
        """Find the inertia of these rows, negated so that higher is better.

        Parameters
        ----------
        {shared}

        Returns
        -------
        float

        Examples
        --------
        >>> from kmeansjit import Result
        >>> Result.from_centers([[0.0], [10.0]]).score([[7.0]])
        -9.0
        """
        X = with_columns(X, self.feature_names)
        with ThreadLimit(self.n_threads):
            if (costs := self._by_block("costs", X, np.float64)) is None:
                return -self._labeler.labels_and_inertia(X, self.centers, sample_weight)[1]
            return -_weighted_total(costs, sample_weight)

    def with_metric(self, metric: Any) -> Result:
        """The same fit, with its metric supplied again, as a pickle from another version of Python needs it.

        Parameters
        ----------
        metric : str or Metric
            The metric that the model was fitted with. The fit's ``params`` are kept.

        Returns
        -------
        Result

        Examples
        --------
        >>> from kmeansjit import Result
        >>> Result.from_centers([[0.0]]).with_metric("euclidean").metric
        Metric(euclidean)
        """
        metric = options.metric_of(metric)
        metric = replace(metric, categories=self.metric.categories) if metric.takes_categories else metric
        return replace(self, metric=metric if self.metric.params is None else metric.with_params(self.metric.params))

    def describe(self) -> pd.DataFrame:
        """Tabulate each cluster's size, share, spread and center, and the features that set it apart.

        Returns
        -------
        pandas.DataFrame
            A row for each cluster.

        Examples
        --------
        >>> from kmeansjit import kmeans
        >>> kmeans([[0.0, 5.0], [1.0, 5.0], [9.0, 5.0]], 2).describe()["set apart by"].tolist()
        ['low x0', 'high x0']
        """
        return describing.table(self)

    def to_sklearn(self) -> Any:
        """The model as a fitted ``sklearn.cluster.KMeans``, which needs neither kmeansjit nor Numba.

        Returns
        -------
        sklearn.cluster.KMeans
            It converts to ONNX with skl2onnx. It decides near ties by its own rounding.

        Raises
        ------
        ValueError
            For a metric other than Euclidean distance, ``trim``, a ``nan_policy`` or a bisecting tree.

        Examples
        --------
        >>> from kmeansjit import Result
        >>> Result.from_centers([[0.0], [10.0]]).to_sklearn().predict([[7.0]])
        array([1], dtype=int32)
        """
        return import_module("kmeansjit.estimators.exporting").to_sklearn(self)

    @documented
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without the rows' labels, to a file that ``kmeansjit.load`` opens.

        Parameters
        ----------
        {shared}

        Examples
        --------
        >>> from kmeansjit import Result, load
        >>> Result.from_centers([[0.0], [10.0]]).save("model.npz")
        >>> load("model.npz").centers.tolist()
        [[0.0], [10.0]]
        """
        storage.write(self._fields(), path)


def unpacked(summary: Floats, lines: Floats, width: int, k: int) -> dict[str, Any]:
    summary = summary.reshape(-1)
    sizes, weights, inertias, order = by_cluster(summary, k)
    history = history_of(lines, width, int(summary[N_ITER]), order)
    counts = {"sizes": sizes.astype(np.intp), "weights": weights, "inertias": inertias}
    return counts | {"scales": summary[HEADER + 4 * k :], "history": history}


def small_result(recipe: Recipe, fitted: Fitted, others: dict[str, Any]) -> Result:
    """What the compiled loop found. It skips ``__init__``, which takes half as long as the smallest fits."""
    result, summary = object.__new__(Result), fitted.summaries
    fired = int(summary.item(FIRED))
    result.__dict__.update(
        others,
        centers=fitted.centers,
        labels=fitted.labels,
        inertia=summary.item(INERTIA),
        n_iter=int(summary.item(N_ITER)),
        converged=fired > 0,
        stopped_by=recipe.stopped_by(fired),
        _packed=(summary, fitted.histories, recipe.line, recipe.k),
    )
    return result


def _weighted_total(costs: Any, sample_weight: Any) -> float:
    """``costs`` may be lazy. Costs on a device have no shape, and check their weights themselves."""
    if not hasattr(costs, "shape"):
        return float((costs if sample_weight is None else costs * sample_weight).sum())
    if len(weights := as_weights(sample_weight, costs.shape[0])):
        costs = np.where(weights > 0, costs * weights, 0)
    if math.isnan(total := float(costs.sum())):
        raise no_direction(int(np.isnan(costs).argmax()))
    return total


def fingerprint(matrix: Any) -> bytes:
    """Of dense rows, whatever their dtype."""
    found, step = hashlib.sha256(), 1 + _HASHED_VALUES // matrix.shape[1]
    for start in range(0, len(matrix), step):
        found.update(np.ascontiguousarray(matrix[start : start + step], float).data)
    return found.digest()


def _on_block(labeler: Labeler, method: str, args: tuple[Any, ...], block: Any, first_row: int) -> Any:
    call: Callable[..., Any] = getattr(replace(labeler, first_row=first_row), method)
    return call(block, *args)
