"""Frames and files as numeric columns and level codes.

A reader (`frames`, `plain_csv`, `staged`) hands out `Cells`. From there on all tables are alike:
`columns` finds the model's columns, `load` checks their cells, and `table` builds the matrices.
"""
