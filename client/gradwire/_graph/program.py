"""Compiles expressions into a serialized `Program` and its arguments."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gradwire._base.errors import InvalidArgumentError
from gradwire._base.sized_cache import SizedCache
from gradwire._base.tensors import DTYPE_CODES, Array
from gradwire._graph.nodes import (
    Constant,
    Expression,
    FirstDim,
    Kept,
    OnesLike,
    Output,
    Placeholder,
    Resident,
    Step,
    Upstream,
)
from gradwire.v1.service_pb2 import RunRequest
from gradwire.v1.tensor_pb2 import Tensor

_DERIVED_FIELDS = {OnesLike: "ones_like", FirstDim: "first_dim_of"}
# Sending a small view twice costs less than finding out that it is the same.
_LARGEST_UNCOMPARED = 4096
# A model repeats the same few numbers and axes hundreds of times.
_LARGEST_MERGED = 64
# A cached program's key takes about this many times as much memory as its encoding.
_KEY_BYTES_PER_BYTE = 16

_encodings: SizedCache[bytes] = SizedCache(16 << 20)


@dataclass(slots=True)
class Program:
    # A serialized RunRequest with only its program set. Protobuf merges what is appended to it.
    encoded: bytes
    arguments: list[Constant | Resident]
    steps: list[Step]
    keep_count: int
    array_bytes: int
    uses_lease: bool


def compile_program(roots: list[Any]) -> Program:
    compiler = _Compiler()
    fetch: list[Any] = []
    keep: list[Any] = []
    for root in roots:
        if not isinstance(root, Expression):
            raise InvalidArgumentError(
                f"run: got {type(root).__name__}, expected an expression from gradwire.ops, "
                "or a tuple, list or dict of them"
            )
        (keep if type(root) is Kept else fetch).append(compiler.compile(root))
    outline = tuple(compiler.outlines), tuple(fetch), tuple(keep)
    if (encoded := _encodings.get(outline)) is None:
        encoded = _encode(*outline)
        _encodings.put(outline, encoded, _KEY_BYTES_PER_BYTE * len(encoded))
    uses_lease = compiler.has_resident or bool(keep)
    return Program(
        encoded,
        compiler.arguments,
        compiler.steps,
        len(keep),
        compiler.array_bytes,
        uses_lease,
    )


class _Compiler:
    """A reference is an argument's position, (step, output), or (Tensor field, references...)."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.outlines: list[tuple[Any, ...]] = []
        self.arguments: list[Constant | Resident] = []
        self.array_bytes = 0
        self.has_resident = False
        self._positions: dict[Step, int] = {}
        self._by_identity: dict[object, int] = {}
        self._missing: list[Step] = []

    def compile(self, root: Expression) -> Any:
        """With a stack of its own, so that chains of any length are fine."""
        reference, missing = self._refer(root), self._missing
        if not missing:
            return reference
        while missing:
            step, depth = missing[-1], len(missing)
            if step not in self._positions:
                inputs = tuple(map(self._refer, step.inputs))
                if len(missing) > depth:
                    # The first operand should run first.
                    missing[depth:] = reversed(missing[depth:])
                    continue
                self._positions[step] = len(self.steps)
                self.steps.append(step)
                self.outlines.append((step.op.snake_name, step.names, inputs, *step.attrs.items()))
            missing.pop()
        return self._refer(root)

    def _refer(self, node: Any) -> Any:
        """Notes any step that must be compiled before the reference is good."""
        kind = type(node)
        if kind is Output:
            position = self._positions.get(node.step)
            if position is None:
                self._missing.append(node.step)
            return position, node.index
        if kind is Constant:
            size, array = node.nbytes, node.array
            if node.is_fixed and size <= _LARGEST_MERGED:
                identity: object = array.dtype, array.shape, array.tobytes()
            else:
                identity = id(array) if size <= _LARGEST_UNCOMPARED else _identity(array)
        elif isinstance(node, Resident):
            identity, size, self.has_resident = id(node), 0, True
        elif kind is Placeholder:
            raise InvalidArgumentError(
                "run: an argument of a remote function has no values while the function is read"
            )
        elif kind is Upstream:
            return "upstream_of", self._refer(node.output), self._refer(node.source)
        else:
            source = self._refer(node.source)
            return source if kind is Kept else (_DERIVED_FIELDS[kind], source)
        if identity not in self._by_identity:
            self._by_identity[identity] = len(self.arguments)
            self.arguments.append(node)
            self.array_bytes += size
        return self._by_identity[identity]


def _identity(array: Array) -> object:
    """Equal for two views of the same elements, so that they travel once."""
    return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype


def _encode(steps: tuple[Any, ...], fetch: tuple[Any, ...], keep: tuple[Any, ...]) -> bytes:
    request = RunRequest()
    program = request.program
    for step_field, names, inputs, *attrs in steps:
        op = getattr(program.steps.add(), step_field)
        for name, reference in zip(names, inputs, strict=True):
            tensor = getattr(op, name)
            _refer(tensor if isinstance(tensor, Tensor) else tensor.add(), reference)
        for name, value in attrs:
            if type(value) is tuple:
                getattr(op, name).extend(value)
            else:
                setattr(op, name, DTYPE_CODES[value] if isinstance(value, np.dtype) else value)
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
        if reference[0] == "upstream_of":
            _refer(tensor, reference[2])
