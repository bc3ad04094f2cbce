"""The examples run, and write what they say they write."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name, folder):
    done = subprocess.run([sys.executable, EXAMPLES / name], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_palette_has_sixteen_colors(tmp_path):
    run("palette.py", tmp_path)
    with Image.open(tmp_path / "palette.png") as picture:
        assert len(np.unique(np.asarray(picture).reshape(-1, 3), axis=0)) == 16


def test_each_tile_has_its_own_four_colors(tmp_path):
    assert "1,040 palettes" in run("tiles.py", tmp_path)
    with Image.open(tmp_path / "tiles.png") as picture:
        pixels = np.asarray(picture)
    assert len(np.unique(pixels[208:224, 160:176].reshape(-1, 3), axis=0)) == 4
    assert len(np.unique(pixels.reshape(-1, 3), axis=0)) > 2000


def test_four_segments_are_found(tmp_path):
    assert run("segments.py", tmp_path).startswith("4 segments")
    assert {path.name for path in tmp_path.iterdir()} == {"segments.png", "segments.npz"}


def test_each_topic_has_its_words(tmp_path):
    assert "200 documents: bake dough flour oven yeast" in run("topics.py", tmp_path)


def test_the_date_line_splits_no_hub(tmp_path):
    assert "180: 300 places" in run("places.py", tmp_path)


def test_the_index_finds_most_true_neighbors(tmp_path):
    assert float(run("index.py", tmp_path).rpartition(" ")[2]) > 0.5
