"""The only package that writes LLVM: SIMD vectors, inlining, and the hand-off of a kernel to threads."""
