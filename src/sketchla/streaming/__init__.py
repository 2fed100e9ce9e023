"""One-pass accumulators with bounded memory, which merge and pickle."""
