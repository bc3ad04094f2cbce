"""What ``kmeans_many`` returns."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from operator import index
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit import options, storage
from kmeansjit.compiler import ThreadLimit
from kmeansjit.compiler.buffers import frozen
from kmeansjit.contracts import Floats, Indices, Metric
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.arrays import is_sparse
from kmeansjit.data.checks import check_values
from kmeansjit.data.problems import Grouping, Problems, problems_of
from kmeansjit.data.table import NOTHING
from kmeansjit.documenting import documented
from kmeansjit.result import Result
from kmeansjit.small.cycles import MEDIUM_CYCLES, row_cycles
from kmeansjit.small.search import history_of
from kmeansjit.small.spans import spanned
from kmeansjit.small.uniterated import label_many


@dataclass(frozen=True, eq=False, repr=False)
class ManyResults:
    """The clusterings of many problems. ``many[i]`` is that of problem ``i``, as a ``Result``.

    Attributes
    ----------
    centers : ndarray of shape (b, k, d)
        Each problem's.
    keys : ndarray of shape (b,)
        The sorted values of ``by``, or else 0 to b - 1.
    labels : ndarray or list
        (b, n) for a stack, a list for a list, and (n,) in the table's order with ``by``. Empty in a loaded result.
    sizes, weights, inertias, scales, inertia, n_iter, converged, stopped_by, cutoff : ndarray
        As in a ``Result``, with a first axis by problem.
    metric, feature_names, nan_policy, n_threads : object
        As in a ``Result``, and the same for all.
    params : ndarray or None
        Each problem's, if the metric fits them to the data.
    by : label or None
        The column that held the keys.

    Examples
    --------
    >>> from kmeansjit import kmeans_many
    >>> many = kmeans_many([[[0.0], [1.0], [9.0]], [[5.0], [7.0], [7.0]]], 2)
    >>> len(many), many[1].centers.tolist()
    (2, [[7.0], [5.0]])
    """

    centers: NDArray[np.floating[Any]]
    keys: NDArray[Any]
    metric: Metric
    sizes: Indices
    weights: Floats
    inertias: Floats
    scales: Floats
    inertia: Floats
    n_iter: Indices
    converged: NDArray[np.bool]
    stopped_by: NDArray[Any]
    cutoff: Floats
    params: Floats | None = None
    feature_names: tuple[str, ...] | None = None
    nan_policy: str = "raise"
    by: Any = None
    n_threads: int | None = None
    _grouping: tuple[Any, ...] | None = None
    _by_row: dict[str, NDArray[Any]] = field(default_factory=dict)
    _histories: dict[int, Any] = field(default_factory=dict)
    _orders: Floats = field(default_factory=lambda: NOTHING)
    _history_width: int = 1

    def __repr__(self) -> str:
        (b, k, d), name = self.centers.shape, self.metric.name or "custom metric"
        return f"<ManyResults: {b:,} problems, {k} clusters x {d}, {name}, inertia {self.inertia.sum():.6g}>"

    def __len__(self) -> int:
        return len(self.centers)

    @cached_property
    def labels(self) -> Any:
        return Grouping(*self._grouping).shaped(self._by_row["labels"]) if self._grouping else np.empty(0, np.int32)

    def __getitem__(self, i: int) -> Result:
        if not -len(self) <= index(i) < len(self):
            raise IndexError(f"there is no problem {i} of {len(self)}; an index is a place in keys, not a key")
        i = index(i) % len(self)
        own: dict[str, Any] = {name: getattr(self, name)[i] for name in storage.BY_PROBLEM}
        own |= {name: value.item() for name, value in own.items() if not value.ndim}
        own |= {
            name: values[Grouping(*self._grouping).rows(i)] for name, values in self._by_row.items() if self._grouping
        }
        if isinstance(history := self._histories.get(i, []), np.ndarray):
            history = history_of(history, self._history_width, own["n_iter"], self._orders[i])
        metric = self.metric if self.params is None else self.metric.with_params(self.params[i])
        shared = {name: getattr(self, name) for name in ("feature_names", "nan_policy", "n_threads")}
        return Result(**own, **shared, metric=metric, history=history)

    def _places(self, problems: Problems) -> Indices:
        """Of each problem's model."""
        keys = problems.grouping.keys
        if problems.grouping.order is None:
            if len(keys) != len(self):
                raise ValueError(f"there are {len(keys)} problems, but the fit had {len(self)}")
            return keys
        places = dict(zip(self.keys.tolist(), range(len(self)), strict=True))
        if unseen := [key for key in keys.tolist() if key not in places]:
            raise ValueError(f"the fit had no problem with the key {unseen[0]!r}; drop its rows, or fit it")
        return np.array([places[key] for key in keys.tolist()])

    def _label_together(self, problems: Problems, places: Indices, labels: Indices) -> None:
        """Labels what the compiled loop can, and leaves -1 elsewhere."""
        metric, centers = options.metric_of(self.metric), self.centers[places]
        if self.params is not None or metric.decode or is_sparse(problems.values) or self.nan_policy == "omit":
            return
        try:
            table, spans, *_ = spanned(problems, metric, NOTHING, False)
            if not metric.is_euclidean:
                check_values(table._replace(d=table.values.shape[1]), None)
        except ValueError:  # the problem at fault will say why
            return
        compiled = CompiledMetric(metric, table)
        spans = spans[
            (spans[:, 4] * row_cycles(compiled, table.d, centers.shape[1]) <= MEDIUM_CYCLES)
            & (self.cutoff[places] == np.inf)
        ]
        if len(spans) and table.d == centers.shape[2]:
            label_many(compiled, table, spans, frozen(centers.astype(float).reshape(-1)), centers.shape[1], labels)

    def predict(self, problems: Any, by: Any = None) -> Any:
        """Each row's nearest center, of those of its own problem.

        Parameters
        ----------
        problems : array, list or table
            In any form that ``kmeans_many`` takes. A table may have any of the keys, and the others must have all.
        by : label or array, optional
            For a table. By default, it is the column that the fit had.

        Returns
        -------
        ndarray or list
            In the form of ``labels``.

        Examples
        --------
        >>> from kmeansjit import kmeans_many
        >>> many = kmeans_many([[0.0], [1.0], [9.0], [5.0], [7.0], [7.0]], 2, by=list("aaabbb"))
        >>> many.predict([[8.0], [8.0]], by=["a", "b"]).tolist()
        [1, 0]
        """
        is_table = not isinstance(problems, list | tuple) and len(getattr(problems, "shape", ())) == 2
        given = problems_of(problems, self.by if by is None and is_table else by)
        if given.names and self.feature_names and given.names != self.feature_names:
            raise ValueError(
                f"X has the columns {list(given.names)}, but the fit had {list(self.feature_names)}, in that order"
            )
        grouping, places = given.grouping, self._places(given)
        labels = np.full(grouping.bounds[-1], -1, np.int32)
        with ThreadLimit(self.n_threads):
            self._label_together(given, places, labels)
        for i in np.flatnonzero(np.minimum.reduceat(labels, grouping.bounds[:-1]) < 0).tolist():
            with grouping.naming(i):
                labels[grouping.rows(i)] = self[places[i]].predict(given.named(i))
        return grouping.shaped(labels)

    @documented
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the models, without the rows' labels, to a file that ``kmeansjit.load`` opens.

        Parameters
        ----------
        {shared}

        Examples
        --------
        >>> from kmeansjit import kmeans_many, load
        >>> kmeans_many([[[0.0], [1.0]], [[5.0], [7.0]]], 1).save("models.npz")
        >>> load("models.npz").centers.tolist()
        [[[0.5]], [[6.0]]]
        """
        storage.write_many(vars(self), path)


@documented
def load(path: str | os.PathLike[str]) -> Any:
    """Open a saved model. No code in the file is run.

    Parameters
    ----------
    {shared}

    Returns
    -------
    Result or ManyResults
        Whichever was saved.

    Examples
    --------
    >>> from kmeansjit import kmeans, load
    >>> kmeans([[0.0, 0.0], [0.0, 2.0], [9.0, 9.0]], 2).save("model.npz")
    >>> load("model.npz").predict([[8.0, 7.0]]).tolist()
    [1]
    """
    return ManyResults(**model) if "keys" in (model := storage.read(path)) else Result(**model)
