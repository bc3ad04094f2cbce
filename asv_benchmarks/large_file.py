"""The time and memory of a fit on a file, beside one in memory. It writes 8 GB there first.

python asv_benchmarks/large_file.py FILE.npy
"""

import sys
import threading
import time
import warnings
from functools import partial

import numpy as np
import psutil
from peers import timed
from sweep import generate

import kmeansjit


def main(path, n=2**26, d=32):
    piece, process, peak = generate("groups", 2**22, d, np.float32), psutil.Process(), [0]
    out = np.lib.format.open_memmap(path, "w+", np.float32, (n, d))
    out.reshape(-1, *piece.shape)[:] = piece
    out.flush()
    del out

    def watch():
        while True:
            memory = process.memory_info()
            peak[0] = max(peak[0], memory.rss - memory.shared)
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    for k in 16, 100:
        fit = partial(kmeansjit.kmeans, n_clusters=k, init=piece[:k], max_iter=10, tol=0)
        fit(piece, memory_limit=2**28), fit(piece)
        in_memory = timed(partial(fit, piece))[1] / len(piece)
        time.sleep(0.1)
        peak[0] = 0
        seconds = timed(partial(fit, path, memory_limit=10**9))[1]
        print(f"k={k}: {seconds:.1f} s, {seconds / n / in_memory:.2f}x the time per row in memory", end=", ")
        print(f"{(peak[0] - piece.nbytes) / 1e9:.2f} GB anonymous")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1])
