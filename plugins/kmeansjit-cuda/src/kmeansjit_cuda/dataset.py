"""Checked rows, with what every kernel needs to know of them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from kmeansjit import Metric, porting
from kmeansjit.contracts import Floats
from kmeansjit_cuda import costs, on_device
from kmeansjit_cuda.kernels.table import (
    BAD_ROW,
    BIAS,
    FARTHEST,
    HIGHEST,
    LARGEST_VALUE,
    LOWEST,
    N_FINDINGS,
    RADIUS_EXPONENT,
    Scaling,
    Table,
    find_origin,
    find_scales,
    inspect_rows,
    inspect_weights,
)
from kmeansjit_cuda.kernels.together import lanes_for
from kmeansjit_cuda.runtime.buffers import NOTHING, Buffer, empty, upload
from kmeansjit_cuda.source import Source, gathered, numeric

_GREATEST_SCALE = 400
"""An exponent. Distances too small for it are near the reference's own underflow."""
UNSCALED = Scaling(NOTHING, 1.0)


def plain(values: Buffer, squares: Buffer = NOTHING) -> Table:
    return Table(values.strided(), NOTHING, NOTHING, squares, len(values))


def _exponents(findings: Any) -> tuple[int, int]:
    """Of the greatest number and of the least one that is not 0."""
    return (int(findings[HIGHEST]) - BIAS, BIAS - int(findings[LOWEST])) if findings[HIGHEST] else (0, 0)


def weights_of(given: Any, n: int) -> tuple[Buffer, tuple[int, int]]:
    """Checked weights, and their ``_exponents``. They are empty if every row counts once."""
    if not isinstance(given, Buffer):
        given = numeric(given, "sample_weight") if on_device(given) else upload(porting.as_weights(given, n))
    if given.shape == (0,):
        return NOTHING, (1, 1)
    if given.shape != (n,):
        raise ValueError(f"sample_weight has shape {given.shape}, but X has {n} rows; give one weight for each")
    weights, findings = empty(n), empty(N_FINDINGS, dtype=np.int64).fill(0)
    inspect_weights.over(n, given.as_matrix(), weights, findings)
    if (found := findings.read())[BAD_ROW]:
        raise ValueError(f"sample_weight must be finite and non-negative, unlike that of row {n - found[BAD_ROW]}")
    if not found[HIGHEST]:
        raise ValueError("sample_weight is zero in every row; at least one weight must be non-zero")
    return weights, _exponents(found)


class Dataset:
    """``scaling`` suits the rows, and the ``centers`` if they are known. Only Euclidean tiles are scaled."""

    def __init__(self, source: Source, sample_weight: Any, metric: Metric, centers: Buffer | None = None) -> None:
        self.source, self.metric, (n, d) = source, metric, source.shape
        self.n, self.d, self.lanes, self.cost_scale = n, d, lanes_for(d), 0.5 if metric.unit_rows else 1.0
        narrow = metric.is_euclidean and source.dtype.itemsize <= 2
        self.real: np.dtype[Any] = np.dtype(np.float32) if narrow else source.output_dtype
        self.cost = costs.cost_of(metric, d, self.real)
        self.weights, self.weight_exponents = weights_of(sample_weight, n)
        self.scales, self._squares, self.scaling = empty(n * metric.unit_rows), empty(n), Scaling(empty(d), 1.0)
        findings = empty(N_FINDINGS, dtype=np.int64).fill(0)
        for rows, table in self.blocks():
            if metric.unit_rows:
                find_scales.over(len(table.X) * self.lanes, table, self.lanes)
            if rows.start == 0:
                find_origin(d, table, self.scaling.origin)
            self.inspect(table, findings)
        if centers is not None:
            self.inspect(plain(centers, empty(len(centers)))._replace(remaining=0), findings)
        if (found := findings.read())[BAD_ROW]:
            raise self._bad_row(n - int(found[BAD_ROW]))
        self.exponents = _exponents(found)
        scale = min(RADIUS_EXPONENT - math.ceil((int(found[FARTHEST]) - BIAS) / 2), _GREATEST_SCALE)
        self.scaling = self.scaling._replace(scale=2.0**scale)
        self.tile_scaling = self.scaling if metric.is_euclidean else UNSCALED
        self.tile_unit = self.cost_scale / self.tile_scaling.scale**2
        """Turns a cost between tiles and panels into the one that users see."""

    def inspect(self, table: Table, findings: Buffer) -> None:
        inspect_rows.over(len(table.X) * self.lanes, table, self.lanes, self.scaling.origin, findings)

    def _bad_row(self, i: int) -> ValueError:
        row = self.source.take(upload([i]), np.float64).read()[0]
        if (fit := np.abs(row) <= LARGEST_VALUE).all():
            return ValueError(f"row {i} of X has no direction: it is all zeros; drop it")
        value = row[f := int(fit.argmin())]
        what = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"a value past {LARGEST_VALUE:g}"
        return ValueError(f"X has {what} in column {f} (row {i})")

    def no_finite_cost(self, from_end: int) -> ValueError:
        why = f"the metric's {self.metric.function_names} raised, overflowed, or gave NaN or a negative number"
        return ValueError(f"row {self.n - from_end} of X has no finite cost: {why}")

    def blocks(self) -> Iterator[tuple[slice, Table]]:
        for rows, X in self.source.blocks():
            yield rows, Table(X, self.weights[rows], self.scales[rows], self._squares[rows], self.n - rows.start)

    @property
    def table(self) -> Table:
        """Of rows that are all on the device."""
        return next(self.blocks())[1]

    def take(self, indices: Buffer) -> Floats:
        rows = self.source.take(indices, np.float64).read()
        return rows * gathered(self.scales, indices).read()[:, None] if len(self.scales) else rows
