"""What the CPU and the installed compiler can do, and the block sizes that follow."""

import os
import platform

from llvmlite import binding
from numba import config, version_info
from numba.core.codegen import get_host_cpu_features

_UNTESTED = os.environ.get("KMEANSJIT_UNTESTED_NUMBA") == "1"
TESTED_NUMBA = version_info.short in {(0, 68)} and not _UNTESTED
TESTED_LLVM = binding.llvm_version_info[0] in {22} and not _UNTESTED
"""The signatures of CPU-specific and experimental intrinsics can change, so another LLVM gets portable forms."""


def _features() -> frozenset[str]:
    listed = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return frozenset(feature[1:] for feature in listed.split(",") if feature.startswith("+"))


_BYTE_PRODUCTS = """define i32 @products(<16 x i8> %a, <16 x i8> %b) {
    %x = sext <16 x i8> %a to <16 x i32>
    %y = sext <16 x i8> %b to <16 x i32>
    %products = mul <16 x i32> %x, %y
    %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
    ret i32 %sum
}"""


def has_sdot(triple: str, cpu: str, features: frozenset[str]) -> bool:
    """Whether LLVM uses Arm's dot product on this CPU.

    Its list of the host's features (``getHostCPUFeatures``) never has that on Linux, and is empty on macOS. The CPU's
    name implies it, so this compiles a sum of products and looks.
    """
    if not triple.startswith(("aarch64", "arm64")):
        return False
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, ",".join(f"+{one}" for one in features))
    return "sdot" in machine.emit_assembly(binding.parse_assembly(_BYTE_PRODUCTS))


def _byte_dot() -> str | None:
    if "avx512vnni" in FEATURES or "avxvnni" in FEATURES:
        return "vnni"
    if "avx2" in FEATURES:
        return "avx2"
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return "sdot" if has_sdot(binding.get_process_triple(), CPU_NAME, FEATURES) else None


CPU_NAME = config.CPU_NAME or binding.get_host_cpu_name()
FEATURES = _features()
_X86 = platform.machine().lower() in {"x86_64", "amd64"}
REGISTER_BYTES = 64 if "avx512bw" in FEATURES else 32 if "avx" in FEATURES else 16
REGISTERS = 32 if REGISTER_BYTES == 64 or platform.machine().lower() in {"arm64", "aarch64"} else 16
BYTE_DOT = _byte_dot() if TESTED_LLVM else None
"""The instruction that multiplies and adds groups of four bytes, if there is one."""
SHORT_DOT = (16 if "avx512bw" in FEATURES else 8 if "avx2" in FEATURES else 4) if _X86 and TESTED_LLVM else 0
"""The lanes of the instruction that multiplies and adds pairs of 16-bit integers; 0 if there is none."""

LANES = REGISTER_BYTES // 2
"""Rows in a tile, or centers in a panel: two registers of float32."""

STRIP = REGISTERS // 4
"""Scalars broadcast against one tile at a time. Their accumulators fill half of the registers."""
