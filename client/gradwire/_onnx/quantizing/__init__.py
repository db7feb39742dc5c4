"""Quantizes a model: where its quantizers go, their ranges, their training and their file."""
