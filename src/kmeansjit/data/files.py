"""Opens a ``.npy`` file, or a list of them as one table."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _mapped(path: Any) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from None


class Shards:
    """Slices by rows, as one array would. Shard ``s`` has the rows from ``starts[s]`` on.

    A file is open only while its rows are in use, so that there may be more of them than a process may hold open.
    """

    def __init__(self, paths: Sequence[Any]) -> None:
        self.paths, counts, dtypes, widths = list(paths), [0], set(), set[int]()
        self.is_plain = True
        """Whether kernels can read each shard as it is stored."""
        for path in self.paths:
            if not isinstance(path, str | os.PathLike):
                raise TypeError(f"X is a list of .npy shards, but also holds a {type(path).__name__}")
            if (shard := _mapped(path)).ndim != 2 or shard.dtype.kind not in "biuf":
                raise ValueError(
                    f"the shard {path} is not a 2D table of numbers: it has {shard.shape} of {shard.dtype}"
                )
            if widths and shard.shape[1] not in widths:
                first = f"{self.paths[0]} has {widths.pop()}"
                raise ValueError(f"the shard {path} has {shard.shape[1]} features, but {first}; all must have as many")
            counts.append(len(shard))
            dtypes.add(shard.dtype)
            self.is_plain &= (
                shard.flags.c_contiguous and shard.dtype.isnative and shard.itemsize <= 8 and len(dtypes) == 1
            )
            widths.add(shard.shape[1])
        self.starts, self.dtype, self.shape = np.cumsum(counts), np.result_type(*dtypes), (sum(counts), widths.pop())

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        """A view, if one shard holds the rows in this dtype."""
        start, stop, _ = rows.indices(self.shape[0])
        first, last = (self.starts.searchsorted([start, stop - 1], "right") - 1).tolist()
        if first == last:
            return np.asarray(self._rows(first, start, stop), self.dtype)
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        for s in range(first, last + 1):
            own = self._rows(s, start, stop)
            out[max(self.starts[s] - start, 0) :][: len(own)] = own
        return out

    def _rows(self, s: int, start: int, stop: int) -> NDArray[Any]:
        return _mapped(self.paths[s])[max(start - self.starts[s], 0) : stop - self.starts[s]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self[:], dtype, copy=copy or None)


def names_files(X: Any) -> bool:
    """A path, or a list that begins with one. Other text in a list is bad data."""
    if isinstance(X, list | tuple) and X:
        return isinstance(X[0], os.PathLike) or (isinstance(X[0], str) and X[0].endswith(".npy"))
    return isinstance(X, str | os.PathLike)


def opened(X: Any) -> Any:
    """A path as a memory map, and a list of them as ``Shards``; anything else as it is."""
    if not names_files(X):
        return X
    return Shards(X) if isinstance(X, list | tuple) else _mapped(X)
