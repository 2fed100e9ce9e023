"""Gram, sketch and QR factors of a design, with its rank and null space."""
