"""Expressions, their shapes and the chain rule. Nothing here does I/O."""
