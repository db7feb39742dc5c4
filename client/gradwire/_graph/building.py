"""What every builder does: turns its arguments into a step, and gives that step's outputs."""

from typing import Any

import numpy as np

from gradwire._graph import promotion
from gradwire._graph.attrs import read_attrs
from gradwire._graph.keys import is_keyed, to_keys
from gradwire._graph.nodes import Constant, Expression, Number, Output, Placeholder, Step, Untyped
from gradwire._graph.operands import cast, has_dtype, holds_expressions, to_expression, to_indices
from gradwire._graph.origins import find_origin
from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.op import Input, Op, Role
from gradwire._shared.declarations.spec import MAX_RANK, MOST_KNOWN_VALUES
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import BOOL, INT32, INT64, Array, DType, compute_dtype


def build(name: str, inputs: tuple[Any, ...], attr_values: tuple[Any, ...]) -> list[Expression]:
    op = OPS[name]
    attrs = read_attrs(op, attr_values) if attr_values else {}
    declared, given = _flattened(op, inputs)
    operands: list[Any] = []
    dtype: DType | None = None
    untyped = []
    for input, value in zip(declared, given, strict=True):
        label = f"{name}: {input.name}"
        if input.name == "indices" and any(map(is_keyed, operands)):
            value = to_keys(label, value)
        if input.is_copied and type(value) is np.ndarray and value.size <= MOST_KNOWN_VALUES:
            value = _fixed(label, value, input.role)
        elif isinstance(value, (list, tuple)) and holds_expressions(value):
            value = _packed(label, value, input.role)
        if input.role is Role.INDICES or (op.measures and type(value) is Placeholder):
            value = to_indices(label, value)
        elif input.role is Role.FLAGS:
            value = to_expression(label, value, BOOL)
        elif type(value) is not np.ndarray and not has_dtype(value):
            untyped.append((len(operands), label))
        else:
            value = to_expression(label, value)
            dtype = value.dtype if dtype is None and input.role is Role.VALUES else dtype
        operands.append(value)
    wide, gives_numbers = dtype, False
    if untyped and dtype is None:
        dtype, gives_numbers = promotion.among_numbers(op, [(x, operands[at]) for at, x in untyped])
        wide = dtype
    elif untyped and op.formula:
        assert dtype is not None
        wide = promotion.beside_tensors(dtype, [operands[at] for at, _ in untyped])
    if wide is not dtype:
        assert wide is not None
        operands = [cast(x, wide) if _is_typed_as(x, dtype) else x for x in operands]
    for position, label in untyped:
        assert wide is not None
        wanted = compute_dtype(wide) if declared[position].role is Role.WIDE else wide
        if gives_numbers and wanted == INT64 and isinstance(operands[position], Number):
            # It still travels in 32 bits where those hold it.
            to_expression(label, operands[position])
        operands[position] = to_expression(label, operands[position], wanted)

    step = Step(op, tuple([x.name for x in declared]), tuple(operands), attrs, find_origin())
    outputs = outputs_of(step)
    if gives_numbers or wide is not dtype:
        assert dtype is not None
        for index in [i for i, output in enumerate(op.outputs) if output.dtype is None]:
            result = outputs[index]
            outputs[index] = Untyped(result) if gives_numbers else cast(result, dtype)
    return outputs


def _is_typed_as(operand: Any, dtype: DType | None) -> bool:
    return isinstance(operand, Expression) and has_dtype(operand) and operand.dtype == dtype


def outputs_of(step: Step) -> list[Expression]:
    op = step.op
    is_flat = len(step.inputs) == len(op.inputs) and not op.inputs[0].repeated
    dtypes = op.output_dtypes(step.inputs if is_flat else step.by_input(step.inputs), step.attrs)
    return [Output(step, index, dtype) for index, dtype in enumerate(dtypes)]


def _flattened(op: Op, inputs: tuple[Any, ...]) -> tuple[list[Input], list[Any]]:
    declared: list[Input] = []
    given: list[Any] = []
    for input, value in zip(op.inputs, inputs, strict=True):
        if input.repeated:
            if not isinstance(value, (list, tuple)) or not value:
                came = "empty" if isinstance(value, (list, tuple)) else type(value).__name__
                raise InvalidArgumentError(
                    f"{op.name}: {input.name} is {came}, expected a list of 1 or more tensors"
                )
            declared += [input] * len(value)
            given += value
        elif value is not None or not input.optional:
            declared.append(input)
            given.append(value)
    return declared, given


def _fixed(label: str, array: Array, role: Role) -> Constant:
    convert = to_indices if role is Role.INDICES else to_expression
    return Constant(array.copy(), convert(label, array).dtype, is_fixed=True)


def _packed(label: str, items: Any, role: Role, depth: int = 0) -> Expression:
    if depth >= MAX_RANK:
        raise InvalidArgumentError(
            f"{label} is nested too deeply, expected at most {MAX_RANK} lists"
        )
    parts = [_packed(label, x, role, depth + 1) if holds_expressions(x) else x for x in items]
    dtypes = {part.dtype for part in parts if isinstance(part, Expression)}
    if role is Role.INDICES and dtypes == {INT32, INT64}:
        parts = [
            build("Cast", (part,), (INT64, False))[0] if isinstance(part, Expression) else part
            for part in parts
        ]
    return build("Pack", (parts,), (0,))[0]
