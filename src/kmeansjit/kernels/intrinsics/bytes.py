"""Dot products of bytes, four to an int32 lane, on whichever instruction the CPU has."""

from functools import partial
from typing import Any

from llvmlite import ir

from kmeansjit.kernels.intrinsics.arithmetic import layerwise
from kmeansjit.kernels.intrinsics.op import Op
from kmeansjit.kernels.intrinsics.target import BYTE_DOT, FEATURES
from kmeansjit.kernels.intrinsics.vector import INT32, call, shuffle

ROW_CODE_LIMIT = 127
CENTER_CODE_LIMIT = 63 if BYTE_DOT == "avx2" else 127
"""AVX2 adds pairs of products in saturating 16-bit arithmetic, so one side gives up a bit."""
CENTER_CODE_OFFSET = CENTER_CODE_LIMIT + 1 if BYTE_DOT in {"vnni", "avx2"} else 0
"""x86 multiplies unsigned by signed bytes, so centers are stored with this added."""


def _vnni(builder: Any, total: Any, centers: Any, rows: Any) -> Any:
    return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * total.type.count}", total.type, total, centers, rows)


def _avx2(builder: Any, total: Any, centers: Any, rows: Any) -> Any:
    pairs = ir.VectorType(ir.IntType(16), 16)
    products = call(builder, "llvm.x86.avx2.pmadd.ub.sw", pairs, centers, rows)
    return builder.add(total, call(builder, "llvm.x86.avx2.pmadd.wd", total.type, products, pairs(1)))


def _sdot(builder: Any, total: Any, centers: Any, rows: Any) -> Any:
    return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, total, centers, rows)


def _portable(builder: Any, total: Any, centers: Any, rows: Any) -> Any:
    wide = ir.VectorType(INT32, centers.type.count)
    products = builder.mul(builder.sext(centers, wide), builder.sext(rows, wide))
    for position in range(4):
        total = builder.add(total, shuffle(builder, products, products, range(position, wide.count, 4)))
    return total


def emit_byte_dot(instruction: str | None, builder: Any, total: Any, centers: Any, rows: Any) -> Any:
    """Split int32 vectors into registers, apply the instruction to each, and join the results."""
    apply, width = {
        "vnni": (_vnni, 16 if {"avx512vnni", "avx512bw"} <= FEATURES else 8),
        "avx2": (_avx2, 8),
        "sdot": (_sdot, 4),
        None: (_portable, 4),
    }[instruction]
    octets = ir.VectorType(ir.IntType(8), 4 * width)
    pieces = []
    for start in range(0, total.type.count, width):
        sums, left, right = (shuffle(builder, one, one, range(start, start + width)) for one in (total, centers, rows))
        pieces.append(apply(builder, sums, builder.bitcast(left, octets), builder.bitcast(right, octets)))
    while len(pieces) > 1:
        joined = range(2 * pieces[0].type.count)
        pieces = [shuffle(builder, low, high, joined) for low, high in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]


add_byte_products = Op(layerwise(partial(emit_byte_dot, BYTE_DOT)), "add_byte_products")
"""``(total, centers, rows)``: each lane of ``total`` gains the four products of that lane's bytes."""
