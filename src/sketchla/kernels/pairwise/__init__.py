"""Tiles of a kernel matrix, from two blocks of points."""
