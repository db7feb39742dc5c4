"""Determinants and cofactors."""
