"""Claims Dask arrays and DataFrames. Dask is not imported until the caller has imported it."""

import sys
from collections.abc import Callable
from typing import Any

from kmeansjit import hookimpl
from kmeansjit.contracts import Request, Rows


def _is_dask(X: Any) -> bool:
    return "dask" in sys.modules and bool(sys.modules["dask"].is_dask_collection(X))


@hookimpl
def kmeansjit_backend(request: Request) -> Rows | None:
    if not _is_dask(request.X):
        return None
    from kmeansjit_dask.rows import DaskRows

    return DaskRows(request)


@hookimpl
def kmeansjit_map_rows(
    X: Any, function: Callable[[Any, int], Any], dtype: Any, width: tuple[int, ...], method: str
) -> Any:
    if not _is_dask(X):
        return None
    from kmeansjit_dask.rows import map_rows

    return map_rows(X, function, dtype, width, lazy=method != "costs")  # a score matches costs with weights
