"""scikit-learn's own tests, from its installed files, and models that go back to it."""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

from kmeansjit import BisectingKMeans, KMeans, MiniBatchKMeans, kmeans, kmeans_plusplus

PRIVATE = {
    "test_kmeans_blas_limited_in_openmp_loop",
    "test_kmeans_init_auto_with_initial_centroids",
    "test_kmeans_tol_scaled_by_mean_feature_variance",
    "test_minibatch_kmeans_init_size",
    "test_n_init_auto",
    "test_sample_weight_init",
    "test_sample_weight_zero",
}
WORDING = {"test_kmeans_warns_less_centers_than_unique_points", "test_relocating_with_duplicates", "test_wrong_params"}
DOCUMENTED = {
    "test_kmeans_plusplus_sparse_int64_indices",
    "test_kmeans_verbose",
    "test_minibatch_declared_convergence",
    "test_warning_elkan_1_cluster",
}
X = blobs(300, 4, 5).astype(np.float32)


def test_their_tests_fail_only_on_private_attributes_wording_and_documented_differences(tmp_path):
    modules = [f"sklearn.cluster.tests.test_{name}" for name in ("k_means", "bisect_k_means")]
    path = os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, "-m", "pytest", "-p", "in_their_place", "--tb=line", "--junit-xml=found.xml", "--pyargs"]
    subprocess.run([*command, *modules], cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True)
    cases = ElementTree.parse(tmp_path / "found.xml").findall(".//testcase")
    failed = [case for case in cases if case.find("failure") is not None or case.find("error") is not None]
    assert {case.get("name").partition("[")[0] for case in failed} <= PRIVATE | WORDING | DOCUMENTED
    assert len(cases) - len(failed) > 250


@pytest.mark.parametrize(("n", "d", "density"), [(50, 9, 0.02), (3000, 60, 0.3), (3000, 300, 0.01)])
def test_seeding_picks_the_same_rows_whether_they_are_dense_or_sparse(n, d, density):
    rows = scipy.sparse.random_array((n, d), density=density, rng=0, format="csr")
    rows.indices, rows.indptr = rows.indices.astype(np.int64), rows.indptr.astype(np.int64)
    found = [kmeans_plusplus(held, 8, random_state=0) for held in (rows, rows.toarray())]
    for sparse, dense in zip(*found, strict=True):
        assert_array_equal(sparse, dense)


@pytest.mark.parametrize("model", [KMeans(5, random_state=0), MiniBatchKMeans(5, random_state=0)], ids=["full", "mini"])
def test_a_model_goes_to_scikit_learn_and_on_to_onnx(model):
    skl2onnx, runtime = pytest.importorskip("skl2onnx"), pytest.importorskip("onnxruntime")
    theirs = model.fit(table := pd.DataFrame(X, columns=list("abcd"))).to_sklearn()
    assert type(theirs) is sklearn.cluster.KMeans
    assert b"kmeansjit" not in pickle.dumps(theirs)
    assert (theirs.n_clusters, len(theirs.get_feature_names_out()), theirs.inertia_) == (5, 5, model.inertia_)
    assert_array_equal(theirs.predict(table), model.labels_)
    graph = skl2onnx.to_onnx(theirs, X[:1]).SerializeToString()
    labels, distances = runtime.InferenceSession(graph, providers=["CPUExecutionProvider"]).run(None, {"X": X})
    assert_array_equal(labels, model.labels_)
    assert_allclose(distances, model.transform(table), atol=0.02)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        *[({"metric": name}, name) for name in ("cosine", "standardized", "manhattan")],
        ({"trim": 0.1}, "trim"),
        ({"nan_policy": "mask"}, "nan_policy='mask'"),
    ],
)
def test_what_scikit_learn_cannot_express_is_refused_by_name(options, name):
    with pytest.raises(ValueError, match=f"cannot express.*{name}"):
        kmeans(X.astype(float), 3, **options).to_sklearn()


def test_a_bisecting_tree_is_refused():
    with pytest.raises(ValueError, match="bisecting tree"):
        BisectingKMeans(3).fit(X).to_sklearn()
