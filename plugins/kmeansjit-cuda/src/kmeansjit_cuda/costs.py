"""A metric, as functions for the device."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from kmeansjit import Metric, porting
from kmeansjit.metrics import jitted
from kmeansjit_cuda.kernels.intrinsics import fma, or_nan
from kmeansjit_cuda.kernels.reference import Cost
from kmeansjit_cuda.runtime.buffers import upload
from kmeansjit_cuda.runtime.jit import constant, device


@device
def _add_square(total: Any, x: Any, c: Any, p: Any) -> Any:
    return fma(x - c, x - c, total)


@device
def _unchanged(cost: Any, p: Any) -> Any:
    return cost


@device
def _root(cost: float, p: Any) -> float:
    return math.sqrt(cost)


@device
def _half(cost: float, p: Any) -> float:
    return cost / 2


@lru_cache(64)
def _step(term: Callable[..., Any], digest: Any, takes_params: bool, takes_max: bool, dtype: Any) -> Any:
    own, real = jitted(term, device), dtype.type
    called = device((lambda x, c, p: real(own(x, c, p))) if takes_params else (lambda x, c, p: real(own(x, c))))

    def step(total: Any, x: Any, c: Any, p: Any) -> Any:
        value = or_nan(called, (x, c, p))
        if takes_max:
            return value if value > total or value != value else total
        return total + value

    return device(step, repr((digest, takes_params, takes_max, real)) if isinstance(digest, str) else None)


@lru_cache(64)
def _unary(function: Callable[..., Any], digest: Any, takes_params: bool, dtype: Any) -> Any:
    own, real = jitted(function, device), dtype.type
    called = device((lambda cost, p: real(own(cost, p))) if takes_params else (lambda cost, p: real(own(cost))))
    key = repr((digest, takes_params, real)) if isinstance(digest, str) else None
    return device(lambda cost, p: or_nan(called, (real(cost), p)), key)


def _named(metric: Metric, function: Callable[..., Any], usual: int) -> tuple[Any, ...]:
    """A function without a digest may have changed, so it is equal to nothing that was built."""
    return function, porting.digest(function) or object(), metric.takes_params(function, usual)


def check(metric: Metric) -> None:
    if metric.encode or metric.distance or (metric.fit and metric.params is None):
        raise ValueError(f"{metric!r} is not supported for a GPU, which takes no encode, fit or distance")
    if metric.precomputed or metric.takes_categories:
        raise ValueError(f"{metric!r} is not supported for a GPU, which takes rows of numbers")


def cost_of(metric: Metric, d: int, dtype: np.dtype[Any]) -> Cost:
    step, finish = _add_square, _unchanged
    to_distance = _half if metric.unit_rows else _root if metric.is_euclidean else _unchanged
    if metric.term is not None:
        step = _step(*_named(metric, metric.term, 2), metric.fold == "max", dtype)
    if metric.finish is not None:
        finish = _unary(*_named(metric, metric.finish, 1), dtype)
    if metric.to_distance is not None:
        to_distance = _unary(*_named(metric, metric.to_distance, 1), dtype)
    return Cost(constant(metric.is_euclidean), step, finish, to_distance, upload(porting.params_of(metric, d, dtype)))
