"""What a distance is made of."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kmeansjit.compiler import pickling
from kmeansjit.contracts.centers import CenterRule

_FUNCTIONS = "term", "distance", "finish", "to_distance", "encode", "decode", "fit"


def arity(function: Callable[..., Any]) -> int:
    """How many positional arguments a Python function can take; 0 for anything else."""
    code = getattr(getattr(function, "py_func", function), "__code__", None)
    return 0 if code is None else int(code.co_argcount)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Metric:
    """A row's cost to a center, and the rule for the center that minimizes it.

    With neither ``term`` nor ``distance``, the cost is the squared Euclidean distance between encoded rows.
    Any function below may take one more argument, and is then given ``params``. Each parameter is an attribute too.

    Parameters
    ----------
    center : str, CenterRule or callable
        ``"mean"``, ``"normalized_mean"``, ``"median"``, ``"geometric_median"``, ``"mode"``, ``"medoid"``, a rule, or a
        function ``center(rows, weights[, current])`` that Numba can compile.
    term : callable, optional
        ``term(x, c)``, the non-negative cost of one feature, in plain Python that Numba can compile.
    fold : {"sum", "max"}, default "sum"
        Whether terms are summed, or the largest is taken.
    finish : callable, optional
        ``finish(total)`` turns the folded terms into the cost.
    distance : callable, optional
        ``distance(x, c)``, the cost between two whole rows, instead of ``term``.
    to_distance : callable, optional
        Maps a cost to a distance that obeys the triangle inequality. It turns pruning on, and ``transform`` applies it.
    encode : callable, optional
        Maps a 2D array of rows, or of centers, into the space where costs are taken, in NumPy. Each row must map alone.
        NaN marks a row outside the metric's domain; the docstring should state the domain.
    decode : callable, optional
        Maps centers back.
    params : array-like, optional
        Numbers that can change without compiling anything. A term gets one for each feature, and of a matrix, those of
        the last row.
    fit : callable, optional
        Estimates ``params``, if there are none, from an iterable of ``(rows, weights)`` blocks. If the metric takes
        categories, a second argument marks the features that hold those.
    unit_rows : bool, default False
        Encoded rows are scaled to length 1, and the cost is 1 - cosine similarity.
    takes_categories : bool, default False
        Text, categorical and Boolean columns are allowed. Each value reaches the functions as its place in the column's
        ``categories``, or as a negative number if it has none.
    categories : tuple, optional
        For each feature, its values, or None for numbers. Set by a fit.
    takes_gaps : bool, default False
        ``nan_policy="mask"`` is allowed, and leaves out the terms of the features that a row lacks. ``fit``, ``encode``
        and a center function are given NaN there.
    precomputed : bool, default False
        ``X`` holds the costs themselves: ``X[i, j]`` is that of row ``i`` to row ``j`` as a center.
    summary : str, optional
        One line for ``kmeansjit plugins``.
    name : str, optional
        What it is registered as. Set when it is looked up.

    Examples
    --------
    >>> from kmeansjit import Metric, kmeans
    >>> taxicab = Metric(term=lambda x, c: abs(x - c), center="median")
    >>> kmeans([[0.0, 0.0], [1.0, 1.0], [2.0, 50.0]], 1, metric=taxicab).centers.tolist()
    [[1.0, 1.0]]
    """

    center: str | CenterRule[Any] | Callable[..., Any]
    term: Callable[..., Any] | None = None
    fold: Literal["sum", "max"] = "sum"
    finish: Callable[..., Any] | None = None
    distance: Callable[..., Any] | None = None
    to_distance: Callable[..., Any] | None = None
    encode: Callable[..., Any] | None = None
    decode: Callable[..., Any] | None = None
    params: ArrayLike | None = None
    fit: Callable[..., ArrayLike] | None = None
    unit_rows: bool = False
    takes_categories: bool = False
    categories: tuple[tuple[Any, ...] | None, ...] | None = None
    takes_gaps: bool = False
    precomputed: bool = False
    summary: str = ""
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.center, str | CenterRule) and not callable(self.center):
            raise TypeError(f"center must be a name, a function or a CenterRule, not {self.center!r}")
        if self.fold not in {"sum", "max"}:
            raise ValueError(f'fold must be "sum" or "max", not {self.fold!r}')
        for name in _FUNCTIONS:
            if getattr(self, name) is not None and not callable(getattr(self, name)):
                raise TypeError(f"{name} must be a function, not {getattr(self, name)!r}")
        if self.term is None and (self.finish or self.fold != "sum"):
            raise ValueError("fold and finish describe a term; pass term= too")
        if (self.term is not None) + (self.distance is not None) + self.unit_rows > 1:
            raise ValueError("term, distance and unit_rows each define the cost; give only one")
        if self.takes_gaps and (self.distance or self.unit_rows or self.precomputed):
            raise ValueError("only a cost by feature can leave out gaps; takes_gaps needs a term, or none")
        if self.precomputed and any(getattr(self, name) for name in (*_FUNCTIONS, "unit_rows", "takes_categories")):
            raise ValueError("precomputed costs are taken as they are, so the metric can have no functions")

    def __repr__(self) -> str:
        return f"Metric({self.name or self.function_names})"

    def __getstate__(self) -> tuple[bytes, bytes]:
        """Lambdas and functions from a notebook are pickled by value."""
        return pickling.stamped(vars(self))

    def __setstate__(self, state: tuple[bytes, bytes]) -> None:
        vars(self).update(pickling.opened(*state))

    @property
    def is_euclidean(self) -> bool:
        """Whether the cost is the squared Euclidean distance, in the encoded space."""
        return self.term is None and self.distance is None and not self.precomputed

    @property
    def center_params(self) -> Any:
        """What a center function is given as ``params``."""
        return self.params

    @property
    def takes_sparse(self) -> bool:
        """Whether costs can be taken from sparse rows."""
        return self.is_euclidean and self.encode is None and self.fit is None

    @property
    def function_names(self) -> str:
        parts = filter(None, [self.term, self.distance, self.finish])
        return " or ".join(repr(getattr(part, "__name__", part)) for part in parts) or "squared distance"

    def with_params(self, params: ArrayLike) -> Self:
        return replace(self, params=params)

    def takes_params(self, function: Callable[..., Any], usual: int) -> bool:
        return self.params is not None and arity(function) > usual

    def _mapped(self, function: Callable[..., Any] | None, rows: NDArray[Any]) -> NDArray[Any]:
        if function is None:
            return rows
        name = getattr(function, "__name__", function)
        extra = [np.asarray(self.params)] * self.takes_params(function, 1)
        with np.errstate(all="ignore"):
            mapped = np.asarray(function(rows.copy(), *extra))
        if mapped.ndim != 2 or len(mapped) != len(rows):
            raise ValueError(f"the metric's {name!r} gave shape {mapped.shape} for {len(rows)} rows")
        return mapped

    def encoded(self, rows: NDArray[Any]) -> NDArray[Any]:
        return self._mapped(self.encode, rows)

    def decoded(self, centers: NDArray[Any]) -> NDArray[Any]:
        return self._mapped(self.decode, centers)

    def restored(self, shown: NDArray[Any]) -> NDArray[Any]:
        """Centers as users see them, back in the encoded space. Without ``decode``, they never left it."""
        return shown if self.decode is None else self.encoded(shown.astype(np.float64))


def _unpickled(payload: bytes) -> Metric:
    """Pickles from the time of format 1 call this."""
    return Metric(**pickling.opened(payload, None))
