"""Which engine labels a block: chosen by shape and metric, and changed if its counts show that it is losing."""

import math
from functools import cached_property

from kmeansjit.engines import pricing
from kmeansjit.engines.arranging import spatial_layout
from kmeansjit.engines.buffers import ceil_div
from kmeansjit.engines.coding import MOST_BYTE_FEATURES
from kmeansjit.engines.engine import Engine
from kmeansjit.engines.grouped import BoundedEngine, ScreenedEngine
from kmeansjit.engines.layout import Layout
from kmeansjit.engines.measure import Measure
from kmeansjit.engines.tables import row_width
from kmeansjit.engines.tiled import BoxedEngine, DenseEngine, DirectEngine, RowwiseEngine
from kmeansjit.kernels.intrinsics.target import BYTE_DOT, LANES
from kmeansjit.kernels.table import Dense, Table

ENGINES: dict[str, type[Engine]] = {
    "direct": DirectEngine,
    "dense": DenseEngine,
    "boxed": BoxedEngine,
    "bounded": BoundedEngine,
    "screened": ScreenedEngine,
}
ALGORITHMS = ("auto", "lloyd", "elkan", *ENGINES)

SMALL_CYCLES = 150_000
"""An assignment that the reference finishes in this long gains nothing from a cleverer engine's preparation."""
_SWITCH_MARGIN = 1.2
"""Another engine must promise to be this much faster, to pay for its set-up."""


def check_algorithm(algorithm: str, measure: Measure, d: int) -> None:
    if algorithm not in ENGINES:
        return
    if measure.sparse and algorithm != "bounded":
        raise ValueError(f'algorithm="{algorithm}" needs dense X; use "auto"')
    if not measure.euclidean and algorithm not in {"direct", "bounded"}:
        raise ValueError(f'algorithm="{algorithm}" needs a Euclidean or cosine metric; use "auto"')
    if algorithm == "bounded" and measure.to_distance is None:
        raise ValueError('algorithm="bounded" needs a metric with to_distance; use "auto"')
    if algorithm == "screened" and d > MOST_BYTE_FEATURES:
        raise ValueError(f'algorithm="screened" takes at most {MOST_BYTE_FEATURES} features; use "auto"')


class Chooser:
    """Makes engines for one table, and remembers the kinds that lost on it."""

    def __init__(self, table: Table, measure: Measure, algorithm: str = "auto", kept: bool = True) -> None:
        self.plain, self.measure = Layout(table, kept), measure
        self._forced = ENGINES.get(algorithm)
        self._seen: dict[type[Engine], float] = {}

    @cached_property
    def spatial(self) -> Layout:
        assert isinstance(self.plain.table, Dense)
        return spatial_layout(self.plain.table)

    def _prices(self, k: int) -> dict[type[Engine], float]:
        """Expected cycles for each row and iteration, set-up included."""
        (*_, n, d), measure, kept = self.plain.table, self.measure, self.plain.kept
        width, n_panels = row_width(self.plain.table), ceil_div(k, LANES)
        if not kept and n * pricing.rowwise(width, k) < SMALL_CYCLES + 8 * k * d:
            return {RowwiseEngine: 0}
        if measure.sparse:
            return {BoundedEngine: 0}
        prices: dict[type[Engine], float] = {DirectEngine: pricing.direct(d, k, measure.dtype.itemsize)}
        if n * prices[DirectEngine] < SMALL_CYCLES:
            return prices
        scored, fixed = n_panels * (0.6 if kept else 1), SMALL_CYCLES / n
        if measure.to_distance is not None and (kept or measure.euclidean):
            terms = 1 if measure.euclidean else measure.dtype.itemsize / 2
            prices[BoundedEngine] = fixed + pricing.grouped(d * terms, False, scored, 0)
        if measure.euclidean:
            prices[DenseEngine] = fixed / 4 + pricing.dense(d, k)
            if BYTE_DOT and 16 < d <= MOST_BYTE_FEATURES:
                prices[ScreenedEngine] = fixed + pricing.grouped(d, True, scored, 0.3)
            if kept and d <= 12:
                rivals = min(k, 1.3**d * (1 + LANES * k / n) ** 0.7)
                prices[BoxedEngine] = 5 + fixed / 4 + pricing.boxed(d, k, rivals)
        return prices

    def _best(self, k: int) -> tuple[type[Engine], float]:
        best: type[Engine] = DirectEngine
        least = math.inf
        for kind, price in self._prices(k).items():
            if price * self._seen.get(kind, 1) < least:
                best, least = kind, price * self._seen.get(kind, 1)
        return best, least

    def kind(self, k: int) -> type[Engine]:
        return self._forced or self._best(k)[0]

    def judge(self, kind: type[Engine], k: int, cycles: float) -> type[Engine]:
        """The same kind, or a better one now that this one has been seen to take ``cycles`` for each row."""
        if self._forced or len(prices := self._prices(k)) == 1:
            return kind
        self._seen[kind] = max(cycles / prices[kind], 1)
        best, price = self._best(k)
        return best if _SWITCH_MARGIN * price < cycles else kind

    def make(self, kind: type[Engine], k: int) -> Engine:
        return kind(self.spatial if kind is BoxedEngine else self.plain, self.measure, k)
