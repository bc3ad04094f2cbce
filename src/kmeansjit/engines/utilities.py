"""How much each center is needed."""

import numpy as np

from kmeansjit.contracts import Floats
from kmeansjit.engines.engine import Engine
from kmeansjit.engines.moments import tally
from kmeansjit.engines.tiled import DirectEngine
from kmeansjit.kernels.moments import COST


def utilities_of(engine: Engine, centers: Floats) -> Floats:
    direct = DirectEngine(engine.layout, engine.measure, len(centers))
    costs = direct.keep_costs()
    direct.assign(engine.measure.centers(centers))
    return np.asarray(tally(engine.table, direct.labels, costs[1] - costs[0], len(centers))[COST])
