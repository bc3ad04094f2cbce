"""The library's own checks and its kernel cache, for back ends on other hardware."""

from kmeansjit.backends.inputs import as_matrix, as_weights, check_shape, checked_centers
from kmeansjit.builtin.centers import Median
from kmeansjit.engines.measure import params_of
from kmeansjit.engines.tables import row_indices
from kmeansjit.kernels.cache import stored
from kmeansjit.kernels.digest import digest
from kmeansjit.sampling import sampling_rates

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
