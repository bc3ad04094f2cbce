"""Shorter IR than Numba emits for the same plain code. Only ``adapter`` uses it."""
