"""The update step: each cluster's sums and medians."""
