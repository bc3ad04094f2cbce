"""Turns Python functions into parallel SIMD kernels. It knows nothing of k-means, and only it imports Numba."""
