"""The asv suite. ``KMEANSJIT_BENCHMARK_SCALE`` multiplies the number of rows."""

import os

if "ASV_COMMIT" in os.environ and "NUMBA_CACHE_DIR" not in os.environ:
    os.environ["NUMBA_CACHE_DIR"] = os.path.join(os.environ["ASV_ENV_DIR"], "kernels", os.environ["ASV_COMMIT"])
