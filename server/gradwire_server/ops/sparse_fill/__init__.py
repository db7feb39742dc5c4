"""Filling the empty rows of a sparse tensor."""
