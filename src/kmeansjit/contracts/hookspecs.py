"""The hooks that plugins implement. They run before a fit, never inside its loop."""

from collections.abc import Callable, Mapping
from typing import Any

import pluggy

from kmeansjit.contracts import Metric, Refiner, Request, Rows, StoppingRule

hookspec = pluggy.HookspecMarker("kmeansjit")


@hookspec
def kmeansjit_metrics() -> Mapping[str, Metric]:  # type: ignore[empty-body]
    """Names for ``metric=``."""


@hookspec
def kmeansjit_seeders() -> Mapping[str, Any]:  # type: ignore[empty-body]
    """Names for ``init=``. Each is ``seeder(rows, n_clusters, rng) -> centers``."""


@hookspec
def kmeansjit_stopping_rules() -> Mapping[str, StoppingRule]:  # type: ignore[empty-body]
    """Names for ``stop=``. Each is ``rule(progress) -> bool``."""


@hookspec
def kmeansjit_refiners() -> Mapping[str, Refiner]:  # type: ignore[empty-body]
    """Names for ``refine=``. Each is ``refiner(rows, solution, rng) -> solution``."""


@hookspec(firstresult=True)
def kmeansjit_backend(request: Request) -> Rows | None:
    """Rows for ``request.X`` if this plugin holds that type of input, or else None."""


@hookspec(firstresult=True)
def kmeansjit_map_rows(
    X: Any, function: Callable[[Any, int], Any], dtype: Any, width: tuple[int, ...], model: Any, method: str
) -> Any:
    """If this plugin holds that type of input: ``function(block, first_row)`` over its blocks, joined. Else None.

    Each row gives values of this ``dtype`` and shape. It serves predict, transform, score and nearest. A back end may
    instead work from ``model``, the ``Result``, if it knows the ``method``, such as "labels", "distances" or "costs".
    NumPy arrays and SciPy matrices never come here.
    """
