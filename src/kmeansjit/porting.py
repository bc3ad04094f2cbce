"""The library's own checks and its kernel cache, for back ends on other hardware."""

from kmeansjit.builtin.centers import Median
from kmeansjit.compiler.cache import stored
from kmeansjit.compiler.digest import digest
from kmeansjit.costs import params_of
from kmeansjit.data.arrays import as_matrix, check_shape
from kmeansjit.data.checks import as_weights, checked_centers
from kmeansjit.data.subsets import row_indices
from kmeansjit.seeding.sampling import sampling_rates

__all__ = [
    "Median",
    "as_matrix",
    "as_weights",
    "check_shape",
    "checked_centers",
    "digest",
    "params_of",
    "row_indices",
    "sampling_rates",
    "stored",
]
