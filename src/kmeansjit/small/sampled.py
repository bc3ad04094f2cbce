"""Many problems of many rows: each is searched on a sample, and then finished on all its rows."""

import copy
from collections.abc import Callable

import numpy as np

from kmeansjit.compiler import Array, kernel, simd
from kmeansjit.compiler.buffers import frozen
from kmeansjit.contracts import Floats, Indices, Step
from kmeansjit.data.table import NOTHING, Dense, dense
from kmeansjit.seeding.sampling import unforeseen_cost
from kmeansjit.small.problem import seed_random, uniform
from kmeansjit.small.recipe import Recipe
from kmeansjit.small.search import INERTIA, Fitted, by_cluster
from kmeansjit.small.spans import spans_of


@kernel
def _draw_rows(item: int, worker: int, table: Dense, spans: Array, seed: int, states: Array, sample: Dense) -> None:
    """One row from each of equal stretches of the problem's."""
    count, d, state = sample.n // len(spans), table.d, simd.span(states, item * states.shape[1], 1)
    seed_random(state, ~seed, spans[item, 0])
    for s in range(count):
        i, place = min(int((s + uniform(state)) * spans[item, 4] / count), spans[item, 4] - 1), item * count + s
        simd.copy_into(
            simd.span(sample.values, place * d, d), simd.span(table.values, spans[item, 2] + i * spans[item, 3], d)
        )
        if len(table.scales):
            simd.write(sample.scales, place, table.scales[spans[item, 1] + i])


def fit_sampled(
    recipe: Recipe,
    table: Dense,
    spans: Indices,
    count: int,
    tolerated_miss: float,
    seed: int,
    out: Fitted,
    advance: Callable[[int], None] | None,
) -> dict[int, Floats]:
    """As ``Recipe.fit_many``, with samples of ``count`` rows. A problem whose sample missed costly rows gets NaN."""
    (b, k), numbers, n = (len(spans), recipe.k), spans[:, 0], len(spans) * count
    sample = dense(np.empty((n, table.d), recipe.dtype), NOTHING, np.empty(n if len(table.scales) else 0))
    _draw_rows.each(b, count * (20 + table.d), table, spans, seed, np.empty((b, 16), np.intp), sample)
    own = spans_of(np.arange(b + 1) * count, table.d)
    own[:, 0] = numbers
    first = Fitted(np.zeros_like(out.centers), out.labels[:0], np.zeros_like(out.summaries), NOTHING)
    recipe.fit_many(sample, own, NOTHING, seed, first)
    finishing, starts = copy.copy(recipe), first.centers.astype(float).reshape(len(first.summaries), -1)
    finishing.settings = recipe.settings._replace(n_trials=-1, depth=0, patience=0)
    starts[np.isnan(first.summaries[:, INERTIA])] = np.nan
    histories = finishing.fit_many(table, spans, frozen(starts.reshape(-1)), seed, out, advance)
    _, weights, costs, order = by_cluster(out.summaries[numbers], k)
    sizes, *sampled = (
        np.take_along_axis(part, order.astype(np.intp), 1) for part in by_cluster(first.summaries[numbers], k)
    )
    missed = unforeseen_cost(Step(0, False, *sampled[:2]), sizes, Step(0, False, weights, costs))
    out.summaries[numbers[missed > tolerated_miss * costs.sum(axis=1)], INERTIA] = np.nan
    return histories
