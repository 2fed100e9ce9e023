"""Least squares: one refinement loop behind a choice of preconditioner.

`lstsq` and `factor` are in `factorization.py`. The order of their fallbacks heads `plan.py`.
"""
