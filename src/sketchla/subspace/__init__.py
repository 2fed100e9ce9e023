"""A matrix's column space: its leverage scores, and sketches that preserve it."""
