"""The saved form of a model: an ``.npz`` of plain arrays, one of which holds JSON."""

import json
import os
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kmeansjit.contracts import Metric, Tree
from kmeansjit.registry import catalog, named_metric

FORMAT = 1
_ARRAYS = "centers", "sizes", "weights", "inertias", "scales"
_VALUES = "inertia", "n_iter", "converged", "stopped_by", "feature_names", "cutoff", "nan_policy"


def write(model: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """A reader sees the old file or the new one, never a part."""
    metric, target = model["metric"], Path(path)
    if metric.name not in catalog("metric"):
        raise ValueError("a saved model names its metric, so register this one as a plugin; or pickle the model")
    header = {"format": FORMAT, "metric": metric.name} | {name: model[name] for name in _VALUES}
    arrays: dict[str, Any] = {name: model[name] for name in _ARRAYS} | {"header": np.array(json.dumps(header))}
    arrays |= {} if metric.params is None else {"params": np.asarray(metric.params, float)}
    arrays |= {} if model["tree"] is None else {f"tree_{name}": part for name, part in model["tree"]._asdict().items()}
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


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            header = json.loads(str(arrays["header"]))
            if not (newer := header["format"] > FORMAT):
                model = {name: arrays[name] for name in _ARRAYS} | {name: header[name] for name in _VALUES}
                name, (k, _) = header["metric"], model["centers"].shape
                if "tree_children" in arrays:
                    model["tree"] = _checked_tree(Tree(*(arrays[f"tree_{part}"] for part in Tree._fields)), k)
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged, or is not a saved kmeansjit model: {error}") from None
    if newer:
        raise ValueError(
            f"{path} has format {header['format']}, and this version reads up to {FORMAT}; upgrade kmeansjit"
        )
    if name not in catalog("metric"):
        raise ValueError(f"{path} needs the metric {name!r}; install the plugin that provides it")
    metric: Metric = named_metric(name).with_params(arrays["params"]) if "params" in arrays else named_metric(name)
    return model | {"metric": metric, "feature_names": model["feature_names"] and tuple(model["feature_names"])}
