"""Each row's few nearest centers, exactly. Scores rule most centers out, and the reference cost ranks the rest."""

from typing import NamedTuple

import numpy as np

from kmeansjit.assign.distances import unknown_scores
from kmeansjit.assign.grouped import faster_scorer
from kmeansjit.assign.layout import Layout
from kmeansjit.assign.panels import PanelSet, panel_cycles, row_codes
from kmeansjit.assign.quantize import MOST_QUANTIZED_FEATURES, Codes, row_scratch
from kmeansjit.assign.scaling import scaling_around
from kmeansjit.assign.scorers import Panels, Scorer, Strip, low_threshold, scorer_of
from kmeansjit.assign.screened import INT8
from kmeansjit.compiler import LANES, STRIP, Array, Op, helper, kernel, simd, workers_for
from kmeansjit.compiler.buffers import aligned, ceil_div, padded_range
from kmeansjit.contracts import Floats, Indices
from kmeansjit.costs import Centers, CompiledMetric
from kmeansjit.data.subsets import part_of
from kmeansjit.data.table import CHUNK, NOTHING, Table, dense, row_width, weight_of

_BLOCK, _STRETCH = 64, 1024
"""Rows and centers whose scores are held at a time, in L2."""
_BYTES_FROM_FEATURES, _BYTES_FROM_ROWS, _TRIED_PLACES = 64, 16 * _BLOCK, 8
"""With fewer, bytes save less than it takes to try if they are fine enough, on one block and for so many places."""


class Ranking(NamedTuple):
    """Each is (n, m), cheapest first, with ties to the lower index. A row with a cost that is NaN or negative, or with
    too few finite ones, has -1 in its last place."""

    indices: Indices
    costs: Floats


class _Scratch(NamedTuple):
    """By worker, but for ``everyone``. ``lower`` is (workers, _BLOCK, up to _STRETCH)."""

    lower: Array
    picks: Array
    found: Array
    raw: Array
    row: Array
    everyone: Array


@helper
def _insert(indices: Array, costs: Array, j: int, cost: float) -> None:
    """Places that are still free hold infinity. A NaN or a negative cost takes the last place for good."""
    at = len(costs) - 1
    if not cost >= 0:
        indices[at], costs[at] = -1, -1.0
    elif cost < costs[at] or (cost == costs[at] and j < indices[at]):
        while at > 0 and (cost < costs[at - 1] or (cost == costs[at - 1] and j < indices[at - 1])):
            indices[at], costs[at], at = indices[at - 1], costs[at - 1], at - 1
        indices[at], costs[at] = j, cost


@helper
def _place_first(indices: Array, costs: Array, picks: Array, found: Array, count: int) -> bool:
    """Rank up to ``CHUNK`` sound costs of rising picks by counting, which takes no branch. Returns whether it could."""
    every = simd.where(simd.lane_numbers(CHUNK) < count, simd.load(found, 0, CHUNK), np.inf)
    if simd.count_bits(simd.bits(every >= 0) & simd.bits(every < np.inf)) < count:
        return False
    for pick in range(count):
        place = simd.count_bits(simd.bits(every < found[pick]) | simd.bits(every == found[pick]) & (1 << pick) - 1)
        if place < len(costs):
            indices[place], costs[place] = picks[pick], found[pick]
    return True


@helper
def _list_between(lower: Array, above: float, up_to: float, picks: Array) -> int:
    count = 0
    for start in range(0, len(lower), LANES):
        scores = simd.load(lower, start, LANES)
        wanted = simd.bits(scores <= up_to) & ~simd.bits(scores <= above)
        while wanted:
            picks[count], count, wanted = start + simd.lowest_bit(wanted), count + 1, wanted & wanted - 1
    return count


