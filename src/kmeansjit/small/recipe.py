"""Runs the compiled loop: links a metric's pieces to it, and owns its memory."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from kmeansjit.compiler import ALONE, LANES, Kernel, Op, interruptibly, linked, workers_for
from kmeansjit.compiler.intrinsics.memory import EITHER
from kmeansjit.compiler.threads import PARALLEL_CYCLES, count_oversized
from kmeansjit.contracts import Floats, Indices
from kmeansjit.costs import CompiledMetric
from kmeansjit.costs.terms import ROUGH_SQUARED, term_cost
from kmeansjit.data.table import CHUNK, NOTHING, Table
from kmeansjit.seeding.nearest import NODE_ROWS
from kmeansjit.seeding.tiled import cover_task
from kmeansjit.small import pieces
from kmeansjit.small.cycles import USUAL_ITERATIONS, iteration_cycles, row_cycles
from kmeansjit.small.lloyd import LISTED_MOVES
from kmeansjit.small.problem import Batch, Method, Settings, example
from kmeansjit.small.search import HEADER, INERTIA, N_ITER, Fitted, fit_loaded
from kmeansjit.update.loop import Schedule
from kmeansjit.update.sums import VALUES_PER_SUM

NO_SPANS, _NO_STATUS = np.empty((0, 5), np.intp), np.empty(0, np.intp)
_LONGEST_RUN = 2000
"""Iterations. A run that goes on for longer is left to the driver, where Ctrl-C is heard."""
_WATCHED_CYCLES = 1e9
"""Work of more cycles is watched from another thread, which shows progress and hears Ctrl-C."""

_pinned: dict[Any, Callable[..., Any]] = {}


class CenterForm(NamedTuple):
    """A center rule in compiled form: means, or what a ``piece`` makes of those or of each cluster.

    ``function`` is the address of an author's center function, and what keeps it alive. If it is not
    built in but ``authored``, nothing bounds its time.
    """

    radius: float = 0.0
    piece: Op | None = None
    function: tuple[int, Any] = 0, None
    params: Floats = NOTHING
    authored: bool = False


@lru_cache(1024)
def _linked(body: Op, ops: tuple[Op, ...], kind: tuple[Any, bool], *n_axes: int) -> int:
    """After the problem, it takes float arrays with so many axes; 0 means an integer."""
    return linked(body, ops, example(*kind), *(np.empty((0,) * count) if count else 0 for count in n_axes))


@cache
def loop_with(stop: Op, sparse: bool) -> int:
    """For ``Settings.loop``."""
    problem, floats = example(EITHER, sparse), np.empty(0)
    arrays = floats, np.empty((0, 0)), floats, problem.labels, _NO_STATUS
    return linked(fit_loaded, (stop,), problem, idle_settings(0, 0, problem.method), *arrays)


def idle_settings(k: int, n_trials: int, method: Method) -> Settings:
    """Those of no iterations."""
    idle = Schedule(0, 0.0, 0, 1.0)
    return Settings(k, 1, n_trials, idle, idle, 0, 0, 0.0, True, 1, method, 0)


def _seeding_of(compiled: CompiledMetric, form: Op, dtype: Any, seeding: Op | None) -> tuple[int, int]:
    """``add_centers`` and ``cover``. Euclidean tiles are float32, so one form of them serves both dtypes."""
    if seeding is not pieces.add_centers:
        return _linked(seeding, (), (EITHER, False), 0, 0) if seeding else 0, 0
    if form is pieces.euclidean_form:
        cost, tiles = term_cost(ROUGH_SQUARED).of_tile, np.empty((0, 0, 0), np.float32)
        return _linked(seeding, (form,), (EITHER, False), 0, 0), cover_task(cost, tiles, 0, tiles.dtype, NOTHING)
    rows = example(dtype, True).table if compiled.sparse else np.empty((0, 0, 0), dtype)
    cover = cover_task(compiled.cost.of_tile, rows, 0, compiled.dtype, compiled.params)
    return _linked(seeding, (form,), (dtype, compiled.sparse), 0, 0), cover


def method_of(compiled: CompiledMetric, center: CenterForm, dtype: Any, seeding: Op | None) -> Method:
    """For rows of this float dtype. It points into ``compiled`` and ``center``, which must outlive it."""
    params, distance, cost, kind = compiled.params, 0, 0, (dtype, compiled.sparse)
    if compiled.sparse:
        form, label = pieces.sparse_form, _linked(pieces.label_sparse_rows, (), kind)
    elif compiled.euclidean:
        form, label = pieces.euclidean_form, _linked(pieces.label_by_screen, (), kind)
    else:
        form = pieces.whole_row_form if compiled.whole_rows else pieces.term_form
        params, distance = params[:2] if compiled.whole_rows else (params, 0)
        label = _linked(pieces.label_directly, (form, compiled.cost.of_tile), kind)
        cost = _linked(pieces.cost_of_pair, (form, compiled.cost.of_row), kind, 1, 1, 1)
    return Method(
        label,
        *_seeding_of(compiled, form, dtype, seeding),
        cost,
        _linked(center.piece, (), (EITHER, compiled.sparse), 2) if center.piece else 0,
        *(params.ctypes.data if params.size else 0, params.size, distance),
        *(center.params.ctypes.data if center.params.size else 0, center.params.size, center.function[0]),
        0 if compiled.sparse else 4 if compiled.euclidean else np.dtype(dtype).itemsize,
        center.radius,
        compiled.cost_scale,
    )


def team_words(n_workers: int, d: int, k: int) -> int:
    """The scratch memory of a team's workers."""
    return n_workers * (LANES * (d + 4) + 2 * k + LISTED_MOVES + 2 * CHUNK)


