"""A fit on two Dask workers, beside dask-ml and a fit in memory. It needs kmeansjit-dask.

python asv_benchmarks/cluster.py
"""

import pickle
import warnings
from functools import partial

import numpy as np
from peers import lloyd, timed
from sweep import generate


def main():
    import dask.array as da
    import dask_ml.cluster
    from distributed import Client, wait

    X = generate("groups", 5_000_000, 32, np.float32)
    start = X[:100].copy()
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, memory_limit=0) as client:
        blocks = [da.from_delayed(client.scatter(block), block.shape, block.dtype) for block in np.split(X, 8)]
        wait(data := da.concatenate(blocks).persist())
        entrants = {
            "in memory": partial(lloyd, "kmeansjit", X, start),
            "kmeansjit-dask": partial(lloyd, "kmeansjit", data, start),
            "tiny blocks": partial(lloyd, "kmeansjit", da.from_array(X[:8000], chunks=(1000, 32)).persist(), start),
        }
        for name, run in entrants.items():
            run()
            model, seconds = timed(run)
            print(f"{name}: {seconds:.2f} s, {model.n_iter_} iterations")
        model, seconds = timed(partial(dask_ml.cluster.KMeans(100, init=start, max_iter=20, tol=0).fit, data))
        print(f"dask-ml: {seconds:.2f} s, {model.n_iter_} iterations")
    print(f"centers, pickled: {len(pickle.dumps(start.astype(float)))} bytes")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
