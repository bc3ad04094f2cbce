"""How much memory this process may have."""

from contextlib import suppress
from pathlib import Path, PurePosixPath


def _group_limits(root: Path) -> list[int]:
    """Those of the process's control group and of each above it, in either version of Linux's layout."""
    limits: list[int] = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            folder, file = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            for group in (own := PurePosixPath(name.lstrip("/"))), *own.parents:
                with suppress(OSError, ValueError):  # a container sees only part of the tree, and "max" is no limit
                    limits.append(int((root / "sys/fs/cgroup" / folder / group / file).read_text()))
    return limits


def usable_memory(root: Path = Path("/")) -> int:
    """In bytes: the machine's, or a container's limit. psutil knows only the first."""
    import psutil

    return min([int(psutil.virtual_memory().total), *_group_limits(root)])
