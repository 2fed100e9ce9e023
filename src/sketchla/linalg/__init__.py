"""Linear algebra on matrices that are small enough to hold whole."""
