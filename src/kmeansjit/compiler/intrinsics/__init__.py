"""Writes LLVM: SIMD vectors, inlining, and the hand-off of a kernel to threads."""
