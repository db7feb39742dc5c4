"""Attention, forward and backward, a tile of its square of scores at a time."""
