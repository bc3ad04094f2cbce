"""Assignment under size limits, and trimming."""
