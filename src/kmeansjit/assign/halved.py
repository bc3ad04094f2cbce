"""The ``halved`` engine: ``dense`` on tiles of float16, for few centers, where the time goes to reading the rows."""

from kmeansjit.assign.dense import WIDE_FEATURES, DenseEngine, ambiguous_cycles
from kmeansjit.assign.engine import Job, Price
from kmeansjit.assign.layout import Layout
from kmeansjit.compiler.intrinsics.memory import CONVERTS_HALVES, HALF

_MOST_CLUSTERS, _LEAST_VALUES = 24, 3_000_000
"""With more centers, arithmetic takes longer than reading. Fewer values stay in cache anyway."""
_SAVED_SHARE, _USUAL_AMBIGUITY = 0.35, 0.01


class HalvedEngine(DenseEngine):
    tile_dtype = HALF

    @staticmethod
    def keeps_tiles(rows: Layout) -> bool:
        return rows.kept

    @classmethod
    def price(cls, job: Job) -> Price | None:
        suits = job.k <= _MOST_CLUSTERS and job.d >= WIDE_FEATURES and job.n * job.d >= _LEAST_VALUES
        if not (CONVERTS_HALVES and suits and job.rows.kept and job.horizon > 2):
            return None
        set_up, each = cls.unambiguous_price(job)
        return Price(
            set_up, each * (1 - _SAVED_SHARE) + ambiguous_cycles(job.d, job.k, job.counted.get(cls, _USUAL_AMBIGUITY))
        )
