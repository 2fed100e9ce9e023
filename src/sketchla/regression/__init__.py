"""A model of a table: names, absorbed effects and a summary."""
