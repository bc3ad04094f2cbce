"""Rows that come in blocks. A subclass says how a task reaches each block, and the rest follows."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from kmeansjit.assign.assigner import USUAL_PASSES
from kmeansjit.backends.labeling import Labeler
from kmeansjit.backends.memory import MemoryRows, NoRowsError, memory_rows
from kmeansjit.contracts import CenterRule, Floats, Indices, Request, Rows, Step
from kmeansjit.data.arrays import numbers
from kmeansjit.data.dataset import Dataset
from kmeansjit.data.subsets import joined, row_indices
from kmeansjit.data.table import Table, dense, float_dtype
from kmeansjit.seeding.sampling import Rates, sampling_rates


class Part:
    """One block of a ``BlockedRows``, checked. What it remembers only saves time, so a lost part can be made again.

    Parameters
    ----------
    request : Request
        With this block's ``X`` and ``sample_weight``.
    first_row : int
        Messages count rows from this one.
    lean : bool, default False
        Whether to store nothing as large as the rows.

    Attributes
    ----------
    rows : Rows or None
        None if no row has weight.
    n_input_rows : int
        With those that have none.
    idle_cost : float
        What it adds to the inertia without having ``rows``.

    Examples
    --------
    >>> import numpy as np
    >>> from kmeansjit import metrics
    >>> from kmeansjit.blocks import Part
    >>> from kmeansjit.contracts import Request
    >>> Part(Request([[1.0], [9.0]], None, metrics.named("euclidean")), 0).labels(np.array([[0.0], [8.0]])).tolist()
    [0, 1]
    """

    def __init__(self, request: Request, first_row: int, lean: bool = False) -> None:
        self.request, self.first_row, self.n_input_rows = request, first_row, np.shape(request.X)[0]
        self.rows: MemoryRows | None = None
        self.idle_cost = 0.0
        weights = request.sample_weight
        if self.n_input_rows and (weights is None or np.any(numbers(weights, "sample_weight"))):
            try:
                self.rows = memory_rows(request, first_row, lean)
            except NoRowsError as error:
                self.idle_cost = error.idle_cost

    def _labeler(self) -> Labeler:
        """For centers that are already encoded."""
        metric = replace(self.request.metric, decode=None)
        return Labeler(metric, nan_policy=self.request.nan_policy, first_row=self.first_row)

    def labels(self, centers: Floats) -> Indices:
        if self.rows is not None:
            self.rows.assign(centers)
            return self.rows.labels(centers)
        if not self.n_input_rows:
            return np.empty(0, np.int32)
        return self._labeler().labels(self.request.X, centers, allow_zeros=True)

    def costs(self, centers: Floats) -> Floats:
        if not self.n_input_rows:
            return np.empty(0)
        return np.where(self.labels(centers) < 0, np.nan, self._labeler().costs(self.request.X, centers))


type Task[Found] = Callable[[int, Part], Found]
"""Given a block's number and the block. Tasks can be pickled, and are safe to run again."""


def _facts(_: int, part: Part) -> list[tuple[Any, ...]]:
    rows = part.rows
    shape = rows and (rows.n_features, rows.dtype, float_dtype(rows.table) is np.float32, rows.sparse)
    return [(part.n_input_rows, rows.n_rows if rows else 0, rows.total_weight if rows else 0.0, part.idle_cost, shape)]


def _assigned(rule: CenterRule[Any], centers: Floats, n_passes: int, kept: bool, _: int, part: Part) -> Any:
    """The step, the rule's summary, and in a list a checksum of the block's labels, unless the part is ``kept``."""
    if part.rows is None:
        return None, None, [0]
    part.rows.expect(n_passes)
    step = part.rows.assign(centers)
    return step, part.rows.summarize(rule, centers), [0 if kept else part.rows.label_checksum()]


def _merged(rule: CenterRule[Any], left: Any, right: Any) -> Any:
    if left[0] is None or right[0] is None:
        return *(right if left[0] is None else left)[:2], left[2] + right[2]
    a, b = left[0], right[0]
    step = Step(a.inertia + b.inertia, a.any_changed or b.any_changed, a.weights + b.weights, a.costs + b.costs)
    return step, rule.merge(left[1], right[1]), left[2] + right[2]


def _called(
    method: str, assigned: Floats | None, by_block: dict[int, tuple[Any, ...]], b: int, part: Part
) -> list[Any]:
    """A method of the block's rows, once they are assigned to those centers."""
    if part.rows is None:
        return []
    if assigned is not None:
        part.rows.assign(assigned)
    return [getattr(part.rows, method)(*by_block[b])]


def _summarized(rule: CenterRule[Any], assigned: Floats, centers: Floats, b: int, part: Part) -> list[Any]:
    return _called("summarize", assigned, {b: (rule, centers)}, b, part)


