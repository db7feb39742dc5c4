"""Decides which tensors of a file are weights, and which of those train."""
