"""Encodes expressions as a serialized `Program` and its arguments."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gradwire._graph.inference import Parameter
from gradwire._graph.nodes import (
    Constant,
    Expression,
    FirstDim,
    FreshSeed,
    InFile,
    Kept,
    OnesLike,
    Output,
    Placeholder,
    Resident,
    Step,
    Stored,
    Target,
    Update,
    Upstream,
)
from gradwire._graph.unapplied import require_none_dropped
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.sized_cache import SizedCache
from gradwire._shared.tables import ANY_KEY
from gradwire._shared.tensors import BOOL, DTYPE_CODES, Array, describe
from gradwire.v1.service_pb2 import RunRequest
from gradwire.v1.tensor_pb2 import Tensor

_DERIVED_FIELDS = {OnesLike: "ones_like", FirstDim: "first_dim_of"}
# Sending a small view twice costs less than finding out that it is the same.
_LARGEST_UNCOMPARED = 4096
# A model repeats the same few numbers and axes hundreds of times.
_LARGEST_MERGED = 64
# A shorter program has few layers to free, and would notice the time that ordering takes.
_LONGEST_UNORDERED = 32
# A cached program's key takes about this many times as much memory as its encoding.
_KEY_BYTES_PER_BYTE = 16

_encodings: SizedCache[bytes] = SizedCache(16 << 20)


ArgumentNode: TypeAlias = Constant | Resident | InFile


@dataclass(slots=True)
class EncodedProgram:
    # A serialized RunRequest that says what to run. Protobuf merges what is appended to it.
    encoded: bytes
    arguments: list[ArgumentNode]
    steps: Sequence[Step] = ()
    keep_count: int = 0
    # Also for variables, whose calls must stay on one server too.
    uses_lease: bool = False
    may_update: bool = False
    # The server's, for a call that goes by name and so carries none.
    epoch: int = 0
    # For a server that does not know the program that `encoded` only names.
    whole: bytes = b""
    # The resident tensors that are inside that program.
    named: Sequence[Resident] = ()


def encode_program(roots: list[Any]) -> EncodedProgram:
    encoder = ProgramEncoder()
    # Beside others, None is a part that a nesting leaves out, such as a loop's ys.
    encoder.add_roots("run: got", [x for x in roots if x is not None] or roots)
    if (encoded := _encodings.get(outline := encoder.outline())) is None:
        encoded = encoder.encode()
        _encodings.put(outline, encoded, _KEY_BYTES_PER_BYTE * len(encoded))
    return encoder.program(encoded, encoder.arguments)


def encode_body(parameters: Sequence[Placeholder], results: list[Expression]) -> bytes:
    """A loop's, as a serialized Program. Its labels let an error name the line in the body."""
    encoder = ProgramEncoder(parameters)
    encoder.add_roots("scan: fn returned", results)
    positions = {parameter: at for at, parameter in enumerate(parameters)}
    places = {at: positions[argument] for at, argument in enumerate(encoder.arguments)}
    request = RunRequest.FromString(encoder.encode(places) + encoder.encode_labels())
    return request.program.SerializeToString()


