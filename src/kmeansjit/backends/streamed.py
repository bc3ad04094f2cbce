"""The back end for rows that are read in blocks, on every pass."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from kmeansjit.assign.assigner import ENGINES
from kmeansjit.backends.blocked import BlockedRows, Part, Task
from kmeansjit.backends.container import usable_memory
from kmeansjit.contracts import Floats, Metric, Request, Rows
from kmeansjit.data.arrays import check_shape, is_sparse, stored_numbers
from kmeansjit.data.checks import as_weights
from kmeansjit.data.dataset import fitted, read, weighted_blocks
from kmeansjit.data.files import Shards, opened

_LARGEST_BLOCK = 256 << 20
_BLOCKS_IN_LIMIT = 8
"""Two blocks are in memory at a time, with room for their encoded copies and for a sample."""
_MOST_MAPPED = 200
"""Shards that may stay open. A process often may hold only 256 files."""
_PLAIN = Metric(center="mean")


def slices_by_rows(X: Any) -> bool:
    """True of a memory map, an HDF5 dataset or a Zarr array."""
    has_rows = isinstance(getattr(X, "dtype", None), np.dtype) and len(getattr(X, "shape", ())) == 2
    return has_rows and hasattr(X, "__getitem__") and not is_sparse(X) and not hasattr(type(X), "to_scipy_sparse")


@cache
def default_limit() -> int:
    """A third of the usable memory, because a fit in memory may take twice its input again."""
    return usable_memory() // 3


def limit_to_stream_under(X: Any, memory_limit: int | None) -> int | None:
    """None if ``X`` fits, or is in memory already and no limit was asked for."""
    if (memory_limit is None and type(X) in (np.ndarray, np.ma.MaskedArray)) or not slices_by_rows(X):
        return None
    limit = memory_limit or default_limit()
    return limit if X.shape[0] * X.shape[1] * X.dtype.itemsize > limit else None


class Reader:
    """Reads one block while the last is worked on."""

    def __init__(self, X: Any, limit: int) -> None:
        self.X, (self.n, d) = X, X.shape
        self.block_rows = max(min(limit // _BLOCKS_IN_LIMIT, _LARGEST_BLOCK) // (d * max(X.dtype.itemsize, 4) + 64), 1)
        self.by_shard = isinstance(X, Shards) and len(X.paths) <= min(_MOST_MAPPED, 1 + 4 * self.n / self.block_rows)
        """Whether each block lies within a shard."""
        stretches = pairwise(X.starts.tolist()) if self.by_shard else [(0, self.n)]
        self._edges = [*(at for start, stop in stretches for at in range(start, stop, self.block_rows)), self.n]
        self.n_blocks = len(self._edges) - 1

    def rows(self, b: int) -> slice:
        return slice(*self._edges[b : b + 2])

    def block(self, b: int) -> Any:
        rows = self.rows(b)
        try:
            block = self.X[rows]
        except Exception as error:
            raise OSError(f"could not read block {b} of X (rows {rows.start} to {rows.stop - 1}): {error!r}") from error
        return np.ascontiguousarray(stored_numbers(block))

    def is_in_place(self) -> bool:
        """Whether blocks are views, which cost no memory to hold."""
        if self.by_shard:
            return bool(self.X.is_plain)
        return isinstance(X := self.X, np.ndarray) and np.may_share_memory(X, self.block(0)) and not np.ma.isMA(X)

    def read(self, blocks: Sequence[int]) -> Iterator[tuple[int, Any]]:
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(self.block, blocks[0])
            for place, b in enumerate(blocks, 1):
                block = coming.result()
                coming = pool.submit(self.block, blocks[place]) if place < len(blocks) else coming
                yield b, block


class StreamedRows(BlockedRows):
    """Blocks that are views of a memory map keep their sums and bounds. Others are made anew on each pass."""

    def __init__(self, request: Request, limit: int) -> None:
        self.check(request, "data past memory_limit")
        if request.algorithm in ENGINES and ENGINES[request.algorithm].copies_rows:
            raise ValueError(
                f'algorithm="{request.algorithm}" stores a copy of the rows, past memory_limit; use "auto"'
            )
        X, self._reader = request.X, Reader(request.X, limit)
        check_shape((min(X.shape[0], self._reader.block_rows), X.shape[1]))
        self._request, self._given_weights = request, as_weights(request.sample_weight, X.shape[0])
        self._request = request = request._replace(metric=fitted(request.metric, self._weighted_blocks()))
        mapped = request.metric.encode or request.metric.distance
        copied = mapped or request.nan_policy == "omit" or not self._given_weights.all()
        sums = 48 * request.n_clusters * X.shape[1] * self._reader.n_blocks
        self.keeps_parts = self._reader.is_in_place() and not copied and sums < limit / 4
        self._parts: dict[int, Part] = {}
        super().__init__(request, self._reader.n_blocks)
        self.most_sampled = max(limit // (4 * 8 * (self.n_features + 8)), 4 * request.n_clusters)

    def _weights_of(self, b: int) -> Floats | None:
        return self._given_weights[self._reader.rows(b)] if len(self._given_weights) else None

    def _weighted_blocks(self) -> Iterator[tuple[Floats, Floats]]:
        for b, block in self._reader.read(range(self._reader.n_blocks)):
            if (weights := self._weights_of(b)) is None or weights.any():
                omit, first_row = self._request.nan_policy == "omit", self._reader.rows(b).start
                yield from weighted_blocks(block, read(block, _PLAIN, weights, omit, first_row=first_row).table.weights)

    def _each[Found](self, task: Task[Found], blocks: Sequence[int]) -> Iterator[Found]:
        if len(self._parts) == self._reader.n_blocks:
            yield from (task(b, self._parts[b]) for b in blocks)
            return
        for b, block in self._reader.read(blocks):
            request = self._request._replace(X=block, sample_weight=self._weights_of(b))
            part = self._parts.get(b) or Part(request, self._reader.rows(b).start, lean=True)
            if self.keeps_parts:
                self._parts[b] = part
            yield task(b, part)

    def gather[Found](self, task: Task[Found], merge: Callable[[Found, Found], Found], blocks: Sequence[int]) -> Found:
        return reduce(merge, self._each(task, blocks))

    def by_row(self, task: Task[Any], dtype: Any) -> Any:
        out = np.empty(self._reader.n, dtype)
        for b, values in enumerate(self._each(task, range(self._reader.n_blocks))):
            out[self._reader.rows(b)] = values
        return out


def streamed_rows(request: Request) -> Rows | None:
    limit = limit_to_stream_under(request.X, request.memory_limit)
    return None if limit is None else StreamedRows(request, limit)


def map_rows(X: Any, function: Callable[[Any, int], Any], dtype: Any, width: tuple[int, ...]) -> Any:
    if not slices_by_rows(X := opened(X)) or 0 in X.shape:
        return None
    reader, out = Reader(X, default_limit()), None
    for b, block in reader.read(range(reader.n_blocks)):
        found = function(block, reader.rows(b).start)
        out = np.empty((reader.n, *width), found.dtype) if out is None else out
        out[reader.rows(b)] = found
    return out
