"""What each step of each engine costs, in CPU cycles, on each instruction set.

Prices pick engines and thread counts, and never change a label. ``asv_benchmarks/prices.py`` measures a column, and
``asv_benchmarks/sweep.py engines`` checks the choices. A tile is ``LANES`` rows, and a panel as many centers.
"""

from types import SimpleNamespace

from kmeansjit.compiler.target import BYTE_DOT, REGISTER_BYTES, SHORT_DOT

INSTRUCTION_SET = {64: "avx512", 32: "avx2", 16: "128-bit"}[REGISTER_BYTES]
COLUMNS = "avx512", "avx2", "128-bit"
TABLE: dict[str, tuple[float, float, float]] = {
    "call": (150_000, 150_000, 150_000),  # the Python around one assignment that keeps bounds
    "read_byte": (0.125, 0.125, 0.125),
    "label_row": (2, 2, 2),  # the least that a row in a tile costs
    "deduplicate_row": (40, 40, 40),  # beyond what it saves in the first sums
    "sort_row": (120, 120, 120),  # putting near rows together
    "sort_value": (2, 2, 2),
    "quantize_row": (60, 60, 60),
    "quantize_value": (2.5, 2.5, 2.5),
    "exact_pair": (120, 120, 120),  # fetching a row for one reference cost
    "rowwise_short_value": (3, 3, 3),  # rows of up to 4 features, and sparse ones
    "rowwise_pair": (16, 16, 16),
    "rowwise_value": (0.25, 0.25, 0.25),
    "direct_tile_value": (0.8, 0.4, 0.4),  # for each unit of the metric's feature_work
    "dense_near_value": (0.2, 0.2, 0.2),  # reading a tile that was prefetched whole
    "dense_far_value": (0.3, 0.3, 0.3),
    "dense_tile_value": (2, 1, 1),
    "dense_exact_value": (4, 4, 4),
    "dense_pack_value": (1.6, 1.6, 1.6),
    "sparse_row": (30, 30, 30),
    "sparse_panel": (15, 15, 15),
    "sparse_panel_value": (8, 4, 4),
    "boxed_pack_value": (6, 6, 6),
    "boxed_center_value": (0.016, 0.016, 0.016),  # ruling out each center, for a tile's share of the large boxes
    "boxed_candidate_value": (16 / 3, 16 / 3, 16 / 3),
    "boxed_tile_value": (6, 3, 3),
    "bounded_tile": (400, 400, 400),
    "bounded_margin": (0.5, 0.5, 0.5),
    "bounded_center": (24, 12, 12),
    "bounded_tile_value": (2, 1, 1),
    "grouped_row": (12, 12, 12),
    "grouped_open_row": (130, 130, 130),  # a row whose bounds do not settle it
    "pruned_box_value": (0.25, 0.5, 1),  # one axis of one panel's box
    "panel": (30, 30, 30),
    "panel_value": (2, 1, 1),
}
PRICES = SimpleNamespace({name: row[COLUMNS.index(INSTRUCTION_SET)] for name, row in TABLE.items()})

BYTE_SPEED = {"vnni": 4, "sdot": 4, "avx2": 2.6, None: 0.25}[BYTE_DOT]
SHORT_SPEED = 2 if SHORT_DOT else 0.5
TERM_SPEED = 2.5
"""Features scored in the time of one float32 product: in int8, in int16, and by a term of ``feature_work`` 1."""