class Recipe:
    """The compiled loop for one set of options, dtype and width. ``rules`` has each stopping rule's name and bit."""

    def __init__(
        self,
        kernel: Kernel,
        settings: Settings,
        rules: dict[str, int],
        compiled: CompiledMetric,
        center: CenterForm,
        dtype: Any,
        d: int,
    ) -> None:
        self.kernel, self.rules, self.compiled, self._center = kernel, rules, compiled, center
        self.dtype, self.d, self._unbounded = dtype, d, compiled.whole_rows or center.authored
        (k, _, n_trials, schedule, _, depth, *_, self.line, method, _), n_trials = settings, max(settings.n_trials, 2)
        self.settings = settings._replace(schedule=schedule._replace(max_iter=min(schedule.max_iter, _LONGEST_RUN)))
        self.k, self.width, self._max_iter = k, HEADER + 4 * k + d * (not compiled.sparse), schedule.max_iter
        passing = max(
            52 * (d == 1),
            18 + min(n_trials + 1, pieces.MOST_KEPT_TRIALS) * (method.tile_bytes or 8),
            4 + 8 * (d + 1) * bool(method.rule),
            20 * bool(method.center),
        )
        in_parts = 14 * max(d, CHUNK) / VALUES_PER_SUM
        row_bytes = d * method.tile_bytes + in_parts + 8 + 8 * bool(method.cost) + passing
        self._row_words = row_bytes / 8 + n_trials / NODE_ROWS
        by_center = (k + depth + 4) * (7 * (d + CHUNK) + 34 + n_trials)
        padding = self._row_words * LANES + 2.5 * NODE_ROWS + LISTED_MOVES + 768
        self._rows_alone = 0 if compiled.sparse else PARALLEL_CYCLES / row_cycles(compiled, d, k)
        self._most_listed = k + depth + 2 * n_trials
        self._fixed_words = by_center + (LANES + 2 * n_trials) * (d + 8) + padding

    def _history_words(self, n_rows: float) -> int:
        """Room for the iterations that nearly any run on so many rows takes."""
        return min(self._max_iter, 24 + int(n_rows) // 4) * self.line

    def scratch(
        self, n_workers: int, n_rows: int, history_words: int, copies_rows: bool = False, spare: int = 0
    ) -> Any:
        rows = n_rows * (self._row_words + copies_rows * self.d * np.dtype(self.dtype).itemsize / 8)
        return np.empty(
            (n_workers, int(self._fixed_words + rows) + spare + history_words * (self.settings.n_init > 1)), np.intp
        )

    def stopped_by(self, fired: int) -> str:
        for name, bit in self.rules.items():
            if fired & bit:
                return name
        return "max_iter"

    def fit_one(self, table: Table, start: Floats, seed: int) -> Fitted | None:
        """None leaves it to the driver. ``table`` must be of the recipe's dtype, and ``start`` flat and read-only."""
        n, words = table.n, self._history_words(table.n)
        n_workers = 1 if n < self._rows_alone else workers_for(iteration_cycles(self.compiled, table, self.k))
        spare = team_words(n_workers, self.d, self._most_listed) if n_workers > 1 else 0
        while True:
            out = Fitted(
                np.empty((self.k, self.d), self.dtype),
                np.empty(n, np.int32),
                np.empty((1, self.width)),
                np.empty((1, words)),
            )
            batch = Batch(table, NO_SPANS, start, self.scratch(1, n, words, spare=spare))
            inputs = batch, seed, self.settings, out, _NO_STATUS
            if self._unbounded:
                status = np.zeros(2, np.intp)
                _watch(partial(self.kernel.lead, n_workers, *inputs[:-1], status), status, None, True)
            elif n_workers > 1:
                self.kernel.lead(n_workers, *inputs)
            elif (pinned := _pinned.get(kind := (self.kernel, type(table), table.values.dtype))) is not None:
                pinned(*inputs)
            else:
                _pinned.setdefault(kind, self.kernel.pinned(*inputs))(*inputs)
            inertia, n_iter = out.summaries.item(INERTIA), out.summaries.item(N_ITER)
            if inertia != inertia or _LONGEST_RUN == n_iter < self._max_iter:
                return None
            if n_iter * self.line <= words:
                return out
            words = int(n_iter) * self.line

    def batch_of(self, table: Table, spans: Indices, starts: Floats, n_passes: int, words: int) -> tuple[Batch, float]:
        """With the cycles that it takes."""
        each = iteration_cycles(self.compiled, table, self.k) / table.n
        strides, sizes = spans[:, 3:].T.tolist()
        cycles, strided = (sum(sizes) + 50 * len(sizes)) * each * n_passes, strides.count(self.d) < len(strides)
        scratch = self.scratch(min(workers_for(cycles), len(spans)), max(sizes), words, strided)
        return Batch(table, spans, starts, scratch), cycles

    def _run(self, batch: Batch, seed: int, out: Fitted, status: Indices) -> None:
        """The team shares each of the largest problems, and then its threads take whole ones. The bits are the same."""
        (table, spans, _, scratch), each = batch, iteration_cycles(self.compiled, batch.rows, self.k) / batch.rows.n
        count, n_workers = 0, workers_for(spans.item(4) * each)
        if n_workers > 1:
            sizes = spans[:, 4].tolist()
            count = min(count_oversized(sizes, n_workers), sum(size * each >= PARALLEL_CYCLES for size in sizes))
        if count:
            spare = team_words(n_workers, table.d, self._most_listed)
            shared = np.empty((1, scratch.shape[1] + spare), np.intp)
        for item in range(count):
            own = batch._replace(spans=spans[item, None], scratch=shared)
            self.kernel.lead(n_workers, own, seed, self.settings, out._replace(histories=out.histories[item:]), status)
        inputs = batch._replace(spans=spans[count:]), seed, self.settings, out._replace(histories=out.histories[count:])
        self.kernel(len(spans) - count, len(scratch), ALONE, *inputs, status, in_order=True)

    def fit_many(
        self,
        table: Table,
        spans: Indices,
        starts: Floats,
        seed: int,
        out: Fitted,
        advance: Callable[[int], None] | None = None,
    ) -> dict[int, Floats]:
        """Fills ``out``, whose histories it ignores, and returns each problem's history. The largest should come first.

        A problem whose inertia is NaN is left to the driver. ``advance`` is told how many more are done.
        """
        words, histories = self._history_words(spans[:, 4].sum() / max(len(spans), 1)), dict[int, Floats]()
        n_passes = USUAL_ITERATIONS * self.settings.n_init * (1 + 2 * self.settings.patience)
        while len(spans):
            batch, cycles = self.batch_of(table, spans, starts, n_passes, words)
            out = out._replace(histories=np.empty((len(spans), words)))
            status = np.zeros(1 + len(batch.scratch), np.intp)
            _watch(
                partial(self._run, batch, seed, out, status),
                status,
                advance,
                self._unbounded or cycles > _WATCHED_CYCLES,
            )
            histories |= zip(spans[:, 0].tolist(), out.histories, strict=True)
            n_iter = out.summaries[spans[:, 0], N_ITER]
            if n_iter.max() < min(words // self.line + 1, _LONGEST_RUN):
                break
            out.summaries[spans[(n_iter == _LONGEST_RUN) & (n_iter < self._max_iter), 0], INERTIA] = np.nan
            inertia = out.summaries[spans[:, 0], INERTIA]
            longer = (inertia == inertia) & (n_iter * self.line > words)
            spans, words, advance = spans[longer], int(n_iter[longer].max(initial=0)) * self.line, None
        return histories


def _watch(run: Callable[[], None], status: Indices, advance: Callable[[int], None] | None, long: bool) -> None:
    """Kernels hear no Ctrl-C, so a long one runs beside this thread, which can cancel it."""
    shown = 0

    def show() -> None:
        nonlocal shown
        if advance:
            advance((done := int(status[1:].sum())) - shown)
            shown = done

    try:
        interruptibly(run, show) if long else run()
    finally:
        status[0] = 1
    show()