def _drawn(counts: Indices, seed: int, b: int, part: Part) -> list[Indices]:
    return _called("draw", None, {b: (int(counts[b]), np.random.default_rng([seed, b]))}, b, part)


def _drawn_by_weight(counts: Indices, seed: int, b: int, part: Part) -> list[Table]:
    return _called("drawn_by_weight", None, {b: (int(counts[b]), np.random.default_rng([seed, b]))}, b, part)


def _drawn_at(rates: Rates, centers: Floats, seed: int, b: int, part: Part) -> list[Table]:
    return _called("drawn_at", centers, {b: (rates, np.random.default_rng([seed, b]))}, b, part)


def _sizes(centers: Floats, _: int, part: Part) -> Indices:
    return np.bincount(part.labels(centers) + 1, minlength=len(centers) + 1)[1:]


def _worst(count: int, left: list[Any], right: list[Any]) -> list[Any]:
    if not left or not right:
        return left or right
    rows, costs = (np.concatenate(pair) for pair in zip(left[0], right[0], strict=True))
    order = np.argsort(-costs, kind="stable")
    firsts = order[np.sort(np.unique(rows[order], axis=0, return_index=True)[1])][:count]
    return [(rows[firsts], costs[firsts])]


def _combined(merge: Callable[[Any, Any], Any], left: list[Any], right: list[Any]) -> list[Any]:
    return [merge(left[0], right[0])] if left and right else left or right


def _enclosing(left: Any, right: Any) -> tuple[Floats, Floats]:
    return np.minimum(left[0], right[0]), np.maximum(left[1], right[1])


