"""The ``routed`` engine: labels rows by the leaves that they reach in a tree of centers."""

import numpy as np

from kmeansjit.assign.engine import Engine
from kmeansjit.assign.layout import Layout
from kmeansjit.assign.rowwise import rowwise_cycles
from kmeansjit.compiler import Array, Op, kernel, stride_for, workers_for
from kmeansjit.compiler.buffers import ceil_div, frozen
from kmeansjit.contracts import Indices, Tree
from kmeansjit.costs import Centers, CompiledMetric
from kmeansjit.data.table import Table, row_width


@kernel
def descend_tree(
    cost: Op, part: int, worker: int, table: Table, centers: Centers, children: Array, part_rows: int, nodes: Array
) -> None:
    """``nodes[i]`` becomes the leaf that row ``i`` reaches, or -1. Rows go level by level, so their work overlaps."""
    start, stop = part * part_rows, min((part + 1) * part_rows, table.n)
    for i in range(start, stop):
        nodes[i] = 0
    descending = True
    while descending:
        descending = False
        for i in range(start, stop):
            if nodes[i] >= 0 and children[nodes[i], 0] >= 0:
                left = children[nodes[i], 0]
                first, second = cost(table, i, centers, left), cost(table, i, centers, left + 1)
                nodes[i] = left + (second < first) if first + second < np.inf else -1
                descending = True


def label_by_tree(table: Table, compiled: CompiledMetric, tree: Tree) -> Indices:
    """Rows with no finite cost get -1."""
    nodes, ranks = np.empty(table.n, np.int32), np.full(len(tree.children) + 1, -1, np.int32)
    size = stride_for(cycles := rowwise_cycles(row_width(table), 2 * len(tree.leaves).bit_length()))
    descend, parts = descend_tree.using(compiled.cost.of_row), (ceil_div(table.n, size), workers_for(table.n * cycles))
    descend(*parts, table, compiled.centers(tree.centers), frozen(tree.children), size, nodes)
    ranks[tree.leaves] = np.arange(len(tree.leaves))
    return ranks.take(nodes)


class RoutedEngine(Engine):
    """Rows keep the leaves that they reach, whatever the centers."""

    replaceable = False

    def __init__(self, layout: Layout, compiled: CompiledMetric, k: int, tree: Tree, leaves: Indices | None) -> None:
        super().__init__(layout, compiled, k)
        self.labels[:] = label_by_tree(self.table, compiled, tree) if leaves is None else leaves

    def assign(self, centers: Centers) -> None:
        return
