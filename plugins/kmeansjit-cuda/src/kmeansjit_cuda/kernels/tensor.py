"""Products of float16 codes on tensor cores: by ``wgmma`` from a ring in shared memory on Hopper, else by ``mma``.

Codes are (tiles, groups, rows of a tile, 8): feature ``f`` is in group ``f // 8``. Eight rows of a group are the
128 bytes that both instructions take as a unit. A step covers two groups, and a chunk is ``depth`` steps.

A warp multiplies 16 rows by a panel of 256 centers. In lane ``4 * g + q``, ``scores[4 * m + 2 * r + e]`` belongs to the
warp's row ``g + 8 * r`` and the panel's center ``8 * m + 2 * q + e``. Scores are float32, held as their bits.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import cuda

from kmeansjit_cuda.kernels.intrinsics import F32, I32, I64, data_of, lowered, ptx, unrolled
from kmeansjit_cuda.runtime.card import SIMULATED
from kmeansjit_cuda.runtime.jit import device

if not SIMULATED:
    from numba.cuda import types

SCREEN_THREADS = 32 if SIMULATED else 384
"""Three warp groups, so that two multiply while one ranks. More do not fit in the registers."""
TILE_ROWS, PANEL, SCORES = SCREEN_THREADS // 2, 256, 128
_RING_BYTES, _HEADER_BYTES = 226 << 10, 256
"""The header has a barrier and a counter for each slot."""


class Multiplier(NamedTuple):
    """``start(codes, panels)`` comes first. ``multiply(codes, panels, tile, p, turn, scores)`` returns the next
    ``turn``, which starts at 0. Each block must take every panel of tile ``blockIdx``, then ``gridDim`` tiles on."""

    start: Any
    multiply: Any


def _updating(builder: Any, place: Any, count: int, text: str, args: list[Any]) -> None:
    """Runs PTX in which the first ``count`` operands are the scores at ``place``."""
    places = [builder.gep(place, [I32(at)]) for at in range(count)]
    before = [builder.bitcast(builder.load(own), F32) for own in places]
    for own, after in zip(places, ptx(builder, text, [F32] * count, before + args, tied=count), strict=True):
        builder.store(builder.bitcast(after, I32), own)


def _mma(_: Any, scores: Any, m: Any, rows: Any, centers: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = builder.gep(data_of(context, builder, scores, args[0]), [builder.mul(args[1], I64(4))])
        words = [builder.extract_value(args[at], e) for at, count in [(2, 4), (3, 2)] for e in range(count)]
        text = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        text += " {$0,$1,$2,$3}, {$8,$9,$10,$11}, {$12,$13}, {$0,$1,$2,$3};"
        _updating(builder, place, 4, text, words)
        return context.get_dummy_value()

    return types.none(scores, types.int64, rows, centers), build


def _word(_: Any, codes: Any, at: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = builder.bitcast(data_of(context, builder, codes, args[0]), I32.as_pointer())
        return builder.load(builder.gep(words, [args[1]]))

    return types.int32(codes, types.int64), build


_multiply_fragments, _load_word = lowered(_mma)(None), lowered(_word)(None)


@device
def _clear(at: int, scores: Any) -> None:
    scores[at] = 0


@device
def _eight_centers(m: int, scores: Any, rows: Any, panels: Any, at: int) -> None:
    _multiply_fragments(scores, m, rows, (_load_word(panels, at + 32 * m), _load_word(panels, at + 32 * m + 4 * PANEL)))


@device
def _begin_nothing(codes: Any, panels: Any) -> None:
    return


@device
def _multiply_from_cache(codes: Any, panels: Any, tile: int, p: int, turn: int, scores: Any) -> int:
    """A lane's fragment of a unit is the unit's word of that number, so warps load theirs straight from memory."""
    groups, warp, lane = codes.shape[1], cuda.threadIdx.x >> 5, cuda.threadIdx.x & 31
    unrolled(SCORES, _clear, (scores,))
    for group in range(0, groups, 2):
        left = (tile * groups + group) * 4 * TILE_ROWS + 64 * warp + lane
        right = left + 4 * TILE_ROWS
        rows = (
            _load_word(codes, left),
            _load_word(codes, left + 32),
            _load_word(codes, right),
            _load_word(codes, right + 32),
        )
        unrolled(32, _eight_centers, (scores, rows, panels, (p * groups + group) * 4 * PANEL + lane))
    return turn


@device
def _multiply_in_numpy(codes: Any, panels: Any, tile: int, p: int, turn: int, scores: Any) -> int:
    g, q = divmod(cuda.threadIdx.x, 4)
    rows, centers = codes[tile, :, g::8].view(np.float16), panels[p].view(np.float16).reshape(-1, 32, 4, 2, 8)[:, :, q]
    scores[:] = np.einsum("grf,gmef->mre", rows, centers, dtype=np.float32).reshape(-1).view(np.int32)
    return turn


def _statement(text: str, *operands: Any, result: bool = False) -> Any:
    """PTX that takes a tuple of integers, as ``I32`` or ``I64``."""

    def typer(_: Any, values: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            given = [
                context.cast(builder, builder.extract_value(args[0], at), kind, types.int64)
                for at, kind in enumerate(values)
            ]
            cut = [builder.trunc(value, kind) for value, kind in zip(given, operands, strict=True)]
            found = ptx(builder, text, [I32] * result, cut)
            return found[0] if result else context.get_dummy_value()

        return (types.uint32 if result else types.none)(values), build

    return lowered(typer)(None)


def _pointer(_: Any, array: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(data_of(context, builder, array, args[0]), I64)

    return types.int64(array), build


def _in_shared(_: Any, array: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = builder.addrspacecast(data_of(context, builder, array, args[0]), ir.IntType(8).as_pointer(3))
        return builder.ptrtoint(place, I32)

    return types.uint32(array), build


_address, _shared_address = lowered(_pointer)(None), lowered(_in_shared)(None)
_open_slot = _statement(
    "mbarrier.init.shared::cta.b64 [$0], 1; st.shared.u32 [$0 + 8], 0; fence.proxy.async.shared::cta;", I32
)
_expect = _statement("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", I32, I32)
_copy = _statement(
    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1], $2, [$3];", I32, I64, I32, I32
)
_await = _statement(
    "{ .reg .pred ready; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 ready, [$0], $1; @!ready bra AGAIN; }",
    I32,
    I32,
)
_leave = _statement("atom.shared.inc.u32 $0, [$1 + 8], $2;", I32, I32, result=True)


def _chunk_product(depth: int) -> Any:
    """``(scores, rows, centers, keep)``: adds one chunk, from two shared addresses, to the scores or else to 0."""
    registers = ",".join(f"${at}" for at in range(SCORES))
    lines = ["{ .reg .pred keep; .reg .b64 a, b; .reg .b32 low;", f"setp.ne.u32 keep, ${2 * SCORES + 2}, 0;"]
    lines += ["bar.warp.sync 0xffffffff;", "wgmma.fence.sync.aligned;"]
    for step in range(depth):
        for name, operand, n_rows in ("a", 2 * SCORES, TILE_ROWS), ("b", 2 * SCORES + 1, PANEL):
            # In units of 16 bytes: the address, the distance to the next group, and that to the next eight rows.
            lines += [f"add.u32 low, ${operand}, {2 * step * n_rows + (n_rows << 16)};", f"mov.b64 {name}, {{low, 8}};"]
        keep = "1" if step else "keep"
        lines += [f"wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {{{registers}}}, a, b, {keep}, 1, 1, 0, 0;"]
    lines += ["wgmma.commit_group.sync.aligned;", "wgmma.wait_group.sync.aligned 0; }"]

    def typer(_: Any, scores: Any, rows: Any, centers: Any, keep: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            units = [builder.lshr(builder.and_(address, I32(0x3FFFF)), I32(4)) for address in args[1:3]]
            _updating(builder, data_of(context, builder, scores, args[0]), SCORES, "\n".join(lines), [*units, args[3]])
            return context.get_dummy_value()

        return types.none(scores, types.uint32, types.uint32, types.uint32), build

    return lowered(typer)(None)


@cache
def through_ring(depth: int) -> tuple[Multiplier, int]:
    """Hopper's form, and its bytes of shared memory. The last warp to finish with a slot has it filled again."""
    row_bytes, center_bytes, product = 32 * depth * TILE_ROWS, 32 * depth * PANEL, _chunk_product(depth)
    slot_bytes, u32 = row_bytes + center_bytes, np.uint32
    n_slots = (_RING_BYTES - _HEADER_BYTES) // slot_bytes

    @device
    def ring() -> Any:
        return _shared_address(cuda.shared.array(0, np.uint8, alignment=128))

    @device
    def fetch(codes: Any, panels: Any, turn: Any) -> None:
        n_chunks, slot = u32(u32(codes.shape[1]) // u32(2 * depth)), u32(turn) % u32(n_slots)
        visit, chunk = u32(u32(turn) // n_chunks), u32(turn) % n_chunks
        tile = cuda.blockIdx.x + np.int64(visit // u32(len(panels))) * cuda.gridDim.x
        if tile < len(codes):
            barrier, place = ring() + u32(16 * slot), ring() + u32(_HEADER_BYTES + slot * slot_bytes)
            p = np.int64(visit % u32(len(panels)))
            _expect((barrier, slot_bytes))
            _copy((place, _address(codes) + (tile * n_chunks + np.int64(chunk)) * row_bytes, row_bytes, barrier))
            source = _address(panels) + (p * n_chunks + np.int64(chunk)) * center_bytes
            _copy((place + u32(row_bytes), source, center_bytes, barrier))

    def start(codes: Any, panels: Any) -> None:
        if cuda.threadIdx.x < n_slots:
            _open_slot((ring() + u32(16 * cuda.threadIdx.x),))
        cuda.syncthreads()
        if cuda.threadIdx.x < n_slots:
            fetch(codes, panels, cuda.threadIdx.x)

    def multiply(codes: Any, panels: Any, tile: int, p: int, turn: Any, scores: Any) -> Any:
        group = u32(0)
        while group < u32(codes.shape[1]):
            slot = u32(turn % u32(n_slots))
            barrier, place = u32(ring() + u32(16 * slot)), u32(ring() + u32(_HEADER_BYTES + slot * slot_bytes))
            _await((barrier, (turn // u32(n_slots)) & u32(1)))
            product(scores, u32(place + u32((cuda.threadIdx.x >> 7) << 10)), u32(place + u32(row_bytes)), group)
            last = SCREEN_THREADS // 32 - 1
            if cuda.threadIdx.x & 31 == 0 and _leave((barrier, last)) == last:
                fetch(codes, panels, u32(turn + u32(n_slots)))
            turn, group = u32(turn + u32(1)), u32(group + u32(2 * depth))
        return turn

    return Multiplier(device(start, str(depth)), device(multiply, str(depth))), _HEADER_BYTES + n_slots * slot_bytes


FROM_CACHE = Multiplier(_begin_nothing, _multiply_in_numpy if SIMULATED else _multiply_from_cache)
