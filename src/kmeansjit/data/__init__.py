"""Turns any input into one checked table, and picks and orders its rows."""
