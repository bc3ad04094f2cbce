"""The ``line`` refiner."""

import numpy as np

from kmeansjit.builtin.centers import Mean
from kmeansjit.contracts import Rows, Solution
from kmeansjit.refine.line import best_partition


def has_line_optimum(rows: Rows) -> bool:
    metric = rows.metric
    least_squares = metric.is_euclidean and not metric.unit_rows and type(metric.center) is Mean
    return rows.n_features == 1 and least_squares and rows.one_block


def line_optimum(rows: Rows, solution: Solution, rng: np.random.Generator) -> Solution:
    """The global optimum of the Euclidean cost, for one feature."""
    if not has_line_optimum(rows):
        raise ValueError('refine="line" needs the euclidean metric and one feature, held in memory')
    if solution.n_fixed:
        raise ValueError('refine="line" cannot keep fixed centers; use "swap"')
    return best_partition(rows, solution)
