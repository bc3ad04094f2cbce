"""Where rows live. Each back end implements ``kmeansjit.contracts.Rows``."""
