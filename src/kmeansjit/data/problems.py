"""Many problems, in the forms that users hold them: a stack, a list, or one table with a key for each row."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeansjit.contracts import Floats, Indices
from kmeansjit.data.arrays import as_matrix, check_shape, is_sparse, numbers
from kmeansjit.data.files import opened
from kmeansjit.data.frames import as_frame, check_names, feature_names
from kmeansjit.data.table import NOTHING


class Grouping(NamedTuple):
    """With the problems' rows one after another, problem ``i`` has those from ``bounds[i]`` to ``bounds[i + 1]``.

    Of a table, they are rows ``order`` of it, and ``by`` is the label of any column that had the keys.
    """

    keys: NDArray[Any]
    bounds: Indices
    stacked: bool = False
    order: Indices | None = None
    by: Any = None

    def rows(self, i: int) -> slice:
        return slice(int(self.bounds[i]), int(self.bounds[i + 1]))

    def shaped(self, values: NDArray[Any]) -> Any:
        """One value for each row, in the form that the problems came in."""
        if self.stacked:
            return values.reshape(len(self.keys), -1)
        if self.order is None:
            return np.split(values, self.bounds[1:-1])
        out = np.empty_like(values)
        out[self.order] = values
        return out

    def weights(self, sample_weight: Any) -> Floats:
        """The inverse of ``shaped``. The values are not yet checked."""
        if sample_weight is None:
            return NOTHING
        sizes = np.diff(self.bounds)
        if self.stacked or self.order is not None:
            given = numbers(sample_weight, "sample_weight")
            if given.shape != (shape := (len(sizes), int(sizes[0])) if self.stacked else (int(sizes.sum()),)):
                raise ValueError(f"sample_weight has shape {given.shape}, but needs {shape}: one weight for each row")
            return (given.reshape(-1) if self.stacked else given[self.order]).astype(float)
        listed = [numbers(own, "sample_weight") for own in sample_weight]
        if len(listed) != len(sizes):
            raise ValueError(f"sample_weight has {len(listed)} entries, but there are {len(sizes)} problems")
        for i, own in enumerate(listed):
            if own.shape != (sizes[i],):
                raise ValueError(f"problem {i}: sample_weight has shape {own.shape}, but X has {sizes[i]} rows")
        return np.concatenate(listed, dtype=float)

    @contextmanager
    def naming(self, i: int) -> Iterator[None]:
        """Errors within the block name this problem, and count rows as the user does."""
        try:
            yield
        except (TypeError, ValueError) as error:
            message, order = str(error), self.order
            if order is not None and "init" not in message:
                message = re.sub(r"(?<=\brow )\d+", lambda row: str(order[self.rows(i)][int(row[0])]), message)
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"problem {self.keys[i : i + 1].tolist()[0]!r}: {message}") from None


class Problems(NamedTuple):
    """``values`` is a (b, n, d) array with any strides, or a matrix of all the rows. They are not yet checked."""

    values: Any
    grouping: Grouping
    names: tuple[str, ...] | None = None

    def __call__(self, i: int) -> Any:
        """The rows of problem ``i``."""
        return self.values[i] if self.values.ndim == 3 else self.values[self.grouping.rows(i)]

    def named(self, i: int) -> Any:
        """The same, with the names of the columns for messages to use."""
        if self.names is None or is_sparse(rows := self(i)):
            return self(i)
        (rows := rows.view(_Named)).columns = self.names
        return rows


class _Named(np.ndarray):
    columns: tuple[str, ...]


def _stack(problems: Any) -> Problems:
    values = numbers(problems, "problems")
    if values.ndim != 3:
        advice = "; pass by= to group a table's rows, or add an axis for one feature" * (values.ndim == 2)
        raise ValueError(
            f"problems must be (problems, rows, features) or a list, but have shape {values.shape}{advice}"
        )
    if not len(values):
        raise ValueError("there are no problems")
    check_shape(values.shape[1:])
    return Problems(values, Grouping(np.arange(len(values)), np.arange(len(values) + 1) * values.shape[1], True))


def _list(problems: list[Any]) -> Problems:
    if not problems:
        raise ValueError("there are no problems")
    grouping, names, matrices = Grouping(np.arange(len(problems)), np.zeros(1, np.intp)), feature_names(problems[0]), []
    for i, X in enumerate(problems):
        if not (type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2 and X.size):
            with grouping.naming(i):
                check_names(X, names)
                X = as_matrix(X)
        matrices.append(X)
        if X.shape[1] != matrices[0].shape[1]:
            raise ValueError(f"problem {i} has {X.shape[1]} features, but problem 0 has {matrices[0].shape[1]}")
    grouping = grouping._replace(bounds=np.cumsum([0, *(X.shape[0] for X in matrices)]))
    if not any(map(is_sparse, matrices)):
        return Problems(as_matrix(np.concatenate(matrices)), grouping, names)
    import scipy.sparse

    return Problems(scipy.sparse.vstack([*map(scipy.sparse.csr_array, matrices)], "csr"), grouping, names)


def _keys_and_table(table: Any, by: Any) -> tuple[Any, Any]:
    if np.ndim(by):
        return by, table
    if (frame := as_frame(table)) is not None:
        if by not in frame.columns:
            raise ValueError(f"by={by!r} is not one of the columns {frame.columns}")
        return frame.get_column(by).to_numpy(), frame.drop([by]).to_native()
    matrix = as_matrix(table)
    if not isinstance(by, int | np.integer) or not -matrix.shape[1] <= by < matrix.shape[1] or is_sparse(matrix):
        raise ValueError(f"by={by!r} must be a column of a DataFrame or a dense array, or a key for each row")
    return matrix[:, by], np.delete(matrix, by, axis=1)


def _grouped(table: Any, by: Any) -> Problems:
    keys, table = _keys_and_table(table, by)
    matrix, keys = as_matrix(table), np.asarray(keys)
    if keys.shape != (matrix.shape[0],):
        raise ValueError(f"by has shape {keys.shape}, but the table has {matrix.shape[0]} rows")
    if keys.dtype == object:
        keys = _typed(keys)
    if (missing := keys != keys).any():
        raise ValueError(f"by has no key in row {missing.argmax()}; fill it in, or drop the row")
    order = keys.argsort(kind="stable")
    bounds = np.concatenate([[0], np.flatnonzero((ordered := keys[order])[1:] != ordered[:-1]) + 1, [len(keys)]])
    grouping = Grouping(ordered[bounds[:-1]], bounds, False, order, None if np.ndim(by) else by)
    return Problems(matrix[order], grouping, feature_names(table))


def _typed(keys: NDArray[Any]) -> NDArray[Any]:
    """Python objects as NumPy's own text, numbers or dates, which sort quickly and can be saved."""
    listed = keys.tolist()
    if (len(kinds := set(map(type, listed))) > 1 and not kinds <= {int, float}) or type(None) in kinds:
        row = next((i for i, key in enumerate(listed) if key is None or type(key) is not type(listed[0])), 0)
        raise ValueError(f"by has {listed[0]!r} in row 0, but {listed[row]!r} in row {row}; keys must be of one type")
    typed = np.array(listed, "datetime64" if hasattr(listed[0], "toordinal") else None)
    return typed if typed.shape == keys.shape else keys


def problems_of(problems: Any, by: Any = None) -> Problems:
    if by is not None:
        return _grouped(opened(problems), by)
    return _list(list(problems)) if isinstance(problems, list | tuple) else _stack(opened(problems))
