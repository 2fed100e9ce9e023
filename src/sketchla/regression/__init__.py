"""Regression on a table: names, absorbed effects, clustered errors and a summary."""
