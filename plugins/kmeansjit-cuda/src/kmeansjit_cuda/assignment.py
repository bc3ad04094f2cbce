"""Lloyd's step for one number of clusters. It waits for the device once, for one array."""

from typing import Any

import numpy as np

from kmeansjit.contracts import Floats, Step
from kmeansjit_cuda.assigner import Assigner, ceil_div, fill_costs
from kmeansjit_cuda.dataset import Dataset, plain
from kmeansjit_cuda.kernels.sums import (
    CHANGED,
    COST,
    DOUBT,
    FAILED_ROW,
    LEAST_EXPONENT,
    N_FACTS,
    N_FLAGS,
    WEIGHT,
    Sums,
    find_peak,
    move_rows,
    report_clusters,
    sum_costs,
)
from kmeansjit_cuda.kernels.table import BAD_ROW, LARGEST_VALUE, N_FINDINGS, RADIUS_EXPONENT
from kmeansjit_cuda.kernels.together import SPAN
from kmeansjit_cuda.runtime.buffers import NOTHING, empty, upload
from kmeansjit_cuda.runtime.jit import WARP

_LEAST_BITS, _MOST_BITS = 80, 960
"""In a sum. Between these, it has as many as make it exact."""
_QUIET_SUMS, _MOST_COPIES = 1 << 15, 32
"""Atomic additions seldom meet if they are spread over this many sums."""
_LOST_DIGITS = 2.0**20
"""If the sums behind an inertia are this much larger than it is, it is summed row by row from then on."""


def _limbs(k: int, bits: int, n_bits: int, n_columns: int) -> Any:
    copies = min(1 << (_QUIET_SUMS // (k * n_columns) or 1).bit_length() - 1, _MOST_COPIES)
    return empty(copies, k, ceil_div(n_bits, bits), n_columns, dtype=np.int64).fill(0)


def _empty_sums(dataset: Dataset, k: int, bits: int) -> Sums:
    (high, low), (heavy, light), dtype = dataset.exponents, dataset.weight_exponents, dataset.source.dtype
    short = (dtype == np.float32 or dtype.itemsize <= 2) and not len(dataset.weights) and not len(dataset.scales)
    n_bits = min(max(high - low + (25 if short else 54), _LEAST_BITS) + heavy - light, _MOST_BITS)
    tops = np.array([high + heavy] * dataset.d + [2 * RADIUS_EXPONENT + heavy, heavy, 1]).clip(LEAST_EXPONENT)
    counted = empty(dataset.n, dtype=np.int32).fill(255)
    return Sums(_limbs(k, bits, n_bits, dataset.d + 3), upload(np.ldexp(1.0, bits - tops)), 2.0**bits, counted)


class Assignment:
    """After ``assign``, ``means`` and the (N_FACTS, k) ``facts`` belong to ``labels`` and ``centers``.

    The means also stay on the device, where the next step finds them.
    """

    centers: Floats | None = None
    means: Any = None
    facts: Floats

    def __init__(self, dataset: Dataset, assigner: Assigner, k: int) -> None:
        self._dataset, self._assigner, self.k, n, d = dataset, assigner, k, dataset.n, dataset.d
        self._bits, self.labels = 62 - n.bit_length(), empty(n, dtype=np.int32)
        self._sums, self._by_row = _empty_sums(dataset, k, self._bits), not dataset.metric.is_euclidean
        self._report = report = empty(k * (d + N_FACTS) + N_FLAGS + N_FINDINGS)
        self._centers, self._facts = report.viewed(k, d), report[k * d :].viewed(N_FACTS, k)
        self._flags = report[k * (d + N_FACTS) :].viewed(N_FLAGS + N_FINDINGS, dtype=np.int64)

    def assign(self, centers: Floats) -> Step:
        dataset, flags, earlier, self.means = self._dataset, self._flags.fill(0), self.means, None
        if centers is not earlier:
            self._centers.write(centers)
            dataset.inspect(plain(self._centers, empty(self.k)), flags[N_FLAGS:])
        costs, lanes = empty(dataset.n * self._by_row), min(WARP, 1 << (dataset.d + 2).bit_length())
        for rows, table in self._assigner.label(self._centers, self.labels, costs):
            labels, sums = self.labels[rows], self._sums._replace(counted=self._sums.counted[rows])
            move_rows(ceil_div(len(labels), SPAN), table, dataset.scaling, labels, sums, lanes, flags)
            if self._by_row and dataset.metric.is_euclidean:
                fill_costs(dataset, table, self._centers, labels, costs[rows])
        means, self.facts, found = self._read_report(costs)
        if found[N_FLAGS + BAD_ROW]:
            raise ValueError(f"a center has NaN, infinity or a value past {LARGEST_VALUE:g}")
        if found[FAILED_ROW]:
            raise dataset.no_finite_cost(int(found[FAILED_ROW]))
        inertia, doubt = self.facts[COST : DOUBT + 1].sum(axis=1).tolist()
        if not doubt <= _LOST_DIGITS * inertia:
            self._by_row = True
            return self.assign(centers)._replace(any_changed=bool(found[CHANGED]))
        self.centers, self.means, scale = centers, means, 1 if self._by_row else dataset.cost_scale
        return Step(inertia * scale, bool(found[CHANGED]), self.facts[WEIGHT].copy(), self.facts[COST] * scale)

    def _read_report(self, costs: Any) -> tuple[Floats, Floats, Any]:
        dataset, flags, limbs, k = self._dataset, self._flags, NOTHING.viewed(0, 0, 0, 0, dtype=np.int64), self.k
        if len(costs):
            limbs = _limbs(k, self._bits, _LEAST_BITS, 1)
            find_peak.over(len(costs), costs, dataset.weights, flags)
            sum_costs.over(len(costs), costs, dataset.weights, self.labels, flags, limbs, self._sums.base)
        report_clusters(k, self._sums, dataset.scaling, limbs, flags, self._centers, self._facts)
        (report := self._report.read()).flags.writeable = False
        means, facts = report[: self._centers.size], report[self._centers.size : -len(flags)]
        return means.reshape(k, -1), facts.reshape(-1, k), report[-len(flags) :].view(np.int64)
