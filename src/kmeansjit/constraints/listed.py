"""Assignment within size limits for many small clusters, from a short list of cheap centers for each row."""

from typing import Any

import numpy as np

from kmeansjit.assign.distances import all_distances
from kmeansjit.assign.engine import Engine
from kmeansjit.assign.layout import Layout
from kmeansjit.assign.ranking import Ranker
from kmeansjit.constraints import rerouting
from kmeansjit.constraints.ascent import Lists, ascend, choose
from kmeansjit.constraints.limits import SizeLimits, flow_within, set_quotas, settle_prices, unreachable
from kmeansjit.constraints.rerouting import link_rows, reroute, search_among
from kmeansjit.contracts import Floats, Indices
from kmeansjit.costs import Centers, CompiledMetric
from kmeansjit.data.deduplicate import equal_rows
from kmeansjit.data.subsets import scattered, subset
from kmeansjit.data.table import Table

_LEAST_CHOICES, _MOST_CHOICES = 3, 8
_BYTES_FOR_ROW, _BYTES_FOR_CHOICE = 100, 18
"""What a row takes beside its list, and for each place in that."""
_LEAST_CLUSTERS, _PAIRED_UP_TO = 100, 2048
"""Lists suit at least so many clusters, with fewer rows each than there are clusters, or any past the second number."""
_NEAR_ENOUGH, _MOST_ASCENTS = 0.002, 10
"""Shortest paths take over once this share of the rows is misplaced, or when ascents stop helping."""
_DEEPEST_FALL, _LEEWAY, _HOPEFUL_ROUNDS = 1.0, 1.0, 8
"""The first two are in usual margins. After so many rounds, paths heed the bounds exactly, which is sure to end."""
_TRIED_SHARE, _SAMPLED_EACH = 1 / 16, 4
_LISTED_AT_ONCE, _COSTS_AT_ONCE = 1 << 16, 1 << 18


def _beats(costs: Floats, paid: Floats, prices: Floats) -> Any:
    """By more than the rounding of adding prices and taking them off."""
    return costs < paid - 2.0**-44 * (np.abs(paid) + np.abs(prices).max())


