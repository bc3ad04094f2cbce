"""Labels one table, for a fit or a prediction, with the cheapest engine. It switches if that one is losing."""

from typing import Any

from kmeansjit.assign import payback
from kmeansjit.assign.bounded import BoundedEngine
from kmeansjit.assign.boxed import BoxedEngine
from kmeansjit.assign.dense import DenseEngine, dense_cycles
from kmeansjit.assign.direct import DirectEngine
from kmeansjit.assign.engine import SET_UP_CALLS, Engine, Job, Price
from kmeansjit.assign.grouped import GroupedEngine
from kmeansjit.assign.halved import HalvedEngine
from kmeansjit.assign.layout import Layout
from kmeansjit.assign.narrow import NarrowEngine
from kmeansjit.assign.prices import PRICES
from kmeansjit.assign.pruned import PrunedEngine
from kmeansjit.assign.routed import label_by_tree
from kmeansjit.assign.rowwise import RowwiseEngine
from kmeansjit.assign.scaling import scaling_around
from kmeansjit.assign.screened import ScreenedEngine
from kmeansjit.assign.sparse import SparseEngine
from kmeansjit.contracts import Indices, Tree
from kmeansjit.costs import Centers, CompiledMetric
from kmeansjit.data.subsets import part_of
from kmeansjit.data.table import Table

ENGINES: dict[str, type[Engine]] = {
    "direct": DirectEngine,
    "dense": DenseEngine,
    "bounded": BoundedEngine,
    "narrow": NarrowEngine,
    "boxed": BoxedEngine,
    "grouped": GroupedEngine,
    "screened": ScreenedEngine,
    "pruned": PrunedEngine,
}
"""Those that ``algorithm=`` can name."""
ALGORITHMS = ("auto", "lloyd", "elkan", *ENGINES)
_NAMED = list(ENGINES.values())
_TIERS: list[list[type[Engine]]] = [[RowwiseEngine], [*_NAMED[:2], HalvedEngine], [*_NAMED[2:], SparseEngine]]
"""By how much Python they run. A later tier is not priced if that alone would cost more than an earlier one."""
_PLAIN = RowwiseEngine, *_NAMED[:2]
"""They compile quickly, and stand in for the others until those would pay back their compiling."""
USUAL_PASSES = 20
_REVIEWS = frozenset({1, 3, 8, 20})
"""An engine is judged after this many assignments."""
_SWITCH_MARGIN, _GROWING_DOUBT = 1.1, 1.4
"""Another engine must promise to be this much faster, because a promise is only a guess. Each switch shows that guesses
fail on these rows, and raises the margin by the second factor."""
_TRIAL_ROWS = 2048
"""Of a large input that is labeled once, this many rows go first, to show whether the engine suits the data."""
_TRIED_CYCLES = 100 * PRICES.call
"""A trial runs as much Python as a few assignments, which a shorter job would feel."""


def check_algorithm(algorithm: str, compiled: CompiledMetric, d: int) -> None:
    if algorithm in ENGINES and (refusal := ENGINES[algorithm].refusal(compiled, d)):
        raise ValueError(f'algorithm="{algorithm}" {refusal}; use "auto"')


