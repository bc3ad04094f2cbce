"""A row's cost to a center, compiled from a metric. These reference costs define every label."""
