"""The compiled loop: a whole small fit in one call, on one thread, and many of them on many threads."""
