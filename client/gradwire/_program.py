"""Compiles expressions into a serialized `Program` and its arguments."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from gradwire._errors import InvalidArgumentError
from gradwire._graph import (
    Constant,
    Derived,
    Expression,
    Kept,
    Node,
    OnesLike,
    Output,
    Resident,
    Step,
    in_order,
)
from gradwire._tensors import INLINE_BYTES, Array
from gradwire.v1.service_pb2 import RunRequest
from gradwire.v1.tensor_pb2 import Tensor


@dataclass(slots=True)
class Program:
    # A serialized RunRequest with only its program set. Protobuf merges what is appended to it.
    encoded: bytes
    arguments: list[Constant | Resident]
    keep_count: int
    array_bytes: int
    uses_lease: bool


def compile_program(roots: list[Any]) -> Program:
    for root in roots:
        if not isinstance(root, Expression):
            raise InvalidArgumentError(
                f"run: got {type(root).__name__}, expected an expression from gradwire.ops, "
                "or a tuple, list or dict of them"
            )
    # A reference is an argument's position, (step, output), or (Tensor field, reference).
    references: dict[Node, Any] = {}
    positions: dict[object, int] = {}
    arguments: list[Constant | Resident] = []
    steps = []
    array_bytes = 0
    uses_lease = False
    for node in in_order(roots):
        if isinstance(node, (Constant, Resident)):
            identity = _identity(node.array) if isinstance(node, Constant) else node
            references[node] = positions.setdefault(identity, len(arguments))
            if len(positions) > len(arguments):
                arguments.append(node)
                if isinstance(node, Constant):
                    array_bytes += node.array.nbytes
                else:
                    uses_lease = True
        elif isinstance(node, Output):
            references[node] = (references[node.step], node.index)
        elif isinstance(node, Step):
            references[node] = len(steps)
            inputs = tuple([references[operand] for operand in node.inputs])
            steps.append((node.signature.step_field, node.names, inputs, *node.attrs.items()))
        elif isinstance(node, Kept):
            references[node] = references[node.source]
        elif isinstance(node, Derived):
            kind = "ones_like" if isinstance(node, OnesLike) else "first_dim_of"
            references[node] = (kind, references[node.source])
    fetch = tuple([references[root] for root in roots if not isinstance(root, Kept)])
    keep = tuple([references[root] for root in roots if isinstance(root, Kept)])
    encoded = _encode(tuple(steps), fetch, keep)
    return Program(encoded, arguments, len(keep), array_bytes, uses_lease or bool(keep))


def _identity(array: Array) -> object:
    """Equal for two views of the same elements, so that they travel once."""
    if array.nbytes <= 16 * INLINE_BYTES:
        return id(array)
    return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype


@lru_cache(maxsize=256)
def _encode(steps: tuple[Any, ...], fetch: tuple[Any, ...], keep: tuple[Any, ...]) -> bytes:
    request = RunRequest()
    program = request.program
    for step_field, names, inputs, *attrs in steps:
        op = getattr(program.steps.add(), step_field)
        for name, reference in zip(names, inputs, strict=True):
            tensor = getattr(op, name)
            _refer(tensor if isinstance(tensor, Tensor) else tensor.add(), reference)
        for name, value in attrs:
            setattr(op, name, value)
    for tensors, references in ((program.fetch, fetch), (program.keep, keep)):
        for reference in references:
            _refer(tensors.add(), reference)
    return request.SerializeToString()


def _refer(tensor: Tensor, reference: Any) -> None:
    if isinstance(reference, int):
        tensor.argument = reference
    elif isinstance(reference[0], int):
        tensor.step_output.step, tensor.step_output.output = reference
    else:
        _refer(getattr(tensor, reference[0]), reference[1])
