"""A matrix's column space: its factor, its leverage scores, and sketches that preserve it."""
