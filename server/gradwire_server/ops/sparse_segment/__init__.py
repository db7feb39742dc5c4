"""Sparse segment reductions."""
