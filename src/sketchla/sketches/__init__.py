"""Sketch operators: a distribution and a key."""
