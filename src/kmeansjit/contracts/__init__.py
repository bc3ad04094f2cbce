"""The types that plugins are written against: metrics, center rules, seeders, stopping rules, refiners, back ends.

Centers are always (k, d) float64 arrays in the metric's encoded space. Treat every array you are given as read-only.

Four names are aliases: ``Floats`` and ``Indices`` are NumPy arrays of float64 and of integers, a ``StoppingRule`` is
``rule(progress) -> bool``, and a ``Refiner`` is ``refiner(rows, solution, rng) -> solution``.
"""

from kmeansjit.contracts.arrays import Floats, Indices
from kmeansjit.contracts.centers import Block, CenterRule
from kmeansjit.contracts.clock import time_left
from kmeansjit.contracts.metric import Metric
from kmeansjit.contracts.rows import Coverage, Request, Rows, Step, Survey, Trials
from kmeansjit.contracts.strategies import Iteration, Progress, Refiner, Seeder, Solution, StoppingRule, Tree

__all__ = [
    "Block",
    "CenterRule",
    "Coverage",
    "Floats",
    "Indices",
    "Iteration",
    "Metric",
    "Progress",
    "Refiner",
    "Request",
    "Rows",
    "Seeder",
    "Solution",
    "Step",
    "StoppingRule",
    "Survey",
    "Tree",
    "Trials",
    "time_left",
]

for _pickled in Iteration, Metric, Seeder, Tree:  # so that pickles name them by their public home
    _pickled.__module__ = __name__
