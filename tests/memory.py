"""Measures working memory."""

import tracemalloc


def peak_bytes(run):
    """Of a second call, because compiling allocates too."""
    run()
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
