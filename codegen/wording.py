"""The sentences that protos, docstrings and the reference share."""

import inspect
import json
from typing import Any

import numpy as np

from gradwire._shared.declarations.op import Attr, Input, Op, Output, Role
from gradwire._shared.tensors import dtype_names


def paragraphs(op: Op) -> list[str]:
    found = [" ".join(part.split()) for part in inspect.cleandoc(op.doc).split("\n\n")]
    return found + ["This op is gradwire's own: TensorFlow lacks it."] * op.own


def about_input(op: Op, input: Input) -> str:
    if input.role is Role.WIDE:
        return f"{input.doc} Float64 if {op.inputs[op.lead_position].name} is, or else float32."
    if input.role is not Role.VALUES:
        return f"{input.doc} {'Bool' if input.role is Role.FLAGS else 'Integers'}."
    lead = op.inputs[op.lead_position]
    if input is lead:
        return f"{input.doc} {dtype_names(op.dtypes).capitalize()}."
    return f"{input.doc} In the dtype of {lead.name}."


def about_attr(attr: Attr) -> str:
    allowed = f" One of {attr.allowed}." if attr.choices else ""
    if attr.default is None:
        return f"{attr.doc}{allowed} Required."
    return f"{attr.doc}{allowed} Default {literal(attr.default)}."


def about_output(op: Op, output: Output) -> str:
    if isinstance(output.dtype, np.dtype):
        return f"{output.doc} {output.dtype.name.capitalize()}."
    return f"{output.doc} In the dtype of {output.dtype or op.inputs[op.lead_position].name}."


def literal(value: Any) -> str:
    return value.name if isinstance(value, np.dtype) else json.dumps(value)
