"""Reads a user's table of per-seed scores, in long or wide format, and compares its arms."""
