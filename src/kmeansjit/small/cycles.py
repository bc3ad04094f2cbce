"""What an iteration of the compiled loop costs, and up to where that loop beats the driver."""

from kmeansjit.assign.dense import dense_cycles
from kmeansjit.assign.direct import direct_cycles
from kmeansjit.assign.sparse import sparse_cycles
from kmeansjit.compiler import LANES
from kmeansjit.compiler.buffers import ceil_div
from kmeansjit.costs import CompiledMetric
from kmeansjit.data.table import Table, row_width

SMALL_CYCLES, TEAM_CYCLES, MEDIUM_CYCLES = 300_000, 3_000_000, 30_000_000
"""Of one iteration on one thread. Up to the first, the compiled loop beats the driver's pruning on any job. Up to the
second, it does where threads can share all its passes. Up to the third, it does if they have other problems."""
_SUMMING_CYCLES = 8
"""For each row in the average iteration, counting the first, in which all rows move."""
USUAL_ITERATIONS = 30


def row_cycles(compiled: CompiledMetric, d: int, k: int) -> float:
    """What one iteration takes for each dense row."""
    return _SUMMING_CYCLES + (dense_cycles(d, k) if compiled.euclidean else direct_cycles(d, k, compiled.feature_work))


def iteration_cycles(compiled: CompiledMetric, table: Table, k: int) -> float:
    """Sparse rows also pay for dense centers, and for being spelled out in the few iterations that refill one."""
    if not compiled.sparse:
        return table.n * row_cycles(compiled, table.d, k)
    n_panels = ceil_div(k, LANES)
    each = _SUMMING_CYCLES + sparse_cycles(row_width(table), n_panels) + table.d / USUAL_ITERATIONS
    return table.n * each + table.d * (n_panels * LANES + 4 * k)