class BlockedRows(Rows):
    """A back end for rows in blocks. Subclasses write ``gather`` and ``by_row``, and then call this constructor.

    Those run a ``Task``: a function of a block's number and its ``Part``, which can be pickled and run again.

    Parameters
    ----------
    request : Request
        What the hook was given.
    n_blocks : int
        How many there are.

    Attributes
    ----------
    keeps_parts : bool
        Whether no part is ever made anew, so that each knows if its labels have changed.
    most_sampled : int
        The most rows that a sample may bring into memory.

    Examples
    --------
    >>> import functools
    >>> import numpy as np
    >>> from kmeansjit import Result
    >>> from kmeansjit.blocks import BlockedRows, Part
    >>> from kmeansjit.contracts import Request
    >>> class OneEach(BlockedRows):
    ...     def __init__(self, request):
    ...         self.parts = [Part(request._replace(X=[row]), i) for i, row in enumerate(request.X)]
    ...         super().__init__(request, len(self.parts))
    ...     def gather(self, task, merge, blocks):
    ...         return functools.reduce(merge, [task(b, self.parts[b]) for b in blocks])
    ...     def by_row(self, task, dtype):
    ...         return np.concatenate([task(b, part) for b, part in enumerate(self.parts)])
    >>> OneEach(Request([[1.0], [3.0]], None, Result.from_centers([[0.0]]).metric)).assign(np.zeros((1, 1))).inertia
    10.0
    """

    keeps_parts = False

    def __init__(self, request: Request, n_blocks: int) -> None:
        self.metric, self._everyone = request.metric, range(n_blocks)
        n_inputs, counts, weights, idle_costs, shapes = zip(*self.gather(_facts, add, self._everyone), strict=True)
        if not any(counts):
            raise ValueError("X is empty, or each of its rows has NaN or weight 0")
        self._starts, self._weights = np.cumsum([0, *counts]), np.array(weights)
        self.n_input_rows, self.n_rows, self.total_weight = sum(n_inputs), sum(counts), float(self._weights.sum())
        self.n_features, self.dtype, narrow, self.sparse = next(filter(None, shapes))
        origin = dense(np.zeros((1, self.n_features), np.float32 if narrow else np.float64))
        self._local = MemoryRows(Dataset(origin, self.metric, self.dtype))
        self._idle_cost, self._checksums, self._assigned = sum(idle_costs), list[int](), np.empty(0)
        self._n_passes, self.most_sampled = USUAL_PASSES, self.n_rows

    @staticmethod
    def check(request: Request, place: str) -> None:
        """Refuse what needs all rows together. Call it before reading any."""
        request.refuse(place, "trim", "size_min", "size_max", *["nan_policy"] * (request.nan_policy == "mask"))
        if isinstance(rule := request.metric.center, CenterRule) and rule.needs_whole_clusters:
            why = "they cannot be merged from one block to the next"
            raise ValueError(f"the centers of {request.metric!r} are not supported for {place}: {why}")
        if request.metric.takes_categories:
            raise ValueError(f"{request.metric!r} lists categories in memory, so it is not supported for {place}")

    @abstractmethod
    def gather[Found](self, task: Task[Found], merge: Callable[[Found, Found], Found], blocks: Sequence[int]) -> Found:
        """Run a task on these blocks, and merge neighbors' results in an order that never varies."""

    @abstractmethod
    def by_row(self, task: Task[Any], dtype: Any) -> Any:
        """Run a task that gives one value for each input row, and join them. The result may be lazy."""

    def _fetch(self, method: str, indices: Indices, shape: tuple[int, ...]) -> Floats:
        if not len(indices := row_indices(indices, self.n_rows)):
            return np.empty((0, *shape))
        homes = self._starts.searchsorted(indices, "right") - 1
        wanted = {b: (indices[homes == b] - self._starts[b],) for b in np.unique(homes).tolist()}
        found = np.concatenate(self.gather(partial(_called, method, None, wanted), add, list(wanted)))
        return found[homes.argsort(kind="stable").argsort()]

    def take(self, indices: Indices) -> Floats:
        return self._fetch("take", indices, (self.n_features,))

    def weigh(self, indices: Indices) -> Floats:
        return self._fetch("weigh", indices, ())

    def draw(self, count: int, rng: np.random.Generator) -> Indices:
        counts, sizes = np.zeros(len(self._weights), np.intp), np.diff(self._starts)
        while missing := min(count, self.n_rows) - counts.sum():
            chances = self._weights * (counts < sizes)
            counts = np.minimum(counts + rng.multinomial(missing, chances / chances.sum()), sizes)
        blocks = np.flatnonzero(counts).tolist()
        drawn = self.gather(partial(_drawn, counts, int(rng.integers(2**63))), add, blocks)
        return rng.permutation(np.concatenate([own + self._starts[b] for b, own in zip(blocks, drawn, strict=True)]))

    def expect(self, n_passes: int) -> None:
        self._n_passes = n_passes

    def assign(self, centers: Floats) -> Step:
        """The center rule's summaries come back with the step, which saves a pass."""
        if np.array_equal(centers, self._assigned):
            return self._step._replace(any_changed=False)
        rule, centers, earlier = self.metric.center, np.array(centers, np.float64), self._checksums
        assert isinstance(rule, CenterRule)
        task = partial(_assigned, rule, centers, self._n_passes, self.keeps_parts)
        step, self._summary, self._checksums = self.gather(task, partial(_merged, rule), self._everyone)
        changed = step.any_changed if self.keeps_parts else self._checksums != earlier
        self._assigned = centers
        self._step: Step = step._replace(inertia=step.inertia + self._idle_cost, any_changed=changed)
        return self._step

    def summarize(self, rule: CenterRule[Any], centers: Floats) -> Any:
        if rule is self.metric.center and np.array_equal(centers, self._assigned):
            return self._summary
        task = partial(_summarized, rule, self._assigned, centers)
        return self.gather(task, partial(_combined, rule.merge), self._everyone)[0]

    def _everywhere(self, method: str, assigned: Floats | None, merge: Any, *args: Any) -> Any:
        task = partial(_called, method, assigned, dict.fromkeys(self._everyone, args))
        return self.gather(task, merge, self._everyone)[0]

    def costliest(self, centers: Floats, count: int) -> tuple[Floats, Floats]:
        return self._everywhere("costliest", self._assigned, partial(_worst, count), centers, count)

    def bounding_box(self) -> tuple[Floats, Floats]:
        return self._everywhere("bounding_box", None, partial(_combined, _enclosing))

    def sizes(self, centers: Floats) -> Indices:
        return self.gather(partial(_sizes, centers), add, self._everyone)

    def labels(self, centers: Floats) -> Any:
        return self.by_row(partial(_by_row, "labels", centers), np.int32)

    def costs(self, centers: Floats) -> Any:
        return self.by_row(partial(_by_row, "costs", centers), np.float64)

    def sample(self, count: int, rng: np.random.Generator, centers: Floats | None = None) -> Rows:
        count, seed = min(count, self.most_sampled), int(rng.integers(2**63))
        if centers is not None and count < self.n_rows:
            task = partial(_drawn_at, sampling_rates(self.assign(centers), self.total_weight, count), centers, seed)
        else:
            shares = np.ceil(count * self._weights / self.total_weight).astype(np.intp)
            task = partial(_drawn_by_weight, np.diff(self._starts) if count >= self.n_rows else shares, seed)
        table = joined(self.gather(task, add, self._everyone))
        return MemoryRows(Dataset(table, self.metric, self.dtype))

    def shift(self, before: Floats, after: Floats) -> Floats:
        return self._local.shift(before, after)

    def from_points(self, points: Floats, weights: Floats | None = None) -> Rows:
        return self._local.from_points(points, weights)


def _by_row(method: str, centers: Floats, _: int, part: Part) -> Any:
    return getattr(part, method)(centers)
