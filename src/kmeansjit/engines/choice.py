"""Which engine labels a block: chosen by shape and metric, and changed if its counts show that it is losing."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from kmeansjit.engines import pricing
from kmeansjit.engines.arranging import folded_layout, spatial_layout
from kmeansjit.engines.bounded import BoundedEngine, NarrowEngine
from kmeansjit.engines.buffers import ceil_div
from kmeansjit.engines.coding import MOST_CODED_FEATURES
from kmeansjit.engines.engine import Engine
from kmeansjit.engines.grouped import GroupedEngine, ScreenedEngine
from kmeansjit.engines.layout import Layout
from kmeansjit.engines.measure import Measure
from kmeansjit.engines.tables import part_of, row_width, stored_values
from kmeansjit.engines.tiled import BoxedEngine, DenseEngine, DirectEngine, RowwiseEngine, SparseEngine
from kmeansjit.kernels.intrinsics.target import LANES
from kmeansjit.kernels.scorers import BYTES, SHORTS
from kmeansjit.kernels.table import Sparse, Table

ENGINES: dict[str, type[Engine]] = {
    "direct": DirectEngine,
    "dense": DenseEngine,
    "boxed": BoxedEngine,
    "bounded": BoundedEngine,
    "narrow": NarrowEngine,
    "grouped": GroupedEngine,
    "screened": ScreenedEngine,
}
ALGORITHMS = ("auto", "lloyd", "elkan", *ENGINES)

SMALL_CYCLES = 150_000
"""An assignment that the reference finishes in this long gains nothing from a cleverer engine's preparation."""
USUAL_PASSES = 20
_SWITCH_MARGIN = 1.1
"""Another engine must promise to be this much faster, because a promise is only a guess."""
_GROUPED_POWER, _LEAN_POWER = 0.65, 0.25
"""Where bounds by tile leave a share of the pairs to score, bounds by group, or one bound, leave about these powers."""
_BOXES_UP_TO_FEATURES = 12
_PROBED_ROWS = 32
_SPARSE_ROUNDING = 1e-4
"""About the error of a float32 score, as a share of the squared lengths."""


class _Price(NamedTuple):
    """Cycles for each row: once, and in each assignment."""

    set_up: float
    each: float

    def over(self, passes: int) -> float:
        return self.set_up + passes * self.each


type _Prices = dict[type[Engine], _Price]


def takes_sparse(algorithm: str) -> bool:
    return algorithm == "grouped" or algorithm not in ENGINES


def check_algorithm(algorithm: str, measure: Measure, d: int) -> None:
    if algorithm not in ENGINES:
        return
    if measure.sparse and not takes_sparse(algorithm):
        raise ValueError(f'algorithm="{algorithm}" needs dense X; use "auto"')
    if not measure.euclidean and algorithm not in {"direct", "bounded"}:
        raise ValueError(f'algorithm="{algorithm}" needs a Euclidean or cosine metric; use "auto"')
    if algorithm == "bounded" and measure.to_distance is None:
        raise ValueError('algorithm="bounded" needs a metric with to_distance; use "auto"')
    if algorithm != "direct" and not measure.sparse and d > MOST_CODED_FEATURES:
        raise ValueError(f'algorithm="{algorithm}" takes at most {MOST_CODED_FEATURES} features; use "auto"')


