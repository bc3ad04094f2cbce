"""The saved form of a model: an ``.npz`` of plain arrays, one of which holds JSON."""

import io
import json
import os
import uuid
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kmeansjit.contracts import Metric, Tree
from kmeansjit.registry import is_metric_name, is_registered, named_metric

FORMAT = 3
"""The newest that can be read. Format 2 holds many problems, and 3 one model with categories, medoids or masked gaps.
Any other model is written in format 1."""
_ARRAYS = "centers", "sizes", "weights", "inertias", "scales"
_VALUES = "inertia", "n_iter", "converged", "stopped_by", "feature_names", "cutoff", "nan_policy"
BY_PROBLEM = (*_ARRAYS, "inertia", "n_iter", "converged", "stopped_by", "cutoff")
_SHARED = "feature_names", "nan_policy", "by"
_END_OF_ARCHIVE = b"PK\x05\x06"


def write(model: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    tree = {} if model["tree"] is None else {f"tree_{name}": part for name, part in model["tree"]._asdict().items()}
    header = {"format": 1} | {name: model[name] for name in _VALUES}
    arrays, lists = {name: model[name] for name in _ARRAYS} | tree, model["metric"].categories
    if model["medoids"] is not None or lists is not None or model["nan_policy"] == "mask":
        header |= {"format": 3, "categories": lists}
        arrays |= {} if model["medoids"] is None else {"medoids": model["medoids"]}
    _write(model["metric"], header, arrays, Path(path))


def write_many(models: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    if models["keys"].dtype == object:
        raise ValueError("only keys that are text, numbers or dates can be saved; convert them, or pickle the result")
    arrays = {name: models[name] for name in (*BY_PROBLEM, "keys")}
    arrays |= {} if models["params"] is None else {"fitted_params": models["params"]}
    _write(models["metric"], {"format": 2} | {name: models[name] for name in _SHARED}, arrays, Path(path))


def _write(metric: Metric, header: dict[str, Any], arrays: dict[str, Any], target: Path) -> None:
    """A reader sees the old file or the new one, never a part."""
    if not is_registered(metric):
        why = "a saved model names its metric, and no registered metric is this one"
        raise ValueError(f"{why}; register it as a plugin, under a name of its own, or pickle the model")
    arrays["header"] = np.array(json.dumps(header | {"metric": metric.name}, default=np.generic.item))
    arrays |= {} if metric.params is None else {"params": np.asarray(metric.params, float)}
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _checked_tree(tree: Tree, k: int) -> Tree:
    """Kernels follow these indices without checking them."""
    n, (left, right) = len(tree.children), tree.children.T
    forward = (left == -1) | ((left > np.arange(n)) & (right == left + 1) & (right < n))
    leaves = np.array_equal(np.sort(tree.leaves), np.flatnonzero(left < 0))
    if not (forward.all() and leaves and len(tree.centers) == n and 0 < len(tree.leaves) <= k):
        raise ValueError("its tree is malformed")
    return tree


def _entries(content: bytes) -> dict[str, Any]:
    """Checksums cover the entries, and the count at the archive's end covers their list."""
    archive, end = zipfile.ZipFile(io.BytesIO(content)), content.rindex(_END_OF_ARCHIVE)
    if archive.testzip() or len(archive.namelist()) != int.from_bytes(content[end + 10 : end + 12], "little"):
        raise ValueError("an entry is corrupt or missing")
    return dict(np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False))


def _model(arrays: dict[str, Any], header: dict[str, Any]) -> dict[str, Any]:
    model = {name: arrays[name] for name in _ARRAYS} | {name: header[name] for name in _VALUES}
    (k, _), names = model["centers"].shape, model["feature_names"]
    by_cluster = all(model[name].ndim == 1 for name in ("sizes", "weights", "inertias"))
    if not (k and by_cluster and model["centers"].dtype.kind in "iuf" and np.isfinite(model["centers"]).all()):
        raise ValueError("its clusters are malformed")
    model |= {"medoids": (medoids := arrays.get("medoids"))}
    if medoids is not None and (medoids.shape != (k,) or medoids.dtype.kind != "i"):
        raise ValueError("its medoids are malformed")
    if "tree_children" in arrays:
        model["tree"] = _checked_tree(Tree(*(arrays[f"tree_{part}"] for part in Tree._fields)), k)
    return model | {"feature_names": names and tuple(names), "cutoff": float(model["cutoff"])}


def _models(arrays: dict[str, Any], header: dict[str, Any]) -> dict[str, Any]:
    models = {name: arrays[name] for name in (*BY_PROBLEM, "keys")}
    (b, k, _), centers = models["centers"].shape, models["centers"]
    if not (
        b
        and k
        and all(len(part) == b for part in models.values())
        and centers.dtype.kind == "f"
        and np.isfinite(centers).all()
    ):
        raise ValueError("its clusters are malformed")
    models |= {name: header[name] for name in _SHARED} | {"params": arrays.get("fitted_params")}
    return models | {"feature_names": models["feature_names"] and tuple(models["feature_names"])}


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    content = Path(path).read_bytes()
    try:
        header = json.loads(str((arrays := _entries(content))["header"]))
        if not (newer := header["format"] > FORMAT):
            name, model = str(header["metric"]), (_models if header["format"] == 2 else _model)(arrays, header)
            lists = header.get("categories") and tuple(
                None if one is None else tuple(one) for one in header["categories"]
            )
    except Exception as error:  # zipfile, zlib and NumPy each have errors of their own
        raise ValueError(f"{path} is damaged, or is not a saved kmeansjit model: {error}") from None
    if newer:
        raise ValueError(
            f"{path} has format {header['format']}, and this version reads up to {FORMAT}; upgrade kmeansjit"
        )
    if not is_metric_name(name):
        raise ValueError(f"{path} needs the metric {name!r}; install the plugin that provides it")
    metric: Metric = named_metric(name).with_params(arrays["params"]) if "params" in arrays else named_metric(name)
    return model | {"metric": metric if lists is None else replace(metric, categories=lists)}
