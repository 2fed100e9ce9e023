"""Bases of a matrix's columns: the QR decomposition, column selection and CUR."""
