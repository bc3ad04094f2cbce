"""``predict``, ``transform`` and ``score``."""

import math
from typing import Any

import numpy as np

from kmeansjit import Result, porting
from kmeansjit_cuda import costs
from kmeansjit_cuda.assigner import Assigner, fill_costs
from kmeansjit_cuda.dataset import Dataset, weights_of
from kmeansjit_cuda.drawing import chunk_totals
from kmeansjit_cuda.kernels.drawing import Chances
from kmeansjit_cuda.kernels.reference import measure_pairs
from kmeansjit_cuda.kernels.sums import FAILED_ROW, N_FLAGS, find_peak
from kmeansjit_cuda.runtime.buffers import NOTHING, Buffer, empty, exported, upload
from kmeansjit_cuda.source import Source


class _Costs:
    """As much of an array as a score needs."""

    def __init__(self, values: Buffer, weights: Buffer = NOTHING) -> None:
        self._values, self._weights = values, weights

    def __mul__(self, sample_weight: Any) -> _Costs:
        return _Costs(self._values, weights_of(sample_weight, len(self._values))[0])

    def sum(self) -> float:
        return float(chunk_totals(Chances(len(self._values), self._weights, self._values, 0.0, 1.0)).sum())


class Labeler:
    def __init__(self, X: Any, model: Result) -> None:
        if model.tree is not None or model.cutoff < math.inf or model.nan_policy != "raise":
            raise ValueError("a model with trim, nan_policy or a bisecting tree is not supported for a GPU")
        costs.check(model.metric)
        source = Source.of(X)
        self._centers = upload(porting.checked_centers(model.centers, source.shape[1]))
        self._dataset = Dataset(source, None, model.metric, self._centers)
        self._flags = empty(N_FLAGS, dtype=np.int64).fill(0)

    def _check(self) -> None:
        if failed := self._flags.read()[FAILED_ROW]:
            raise self._dataset.no_finite_cost(int(failed))

    def _label(self, measured: bool) -> tuple[Buffer, Buffer]:
        dataset, euclidean = self._dataset, self._dataset.metric.is_euclidean
        labels, found = empty(dataset.n, dtype=np.int32), empty(dataset.n if measured or not euclidean else 0)
        for rows, table in Assigner(dataset).label(self._centers, labels, found):
            if measured and euclidean:
                fill_costs(dataset, table, self._centers, labels[rows], found[rows])
        find_peak.over(len(found), found, NOTHING, self._flags)
        self._check()
        return labels, found

    def labels(self) -> Any:
        return exported(self._label(False)[0])

    def costs(self) -> _Costs:
        return _Costs(self._label(True)[1])

    def distances(self) -> Any:
        dataset, (k, d) = self._dataset, self._centers.shape
        by_feature = upload(self._centers.read().T)  # so that neighboring threads read neighboring centers
        centers = Buffer(by_feature.pointer, (k, d), np.float64, by_feature, by_feature.strides[::-1])
        out = empty(dataset.n, k, dtype=dataset.source.output_dtype)
        for rows, table in dataset.blocks():
            measure_pairs.over(out[rows].size, dataset.cost, table, centers, out[rows], self._flags[FAILED_ROW:])
        self._check()
        return exported(out)
