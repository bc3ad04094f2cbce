"""Tables with text, categorical and Boolean columns, whose values become their places in a list for each column."""

import contextlib
import math
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pluggy

from kmeansjit.contracts import Floats, Metric
from kmeansjit.data.arrays import as_matrix, check_shape, column_name, stacked
from kmeansjit.data.frames import as_frame, holds_rows

UNSEEN_IN_ROW, UNSEEN_IN_CENTER = -1, -2
"""They differ, so that an unseen value matches nothing."""
_LEAST_IDENTIFIED, _DISTINCT_SHARE = 20, 0.9
"""Among at least so many rows, a column of categories looks like an identifier if this share of its values differ."""
_NAMED_AS_IDENTIFIER = re.compile(r"(?:[^a-zA-Z](?i:id)|[a-z]I[dD])'$")
_LIBRARIES = (
    *(f"{Path(file).parents[up]}{os.sep}" for file, up in [(__file__, 1), (pluggy.__file__, 0)]),
    contextlib.__file__,
)
"""A warning names the first caller outside them."""

type Values = tuple[Any, ...]


class Coded(np.ndarray):
    """Rows whose categories are codes already, as centers' are."""


class IdentifierWarning(UserWarning):
    """A column has another value in nearly every row, so it says nothing about which rows are alike.

    Examples
    --------
    >>> import warnings
    >>> from kmeansjit import IdentifierWarning, kmeans
    >>> with warnings.catch_warnings(action="error", category=IdentifierWarning):
    ...     kmeans([[f"user {i}", i % 2] for i in range(50)], 2, metric="mixed")
    Traceback (most recent call last):
    kmeansjit.data.categories.IdentifierWarning: column 0 looks like an identifier: it has 50 values in 50 rows; drop it
    """


