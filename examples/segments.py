"""Customer segments from a raw table with text and gaps. Writes segments.png and segments.npz."""

import numpy as np
import pandas as pd

import kmeansjit


def export(seed, n=2000):
    """Stands in for a month's table from a database."""
    rng = np.random.default_rng(seed)
    typical = {"age": [24, 33, 52, 66], "income": [28e3, 85e3, 110e3, 39e3], "visits": [14, 22, 4, 7]}
    typical |= {"channel": ["app", "web", "phone", "store"], "member": [False, True, True, False]}
    table = pd.DataFrame(typical).sample(n, replace=True, random_state=seed, ignore_index=True)
    table[["age", "income", "visits"]] += rng.normal(size=(n, 3)) * [3, 7e3, 1.5]
    table.loc[rng.random(n) < 0.2, "channel"] = "web"
    return table.mask(rng.random(table.shape) < 0.05)


customers = export(0)
options = {"metric": "mixed", "nan_policy": "mask", "random_state": 0}
choice = kmeansjit.choose_k(customers, **options)
segments = choice.model.describe()
print(f"{choice.k} segments", segments.round(2).to_string(), sep="\n")
print(customers.assign(segment=segments["set apart by"].reindex(choice.model.labels).to_numpy()).head().round())
kmeansjit.plot.profiles(choice.model).figure.savefig("segments.png")
choice.model.save("segments.npz")

next_month = kmeansjit.kmeans(export(1), choice.k, init=kmeansjit.load("segments.npz"), **options)
print("next month, with the same numbers:", next_month.sizes)
