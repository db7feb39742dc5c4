"""Expressions, their shapes and the chain rule. Nothing here does I/O."""

# Importing it gives expressions their operators.
from gradwire._graph import operators as operators
