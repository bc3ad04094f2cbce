"""What a back end is built from if its rows come in blocks of NumPy arrays."""

from kmeansjit.backends.blocked import BlockedRows, Part, Task
from kmeansjit.compiler import ThreadLimit

__all__ = ["BlockedRows", "Part", "Task", "ThreadLimit"]
