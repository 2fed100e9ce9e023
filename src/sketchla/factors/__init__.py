"""Gram, sketch and QR factors of a design, with its rank and null space.

These precondition solves. Decompositions that users ask for, such as `svd`, lie in packages above.
"""
