"""Compiled code. Kernels allocate nothing and raise nothing: callers own every buffer and check every result."""
