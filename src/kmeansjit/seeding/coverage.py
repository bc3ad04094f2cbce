"""Picks the implementation of the ``Coverage`` contract that suits a table."""

from kmeansjit.assign.boxed import MOST_BOXED_FEATURES
from kmeansjit.assign.layout import Layout
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.subsets import without_empty_columns
from kmeansjit.data.table import Dense, Sparse, Table
from kmeansjit.seeding.inverted import InvertedCoverage
from kmeansjit.seeding.nearest import KeptCoverage
from kmeansjit.seeding.pooled import PooledCoverage
from kmeansjit.seeding.tiled import TileCoverage

_POOL_FROM_FEATURES = 20
"""From here on, the pool measured up to three times as fast as tiles, and never slower. At 14 it was slower."""
_FEW_VALUES_EACH = 8
"""With fewer stored values for each column, many columns are empty."""
_POOL_FROM_VALUES, _POOL_FROM_STORED, _BOXES_FROM_ROWS = 150_000, 30_000, 30_000
"""Smaller tables are done before the set-up of a pool, an index or boxes has paid."""


def _pools(table: Table, compiled: CompiledMetric) -> bool:
    if isinstance(table, Sparse):
        return len(table.values) + table.d >= _POOL_FROM_STORED
    return compiled.euclidean and table.n * table.d > _POOL_FROM_VALUES and table.d >= _POOL_FROM_FEATURES


def _has_boxes(table: Table, compiled: CompiledMetric) -> bool:
    few_features = not compiled.sparse and table.d <= MOST_BOXED_FEATURES
    return compiled.euclidean and few_features and table.n >= _BOXES_FROM_ROWS


def skips_rows(table: Table, compiled: CompiledMetric) -> bool:
    """Whether its coverage spares most rows the exact costs to a candidate."""
    return _pools(table, compiled) or _has_boxes(table, compiled)


def coverage_of(rows: Layout, compiled: CompiledMetric) -> KeptCoverage:
    """Chosen by shape and metric alone, so that ``algorithm`` never changes what is drawn."""
    if not _pools(table := rows.table, compiled):
        return TileCoverage(table, rows.spatial() if _has_boxes(table, compiled) else rows, compiled)
    if isinstance(table, Dense):
        return PooledCoverage(table, rows, compiled)
    return InvertedCoverage(
        without_empty_columns(table) if len(table.values) < _FEW_VALUES_EACH * table.d else table, compiled
    )
