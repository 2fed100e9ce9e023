"""The matrix of a fit: weights, centring, penalty and units, applied as blocks are read."""
