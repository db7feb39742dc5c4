"""The table from ONNX's operators to expressions. Each module in this folder adds its own."""

import importlib
import pkgutil

from gradwire._onnx.operators.table import OPERATORS

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["OPERATORS"]
