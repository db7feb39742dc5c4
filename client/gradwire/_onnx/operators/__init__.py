"""The table from ONNX's operators to expressions. Each module adds its own."""

from gradwire._onnx.operators import elementwise, layers, quantize, shapes, windows
from gradwire._onnx.operators.table import OPERATORS

__all__ = ["OPERATORS", "elementwise", "layers", "quantize", "shapes", "windows"]
