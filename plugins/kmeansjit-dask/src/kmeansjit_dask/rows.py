"""Blocks that stay on Dask's workers, with their labels and bounds."""

import threading
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.sizeof import sizeof
from dask.task_spec import DataNode, TaskRef
from dask.task_spec import Task as Node

from kmeansjit.blocks import BlockedRows, Part, Task, ThreadLimit
from kmeansjit.contracts import Request

_FAN_IN = 8
"""Summaries merged by one task."""


class _Held:
    """A block on a worker. If Dask moves or spills it, only the rows travel, and the part is made again."""

    def __init__(self, request: Request, first_row: int) -> None:
        self._request, self._first_row, self._lock = request, first_row, threading.Lock()
        self._part: Part | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Held, (self._request, self._first_row)

    def __sizeof__(self) -> int:
        return 2 * int(sizeof(self._request.X))

    def run(self, task: Task[Any], b: int) -> Any:
        """Dask supplies the threads, so kernels use none of their own."""
        with self._lock, ThreadLimit(1):
            part, self._part = self._part or Part(self._request, self._first_row), None
            found, self._part = task(b, part), part  # a task that fails leaves nothing half updated
            return found


def _hold(request: Request, first_row: int, block: Any, weights: Any) -> _Held:
    return _Held(request._replace(X=block, sample_weight=weights), first_row)


def _merge_all(merge: Callable[[Any, Any], Any], first: Any, *others: Any) -> Any:
    for other in others:
        first = merge(first, other)
    return first


def _as_array(X: Any) -> Any:
    """Whole rows in each chunk."""
    if hasattr(type(X), "columns"):
        if text := [name for name, dtype in X.dtypes.items() if dtype.kind not in "biuf"]:
            raise ValueError(f"X has {X.dtypes[text[0]]} values in column {text[0]!r}; encode or drop it")
        X = X.astype(np.float32 if all(dtype == np.float32 for dtype in X.dtypes) else np.float64).to_dask_array()
    if (X := da.asanyarray(X)).ndim != 2:
        raise ValueError(f"X must be 2D, rows by features, but is {X.ndim}D")
    return X if len(X.chunks[1]) == 1 else X.rechunk({1: -1})


def _weights_by_block(sample_weight: Any, sizes: tuple[int, ...]) -> list[Any]:
    if sample_weight is None or np.ndim(sample_weight) == 0:
        return [sample_weight] * len(sizes)
    if hasattr(sample_weight, "to_dask_array"):
        sample_weight = sample_weight.to_dask_array()
    weights = da.asarray(sample_weight)
    weights = weights[:].compute_chunk_sizes() if np.isnan(weights.size) else weights
    if weights.shape != (sum(sizes),):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {sum(sizes)} rows")
    return [weights[start - size : start] for start, size in zip(np.cumsum(sizes), sizes, strict=True)]


class DaskRows(BlockedRows):
    def __init__(self, request: Request) -> None:
        self.check(request, "Dask")
        if request.metric.fit is not None and request.metric.params is None:
            raise ValueError(
                f"{request.metric!r} is fitted to rows in memory; fit a sample, and pass its result's metric"
            )
        X = _as_array(request.X).persist()
        self._sizes = (X.compute_chunk_sizes() if np.isnan(X.shape[0]) else X).chunks[0]
        weights, firsts = _weights_by_block(request.sample_weight, self._sizes), np.cumsum([0, *self._sizes]).tolist()
        bare = dask.delayed(request._replace(X=None, sample_weight=None), traverse=False)
        blocks = zip(firsts, X.to_delayed().ravel(), weights, strict=False)
        self._held = dask.persist(*(dask.delayed(_hold, pure=False)(bare, *block) for block in blocks))
        super().__init__(request, len(self._held))

    def _graph(self, task: Task[Any], blocks: Sequence[int]) -> tuple[str, dict[Any, Any]]:
        name = f"kmeansjit-{uuid.uuid4().hex}"
        graph: dict[Any, Any] = {f"task-{name}": DataNode(f"task-{name}", task)}
        for b in blocks:
            graph[name, b] = Node((name, b), _Held.run, TaskRef(self._held[b].key), TaskRef(f"task-{name}"), b)
        return name, graph

    def gather(self, task: Task[Any], merge: Callable[[Any, Any], Any], blocks: Sequence[int]) -> Any:
        name, graph = self._graph(task, blocks)
        level: list[Any] = [(name, b) for b in blocks]
        while len(level) > 1:
            groups, level = [level[at : at + _FAN_IN] for at in range(0, len(level), _FAN_IN)], []
            for group in groups:
                level.append(key := (f"merge-{name}", len(graph)))
                graph[key] = Node(key, _merge_all, merge, *map(TaskRef, group))
        whole = HighLevelGraph.from_collections(name, graph, [self._held[b] for b in blocks])
        return Delayed(level[0], whole, layer=name).compute(optimize_graph=False)

    def by_row(self, task: Task[Any], dtype: Any) -> Any:
        name, graph = self._graph(task, range(len(self._held)))
        return da.Array(HighLevelGraph.from_collections(name, graph, self._held), name, (self._sizes,), dtype=dtype)


def _on_block(blocks: list[Any], first_row: Any, function: Callable[[Any, int], Any], empty: Any) -> Any:
    (block,) = blocks
    with ThreadLimit(1):
        return function(block, int(first_row[0])).astype(empty.dtype, copy=False) if block.shape[0] else empty


def map_rows(X: Any, function: Callable[[Any, int], Any], dtype: Any, width: tuple[int, ...], lazy: bool) -> Any:
    """Where chunk sizes are unknown, a ``lazy`` result's messages count rows from the start of a chunk."""
    X, empty = _as_array(X), np.empty((0, *width), dtype)
    X = X[:].compute_chunk_sizes() if np.isnan(X.shape[0]) and not lazy else X
    firsts = da.from_array(np.nan_to_num(np.cumsum([0, *X.chunks[0][:-1]])), chunks=1)
    return da.blockwise(
        _on_block, "ik"[: empty.ndim], X, "ij", firsts, "i", function=function, empty=empty, meta=empty,
        new_axes=dict(zip("k", width, strict=False)), adjust_chunks={"i": X.chunks[0]}, concatenate=False,
        align_arrays=False,
    )  # fmt: skip
