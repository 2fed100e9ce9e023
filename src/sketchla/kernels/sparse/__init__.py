"""Sparse blocks and their compiled loops."""