class Chooser:
    """Makes engines for one table. What they count replaces its guesses about how well each would do."""

    def __init__(
        self, table: Table, measure: Measure, algorithm: str = "auto", kept: bool = True, repeated: bool = False
    ) -> None:
        self.plain, self.measure = Layout(table, kept, repeated), measure
        self.horizon = USUAL_PASSES if repeated else 1
        """Assignments that an engine's set-up is spread over."""
        self._forced = ENGINES.get(algorithm)
        self._settled: dict[type[Engine], float] = {NarrowEngine: 0.02}
        self._share = 0.4 * table.d / (table.d + 25)
        self._boxed_share: float | None = None

    @cached_property
    def folded(self) -> Layout:
        return folded_layout(self.plain) if self.plain.kept else self.plain

    @property
    def spatial(self) -> Layout:
        return self.folded.form("spatial", lambda: spatial_layout(self.folded))

    def _prices(self, k: int) -> _Prices:
        """``calls`` is what an assignment's Python costs for each row."""
        (*_, n, d), measure, kept = self.plain.table, self.measure, self.plain.kept
        few = n * pricing.rowwise(row_width(self.plain.table), k) < SMALL_CYCLES + 8 * k * d
        if not kept and (measure.whole_rows or few):
            return {RowwiseEngine: _Price(0, 0)}
        if measure.sparse:
            return self._sparse_prices(k)
        prices: _Prices = {DirectEngine: _Price(d, pricing.direct(d, k, measure.heft))}
        if (calls := SMALL_CYCLES / n) > prices[DirectEngine].each or d > MOST_CODED_FEATURES:
            return prices
        if measure.euclidean:
            each = calls / 4 + pricing.dense(d, k, self._settled.get(DenseEngine, 0)) + (0 if kept else 4 + d)
            prices[DenseEngine] = _Price(calls * (0.5 if self.plain.parent else 1.5) + d * (3 if kept else 1), each)
        if prices[self._cheapest(prices)].over(self.horizon) < (4 + self.horizon) * calls:  # any other's Python
            return prices
        return prices | (self._sorted_prices(k, calls) if kept else {}) | self._grouped_prices(k, calls)

    @cached_property
    def _blurred_share(self) -> float:
        """Of the centers, about how many float32 cannot tell apart, for sparse rows that are far from the origin."""
        few = part_of(self.plain.table, min(self.plain.table.n, _PROBED_ROWS))
        assert isinstance(few, Sparse)
        values = stored_values(few)
        sums = np.bincount(np.unique(few.indices, return_inverse=True)[1], values)
        offset, total = float((sums**2).sum()) / few.n, float((values**2).sum())
        return (offset / max(offset + (total - offset) / _SPARSE_ROUNDING, offset, 1e-300)) ** 0.5

    def _sparse_prices(self, k: int) -> _Prices:
        table, panels = self.plain.table, ceil_div(k, LANES)
        width, filling = row_width(table), table.d * LANES * panels / table.n
        scored = panels * self._share**_GROUPED_POWER if self.plain.repeated else panels
        return {
            GroupedEngine: _Price(0, filling + pricing.grouped(width, 1, scored, k * self._blurred_share)),
            SparseEngine: _Price(0, 3 * filling + pricing.sparse(width, panels)),
        }

    def _sorted_prices(self, k: int, calls: float) -> _Prices:
        (*_, n, d), measure = self.plain.table, self.measure
        prices: _Prices = {}
        already = "order" in vars(vars(self).get("folded", self.plain))
        set_up = 4 * calls + (0 if already else 20 * calls + pricing.sorting(d))
        kinds = [(BoundedEngine, measure.scorer)] + [(NarrowEngine, SHORTS)] * measure.euclidean
        for kind, scorer in kinds if measure.to_distance is not None else []:
            scoring = partial(pricing.bounded, d, k, pricing.speed(scorer, measure), settled=self._settled.get(kind, 0))
            each = calls + scoring(min(k, 2 + k * self._share + LANES * k / n))
            prices[kind] = _Price(set_up + 1.5 * pricing.coding(d) + scoring(k) - scoring(0), each)
        if measure.euclidean and d <= _BOXES_UP_TO_FEATURES:
            guess = min(k, 1.5**d * (1 + LANES * k / n) ** 0.7)
            each = pricing.boxed(d, k, guess if self._boxed_share is None else k * self._boxed_share)
            prices[BoxedEngine] = _Price(set_up + 6 * d, calls / 8 + each)
        return prices

    def _grouped_prices(self, k: int, calls: float) -> _Prices:
        d, panels, measure = self.plain.table.d, ceil_div(k, LANES), self.measure
        prices: _Prices = {}
        kinds = [(GroupedEngine, measure.scorer, 0), (ScreenedEngine, BYTES, min(0.05 + k / 160, 0.4))]
        for kind, scorer, settled in kinds if measure.euclidean else []:
            scoring = partial(
                pricing.grouped, d, pricing.speed(scorer, measure), settled=self._settled.get(kind, settled)
            )
            each = scoring(panels * self._share**_GROUPED_POWER)
            if self.plain.repeated and not self.plain.kept:  # one bound for each row, and codes made anew
                each = 12 + (scoring(panels) + pricing.coding(d)) * self._share**_LEAN_POWER
            prices[kind] = _Price(4 * calls + pricing.coding(d) + scoring(panels) - each, calls + each)
        return prices

    def _cheapest(self, prices: _Prices) -> type[Engine]:
        return min(prices, key=lambda kind: prices[kind].over(self.horizon))

    def kind(self, k: int) -> type[Engine]:
        return self._forced or self._cheapest(self._prices(k))

    def judge(self, engine: Engine, age: int) -> type[Engine]:
        """The engine's own kind after ``age`` assignments, unless another would pay back its set-up."""
        kind, (scored, self._settled[type(engine)]) = type(engine), engine.effort()
        if age >= self.horizon == USUAL_PASSES:  # a run that has lasted this long tends to last much longer
            self.horizon *= 3
        if kind is BoxedEngine:
            self._boxed_share = scored
        elif age == 1 and self.plain.repeated and isinstance(engine, GroupedEngine):  # later, bounds spare many rows
            self._settled[kind] *= self._share**_GROUPED_POWER
        elif age > 1 and isinstance(engine, BoundedEngine | GroupedEngine):
            share = (
                scored ** (1 / (_GROUPED_POWER if self.plain.kept else _LEAN_POWER))
                if isinstance(engine, GroupedEngine)
                else scored
            )
            self._share = share * min(1, age / 8)  # bounds prune more as the centers slow down
        prices = self._prices(engine.k)
        best = self._forced or self._cheapest(prices)
        if best is kind or kind not in prices:
            return best
        staying = prices[kind].each * self.horizon if self.plain.repeated else prices[kind].over(1)
        return best if _SWITCH_MARGIN * prices[best].over(self.horizon) < staying else kind

    def make(self, kind: type[Engine], k: int) -> Engine:
        cheap = kind is DirectEngine and "folded" not in vars(self)
        return kind(self.spatial if kind is BoxedEngine else self.plain if cheap else self.folded, self.measure, k)
