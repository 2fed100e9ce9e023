"""Primitives on one block of rows: dense, sparse or tensor."""
