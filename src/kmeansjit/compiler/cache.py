"""The disk cache of compiled kernels: one file for each digest of everything that shaped the machine code."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba

_CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def directory() -> Path | None:
    """Where Numba would cache this package (``NUMBA_CACHE_DIR`` is honored), or None if nowhere is writable."""
    try:
        return Path(numba.njit(cache=True)(sources_digest.__wrapped__).stats.cache_path)
    except RuntimeError:
        return None


@cache
def sources_digest() -> str:
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


@cache
def _say_compiling() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("kmeansjit: compiling for this machine; later runs reuse the result", file=sys.stderr)


def path_for(stats: Any) -> Path | None:
    folder = directory()
    return folder and folder / f"{hashlib.sha256(repr(stats).encode()).hexdigest()[:40]}.kernel"


def load(path: Path | None) -> bytes | None:
    try:
        content = path.read_bytes() if path else b""
    except OSError:
        content = b""
    checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    if hashlib.sha256(payload).digest() == checksum:
        return payload
    _say_compiling()
    return None


def save(path: Path | None, payload: bytes) -> None:
    if path is None:
        return
    with suppress(OSError):  # a full or read-only disk only costs the next process its head start
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(payload).digest() + payload)
        os.chmod(file.name, 0o644)
        os.replace(file.name, path)


def stored(key: str, build: Callable[[], bytes]) -> bytes:
    """What ``build`` gave for this key, in any process. The key must name everything that shapes the result."""
    if (payload := load(path := path_for(key))) is None:
        save(path, payload := build())
    return payload
