"""What refiners are built on: trial moves of centers, and the optimum for one feature."""
