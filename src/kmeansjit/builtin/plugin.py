"""Registers the built-ins through the same hooks that any plugin uses."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pluggy

from kmeansjit.backends import streamed
from kmeansjit.backends.memory import memory_rows
from kmeansjit.builtin import line, pam, seeders, stopping, swaps, trees
from kmeansjit.builtin.centers import CENTER_RULES
from kmeansjit.builtin.metrics import METRICS
from kmeansjit.compiler.pickling import BY_NAME
from kmeansjit.contracts import Metric, Refiner, Request, Rows, StoppingRule
from kmeansjit.data.files import opened

hookimpl = pluggy.HookimplMarker("kmeansjit")

BY_NAME |= {f"rule of {name}": type(rule) for name, rule in CENTER_RULES.items()}
for _name, _owner in (METRICS | CENTER_RULES).items():
    BY_NAME |= {f"{field} of {_name}": part for field, part in vars(_owner).items() if callable(part)}


@hookimpl
def kmeansjit_metrics() -> Mapping[str, Metric]:
    return METRICS


@hookimpl
def kmeansjit_seeders() -> Mapping[str, Any]:
    return {
        "k-means++": seeders.plusplus,
        "k-means||": seeders.parallel_plusplus,
        "random": seeders.random_rows,
        "uniform": seeders.uniform,
        "farthest": seeders.farthest,
        "bisecting": trees.bisecting,
        "two-level": trees.two_level,
    }


@hookimpl
def kmeansjit_stopping_rules() -> Mapping[str, StoppingRule]:
    return {"labels": stopping.labels, "shift": stopping.shift, "inertia": stopping.inertia, "crawl": stopping.crawl}


@hookimpl
def kmeansjit_refiners() -> Mapping[str, Refiner]:
    return {
        "swap": swaps.swap,
        "long-swap": swaps.long_swap,
        "line": line.line_optimum,
        "pam": pam.pam,
        "long-pam": pam.long_pam,
    }


@hookimpl(trylast=True)
def kmeansjit_backend(request: Request) -> Rows:
    if type(request.X) is np.ndarray and request.memory_limit is None:
        return memory_rows(request)
    request = request._replace(X=opened(request.X))
    return streamed.streamed_rows(request) or memory_rows(request)


@hookimpl(trylast=True)
def kmeansjit_map_rows(X: Any, function: Callable[[Any, int], Any], dtype: Any, width: tuple[int, ...]) -> Any:
    return streamed.map_rows(X, function, dtype, width)
