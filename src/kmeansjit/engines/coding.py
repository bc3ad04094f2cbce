"""Buffers for the codes of rows and centers, and the panels that they are scored in."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kmeansjit.contracts import Indices
from kmeansjit.engines.buffers import aligned, ceil_div, cut
from kmeansjit.engines.layout import Layout, unframed
from kmeansjit.engines.measure import Measure
from kmeansjit.engines.tables import row_width
from kmeansjit.kernels.codes import FACTS, FAR_CENTER, FAR_ROW, UNIT, Codes
from kmeansjit.kernels.intrinsics.dots import CENTER_CODE_LIMIT, CENTER_CODE_OFFSET, ROW_CODE_LIMIT
from kmeansjit.kernels.scorers import BYTES, SHORTS, SPARSE, Panels, Scorer, fill_panels
from kmeansjit.kernels.simd import LANES, STRIP
from kmeansjit.kernels.table import CHUNK, Sparse, Table

MOST_CODED_FEATURES = 65_536
"""Past this, sums of byte products could overflow an int32, and the error bounds of float32 sums are weak."""
_SHORT_LIMIT = 32_767


def _steps(scorer: Scorer, d: int) -> int:
    return ceil_div(d, 4 if scorer is BYTES else 2 if scorer is SHORTS else 1)


def row_codes(scorer: Scorer, n: int, d: int, dtype: DTypeLike) -> Codes:
    words = np.empty((n, 1 + (0 if scorer is SPARSE else _steps(scorer, d))), dtype)
    facts = np.empty((n, FACTS), np.float32)
    if scorer is SHORTS:
        return Codes(words, words.view(np.int16), facts, _SHORT_LIMIT, 0, 0, FAR_ROW)
    return Codes(words, words.view(np.int8), facts, ROW_CODE_LIMIT, 0, CENTER_CODE_OFFSET, FAR_ROW)


def center_codes(scorer: Scorer, k: int, d: int, dtype: DTypeLike) -> Codes:
    words, facts = np.zeros((k, 1 + _steps(scorer, d)), dtype), np.zeros((k, FACTS), np.float32)
    if scorer is SHORTS:
        return Codes(words, words.view(np.int16), facts, _SHORT_LIMIT, 0, 0, FAR_CENTER)
    return Codes(words, words.view(np.int8), facts, CENTER_CODE_LIMIT, CENTER_CODE_OFFSET, 0, FAR_CENTER)


def row_scratch(n_workers: int, d: int) -> Any:
    return aligned((n_workers, (d // CHUNK + 3) * CHUNK), np.float32)


def _rounding(scorer: Scorer, layout: Layout) -> float:
    """One rounding for each float32 addition in a row's longest sum, and a fixed allowance for the rest.

    A 16-bit code is off by at most half a step in each feature, and a step is at most ``|y| / _SHORT_LIMIT``.
    """
    table = layout.table
    longest = np.diff(table.starts).max() if isinstance(table, Sparse) else 0 if scorer in {BYTES, SHORTS} else table.d
    coding = 1.05 * table.d**0.5 / _SHORT_LIMIT if scorer is SHORTS else 0
    return float(2 * (longest + table.d / CHUNK + 16) * UNIT + coding)


class PanelSet:
    """Panels with room for ``count`` points, and what it takes to fill and score them."""

    def __init__(self, scorer: Scorer, layout: Layout, measure: Measure, count: int) -> None:
        d, n_panels = layout.table.d, ceil_div(count, LANES)
        self.scorer, self.width = scorer, row_width(layout.table)
        self.dtype = np.int32 if scorer in {BYTES, SHORTS} else np.float32 if measure.euclidean else measure.dtype
        self.panels = Panels(
            aligned((n_panels, _steps(scorer, d), LANES), self.dtype),
            aligned((n_panels, FACTS, LANES), np.float32),
            np.full(n_panels * LANES, -1, np.int32),
            measure.params,
            layout.frame if measure.euclidean else unframed(d),
            _rounding(scorer, layout),
        )
        self._n_parts, n_workers, size = cut(n_panels, LANES * (40 + 2 * d))
        self._n_workers = min(n_workers, self._n_parts)
        self._codes = center_codes(scorer, self._n_workers * LANES + 4, d, self.dtype)
        self._spare = unframed(d), row_scratch(self._n_workers, d), size

    def fill(self, points: Table, members: Indices | None = None) -> None:
        if members is not None:
            self.panels.members[len(members) :] = -1
            self.panels.members[: len(members)] = members
        fill = fill_panels.using(self.scorer.encode_center)
        fill(self._n_parts, self._n_workers, points, self.panels, self._codes, *self._spare)

    def raw_scores(self, n_workers: int) -> Any:
        return aligned((n_workers, STRIP, LANES), np.float32, zeroed=True)
