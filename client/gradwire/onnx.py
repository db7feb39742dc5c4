"""Models from ONNX files, as functions of expressions. This needs the extra `onnx`."""

import importlib.util

if importlib.util.find_spec("onnx") is None:
    raise ModuleNotFoundError(
        "ONNX files need the package onnx: pip install 'gradwire[onnx]'", name="onnx"
    )

from gradwire._onnx.head import head
from gradwire._onnx.lora import lora
from gradwire._onnx.model import Model, load
from gradwire._onnx.quantizing.api import quantize
from gradwire._onnx.saving import save

__all__ = ["Model", "head", "load", "lora", "quantize", "save"]
