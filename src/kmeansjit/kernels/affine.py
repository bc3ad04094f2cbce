"""A linear map of rows that gives a row the same bits whatever it is batched with, which BLAS does not."""

from kmeansjit.kernels import simd
from kmeansjit.kernels.jit import Array, kernel
from kmeansjit.kernels.table import CHUNK, load_chunk, store_chunk


@kernel
def multiply_triangle(part: int, worker: int, rows: Array, upper: Array, part_rows: int, out: Array) -> None:
    """``out = rows @ upper``, for an upper triangular matrix."""
    n, d = rows.shape
    for i in range(part * part_rows, min((part + 1) * part_rows, n)):
        for start in range(0, d, CHUNK):
            total = simd.full(CHUNK, 0.0)
            for f in range(min(start + CHUNK, d)):
                total = simd.fma(load_chunk(upper, f * d + start, d - start), rows[i, f], total)
            store_chunk(out, i * d + start, d - start, total)
