"""Give each 16 x 16 tile of a photo its own four colors, as texture compression does, and write tiles.png."""

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

from kmeansjit import kmeans_many

SIDE = 16
photo = load_sample_image("china.jpg")
down, across = photo.shape[0] // SIDE, photo.shape[1] // SIDE
tiles = photo[: down * SIDE, : across * SIDE].reshape(down, SIDE, across, SIDE, 3).swapaxes(1, 2)

many = kmeans_many(tiles.reshape(-1, SIDE * SIDE, 3), 4, random_state=0)
pixels = np.take_along_axis(many.centers.round().astype("uint8"), many.labels[..., None], axis=1)
Image.fromarray(pixels.reshape(tiles.shape).swapaxes(1, 2).reshape(down * SIDE, across * SIDE, 3)).save("tiles.png")
print(f"Wrote tiles.png: {len(many):,} palettes, off by {np.sqrt(many.inertia.sum() / tiles.size):.1f} levels of 255")
