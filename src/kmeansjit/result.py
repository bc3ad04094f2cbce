"""What a fit returns."""

import hashlib
import math
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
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
from kmeansjit.registry import manager
from kmeansjit.small.recipe import Recipe
from kmeansjit.small.search import FIRED, HEADER, INERTIA, N_ITER, Fitted, by_cluster, history_of

if TYPE_CHECKING:
    import pandas as pd

_HASHED_VALUES = 1 << 16
_PACKED = frozenset({"sizes", "weights", "inertias", "scales", "history"})


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A clustering. ``labels``, ``inertia`` and ``sizes`` all belong to ``centers``.

    Attributes:
        centers: (k, d); float32 for float32 input, otherwise float64.
        metric: the metric, with any fitted ``params``.
        labels: each row's nearest center, or -1 if it is trimmed or omitted. Empty in a loaded result.
        inertia: the weighted sum of the rows' costs.
        sizes: how many rows have each label.
        weights: each cluster's summed sample weight.
        inertias: each cluster's part of the inertia.
        n_iter: iterations of the last run.
        converged: False if ``max_iter`` or a time limit ended that run.
        stopped_by: the name of the rule that ended it.
        history: one ``Iteration`` for each of its iterations.
        costs: each row's unweighted cost to its center, if ``keep_costs`` asked for them.
        feature_names: the columns' names, if they had any.
        scales: each feature's standard deviation, estimated from a few hundred rows. Empty for sparse input.
        cutoff: with ``trim``, the highest cost of a row that was kept.
        tree: for a bisecting fit, the tree that rows descend to their labels.
        medoids: where centers are rows, their indices in ``X``; -1 for a fixed center that is none. Otherwise None.
        fingerprint: under size limits, where ``predict`` cannot give ``labels`` again, a digest of the rows.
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
    def from_centers(cls, centers: Any, metric: Any = "euclidean") -> Result:
        """Centers from anywhere, ready to predict."""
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

    def predict(self, X: Any) -> Any:
        """Each row's nearest center. A DataFrame's columns are picked by name, in every method."""
        return self._each_row("labels", X, np.int32)

    def transform(self, X: Any) -> Any:
        """(n, k): each row's distance to each center."""
        return self._each_row("distances", X, self.centers.dtype, (len(self.centers),))

    def nearest(self, X: Any, m: int) -> tuple[Any, Any]:
        """Each row's ``m`` nearest centers, exactly, and without an (n, k) matrix.

        Parameters
        ----------
        X : array-like, sparse matrix or path
            Anything that ``predict`` takes.
        m : int
            From 1 to the number of centers.

        Returns
        -------
        indices : ndarray of int32, shape (n, m)
            Nearest first, with ties to the lower index. Size limits, ``trim`` and a bisecting tree play no part.
            A row that ``nan_policy`` omits has -1.
        distances : ndarray, shape (n, m)
            As ``transform`` gives them.

        Examples
        --------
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

    def score(self, X: Any, sample_weight: Any = None) -> float:
        """The inertia of these rows, negated so that higher is better."""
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
        """
        metric = options.metric_of(metric)
        metric = replace(metric, categories=self.metric.categories) if metric.takes_categories else metric
        return replace(self, metric=metric if self.metric.params is None else metric.with_params(self.metric.params))

    def describe(self) -> pd.DataFrame:
        """A row for each cluster: its size, share, spread, center, and the features that set it apart."""
        return describing.table(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without the rows' labels, to an ``.npz`` file that ``kmeansjit.load`` opens."""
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
