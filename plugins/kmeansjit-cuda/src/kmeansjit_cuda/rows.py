"""The back end. Rows, labels and costs stay on the device, and an iteration copies back one small array."""

import math
from typing import Any

import numpy as np
from numba import cuda

from kmeansjit.blocks import BlockedRows, Part
from kmeansjit.contracts import CenterRule, Floats, Indices, Request, Rows, Step
from kmeansjit_cuda import summing
from kmeansjit_cuda.assigning import THREADS, build
from kmeansjit_cuda.source import Source, require_bytes
from kmeansjit_cuda.summing import BAD_ROW, BIAS, CHANGED, CHUNK, LIMBS, PEAK, joined

_FLAGS = 3
_ROW_BYTES = 32


def _launch(kernel: Any, count: int, *args: Any) -> None:
    kernel[-(-count // THREADS), THREADS](*args)


def _filled(count: int, value: int, dtype: Any) -> Any:
    _launch(summing.fill, count, values := cuda.device_array(count, dtype), value)
    return values


class _Means:
    """The one thing that a mean's rule asks of a block."""

    def __init__(self, means: Floats, weights: Floats) -> None:
        self.means = lambda: (means, weights)


class DeviceRows(Rows):
    def __init__(self, request: Request, labels_only: bool = False) -> None:
        metric = self.metric = request.metric
        request.refuse("a GPU", "algorithm", "nan_policy", "memory_limit")
        if not labels_only:
            BlockedRows.check(request, "a GPU")
        if metric.encode or metric.distance or (metric.fit and metric.params is None):
            raise ValueError(f"{metric!r} is not supported for a GPU, which takes no encode, fit or distance")
        self._source = source = Source.of(request.X)
        (self.n_rows, self.n_features), self.dtype, n = source.shape, source.dtype, source.shape[0]
        if n >= 2**31:
            raise ValueError(f"X has {n} rows; a GPU takes at most {2**31 - 1}")
        require_bytes(_ROW_BYTES * n)
        local = Part(request._replace(X=np.ones((1, self.n_features), self.dtype), sample_weight=None), 0).rows
        assert local is not None
        self._local, self._kernels, self._cost_scale = local, build(metric, self.dtype), 0.5 if metric.unit_rows else 1
        params = np.asarray(0 if metric.params is None else metric.params, self.dtype)
        self._params = cuda.to_device(np.resize(params, self.n_features))
        self._labels, self._costs = cuda.device_array(n, np.int32), cuda.device_array(n)
        self._scales, self._k = cuda.device_array(n * metric.unit_rows), 0
        weights = self._checked_weights(request.sample_weight)
        self._weights, self.total_weight = cuda.to_device(weights), float(weights.sum()) if len(weights) else float(n)
        heaviest, peak = math.frexp(weights.max(initial=0) or 1)[1], self._inspect()
        self._exponents = (1 if metric.unit_rows else peak) + heaviest, heaviest

    def _checked_weights(self, given: Any) -> Floats:
        if given is None:
            return np.empty(0)
        given = cuda.as_cuda_array(given).copy_to_host() if hasattr(given, "__cuda_array_interface__") else given
        weights = np.array(given, float)
        if weights.shape != (self.n_rows,) or not ((weights >= 0) & (weights < 1e140)).all() or not weights.any():
            raise ValueError(f"sample_weight must be {self.n_rows} finite, non-negative numbers, not all zero")
        return weights

    def _inspect(self) -> int:
        """Refuses bad values, and returns an exponent that is above them all."""
        on_device = _filled(_FLAGS, 0, np.int64)
        for first, block in self._source.blocks():
            _launch(summing.inspect_rows, len(block), block, first, self.n_rows, self._scales, on_device)
        if (flags := on_device.copy_to_host())[BAD_ROW]:
            why = "NaN, infinity or a value past 1e140" + ", or no direction" * self.metric.unit_rows
            raise ValueError(f"X has {why} in row {self.n_rows - flags[BAD_ROW]}")
        return int(flags[PEAK]) - BIAS

    def _pass(self, centers: Any, relabel: bool = True) -> Any:
        """Labels and measures each block, and yields it while it is on the device."""
        exact, rough = np.array(centers, float, order="C"), np.array(centers, self.dtype, order="C")
        if exact.ndim != 2 or exact.shape[1] != self.n_features:
            raise ValueError(f"X has {self.n_features} features, but the centers have shape {exact.shape}")
        error = np.linalg.norm(exact - rough, axis=1).max() * 1.001 + self.metric.unit_rows * np.finfo(self.dtype).eps
        exact, rough, (assign, measure, block_rows) = cuda.to_device(exact), cuda.to_device(rough), self._kernels
        for first, block in self._source.blocks():
            if relabel:
                launch = assign[-(-len(block) // block_rows), THREADS]
                launch(block, first, self._scales, exact, rough, float(error), self._params, self._labels)
            _launch(measure, len(block), block, first, self._scales, exact, self._params, self._labels, self._costs)
            yield first, block

    def _check(self, flags: Any) -> None:
        if flags[BAD_ROW]:
            row, names = self.n_rows - flags[BAD_ROW], self.metric.function_names
            raise ValueError(f"row {row} of X has no finite cost: the metric's {names} overflowed or gave NaN")

    def label(self, centers: Any) -> Any:
        list(self._pass(centers))
        _launch(summing.find_peak, self.n_rows, self._costs, self._weights, flags := _filled(_FLAGS, 0, np.int64))
        self._check(flags.copy_to_host())
        return self._labels

    def assign(self, centers: Floats) -> Step:
        (k, d), n = np.shape(centers), self.n_rows
        fresh = _FLAGS + LIMBS * k
        if k != self._k:
            self._k, self._counted = k, _filled(n, -1, np.int32)
            self._report = _filled(fresh + LIMBS * k * (d + 2), 0, np.int64)
        flags, cost_sums, sums = self._report[:_FLAGS], self._report[_FLAGS:fresh], self._report[fresh:]
        _launch(summing.fill, fresh, self._report[:fresh], 0)
        for first, block in self._pass(centers):
            by_row = self._scales, self._weights, self._labels, self._counted
            _launch(summing.move_rows, len(block), block, first, *by_row, self._exponents, sums, flags)
        _launch(summing.find_peak, n, self._costs, self._weights, flags)
        _launch(summing.sum_costs, n, self._costs, self._weights, self._labels, flags, cost_sums)
        self._check(report := self._report.copy_to_host())
        limbs = report[fresh:].reshape(k, d + 2, LIMBS)
        totals, weights = (
            joined(limbs[:, :d], self._exponents[0]).reshape(k, d),
            joined(limbs[:, d], self._exponents[1]),
        )
        means = np.divide(totals, weights[:, None], out=np.array(centers, float), where=weights[:, None] > 0)
        costs = joined(report[_FLAGS:fresh], int(report[PEAK]) - BIAS) * self._cost_scale
        self._means, self._sizes = _Means(means, weights), limbs[:, d + 1, 0].copy()
        return Step(float(costs.sum()), bool(report[CHANGED]), weights, costs)

    def summarize(self, rule: CenterRule[Any], centers: Floats) -> Any:
        return rule.accumulate(self._means, centers)  # type: ignore[arg-type]

    def take(self, indices: Indices) -> Floats:
        indices = np.array(indices, np.int64).reshape(-1)
        if not len(indices):
            return np.empty((0, self.n_features))
        if not 0 <= indices.min() <= indices.max() < self.n_rows:
            raise IndexError(f"row indices must be integers from 0 to {self.n_rows - 1}")
        wanted, out = cuda.to_device(indices), cuda.device_array((len(indices), self.n_features))
        for first, block in self._source.blocks():
            _launch(summing.gather_rows, len(indices), block, first, self._scales, wanted, out)
        return out.copy_to_host()

    def _draws(self, spots: Floats, by_cost: float) -> tuple[Indices, Floats]:
        """The row at each spot from 0 to 1 along the rows' chances, and the weight that each draw stands for."""
        totals = cuda.device_array(-(-self.n_rows // CHUNK))
        _launch(summing.sum_chances, len(totals), self._costs, self._weights, by_cost, totals)
        running = np.cumsum([0, *totals.copy_to_host()])
        targets = np.minimum(spots * running[-1], np.nextafter(running[-1], 0))
        chunks = running.searchsorted(targets, "right") - 1
        within, picked = cuda.to_device(targets - running[chunks]), cuda.device_array(len(spots), np.int64)
        _launch(
            summing.pick_rows, len(spots), self._costs, self._weights, by_cost, cuda.to_device(chunks), within, picked
        )
        return picked.copy_to_host(), within.copy_to_host() * running[-1] / len(spots)

    def draw(self, count: int, rng: np.random.Generator) -> Indices:
        return np.array(list(dict.fromkeys(self._draws(rng.random(2 * count), 0.0)[0].tolist()))[:count])

    def sample(self, count: int, rng: np.random.Generator, centers: Floats | None = None) -> Rows:
        if count >= self.n_rows:
            weights = self._weights.copy_to_host() if len(self._weights) else None
            return self.holding(self.take(np.arange(self.n_rows)).astype(self.dtype), weights)
        inertia = 0.0 if centers is None else self.assign(centers).inertia / self._cost_scale
        rows, weights = self._draws(
            (np.arange(count) + rng.random(count)) / count, inertia and self.total_weight / inertia
        )
        rows, places = np.unique(rows, return_inverse=True)
        return self.holding(self.take(rows).astype(self.dtype), np.bincount(places, weights).astype(float))

    def costliest(self, centers: Floats, count: int) -> tuple[Floats, Floats]:
        """Clusters seldom run empty, so the costs are ranked on the host."""
        list(self._pass(centers, relabel=False))
        costs = self._costs.copy_to_host() * (self._weights.copy_to_host() > 0 if len(self._weights) else 1)
        worst = np.argsort(-costs, kind="stable")[
            : min(np.count_nonzero(costs > 1e-28 * self.metric.unit_rows), 64 * count)
        ]
        firsts = np.sort(np.unique(rows := self.take(worst), axis=0, return_index=True)[1])[:count]
        return rows[firsts], costs[worst[firsts]] * self._cost_scale

    def labels(self, centers: Floats) -> Any:
        return self._labels

    def sizes(self, centers: Floats) -> Indices:
        return self._sizes

    def shift(self, before: Floats, after: Floats) -> Floats:
        return self._local.shift(before, after)

    def holding(self, points: Floats, weights: Floats | None = None) -> Rows:
        return self._local.holding(points, weights)
