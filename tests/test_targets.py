"""The kernels on other CPUs than this one."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding, ir

from kmeansjit.kernels.intrinsics.dots import emit_byte_dot
from kmeansjit.kernels.intrinsics.target import FEATURES

AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt,+f16c,+sse4.2"


@pytest.mark.parametrize(("cpu", "features"), [("haswell", AVX2), ("generic", "")], ids=["avx2", "generic"])
def test_the_engines_are_exact_on(cpu, features):
    if features and "avx2" not in FEATURES:
        pytest.skip(f"this {platform.machine()} CPU cannot run AVX2")
    target = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "KMEANSJIT_EXAMPLES": "25"}
    tests = str(Path(__file__).with_name("test_engines.py"))
    command = [sys.executable, "-m", "pytest", "-qx", "--numprocesses=0", "-p", "no:cacheprovider", tests]
    done = subprocess.run(command, env=os.environ | target, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_arm_byte_product_compiles_to_sdot():
    module, lanes = ir.Module(), ir.VectorType(ir.IntType(32), 8)
    function = ir.Function(module, ir.FunctionType(lanes, [lanes] * 3), "products")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(emit_byte_dot("sdot", builder, *function.args))
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple("aarch64-linux-gnu").create_target_machine(features="+dotprod")
    assert machine.emit_assembly(binding.parse_assembly(str(module))).count("sdot") == 2