class Assigner:
    """``special(rows, compiled, k)`` may supply an engine with its own rule for labels, such as size limits."""

    engine: Engine

    def __init__(self, rows: Layout, compiled: CompiledMetric, algorithm: str = "auto", special: Any = None) -> None:
        self.job, self._forced, self._special = Job(rows, compiled), ENGINES.get(algorithm), special
        self.job.horizon = USUAL_PASSES if rows.repeated else 1
        self._margin = _SWITCH_MARGIN
        self.age = 0
        """Assignments that the engine has made. Setting it to 0 starts afresh, as another k requires."""

    def _cheapest(self) -> tuple[type[Engine], dict[type[Engine], Price]]:
        job, prices, passes = self.job, {}, self.job.horizon
        for tier in _TIERS:
            for kind in tier:
                if not kind.refusal(job.compiled, job.d) and (price := kind.price(job)):
                    prices[kind] = price
            if any(price.over(passes) < (SET_UP_CALLS + passes) * job.call for price in prices.values()):
                break
        ranked = sorted(prices, key=lambda kind: prices[kind].over(passes))
        plain = next((kind for kind in ranked if kind in _PLAIN), None)
        if plain is None or plain is ranked[0] or not payback.may_wait(job):
            return ranked[0], prices
        saved = (prices[plain].over(passes) - prices[ranked[0]].over(passes)) * job.n
        return ranked[0] if payback.pays_back(ranked[0], job, saved, not self.age) else plain, prices

    def _successor(self, engine: Engine, age: int) -> type[Engine]:
        """The engine's own kind after ``age`` assignments, unless another would pay back its set-up."""
        engine.revise(self.job, age)
        if age >= self.job.horizon == USUAL_PASSES:  # a run that has lasted this long tends to last much longer
            self.job.horizon *= 3
        kind, (best, prices) = type(engine), self._cheapest()
        if best is kind or kind not in prices:
            return best
        staying = prices[kind].each * self.job.horizon if self.job.rows.repeated else prices[kind].over(1)
        return best if self._margin * prices[best].over(self.job.horizon) < staying else kind

    def _first_kind(self, centers: Centers) -> type[Engine]:
        kind, rows, compiled = self._forced or self._cheapest()[0], self.job.rows, self.job.compiled
        if rows.repeated or kind is RowwiseEngine or not compiled.euclidean or compiled.sparse:
            return kind
        rows.scaling = scaling_around(centers.values)  # which spares a look at the rows
        if (
            kind is PrunedEngine
            or rows.table.n < 32 * _TRIAL_ROWS
            or rows.table.n * dense_cycles(self.job.d, self.job.k) < _TRIED_CYCLES
        ):
            return kind
        trial = Layout(part_of(rows.table, _TRIAL_ROWS), kept=False, repeated=False)
        trial.parent = rows
        (tried := kind(trial, compiled, self.job.k)).assign(centers)
        return self._successor(tried, 1)

    def _started(self, kind: type[Engine]) -> Engine:
        self.age, job = 0, self.job
        if kind not in _PLAIN:
            payback.note_use(kind, job)
        if kind.copies_rows:  # sorting needs sound values
            job.rows.check_now()
        if issubclass(kind, DenseEngine) and self.job.horizon * dense_cycles(job.d, job.k) < PRICES.deduplicate_row:
            return kind(job.rows.deduplicated(build=False), job.compiled, job.k)
        return kind(kind.layout_for(job.rows), job.compiled, job.k)

    def assign(self, centers: Centers, runner: Any = None) -> Indices:
        """The labels of ``engine.table``, whose rows may be reordered or deduplicated. See ``Layout.restore``.

        A ``DenseEngine`` gets the ``runner``.
        """
        if not self.age:
            self.job.k = k = len(centers.values)
            special = self._special and self._special(self.job.rows, self.job.compiled, k)
            self.engine = special or self._started(self._first_kind(centers))
        elif self.age in _REVIEWS and self.job.horizon > 1 and self.engine.replaceable and not self._forced:
            kind = self._successor(self.engine, self.age)
            if kind is not type(self.engine):
                self.engine, self._margin = self._started(kind), self._margin * _GROWING_DOUBT
        self.age += 1
        if runner is not None and isinstance(self.engine, DenseEngine):
            self.engine.assign(centers, runner)
        else:
            self.engine.assign(centers)
        return self.engine.labels


def label_once(table: Table, compiled: CompiledMetric, centers: Centers, tree: Tree | None = None) -> Indices:
    """In the table's order, storing no copy of it. Rows with no finite cost get -1."""
    if tree is not None:
        return label_by_tree(table, compiled, tree)
    return Assigner(Layout(table, kept=False, repeated=False), compiled).assign(centers)
