"""The disk cache of compiled kernels: one file for each digest of everything that shaped the machine code."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

import numba

_CHECKSUM_BYTES = hashlib.sha256().digest_size
INTERPRETER = sys.implementation.cache_tag, getattr(sys, "abiflags", ""), EXTENSION_SUFFIXES[0]
"""A free-threaded or debug build lays objects out differently. Windows shows that only in the suffix."""


def _takes_files(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _places() -> Iterator[Path]:
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR).absolute() / "kmeansjit"
    yield Path(__file__).parent / "__pycache__"
    import platformdirs

    yield platformdirs.user_cache_path("kmeansjit")


@cache
def folders() -> dict[Path, bool]:
    """Those that are read, and whether each can be written. They end with the first that can."""
    found: dict[Path, bool] = {}
    with suppress(RuntimeError, KeyError):  # a user with no home
        for place in _places():
            if found.setdefault(place, _takes_files(place)):
                break
    return found


def directory() -> Path | None:
    """Where new kernels go, or None if nowhere is writable."""
    return next((folder for folder, writable in folders().items() if writable), None)


@cache
def sources_digest() -> str:
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


@cache
def _say_compiling() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("kmeansjit: compiling for this machine; later runs reuse the result", file=sys.stderr)


def name_for(key: Any) -> str:
    return f"{hashlib.sha256(repr((key, INTERPRETER)).encode()).hexdigest()[:40]}.kernel"


def has(name: str) -> bool:
    return any(os.path.exists(folder / name) for folder in folders())


def load(name: str) -> bytes | None:
    for folder in folders():
        with suppress(OSError):
            content = (folder / name).read_bytes()
            if hashlib.sha256(payload := content[_CHECKSUM_BYTES:]).digest() == content[:_CHECKSUM_BYTES]:
                return payload
    _say_compiling()
    return None


def save(name: str, payload: bytes) -> None:
    if (folder := directory()) is None:
        return
    with suppress(OSError):  # a full or read-only disk only costs the next process its head start
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(hashlib.sha256(payload).digest() + payload)
        os.chmod(file.name, 0o644)
        os.replace(file.name, folder / name)


def stored(key: str, build: Callable[[], bytes]) -> bytes:
    """Keep machine code in the kernel cache, for any process.

    Parameters
    ----------
    key : str
        It must name everything that shapes the result.
    build : callable
        Gives the bytes, if they are not there yet.

    Returns
    -------
    bytes

    Examples
    --------
    >>> from kmeansjit import porting
    >>> porting.stored("an example, version 1", lambda: b"code")
    b'code'
    """
    if (payload := load(name := name_for(key))) is None:
        save(name, payload := build())
    return payload
