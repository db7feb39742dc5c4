"""Reductions of unsorted segments other than their sum."""
