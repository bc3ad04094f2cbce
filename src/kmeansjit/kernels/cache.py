"""The disk cache of compiled kernels: one file for each digest of everything that shaped the machine code."""

import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

_CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def directory() -> Path | None:
    """Where Numba would cache this package (``NUMBA_CACHE_DIR`` is honored), or None if nowhere is writable."""
    try:
        return Path(FunctionCache(_sources_digest.__wrapped__).cache_path)
    except RuntimeError:
        return None


@cache
def _sources_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


@cache
def _say_compiling() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("kmeansjit: compiling for this machine; later runs reuse the result", file=sys.stderr)


def _path(facts: Any) -> Path | None:
    folder = directory()
    return folder and folder / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:40]}.kernel"


def _load(path: Path | None) -> bytes | None:
    try:
        content = path.read_bytes() if path else b""
    except OSError:
        content = b""
    checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    if hashlib.sha256(payload).digest() == checksum:
        return payload
    _say_compiling()
    return None


def _save(path: Path | None, payload: bytes) -> None:
    if path is None:
        return
    with suppress(OSError):  # a full or read-only disk only costs the next process its head start
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(payload).digest() + payload)
        os.chmod(file.name, 0o644)
        os.replace(file.name, path)


def stored(key: str, build: Callable[[], bytes]) -> bytes:
    """What ``build`` gave for this key, in any process. The key must name everything that shapes the result."""
    if (payload := _load(path := _path(key))) is None:
        _save(path, payload := build())
    return payload


class DigestCache(NullCache):
    """Stands in for a dispatcher's cache. Numba's own would miss edits to callees in other files."""

    def __init__(self, key: str, allocates: bool = False) -> None:
        self._key, self._allocates = key, allocates

    def _path(self, signature: Any, codegen: Any) -> Path | None:
        setting = numba.__version__, sys.implementation.cache_tag, numba.config.BOUNDSCHECK, codegen.magic_tuple()
        return _path((self._key, _sources_digest(), str(tuple(signature)), setting))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (payload := _load(self._path(sig, target_context.codegen()))) is None:
            return None
        if self._allocates:  # loads Numba's runtime, which kernels spare a process
            target_context.refresh()
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:
            _save(self._path(sig, cres.codegen), dumps(cres._reduce()))
