"""Ridge regression under many penalties at once, and the held-out error of each."""
