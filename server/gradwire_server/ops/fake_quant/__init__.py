"""Fake quantization with a zero point."""
