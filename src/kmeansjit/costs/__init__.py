"""A row's cost to a center, compiled from a metric. These reference costs define every label."""

from kmeansjit.costs.compiled import CompiledMetric, params_of
from kmeansjit.costs.reference import SQUARED, Centers, nearest_in_tile
