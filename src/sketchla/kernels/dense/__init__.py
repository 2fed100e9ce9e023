"""Dense blocks and their compiled loops."""
