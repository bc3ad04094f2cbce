"""Customer segments from a table with gaps and outliers. Writes segments.png and segments.npz."""

import numpy as np
import pandas as pd

import kmeansjit

rng = np.random.default_rng(0)
typical = pd.DataFrame({"age": [24, 33, 52, 66], "income": [28e3, 85e3, 110e3, 39e3], "visits": [14, 22, 4, 7]})
customers = typical.sample(2000, replace=True, random_state=0) + rng.normal(size=(2000, 3)) * [3, 7e3, 1.5]
customers.iloc[::97, 1] = np.nan

options = {"metric": "standardized", "nan_policy": "omit", "random_state": 0}
k = kmeansjit.choose_k(customers, range(2, 11), **options).k
result = kmeansjit.kmeans(customers, k, trim=0.01, **options)
print(f"{k} segments", result.describe().round(2).to_string(), sep="\n")
kmeansjit.plot.clusters(result, customers).figure.savefig("segments.png")
result.save("segments.npz")