def count_choices(table: Table, k: int) -> int:
    """The length of a row's list within the promised memory, or 0 where arcs between clusters do better."""
    n, d = table.n, table.d
    affordable = int((64 + 6 * d + 400 * d * k / n - _BYTES_FOR_ROW) // _BYTES_FOR_CHOICE)
    suits = k >= _LEAST_CLUSTERS and (n <= k * k or k > _PAIRED_UP_TO)
    return min(affordable, _MOST_CHOICES) if suits and affordable >= _LEAST_CHOICES else 0


class ListedEngine(Engine):
    """Labels of least total cost within the limits. Prices and lists carry over, so later assignments move few rows."""

    replaceable = False
    _last: Floats | None = None

    def __init__(self, layout: Layout, compiled: CompiledMetric, limits: SizeLimits) -> None:
        super().__init__(layout, compiled, k := len(limits.least))
        n, m = self.table.n, count_choices(self.table, k)
        self._flow, self._lists = (
            flow_within(limits),
            Lists(np.empty((n, m), np.int32), np.empty((n, m)), *np.empty((2, n))),
        )
        self._search = search_among(k, equal_rows(self.table, n).places, self.table.weights)

    def _listed(self, ranker: Ranker, rows: Indices, prices: Floats) -> Lists:
        """A place with no finite cost names cluster 0, at an infinite one."""
        lowest, m = prices.min(), self._lists.choices.shape[1]
        choices, paid = ranker.rank(subset(self.table, rows), m + 1, prices - lowest)
        found, choices = choices[:, :m] >= 0, choices[:, :m].clip(0)
        costs = np.subtract(paid[:, :m], (prices - lowest)[choices], out=np.full(choices.shape, np.inf), where=found)
        costs[paid[:, m] < 0] = np.inf
        return Lists(choices, costs, paid[:, m] + lowest, np.empty(0))

    def _list(self, ranker: Ranker, rows: Indices, lists: Lists | None = None) -> None:
        step = max(min(_LISTED_AT_ONCE, self.table.n // 4), 1024)
        for own in (rows[at : at + step] for at in range(0, len(rows), step)):
            for kept, found in zip(
                (lists or self._lists)[:3], self._listed(ranker, own, self._flow.prices[: self.k]), strict=False
            ):
                kept[own] = found

    def _choose(self) -> int:
        """Returns how many rows are misplaced."""
        choose.each(self.table.n, 40, self._lists, self._flow.prices, self.labels, np.empty(0))
        return set_quotas(self._flow, self.labels)

    def _paid(self) -> Floats:
        return self._lists.own + self._flow.prices[self.labels]

    def _margin(self) -> float:
        """By how much the usual row prefers its own center to any that is not listed."""
        step = 1 + self.table.n // 1000
        return float(np.median(np.nan_to_num(self._lists.bounds[::step] - self._paid()[::step], posinf=0).clip(0)))

    def _relist(self, ranker: Ranker, centers: Centers, before: Floats) -> Indices:
        """List anew the rows that may prefer an unlisted center, now that prices differ from those ``before``.

        A price that falls lowers every bound. So the few that fell most are tried against all rows instead.
        """
        table, bounds, prices = self.table, self._lists.bounds, self._flow.prices[: self.k]
        falls, margins = before - prices, bounds - self._paid()
        usual = max(float(np.quantile(falls, 1 - _TRIED_SHARE)), 0)
        if np.count_nonzero((usual < margins) & (margins <= falls.max())) > _TRIED_SHARE * table.n:
            tried = np.flatnonzero(falls > usual)
            few = self.compiled.centers(centers.values[tried])
            least = Ranker(table, self.compiled, few).rank(table, 1, prices[tried] - prices.min()).costs[:, 0]
            np.minimum(bounds - usual, least + prices.min(), out=bounds)
        else:
            bounds -= max(falls.max(), 0)
        self._list(ranker, rows := np.flatnonzero(_beats(bounds, self._paid(), prices)))
        return rows

    def _price_starved(self, centers: Centers) -> None:
        """Lists say nothing of a cluster that needs more rows than have listed it, so it meets a sample of all."""
        flow, table = self._flow, self.table
        starved = np.flatnonzero(np.bincount(self._lists.choices.reshape(-1), minlength=self.k) < 2 * flow.least)
        if not len(starved):
            return
        rows = scattered(table.n, min(_SAMPLED_EACH * table.n // int(flow.least[starved].min()), table.n))
        sample, paid, step = subset(table, rows), self._paid()[rows, None], 1 + _COSTS_AT_ONCE // len(rows)
        for own in (starved[at : at + step] for at in range(0, len(starved), step)):
            costs = all_distances(sample, self.compiled, self.compiled.centers(centers.values[own]), as_costs=True)[0]
            asks = np.sort((costs * sample.weights[:, None] if len(sample.weights) else costs) - paid, axis=0)
            fair = -asks[np.minimum(flow.least[own] * len(rows) // table.n, len(rows) - 1), np.arange(len(own))]
            flow.prices[own] = np.where(np.isfinite(fair), np.minimum(fair, 0), flow.prices[own])

    def _ascend(self, ranker: Ranker, centers: Centers) -> None:
        """No price falls far, because rows that have not listed its cluster would come unseen."""
        flow, before = self._flow, self._flow.prices[: self.k].copy()
        floor = before - _DEEPEST_FALL * self._margin()
        self._price_starved(centers)
        ascend(self._lists, flow, self.labels, np.minimum(floor, flow.prices[: self.k]))
        self._choose()
        self._relist(ranker, centers, before)

    def _reroute(self, ranker: Ranker, lists: Lists) -> Indices:
        """Returns the rows that were listed anew on the way."""
        search, flow, spent, n_renewed = self._search, self._flow, [np.empty(0, np.int32)], 1
        answers, search.state[[rerouting.OUTCOME, rerouting.SOURCE]] = lists, (rerouting.PAUSED, 0)
        link_rows(1, 1, search, self.labels)
        while search.state[rerouting.OUTCOME] != rerouting.BALANCED:
            reroute(1, 1, search, flow, lists, answers, self.labels)
            if (outcome := search.state[rerouting.OUTCOME]) == rerouting.STUCK:
                raise unreachable()
            if outcome == rerouting.ASKING:
                spent.append(search.asked[: (search.asked < 0).argmax()].copy())
                answers = self._listed(ranker, spent[-1], np.where(search.reached, np.inf, flow.prices[: self.k]))
            elif len(spent) > n_renewed:
                self._list(ranker, np.unique(np.concatenate(spent[n_renewed:])), lists)
                n_renewed = len(spent)
        settle_prices(flow)
        return np.concatenate(spent)

    def _balance(self, ranker: Ranker, centers: Centers) -> None:
        """Bounds seldom matter, so paths first pass them by a margin. The few rows that this wrongs then move again."""
        lists, prices = self._lists, self._flow.prices[: self.k]
        for _ in range(_HOPEFUL_ROUNDS):
            before = prices.copy()
            lists.bounds[
                self._reroute(ranker, lists._replace(bounds=lists.bounds + _LEEWAY * self._margin()))
            ] = -np.inf
            rows = self._relist(ranker, centers, before)
            rows = rows[_beats(lists.costs[rows, 0] + prices[lists.choices[rows, 0]], self._paid()[rows], prices)]
            self.labels[rows], lists.own[rows] = lists.choices[rows, 0], lists.costs[rows, 0]
            if not set_quotas(self._flow, self.labels):
                return
        self._reroute(ranker, lists)

    def _carry_over(self, centers: Centers) -> None:
        """Prices for the new centers, from the old lists."""
        table, lists = self.table, self._lists
        lists.bounds[:] = -np.inf
        for s, column in enumerate(lists.choices.T):
            costs = self.compiled.costs(table, centers, column.copy())
            lists.costs[:, s] = np.nan_to_num(costs * table.weights if len(table.weights) else costs, nan=np.inf)
            np.maximum(lists.bounds, lists.costs[:, s] + self._flow.prices[column], out=lists.bounds)
        ascend(lists, self._flow, self.labels, self._flow.prices[: self.k].clip(max=0))

    def assign(self, centers: Centers) -> None:
        if self._last is not None and np.array_equal(centers.values, self._last):
            return
        ranker, n, earlier = Ranker(self.table, self.compiled, centers), self.table.n, np.inf
        if self._last is not None and self._flow.prices.any():
            self._carry_over(centers)
        self._last = None
        self._list(ranker, np.arange(n))
        if (lost := np.isinf(self._lists.costs[:, 0])).any():
            self.labels[:] = np.where(lost, -1, 0)
            return
        for _ in range(_MOST_ASCENTS):
            if not _NEAR_ENOUGH * n < (misplaced := self._choose()) < 0.9 * earlier:
                break
            self._ascend(ranker, centers)
            earlier = misplaced
        if self._choose():
            self._balance(ranker, centers)
        self._last = centers.values

    def renumber(self, order: Indices, rank: Indices) -> None:
        self._flow.prices[: self.k], self._lists.choices[:] = self._flow.prices[order], rank[self._lists.choices]
        self._last = None if self._last is None else self._last[order]
