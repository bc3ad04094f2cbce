"""The kernels on other CPUs than this one, and with every access checked."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding, ir

from kmeansjit.compiler.intrinsics.dots import emit_byte_dot
from kmeansjit.compiler.target import FEATURES, has_sdot

AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt,+f16c,+sse4.2"


def run_again(*files, options=(), **variables):
    paths = [str(next(Path(__file__).parents[1].rglob(f"test_{name}.py"))) for name in files]
    command = [sys.executable, "-m", "pytest", "-qxs", "--numprocesses=0", "-p", "no:cacheprovider", *options, *paths]
    done = subprocess.run(
        command, env=os.environ | {"KMEANSJIT_EXAMPLES": "25"} | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("cpu", "features"), [("haswell", AVX2), ("generic", "")], ids=["avx2", "generic"])
def test_the_engines_are_exact_on(cpu, features):
    if features and "avx2" not in FEATURES:
        pytest.skip(f"this {platform.machine()} CPU cannot run AVX2")
    run_again("engines", NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features)


def test_the_oracle_table_holds_without_the_adapter():
    """Each engine and holder, and a plugin's term. The other metrics compile the same code with another formula."""
    cells = "test_a_fit_is_the_oracles and float32 and (euclidean or manhattan)"
    run_again("oracle", options=["-k", cells], KMEANSJIT_UNTESTED_NUMBA="1")


@pytest.mark.parametrize(
    "files", ["engines efforts inputs variants loop many stream", "constraints analysis metrics streamed"]
)
def test_no_kernel_reads_or_writes_out_of_range(files):
    run_again(*files.split(), NUMBA_BOUNDSCHECK="1")


def test_the_range_check_sees_a_vector_that_overruns():
    code = """
import numpy as np
from kmeansjit.analysis.silhouette import sum_by_group
sum_by_group(1, 1, np.zeros((1, 8)), np.zeros((1, 1), np.int32), np.ones(1), np.zeros((1, 15)))
"""
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, capture_output=True
    )
    assert done.returncode != 0
    assert b"0 + 16 of 15" in done.stdout


def test_the_arm_byte_product_compiles_to_sdot():
    module, lanes = ir.Module(), ir.VectorType(ir.IntType(32), 8)
    function = ir.Function(module, ir.FunctionType(lanes, [lanes] * 3), "products")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(emit_byte_dot("sdot", builder, *function.args))
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple("aarch64-linux-gnu").create_target_machine(features="+dotprod")
    assert machine.emit_assembly(binding.parse_assembly(str(module))).count("sdot") == 2


@pytest.mark.parametrize(
    ("triple", "cpu", "expected"),
    [
        ("arm64-apple-darwin", "apple-m1", True),
        *[("aarch64-linux-gnu", graviton, True) for graviton in ("neoverse-n1", "neoverse-v1", "neoverse-v2")],
        ("aarch64-linux-gnu", "cortex-a72", False),
        ("aarch64-linux-gnu", "generic", False),
    ],
)
def test_arms_dot_product_is_found_with_no_list_of_features(triple, cpu, expected):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    assert has_sdot(triple, cpu, frozenset()) == expected
