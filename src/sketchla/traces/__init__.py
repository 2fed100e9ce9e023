"""Traces, log-determinants and diagonals, from products with random vectors."""
