"""Positive semidefinite matrices: kernels, Nyström approximations and solves."""
