"""Softmax and its losses."""