@kernel
def _rank_block(
    quantize: Op,
    score: Op,
    lower_bound: Op,
    cost: Op,
    part: int,
    worker: int,
    table: Table,
    codes: Codes,
    centers: Centers,
    panels: Panels,
    prices: Array,
    scratch: _Scratch,
    out: Ranking,
    n_costs: Array,
) -> None:
    """The least scores of the first stretch of centers are tried first, so that few others can beat the last place.

    With ``prices``, which are at least 0 and padded to whole panels, a cost counts as weight * cost + price.
    """
    first, base, (k, m), lower = (
        part * _BLOCK,
        worker * _BLOCK,
        (len(centers.values), out.costs.shape[1]),
        scratch.lower[worker],
    )
    size, width, picks, found = (
        min(_BLOCK, table.n - first),
        lower.shape[1],
        scratch.picks[worker],
        scratch.found[worker],
    )
    to_scaled, n_costs[part] = panels.scaling.scale * (1 + 2**-20), 0
    simd.fill(simd.span(out.indices, first * m, size * m), -1)
    simd.fill(simd.span(out.costs, first * m, size * m), np.inf)
    for r in range(size):
        quantize(table, first + r, panels.scaling, codes, base + r, scratch.row[worker])
    for start in range(0, k, width):
        n_panels = min(width, k - start + LANES - 1) // LANES
        for q in range(n_panels):
            for at in range(0, size, STRIP):
                strip, p = Strip(first + at, base + at, scratch.everyone, 0, min(STRIP, size - at)), start // LANES + q
                scores = lower_bound(
                    score(table, codes, strip, panels, p, scratch.raw[worker]), codes, strip, panels, p
                )
                simd.store(lower, simd.spaced(at * width + q * LANES, width, STRIP), scores)
        for i in range(first, first + size):
            own, indices, costs = simd.span(lower, (i - first) * width, n_panels * LANES), out.indices[i], out.costs[i]
            weight = weight_of(table, i) if len(prices) else 1.0
            factor = to_scaled / weight * to_scaled
            for at in range(0, len(own) if len(prices) else 0, LANES):
                added = simd.minimum(simd.load(prices, start + at, LANES) * (factor * (1 - 2**-18)), 1e37)
                simd.store(own, at, simd.convert(added, np.float32) + simd.load(own, at, LANES))
            above, up_to = -1.0, np.float64(low_threshold(own, m)) if start == 0 else -1.0
            for turn in range(start > 0, 2):
                if turn:
                    above, up_to = up_to, max(costs[m - 1] * factor, 0) + 1e-37
                count = _list_between(own, above, up_to, picks) if up_to > above else 0
                while count and start + picks[count - 1] >= k:
                    count -= 1
                for pick in range(count):
                    j, found[pick] = start + picks[pick], np.inf
                    closed = len(prices) > 0 and prices[j] == np.inf
                    if not (closed or own[picks[pick]] > costs[m - 1] * factor + 1e-37):
                        found[pick], n_costs[part] = cost(table, i, centers, j), n_costs[part] + 1
                        if len(prices) and found[pick] >= 0:
                            found[pick] = found[pick] * weight + prices[j]
                        if turn or count > CHUNK:
                            _insert(indices, costs, j, found[pick])
                if not (turn or count > CHUNK or _place_first(indices, costs, picks, found, count)):
                    for pick in range(count):
                        _insert(indices, costs, picks[pick], found[pick])


@helper
def _nothing_known(zeros: Array, codes: Codes, strip: Strip, panels: Panels, p: int) -> Array:
    return zeros


class Ranker:
    """These centers, laid out to be ranked for rows like those of ``table``."""

    def __init__(self, table: Table, compiled: CompiledMetric, centers: Centers) -> None:
        self._layout, self._compiled, self._centers = Layout(table, kept=False, repeated=False), compiled, centers
        scorer, k = scorer_of(compiled), len(centers.values)
        if compiled.whole_rows or (not compiled.sparse and table.d > MOST_QUANTIZED_FEATURES):
            scorer = scorer._replace(score=unknown_scores, lower_bound=_nothing_known)
        elif compiled.euclidean and not compiled.sparse:
            self._layout.scaling = scaling_around(centers.values)
            if table.d >= _BYTES_FROM_FEATURES and table.n >= _BYTES_FROM_ROWS and INT8.speed > 1:
                self._fill(INT8)
                exact = self._ranked(part_of(table, _BLOCK), m := min(k, _TRIED_PLACES), NOTHING)[1] - m
                if faster_scorer(INT8, table.d, ceil_div(k, LANES), exact)[0] is INT8:
                    return
        self._fill(scorer)

    def _fill(self, scorer: Scorer) -> None:
        centers, k = self._centers, len(self._centers.values)
        self._set = PanelSet(scorer, self._layout, self._compiled, k)
        self._set.panels.members[:k] = np.arange(k)
        self._set.fill_for_sparse(centers) if self._compiled.sparse else self._set.fill(dense(centers.values))

    def _ranked(self, table: Table, m: int, prices: Floats) -> tuple[Ranking, float]:
        """With the reference costs that the average row took."""
        scorer, panels, n_blocks = self._set.scorer, self._set.panels, ceil_div(table.n, _BLOCK)
        cycles = len(panels.words) * panel_cycles(row_width(table), scorer.speed) + m * (100 + row_width(table))
        n_workers, width = min(workers_for(table.n * cycles), n_blocks), min(panels.members.size, _STRETCH)
        scratch = _Scratch(
            aligned((n_workers, _BLOCK, width), np.float32),
            aligned((n_workers, width + LANES), np.int32),
            aligned((n_workers, width + CHUNK), float),
            self._set.raw_scores(n_workers),
            row_scratch(n_workers, table.d),
            padded_range(STRIP),
        )
        codes, n_costs = row_codes(scorer, n_workers * _BLOCK, table.d), np.empty(n_blocks, np.intp)
        out = Ranking(np.empty((table.n, m), np.int32), np.empty((table.n, m)))
        prices = np.concatenate([prices, np.zeros(LANES * bool(len(prices)))])
        rank = _rank_block.using(scorer.quantize_row, scorer.score, scorer.lower_bound, self._compiled.cost.of_row)
        rank(n_blocks, n_workers, table, codes, self._centers, panels, prices, scratch, out, n_costs)
        return out, int(n_costs.sum()) / table.n

    def rank(self, table: Table, m: int, prices: Floats = NOTHING) -> Ranking:
        """For ``m`` up to the number of centers. ``prices``, at least 0, are added to the rows' weighted costs."""
        return self._ranked(table, m, prices)[0]


def rank_centers(table: Table, compiled: CompiledMetric, centers: Centers, m: int) -> Ranking:
    return Ranker(table, compiled, centers).rank(table, m)
