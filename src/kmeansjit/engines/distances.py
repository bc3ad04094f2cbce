"""The distance from every row to every center."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeansjit.engines import pricing
from kmeansjit.engines.buffers import aligned, ceil_div
from kmeansjit.engines.coding import row_codes
from kmeansjit.engines.engine import padded_range
from kmeansjit.engines.layout import unframed
from kmeansjit.engines.measure import Measure
from kmeansjit.engines.tables import row_width
from kmeansjit.kernels.codes import encode_plain, encode_sparse
from kmeansjit.kernels.distances import BLOCK, measure_blocks, squared_sparse_scores, unknown_scores
from kmeansjit.kernels.scorers import FLOATS, SPARSE, Panels
from kmeansjit.kernels.simd import LANES, STRIP
from kmeansjit.kernels.sparse import NORM
from kmeansjit.kernels.table import Centers, Table
from kmeansjit.kernels.terms import ROUGH_SQUARED, unchanged
from kmeansjit.kernels.threads import workers_for


def in_panels(values: NDArray[Any], panels: NDArray[Any]) -> NDArray[Any]:
    """Fills and returns (panels, d, LANES), with a center in each lane."""
    for p, start in enumerate(range(0, len(values), LANES)):
        panels[p, :, : len(values) - start] = values[start : start + LANES].T
    return panels


def all_distances(table: Table, measure: Measure, centers: Centers, as_costs: bool = False) -> tuple[NDArray[Any], int]:
    """(n, k) in the output dtype, and a row that has a NaN among them, or -1."""
    k, dtype, params = len(centers.values), measure.output_dtype, centers.params
    out, failed = np.empty((table.n, k), dtype), np.full(1, -1)
    if measure.sparse:
        ops, dtype = (encode_sparse, squared_sparse_scores), np.dtype(float)
        params = np.pad(centers.norms[NORM], (0, LANES))
    elif measure.whole_rows:
        ops = encode_plain, unknown_scores
    else:
        ops = encode_plain, (ROUGH_SQUARED[1] if measure.euclidean else measure.scorer).score
    if measure.euclidean and not np.array_equal(centers.values.astype(dtype), centers.values):
        dtype = np.dtype(float)
    n_workers = workers_for(table.n * ceil_div(k, LANES) * pricing.panel(row_width(table), 2 / measure.heft))
    codes = row_codes(SPARSE if measure.sparse else FLOATS, n_workers * BLOCK, table.d, dtype)
    codes.words[:] = 0
    words = in_panels(centers.values, aligned((ceil_div(k, LANES), table.d, LANES), dtype, zeroed=True))
    panels = Panels(words, params, params, params, unframed(table.d), 0.0)
    measure_blocks.using(*ops, unchanged if as_costs else measure.to_output, measure.row_cost)(
        ceil_div(table.n, BLOCK), n_workers, table, codes, centers, panels,
        padded_range(STRIP), aligned((n_workers, STRIP, LANES), dtype), out, failed,
    )  # fmt: skip
    return out, int(failed[0])
