"""Approximate matrix products by importance sampling."""
