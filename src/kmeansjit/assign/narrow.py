"""The ``narrow`` engine: ``bounded``, with rows and centers quantized to int16."""

import numpy as np

from kmeansjit.assign.bounded import BoundedEngine
from kmeansjit.assign.prices import SHORT_SPEED
from kmeansjit.assign.quantize import quantize_integers
from kmeansjit.assign.scorers import Scorer, dense_dots, fine_lower_bound
from kmeansjit.compiler import simd

_LIMIT = 32_767
_OPS = quantize_integers, quantize_integers, dense_dots(simd.add_short_products), fine_lower_bound
INT16 = Scorer(*_OPS, np.dtype(np.int16), SHORT_SPEED, _LIMIT, _LIMIT, step_error=1.05 / _LIMIT)
"""A code is off by at most half a step in each feature, and a step is at most ``|y| / _LIMIT``."""


class NarrowEngine(BoundedEngine):
    any_metric, usual_exact_costs = False, 0.02
    scorer_for = staticmethod(lambda compiled: INT16)
