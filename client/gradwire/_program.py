"""Compiles expressions into a serialized `Program` and its arguments."""

from dataclasses import dataclass
from typing import Any

from gradwire._errors import InvalidArgumentError
from gradwire._graph import (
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
from gradwire._sized_cache import SizedCache
from gradwire._tensors import Array
from gradwire.v1.service_pb2 import RunRequest
from gradwire.v1.tensor_pb2 import Tensor

_DERIVED_FIELDS = {OnesLike: "ones_like", FirstDim: "first_dim_of"}
# Sending a small view twice costs less than finding out that it is the same.
_LARGEST_UNCOMPARED = 4096
# A cached program's key takes about this many times as much memory as its encoding.
_KEY_BYTES_PER_BYTE = 16

_encodings: SizedCache[bytes] = SizedCache(16 << 20)


@dataclass(slots=True)
class Program:
    # A serialized RunRequest with only its program set. Protobuf merges what is appended to it.
    encoded: bytes
    arguments: list[Constant | Resident]
    step_count: int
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
    outline = tuple(compiler.steps), tuple(fetch), tuple(keep)
    if (encoded := _encodings.get(outline)) is None:
        encoded = _encode(*outline)
        _encodings.put(outline, encoded, _KEY_BYTES_PER_BYTE * len(encoded))
    uses_lease = compiler.has_resident or bool(keep)
    return Program(
        encoded,
        compiler.arguments,
        len(compiler.steps),
        len(keep),
        compiler.array_bytes,
        uses_lease,
    )


class _Compiler:
    """A reference is an argument's position, (step, output), or (Tensor field, references...)."""

    def __init__(self) -> None:
        self.steps: list[tuple[Any, ...]] = []
        self.arguments: list[Constant | Resident] = []
        self.array_bytes = 0
        self.has_resident = False
        # Of steps, and of arguments by their identity.
        self._positions: dict[object, int] = {}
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
                self.steps.append(
                    (step.signature.step_field, step.names, inputs, *step.attrs.items())
                )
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
            size = node.nbytes
            identity = id(node.array) if size <= _LARGEST_UNCOMPARED else _identity(node.array)
        elif isinstance(node, Resident):
            identity, size, self.has_resident = node, 0, True
        elif kind is Placeholder:
            raise InvalidArgumentError(
                "run: an argument of a remote function has no values while the function is read"
            )
        elif kind is Upstream:
            return "upstream_of", self._refer(node.output), self._refer(node.source)
        else:
            source = self._refer(node.source)
            return source if kind is Kept else (_DERIVED_FIELDS[kind], source)
        if identity not in self._positions:
            self._positions[identity] = len(self.arguments)
            self.arguments.append(node)
            self.array_bytes += size
        return self._positions[identity]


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
        if reference[0] == "upstream_of":
            _refer(tensor, reference[2])
