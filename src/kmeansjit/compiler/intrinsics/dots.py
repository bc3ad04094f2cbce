"""Dot products of narrow integers, four bytes or two shorts to an int32 lane, on whichever instruction the CPU has."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir

from kmeansjit.compiler.intrinsics.arithmetic import layerwise
from kmeansjit.compiler.intrinsics.op import Op
from kmeansjit.compiler.intrinsics.vector import INT32, call, shuffle
from kmeansjit.compiler.target import BYTE_DOT, FEATURES, SHORT_DOT

RIGHT_BYTE_LIMIT = 63 if BYTE_DOT == "avx2" else 127
"""AVX2 adds two products in 16 bits, and saturates, so one side gives up a bit."""
LEFT_BYTE_OFFSET = 128 if BYTE_DOT in {"vnni", "avx2"} else 0
"""x86 multiplies unsigned by signed bytes, so the left ones are stored with this added."""


def _vnni(builder: Any, total: Any, left: Any, right: Any) -> Any:
    return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * total.type.count}", total.type, total, left, right)


def _avx2(builder: Any, total: Any, left: Any, right: Any) -> Any:
    pairs = ir.VectorType(ir.IntType(16), 16)
    products = call(builder, "llvm.x86.avx2.pmadd.ub.sw", pairs, left, right)
    return builder.bitcast(builder.add(builder.bitcast(total, pairs), products), total.type)


def _sdot(builder: Any, total: Any, left: Any, right: Any) -> Any:
    return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, total, left, right)


def _portable(builder: Any, total: Any, left: Any, right: Any) -> Any:
    wide, per_lane = ir.VectorType(INT32, left.type.count), left.type.count // total.type.count
    products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
    for position in range(per_lane):
        total = builder.add(total, shuffle(builder, products, products, range(position, wide.count, per_lane)))
    return total


def _pmaddwd(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """LLVM fuses the addition where VNNI makes that faster."""
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[total.type.count]
    return builder.add(total, call(builder, f"llvm.x86.{name}", total.type, left, right))


def _by_register(apply: Callable[..., Any], width: int, bits: int, builder: Any, *operands: Any) -> Any:
    """Split int32 vectors into registers of ``width`` lanes, apply an instruction to each, and join the results."""
    narrow, pieces = ir.VectorType(ir.IntType(bits), 32 // bits * width), []
    for start in range(0, operands[0].type.count, width):
        sums, *sides = (shuffle(builder, one, one, range(start, start + width)) for one in operands)
        pieces.append(apply(builder, sums, *(builder.bitcast(side, narrow) for side in sides)))
    while len(pieces) > 1:
        joined = range(2 * pieces[0].type.count)
        pieces = [shuffle(builder, low, high, joined) for low, high in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]


def emit_byte_dot(instruction: str | None, builder: Any, total: Any, *sides: Any) -> Any:
    apply, width = {
        "vnni": (_vnni, 16 if {"avx512vnni", "avx512bw"} <= FEATURES else 8),
        "avx2": (_avx2, 8),
        "sdot": (_sdot, 4),
        None: (_portable, 4),
    }[instruction]
    return _by_register(apply, width, 8, builder, total, *sides)


add_byte_products = Op(layerwise(partial(emit_byte_dot, BYTE_DOT)), "add_byte_products")
"""``(total, left, right)``: each lane of ``total`` gains the four products of that lane's bytes.

On AVX2, each 16-bit half of a lane gains the two products of its own bytes instead, and wraps around.
"""

add_short_products = Op(
    layerwise(partial(_by_register, _pmaddwd if SHORT_DOT else _portable, SHORT_DOT or 4, 16)), "add_short_products"
)
"""The same for each lane's two signed 16-bit integers."""
