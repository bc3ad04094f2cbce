"""Checks for plugin authors' own tests. Each raises ``AssertionError``, with the claim that failed."""

from kmeansjit.testing.backends import check_backend
from kmeansjit.testing.benchmarks import MetricBenchmark
from kmeansjit.testing.metrics import MetricReport, check_metric
from kmeansjit.testing.strategies import check_refiner, check_seeder, check_stopping_rule

__all__ = [
    "MetricBenchmark",
    "MetricReport",
    "check_backend",
    "check_metric",
    "check_refiner",
    "check_seeder",
    "check_stopping_rule",
]
