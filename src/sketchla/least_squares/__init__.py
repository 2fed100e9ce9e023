"""Least squares: one refinement loop behind a choice of preconditioner."""