class ProgramEncoder:
    """A reference is an argument's position, (step, output), or (Tensor field, references...)."""

    def __init__(self, inputs: Collection[Placeholder] = ()) -> None:
        """`inputs` are those of the function that is being read."""
        self.arguments: list[Any] = []
        self._inputs = set(inputs)
        self._steps: list[Step] = []
        self._outlines: list[tuple[Any, ...]] = []
        self._fetch: list[Any] = []
        self._keep: list[Any] = []
        self._assign: list[tuple[Target, Any]] = []
        self._variables: set[tuple[str, int]] = set()
        self._epochs: set[int] = set()
        self._has_resident = False
        self._positions: dict[Step, int] = {}
        self._by_identity: dict[object, int] = {}
        self._seeds: dict[FreshSeed, int] = {}
        self._missing: list[Step] = []

    def add_roots(self, label: str, roots: list[Any]) -> None:
        for root in roots:
            if isinstance(root, Update):
                # From here on, an update that has no effect comes with an error.
                root.discard()
        self._add(label, roots)
        if len(self._steps) > _LONGEST_UNORDERED and (steps := _layer_by_layer(self._steps)):
            for found in self._steps, self._outlines, self._fetch, self._keep, self._assign:
                found.clear()
            self._positions.clear()
            for step in steps:
                self._reference_to(Output(step, 0, BOOL))
            self._add(label, roots)
        self._epochs = {epoch for _, epoch in self._variables}

    def _add(self, label: str, roots: list[Any]) -> None:
        for root in roots:
            if isinstance(root, Expression):
                (self._keep if type(root) is Kept else self._fetch).append(self._reference_to(root))
            elif isinstance(root, Update):
                self._assign += zip(
                    root._targets, map(self._reference_to, root._operands), strict=True
                )
                self._variables.update((target.name, target.epoch) for target in root._targets)
            else:
                raise InvalidArgumentError(
                    f"{label} {type(root).__name__}, expected an expression from gradwire.ops, "
                    "an update, or a tuple, list or dict of them"
                )

    @property
    def has_updates(self) -> bool:
        return bool(self._assign)

    def outline(self) -> tuple[Any, ...]:
        return tuple(self._outlines), tuple(self._fetch), tuple(self._keep), tuple(self._assign)

    def encode(self, places: Mapping[int, int | Tensor] | None = None) -> bytes:
        """`places` gives each of `arguments` another position, or a tensor in the program."""
        return _encode(places, *self.outline())

    def encode_labels(self) -> bytes:
        """Protobuf merges these into the encoded program."""
        request, labels = RunRequest(), dict[str, Any]()
        for position, origin in enumerate(step.origin for step in self._steps):
            if origin is not None:
                if (text := origin.label) not in labels:
                    labels[text] = request.program.labels.add(text=text)
                label = labels[text]
                (label.gradient_steps if origin.gradient_of else label.steps).append(position)
        return request.SerializeToString()

    def program(self, encoded: bytes, arguments: list[Any]) -> EncodedProgram:
        if self._epochs:
            require_none_dropped(self._variables)
            # Two that differ are enough for a refusal.
            encoded += RunRequest(epochs=[x for x in self._epochs if x][:2]).SerializeToString()
        uses_lease = bool(self._has_resident or self._keep or self._epochs)
        if self._inputs:
            uses_lease |= any(isinstance(argument, Resident) for argument in arguments)
        steps, keep_count = self._steps, len(self._keep)
        return EncodedProgram(encoded, arguments, steps, keep_count, uses_lease, self.has_updates)

    def _reference_to(self, root: Any) -> Any:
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
                self._positions[step] = len(self._steps)
                self._steps.append(step)
                attrs = step.attrs
                if "body" in attrs:
                    attrs = attrs | {"body": attrs["body"].encoded}
                self._outlines.append((step.op.snake_name, step.names, inputs, *attrs.items()))
            missing.pop()
        return self._refer(root)

    def _refer(self, node: Any) -> Any:
        """Notes any step that must be added before the reference is good."""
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
            identity, self._has_resident = id(node), True
        elif isinstance(node, Stored):
            self._variables.add((node.name, node._epoch))
            return "variable", node.name, node.dtype, node.shape, node._if_missing
        elif kind is FreshSeed:
            return "fresh_seed", self._seeds.setdefault(node, len(self._seeds))
        elif kind is InFile or node in self._inputs:
            identity = id(node)
        elif kind is Parameter:
            raise InvalidArgumentError(
                "an argument of the function of a scan or a vmap has no values outside it; "
                "return what you need from the function"
            )
        elif isinstance(node, Placeholder):
            raise InvalidArgumentError(
                "run: an argument of a remote function has no values while the function is read"
            )
        elif kind is Upstream:
            return "upstream_of", self._refer(node.output), self._refer(node.source)
        else:
            source = self._refer(node.source)
            return (_DERIVED_FIELDS[kind], source) if kind in _DERIVED_FIELDS else source
        if identity not in self._by_identity:
            self._by_identity[identity] = len(self.arguments)
            self.arguments.append(node)
        return self._by_identity[identity]


def _layer_by_layer(steps: list[Step]) -> list[Step] | None:
    """The steps, with those of the chain rule in the order of their building; None if they are.

    Otherwise the first layer's gradient would run the whole backward pass, and every other layer's
    input and upstream would wait in memory for their own weight's gradient.
    """
    backward = [step for step in steps if step.turn]
    waiting = sorted(backward, key=lambda step: step.turn, reverse=True)
    if waiting[::-1] == backward:
        return None
    ordered = []
    for step in steps:
        while waiting and waiting[-1].turn <= step.turn:
            ordered.append(waiting.pop())
        ordered += [step] * (not step.turn)
    return ordered


def _identity(array: Array) -> object:
    """Equal for two views of the same elements, so that they travel once."""
    return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype


def _encode(
    places: Mapping[int, int | Tensor] | None,
    steps: tuple[Any, ...],
    fetch: tuple[Any, ...],
    keep: tuple[Any, ...],
    assign: tuple[tuple[Target, Any], ...],
) -> bytes:
    def refer(tensor: Tensor, reference: Any) -> None:
        if isinstance(reference, int):
            place = reference if places is None else places[reference]
            tensor.MergeFrom(place if isinstance(place, Tensor) else Tensor(argument=place))
        elif isinstance(reference[0], int):
            tensor.step_output.step, tensor.step_output.output = reference
        elif reference[0] == "variable":
            _, name, dtype, shape, if_missing = reference
            shape = tuple([ANY_KEY if size is None else size for size in shape])
            tensor.MergeFrom(describe(dtype, shape, variable=name, if_missing=if_missing))
        elif reference[0] == "fresh_seed":
            tensor.fresh_seed = reference[1]
        else:
            refer(getattr(tensor, reference[0]), reference[1])
            if reference[0] == "upstream_of":
                refer(tensor, reference[2])

    request = RunRequest()
    program = request.program
    program.SetInParent()
    for step_field, names, inputs, *attrs in steps:
        op = getattr(program.steps.add(), step_field)
        for name, reference in zip(names, inputs, strict=True):
            tensor = getattr(op, name)
            refer(tensor if isinstance(tensor, Tensor) else tensor.add(), reference)
        for name, value in attrs:
            if type(value) is tuple:
                getattr(op, name).extend(value)
            elif type(value) is bytes:
                getattr(op, name).MergeFromString(value)
            else:
                setattr(op, name, DTYPE_CODES[value] if isinstance(value, np.dtype) else value)
    for tensors, references in ((program.fetch, fetch), (program.keep, keep)):
        for reference in references:
            refer(tensors.add(), reference)
    for (name, _, mode, trainable, table), reference in assign:
        assignment = program.assign.add(variable=name, mode=mode, trainable=trainable)
        refer(assignment.value, reference)
        if table:
            assignment.table.MergeFromString(table)
    return request.SerializeToString()
