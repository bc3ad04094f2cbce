"""Redraw one of scikit-learn's sample photos in 16 colors, as palette.png."""

from PIL import Image
from sklearn.datasets import load_sample_image

from kmeansjit import kmeans

photo = load_sample_image("china.jpg")
result = kmeans(photo.reshape(-1, 3), 16, random_state=0)
palette = result.centers.round().astype("uint8")
Image.fromarray(palette[result.labels].reshape(photo.shape)).save("palette.png")
print(f"Wrote palette.png: {len(result.labels):,} pixels in {len(palette)} colors")
