"""Hubs for places around the Pacific, one of which straddles the date line."""

import numpy as np

from kmeansjit import kmeans

rng = np.random.default_rng(0)
places = np.repeat([[-17, 180], [35, 140], [21, -158]], [300, 200, 100], axis=0) + rng.normal(0, 1, (600, 2))
places[:, 1] = (places[:, 1] + 180) % 360 - 180

result = kmeans(places, 3, metric="haversine", random_state=0)
km = result.transform(places).min(axis=1)
for j, (latitude, longitude) in enumerate(result.centers):
    print(
        f"hub at {latitude:.0f}, {longitude:.0f}: {result.sizes[j]} places, {km[result.labels == j].mean():.0f} km away"
    )
