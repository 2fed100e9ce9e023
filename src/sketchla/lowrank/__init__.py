"""Truncated SVD, PCA and eigenpairs. Start at `decompose.py`, which runs the plan."""
