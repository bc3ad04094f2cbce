"""Compiles kernels, keeps them on disk, and launches them.

Numba's dispatcher is left out: it cannot cache a kernel that is given functions, and it fuses products with sums.
Here that happens only where the code says ``fma``, so that rounding is what it is on the CPU.
"""

import hashlib
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from numba import cuda
from numba.core.errors import NumbaError

from kmeansjit.porting import stored
from kmeansjit_cuda.runtime.buffers import Buffer, as_simulated
from kmeansjit_cuda.runtime.card import SIMULATED, card

THREADS, WARP = (4, 1) if SIMULATED else (256, 32)
"""In a block, unless a kernel says otherwise, and in a warp. The simulator is slow, and has no warps."""
_FLOAT, _WORD = struct.Struct("d"), struct.Struct("q")


def device(function: Callable[..., Any], key: str | None = "") -> Any:
    """An inlined function, which may also be a kernel's argument. ``key`` must then name what it closes over; None
    keeps such a kernel off the disk."""
    compiled = cuda.jit(function, device=True) if SIMULATED else cuda.jit(function, device=True, forceinline=True)
    compiled.key = None if key is None else function.__qualname__ + key
    return compiled


@cache
def constant(value: int) -> Any:
    """An argument that the compiler knows: a function that returns ``value``."""
    return device(lambda: value, repr(value))


def _flattened(value: Any, words: list[int]) -> Any:
    """Adds a value's words, and returns its kind."""
    if type(value) is Buffer:
        words += value.words
        return value.kind
    if isinstance(value, tuple):
        return type(value), *[_flattened(member, words) for member in value]
    if isinstance(value, float):
        words += _WORD.unpack(_FLOAT.pack(value))
        return float
    words.append(0 if callable(value) else value)
    return value if callable(value) else int


def _numba_type(kind: Any) -> Any:
    from numba.cuda import types
    from numba.cuda.np.numpy_support import from_dtype

    if not isinstance(kind, tuple):
        return {int: types.int64, float: types.float64}.get(kind) or kind._numba_type_
    if not isinstance(kind[0], type):
        return types.Array(from_dtype(kind[0]), *kind[1:])
    members = [_numba_type(member) for member in kind[1:]]
    return members if kind[0] is tuple else types.NamedTuple(members, kind[0])


def _names(kind: Any) -> list[str | None]:
    if isinstance(kind, tuple):
        return [name for member in kind for name in _names(member)]
    return [getattr(kind, "key", repr(kind))]


@cache
def _sources_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest() + version("numba-cuda")


@cache
def _toolkit() -> tuple[Any, ...]:
    """NVRTC's version is the toolkit's. The linker, which makes the machine code, may come from another."""
    from cuda.bindings import nvjitlink, nvrtc

    with suppress(RuntimeError):  # without it, the driver links
        return *nvrtc.nvrtcVersion()[1:], *nvjitlink.version()
    return tuple(nvrtc.nvrtcVersion()[1:])


def _simulated(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value)(*map(_simulated, value))
    return as_simulated(value) if isinstance(value, Buffer) else value


class Kernel:
    """``kernel(n_blocks, *args)``. It takes buffers, numbers, ``device`` functions, and named tuples of them."""

    def __init__(self, function: Callable[..., None], n_threads: int = THREADS) -> None:
        self.function, self.n_threads, self.name = function, n_threads, function.__name__
        self._loaded: dict[Any, Any] = {}

    def over(self, n_items: int, *args: Any) -> None:
        """With a thread for each item, and perhaps some more."""
        self(-(-n_items // self.n_threads), *args)

    def __call__(self, n_blocks: int, *args: Any) -> None:
        if not n_blocks:
            return
        if SIMULATED:
            simulated = [_simulated(arg) for arg in args]  # in a closure, the simulator does not copy them
            body = cuda.jit(self.function, device=True)
            cuda.jit(lambda: body(*simulated))[n_blocks, self.n_threads]()
            return
        words: list[int] = []
        kinds, here = _flattened(args, words), card()
        if (function := self._loaded.get((here, kinds))) is None:
            name, _, cubin = self.compiled(kinds, here.capability).partition(b"\0")
            function = self._loaded[here, kinds] = here.load(cubin, name.decode())
        here.launch(function, n_blocks, self.n_threads, words)

    def compiled(self, kinds: Any, capability: tuple[int, ...]) -> bytes:
        """The entry's name, a zero byte, and the machine code."""

        def build() -> bytes:
            from numba.cuda.compiler import _compile_pyfunc_with_fixup
            from numba.cuda.core.compiler_lock import global_compiler_lock

            try:
                with global_compiler_lock:
                    library, _ = _compile_pyfunc_with_fixup(
                        self.function, tuple(_numba_type(kinds)), device=False, cc=capability, abi="numba",
                        launch_bounds=self.n_threads,
                    )  # fmt: skip
            except NumbaError as error:
                raise TypeError("Numba cannot compile the metric's functions for a GPU; see above for why") from error
            library._nvvm_options["fma"] = False
            return bytes(library._entry_name.encode() + b"\0" + library.get_cubin(capability).code)

        names = _names(kinds)
        key = self.name, names, capability, _sources_digest(), _toolkit()
        return build() if None in names else stored(repr(key), build)
