"""Truncated SVD, PCA and eigenpairs. Start at `decompose.py`, which runs the plan.

A new low-rank decomposition gets a file here beside `svd.py`, with its methods in `plan.py`.
"""