def _plain(value: Any) -> Any:
    """Text, a number or a Boolean, which a saved model can hold. None is missing."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or (value == value) is not True:
        return None
    return value if type(value) in {str, bool, int, float} else str(value)


def _columns(X: Any) -> list[tuple[Any, bool]] | None:
    """Each column as an array or a list, and whether it holds categories. None if ``X`` can hold only numbers."""
    if (frame := as_frame(X)) is not None and 0 not in frame.shape and not holds_rows(frame):
        import narwhals.stable.v2 as nw

        columns: list[tuple[Any, bool]] = []
        for f, column in enumerate(frame.iter_columns()):
            if column.dtype.is_numeric():
                values = column.to_numpy()
                columns.append((column.cast(nw.Float64).to_numpy() if values.dtype == object else values, False))
            elif column.dtype in (nw.String, nw.Categorical, nw.Enum, nw.Boolean, nw.Object, nw.Unknown):
                columns.append((column.to_list(), column.dtype not in (nw.Object, nw.Unknown)))
            else:
                kind = column.dtype.base_type().__name__
                raise ValueError(f"X has {kind} values in {column_name(X, f)}; make numbers or text of them")
        return columns
    if isinstance(X, list | tuple) and stacked(X, "X").dtype.kind != "i":
        X = np.ma.array(X, object) if np.ma.is_masked(stacked(X, "X")) else np.array(X, object)
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "bOSUT" or X.ndim != 2:
        return None
    check_shape(X.shape)
    return [(column.tolist(), False) for column in X.T]


def _holds_categories(distinct: Any) -> bool:
    return any(isinstance(value, str | bytes | bool | np.bool) for value in distinct)


def _codes(values: Sequence[Any], distinct: dict[Any, Any], known: Values) -> Floats:
    places = {value: place for place, value in enumerate(known)} | {None: math.nan}
    codes = {value: places.get(plain, UNSEEN_IN_ROW) for value, plain in distinct.items()}
    return np.fromiter(map(codes.__getitem__, values), float, len(values))


def _warn_if_identifier(column: Any, known: Values | None, name: str) -> None:
    if (n := len(column)) < _LEAST_IDENTIFIED:
        return
    if known is None:
        whole = isinstance(column, np.ndarray) and column.dtype.kind in "iu"
        counted = whole and (int(column.max()) - int(column.min()) < 2 * n or _NAMED_AS_IDENTIFIER.search(name))
        if not (counted and len(np.unique(column[:100])) == len(column[:100]) and len(np.unique(column)) == n):
            return
    elif len(known) < _DISTINCT_SHARE * n:
        return
    message = f"{name} looks like an identifier: it has {len(known or column)} values in {n} rows; drop it"
    warnings.warn(message, IdentifierWarning, skip_file_prefixes=_LIBRARIES)


def _column(column: Any, declared: bool, known: Values | None, name: str, new: bool, learn: bool) -> tuple[Any, Any]:
    """As numbers, and its categories. If it is ``new``, its values decide whether it has any."""
    if isinstance(column, np.ndarray) and known is None:
        return column, None
    column = column.tolist() if isinstance(column, np.ndarray) else column
    try:
        distinct = {value: _plain(value) for value in dict.fromkeys(column)}
    except TypeError as error:
        raise ValueError(f"X has values in {name} that are neither numbers nor categories ({error})") from None
    present = {plain for plain in distinct.values() if plain is not None}
    if known is None and not (new and (declared or _holds_categories(distinct))):
        try:
            if any(isinstance(value, str | bytes) for value in distinct):
                raise ValueError("it has text")
            numbers = {value: math.nan if plain is None else float(value) for value, plain in distinct.items()}
        except (TypeError, ValueError) as error:
            raise ValueError(f"X should have numbers in {name}, but {error}") from None
        return np.fromiter(map(numbers.__getitem__, column), float, len(column)), None
    if known and present and all(type(one) is str for one in known) and not any(type(one) is str for one in present):
        raise ValueError(f"X has numbers in {name}, but the fit had text, such as {known[0]!r:.40}")
    known = known or ()
    if learn:
        known += tuple(sorted(present.difference(known), key=lambda value: (type(value) is str, value)))
    return _codes(column, distinct, known), known


def coded(X: Any, metric: Metric, learn: bool = False, **how: bool) -> tuple[Any, Metric]:
    """``as_matrix(X, **how)``, with codes for categories if the metric takes those, and the metric that lists them.

    Missing values become NaN. Unless the metric is to ``learn`` them, values that it has not seen match nothing.
    """
    if not metric.takes_categories:
        return as_matrix(X, **how), metric
    if isinstance(X, Coded):
        return as_matrix(X).view(Coded), metric
    lists, new = metric.categories, metric.categories is None
    if (columns := _columns(X)) is None:
        matrix = as_matrix(X, False)
        if not any(known is not None for known in lists or ()):
            return matrix, replace(metric, categories=(None,) * matrix.shape[1]) if new else metric
        columns = [(column, False) for column in np.asarray(matrix).T]
    if lists is not None and len(lists) != len(columns):
        raise ValueError(f"X has {len(columns)} features, but the metric is for {len(lists)}")
    found, learned = np.empty((len(columns), len(columns[0][0]))), []
    for f, (column, declared) in enumerate(columns):
        name = column_name(X, f)
        found[f], known = _column(column, declared, lists and lists[f], name, new, learn or new)
        learned.append(known)
        if new:
            _warn_if_identifier(column, known, name)
    return as_matrix(found.T).view(Coded), replace(metric, categories=tuple(learned)) if learn or new else metric


def category_mask(metric: Metric) -> Any:
    return np.array([known is not None for known in metric.categories or ()], bool)


def code_mask(metric: Metric, d: int) -> Any:
    """Marks the encoded features whose values have no order."""
    marks = category_mask(metric)
    return marks if len(marks) == d else np.full(d, getattr(metric.center, "compares_codes", False))


def recoded(centers: Floats, before: Sequence[Values | None], after: Sequence[Values | None], X: Any) -> Floats:
    """Centers whose codes are places in the lists ``before``, with places in the lists ``after``."""
    centers = centers.copy()
    for f, (old, new) in enumerate(zip(before, after, strict=True)):
        if (old is None) != (new is None):
            raise ValueError(f"{column_name(X, f)} has categories in X or in the given centers, but not in both")
        if old is not None and new is not None:
            places = {value: place for place, value in enumerate(new)}
            codes = np.array([*(places.get(value, UNSEEN_IN_CENTER) for value in old), UNSEEN_IN_CENTER])
            centers[:, f] = np.where(np.isnan(own := centers[:, f]), np.nan, codes[np.fmax(own, -1).astype(np.intp)])
    return centers
