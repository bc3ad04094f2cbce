"""Projects rows and centers on a few principal axes. A distance there is a lower bound on the true one."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeansjit.assign.panels import row_codes
from kmeansjit.assign.quantize import ERROR, LENGTH, UNIT, Codes, quantize_floats
from kmeansjit.assign.scaling import Scaling
from kmeansjit.assign.scorers import FLOATS
from kmeansjit.compiler import Array, helper, kernel, simd, stride_for, workers_for
from kmeansjit.compiler.buffers import ceil_div
from kmeansjit.contracts import Floats
from kmeansjit.data.table import Dense, dense

AXES = 16
"""On image patches and Fashion-MNIST, twice as many ruled out only another 0.7% of the panels."""
TOGETHER = 4
"""Rows projected at a time."""
_SAMPLED, _ROUNDS = 192, 2


class Projection(NamedTuple):
    """``axes`` is (d, AXES), and its columns are orthonormal or 0. A scaled row's projection is off by at most
    ``rounding`` of its length. ``floats`` is scratch, with ``2 * TOGETHER`` rows for each worker."""

    axes: Array
    scaling: Scaling
    rounding: float
    floats: Codes


def principal_axes(points: Floats, scaling: Scaling) -> NDArray[np.float32]:
    """Roughly, by subspace iteration on a sample. Far points count as if they were at the median distance."""
    points = (points[:: ceil_div(len(points), _SAMPLED)] - scaling.shift) * scaling.scale
    peaks = np.abs(points).max(axis=1, keepdims=True)
    points = (points / np.maximum(peaks, max(np.median(peaks), 1e-300))).astype(np.float32)
    axes = np.resize(points, (AXES, points.shape[1])).astype(float)
    for _ in range(_ROUNDS):  # einsum, because BLAS would wake threads of its own
        axes = np.einsum("ai,if->af", np.einsum("af,if->ai", axes.astype(np.float32), points), points).astype(float)
        for a, axis in enumerate(axes):
            before = np.sqrt(np.square(axis).sum())
            for _ in range(2):
                axis -= np.einsum("b,bf->f", np.einsum("bf,f->b", axes[:a], axis), axes[:a])
            length = np.sqrt(np.square(axis).sum())
            axis *= 1 / length if length > 1e-6 * before else 0
    return np.ascontiguousarray(axes.T, np.float32)


def projection_for(axes: NDArray[np.float32], scaling: Scaling, n_workers: int) -> Projection:
    """Each coordinate has a rounding for each feature, and the root of ``AXES`` is 4."""
    return Projection(axes, scaling, 5 * (len(axes) + 8) * UNIT, row_codes(FLOATS, 2 * TOGETHER * n_workers, len(axes)))


@helper
def project(table: Dense, first: int, projection: Projection, worker: int, out: Array, at: int) -> None:
    """Columns of ``out`` (AXES + 1, rows) from ``at`` on take ``TOGETHER`` rows' coordinates, and then a bound on their
    error, which is infinite for a row that is too far for float32. Rows past the table's end repeat its last."""
    (axes, scaling, rounding, floats), base = projection, 2 * TOGETHER * worker
    for t in range(TOGETHER):
        quantize_floats(table, min(first + t, table.n - 1), scaling, floats, base + t, axes)
        out[AXES, at + t] = floats.stats[base + t, LENGTH] * rounding + floats.stats[base + t, ERROR] + 1e-14
    starts = simd.spaced(base * (table.d + 1), table.d + 1, TOGETHER)
    dots = simd.full_like(simd.broadcast(floats.words, starts, AXES), 0)
    for f in range(table.d):
        dots = simd.fma(
            simd.load(axes, f * AXES, AXES), simd.broadcast(floats.words, simd.shifted(starts, f), AXES), dots
        )
    for t in range(TOGETHER):
        for a in range(AXES):
            out[a, at + t] = simd.lane_of(simd.first_layer(dots), a)
        dots = simd.rotated(dots)


@kernel
def _project_all(item: int, worker: int, table: Dense, projection: Projection, out: Array) -> None:
    project(table, item * TOGETHER, projection, worker, out, item * TOGETHER)


def projected(points: Floats, axes: NDArray[np.float32], scaling: Scaling) -> tuple[NDArray[Any], NDArray[Any]]:
    """(k, AXES) of coordinates, and (k, 1) of bounds on their errors."""
    count, cycles = ceil_div(len(points), TOGETHER), TOGETHER * (50 + 3 * len(axes))
    out, n_workers = np.empty((AXES + 1, count * TOGETHER), np.float32), workers_for(count * cycles)
    _project_all(
        count, n_workers, dense(points), projection_for(axes, scaling, n_workers), out, stride=stride_for(cycles)
    )
    return out[:AXES, : len(points)].T, out[AXES, : len(points), None]
