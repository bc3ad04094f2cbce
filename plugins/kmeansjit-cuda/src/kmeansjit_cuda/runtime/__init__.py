"""Memory, compiling and launching, on a card or on Numba's simulator. Nothing here knows of k-means."""
