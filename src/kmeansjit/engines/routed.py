"""Labels by descending a tree of centers."""

import numpy as np

from kmeansjit.contracts import Indices, Tree
from kmeansjit.engines import pricing
from kmeansjit.engines.buffers import cut, frozen
from kmeansjit.engines.engine import Engine
from kmeansjit.engines.layout import Layout
from kmeansjit.engines.measure import Measure
from kmeansjit.engines.tables import row_width
from kmeansjit.kernels.reference import descend_tree
from kmeansjit.kernels.table import Centers, Table


def label_by_tree(table: Table, measure: Measure, tree: Tree) -> Indices:
    """Rows with no finite cost get -1."""
    nodes, ranks = np.empty(table.n, np.int32), np.full(len(tree.children) + 1, -1, np.int32)
    n_parts, n_workers, size = cut(table.n, pricing.rowwise(row_width(table), 2 * len(tree.leaves).bit_length()))
    descend = descend_tree.using(measure.row_cost)
    descend(n_parts, n_workers, table, measure.centers(tree.centers), frozen(tree.children), size, nodes)
    ranks[tree.leaves] = np.arange(len(tree.leaves))
    return ranks.take(nodes)


class RoutedEngine(Engine):
    """Rows keep the leaves that they reach, whatever the centers."""

    has_rivals = False

    def __init__(self, layout: Layout, measure: Measure, k: int, tree: Tree) -> None:
        super().__init__(layout, measure, k)
        self.labels[:] = label_by_tree(self.table, measure, tree)

    def assign(self, centers: Centers) -> None:
        return
