"""DataFrames of any library: their column names, and their values as a matrix."""

from collections import Counter
from typing import Any

import numpy as np

TEXT_ADVICE = 'encode or drop it, or pass metric="mixed" to take text as categories'


def as_frame(X: Any) -> Any:
    """A narwhals view of a DataFrame in memory, or None."""
    if isinstance(X, np.ndarray | list) or not hasattr(X, "columns"):
        return None
    import narwhals.stable.v2 as nw  # takes a tenth of a second, which arrays are spared

    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def holds_rows(frame: Any) -> bool:
    """Whether it is a single column of arrays, each of which is a row."""
    return frame.shape[1] == 1 and any(np.ndim(value) == 1 for value in frame[:, 0].head(8).to_numpy())


def column_labels(X: Any) -> tuple[Any, ...] | None:
    """One for each feature, of whatever type."""
    labels = None if type(X) is np.ndarray else getattr(X, "columns", None)
    labels = X.column_names if hasattr(type(X), "column_names") else labels  # Arrow's columns are its data
    if labels is None or (len(labels) == 1 and (frame := as_frame(X)) is not None and holds_rows(frame)):
        return None
    return tuple(labels.tolist() if hasattr(labels, "tolist") else labels)


def feature_names(X: Any) -> tuple[str, ...] | None:
    """Columns have names if any label is a string. The other labels then count as their text."""
    labels = column_labels(X) or ()
    return tuple(map(str, labels)) if any(isinstance(label, str) for label in labels) else None


def check_names(X: Any, fitted: tuple[str, ...] | None) -> None:
    if (names := feature_names(X)) and fitted and names != fitted:
        raise ValueError(f"X has the columns {list(names)}, but the fit had {list(fitted)}, in that order")


def with_columns(X: Any, fitted: tuple[str, ...] | None) -> Any:
    """The columns of these names alone, in their order. Without names on either side, ``X`` itself."""
    if not fitted or not (names := feature_names(X)) or names == fitted:
        return X
    counts, places = Counter(names), {name: place for place, name in enumerate(names)}
    if missing := [name for name in fitted if name not in places]:
        raise ValueError(f"X has the columns {list(names)}, and lacks the columns {missing} of the fit")
    if repeated := [name for name, count in Counter(fitted).items() if count > 1 or counts[name] > 1]:
        raise ValueError(f"the columns {repeated} occur more than once, so they cannot be picked by name")
    if (frame := as_frame(X)) is not None:
        return frame[:, [places[name] for name in fitted]].to_native()
    return X[[X.columns[places[name]] for name in fitted]]


def column_order(X: Any, labels: tuple[Any, ...] | None, name: str) -> list[int] | slice:
    """Which of the columns of ``X`` have these labels, in their order. Columns without names go by position."""
    own, wanted = (list(map(str, one or ())) for one in (column_labels(X), labels))
    if own != wanted and sorted(own) == sorted(set(wanted)) and len(own) == len(wanted):
        places = {label: place for place, label in enumerate(own)}
        return [places[label] for label in wanted]
    if own != wanted and feature_names(X) and any(isinstance(label, str) for label in labels or ()):
        raise ValueError(f"{name} has the columns {own}, but the fit has {wanted}")
    return slice(None)


def dense_values(frame: Any) -> Any:
    """Missing values become NaN. A column of arrays is left for NumPy to stack."""
    import narwhals.stable.v2 as nw

    if holds_rows(frame):
        return frame[:, 0].to_numpy()
    schema = frame.schema
    for name, dtype in schema.items():
        if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown)):
            advice = TEXT_ADVICE if dtype in (nw.String, nw.Categorical, nw.Enum) else "encode or drop it"
            advice = "pass that column alone" if dtype.is_nested() else advice
            raise ValueError(f"X has {dtype.base_type().__name__} values in column {name!r}; {advice}")
    values = frame.to_numpy()
    if values.dtype == object and not any(dtype in (nw.Object, nw.Unknown) for dtype in schema.values()):
        return np.column_stack([column.cast(nw.Float64).to_numpy() for column in frame.iter_columns()])
    return values


def pandas_dtypes(X: Any) -> list[Any]:
    """Of a pandas DataFrame's columns. It is empty for anything else."""
    return X.dtypes.tolist() if hasattr(type(X), "sparse") and X.ndim == 2 else []


def is_plain(dtypes: list[Any]) -> bool:
    """Whether such columns are NumPy's numbers, which need no look before they are joined."""
    return bool(dtypes) and all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(dtypes))


def sparse_columns(dtypes: list[Any]) -> Any:
    """A mask of the columns that leave out their zeros, if that is most of them; else None."""
    fills = [getattr(dtype, "fill_value", None) for dtype in dtypes]
    sparse = np.array([isinstance(fill, int | float | np.number | np.bool) and fill == 0 for fill in fills], bool)
    return sparse if 2 * sparse.sum() > len(sparse) else None
