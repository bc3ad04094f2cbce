"""Centers by a compiled function of each cluster's rows."""

import numpy as np

from kmeansjit.compiler import Array, kernel, simd
from kmeansjit.compiler.intrinsics.launch import call_row_function
from kmeansjit.data.subsets import copy_row
from kmeansjit.data.table import Table, prefetch_row, weight_of

_AHEAD = 12


@kernel
def call_on_cluster(
    j: int,
    worker: int,
    table: Table,
    order: Array,
    starts: Array,
    function: int,
    params: Array,
    scratch: Array,
    out: Array,
) -> None:
    """``out[j]`` comes as the center, and stays if it has no rows. ``scratch`` is (workers, largest size * (d + 1))."""
    first, size, d = starts[j], starts[j + 1] - starts[j], table.d
    rows = simd.span(scratch, worker * scratch.shape[1], scratch.shape[1])
    for s in range(size):
        prefetch_row(table, np.intp(order[first + min(s + _AHEAD, size - 1)]))
        rows[s] = weight_of(table, order[first + s])
        copy_row(table, order[first + s], rows, size + s * d)
    if size:
        call_row_function(function, rows, 0, size, out, j * d, d, params)
