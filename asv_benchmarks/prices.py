"""Measures this CPU's column of the table in ``kmeansjit/assign/prices.py``. Run it on an idle machine.

python asv_benchmarks/prices.py [--shapes 150]

Each engine runs Lloyd's iterations on random shapes, on one thread. The prices are fitted by least squares, so that
what each engine quotes, given what it counted, matches its time. Set ``NUMBA_CPU_NAME`` and ``NUMBA_CPU_FEATURES`` to
measure a narrower instruction set.
"""

import argparse
import time
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse
from sweep import generate

from kmeansjit.assign.assigner import ENGINES
from kmeansjit.assign.engine import Job
from kmeansjit.assign.layout import Layout
from kmeansjit.assign.prices import INSTRUCTION_SET, PRICES
from kmeansjit.assign.rowwise import RowwiseEngine, rowwise_cycles
from kmeansjit.assign.sparse import SparseEngine
from kmeansjit.builtin.metrics import METRICS
from kmeansjit.compiler.threads import ThreadLimit
from kmeansjit.costs.compiled import CompiledMetric
from kmeansjit.data.table import table_of
from kmeansjit.update.sums import ClusterSums

PASSES = 12
PULL = 0.3
"""How strongly each price is held to its present value, which decides those that the timings cannot tell apart."""


class Timing(NamedTuple):
    """``job`` has what the engine counted. Times are seconds for each row."""

    kind: type
    job: Job
    first: float
    each: float

    def quoted(self):
        self.job.call = PRICES.call / self.job.n
        if self.kind is RowwiseEngine:
            return [rowwise_cycles(self.job.d, self.job.k)] * 2
        price = self.kind.price(self.job)
        return price and [price.over(1), price.each]


def timing(kind, X, k):
    table = table_of(X)
    compiled, seconds = CompiledMetric(METRICS["euclidean"], table), []
    centers = (X[:k].toarray() if compiled.sparse else X[:k]).astype(float)
    job, began = Job(Layout(table), compiled), time.perf_counter()
    job.k, engine, sums = k, kind(kind.layout_for(Layout(table)), compiled, k), None
    for age in range(1, PASSES + 1):
        engine.assign(compiled.centers(centers))
        seconds.append((time.perf_counter() - began) / table.n)
        if age == 8:
            engine.revise(job, age)
        sums = sums or ClusterSums(engine.table, centers)
        centers, began = sums.update(engine.labels, centers)[1], time.perf_counter()
    return Timing(kind, job, seconds[0], np.median(seconds[4:]))


def timings(n_shapes):
    rng = np.random.default_rng(0)
    while n_shapes:
        n, d, k = np.exp(rng.uniform(np.log([2000, 2, 2]), np.log([100_000, 800, 1000]))).astype(int).tolist()
        if n * (d + 8) * k > 2e9 or n * d > 2e7 or n < 8 * k:
            continue
        n_shapes -= 1
        X = generate(rng.choice(["groups", "uniform"]), n, d, rng.choice([np.float32, np.float64]))
        slow = n * (d + 8) * k > 5e7
        runs = [
            (kind, X)
            for name, kind in ENGINES.items()
            if name != "pruned"  # whose price for a single pass comes from its own trial
            if not ((slow and name == "direct") or (name == "boxed" and d > 12))
        ]
        runs += [] if slow else [(RowwiseEngine, X), (SparseEngine, scipy.sparse.csr_array(X * (X.mean() < X)))]
        for kind, rows in runs:
            yield min((timing(kind, rows, k) for _ in range(2)), key=lambda one: one.first + PASSES * one.each)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shapes", type=int, default=150)
    with ThreadLimit(1):
        timed = [one for one in timings(parser.parse_args().shapes) if one.quoted()]
    present, seconds = dict(vars(PRICES)), np.log([one[2:] for one in timed])

    def errors(changes):
        """The logarithms of quote / time, less their mean, which is that of the clock rate."""
        vars(PRICES).update(zip(present, np.exp(changes) * list(present.values()), strict=True))
        ratios = np.log([one.quoted() or [1, 1] for one in timed]) - seconds
        return (ratios - np.median(ratios)).ravel()

    before = errors(start := np.zeros(len(present)))
    fitted = scipy.optimize.least_squares(lambda x: np.append(errors(x), PULL * x), start, loss="soft_l1", f_scale=0.3)
    after = errors(fitted.x)
    print(f"{'':24}{'present':>10}{INSTRUCTION_SET:>10}")
    for name, price in vars(PRICES).items():
        print(f"{name:24}{present[name]:10.3g}{price:10.3g}")
    print(
        "the median quote is off by {:.0%}, and would be by {:.0%}".format(
            *np.expm1(np.median(np.abs([before, after]), 1))
        )
    )


if __name__ == "__main__":
    main()
