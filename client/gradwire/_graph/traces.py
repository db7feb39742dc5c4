"""Reads a function of expressions once, into a program that takes arrays of any lengths."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gradwire._graph.encoding import ProgramEncoder
from gradwire._graph.keys import is_unsigned, to_keys, used_only_as_keys
from gradwire._graph.nodes import Constant, Expression, Number, Placeholder, Resident, Stored
from gradwire._graph.operands import has_dtype, to_expression, to_indices, to_tensor
from gradwire._graph.seeds import noting_masks, require_changing_seeds
from gradwire._graph.unapplied import refusing_dropped
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.structure import KeyPath, leaves, map_leaves, walk
from gradwire._shared.tensors import FLOAT64

# Ends the walk down a list that contains itself.
_MOST_NESTED_LISTS = 32


class Given(NamedTuple):
    """One of a call's tensors."""

    label: str
    value: Any
    # With the dtype that it has by itself.
    tensor: Constant | Resident


class Arguments:
    """Splits a call's arguments into its tensors, and a key of all that a trace depends on."""

    def __init__(self, named: dict[str, Any]) -> None:
        self.tensors: list[Given] = []
        self._named = named
        self.key = walk(named, self._key_of_leaf, _key_of_container, _is_one_tensor)

    def replaced(self, placeholders: list[Placeholder]) -> dict[str, Any]:
        remaining = iter(placeholders)
        named: dict[str, Any] = map_leaves(
            lambda leaf: leaf if _is_static(leaf) else next(remaining), self._named, _is_one_tensor
        )
        return named

    def _key_of_leaf(self, path: KeyPath, value: Any) -> Hashable:
        if isinstance(value, Stored):
            return value.name, value._epoch, value.dtype.name, value.shape, value.trainable
        if _is_static(value):
            return type(value).__name__, value
        label = path[0]
        for key in path[1:]:
            label += f"[{key!r}]"
        # A NumPy scalar counts as a number, but a float64 that meets no tensor keeps its digits.
        is_double = type(value) is np.float64
        if is_unsigned(value) and (isinstance(value, np.ndarray) or value >= 2**63):
            # Whether its values may pass int64 depends on its use, which `bind` knows.
            tensor = to_keys(label, value)
        else:
            value = value.item() if isinstance(value, np.generic) else value
            tensor = to_expression(label, value, FLOAT64) if is_double else to_tensor(label, value)
        if not isinstance(tensor, (Constant, Resident)):
            raise InvalidArgumentError(
                f"{label} is {tensor!r}, expected an array, a number, a RemoteTensor or a Variable"
            )
        self.tensors.append(Given(label, value, tensor))
        return _own_dtype(tensor).name, len(tensor.shape), has_dtype(value)


def _own_dtype(tensor: Constant | Resident) -> Any:
    return tensor.array.dtype.newbyteorder("=") if isinstance(tensor, Constant) else tensor.dtype


def _is_static(value: Any) -> bool:
    return value is None or isinstance(value, (bool, np.bool_, str, Stored))


def _key_of_container(container: Any, keys: list[Hashable]) -> tuple[Any, ...]:
    names = tuple(container) if isinstance(container, dict) else None
    return type(container), names, *keys


def _is_one_tensor(container: Any) -> bool:
    """Whether it is a plain list or tuple of numbers, or of such lists."""
    if isinstance(container, dict):
        return False
    first: Any = container
    for _ in range(_MOST_NESTED_LISTS):
        if type(first) not in (list, tuple):
            is_mixed = type(container) is tuple and any(map(_is_mixed_in, container))
            return isinstance(first, (int, float, np.number)) and not is_mixed
        if not first:
            return True
        first = first[0]
    return False


def _is_mixed_in(item: Any) -> bool:
    return isinstance(item, (np.ndarray, dict, Expression)) or _is_static(item)


@dataclass(eq=False)
class Trace:
    inputs: list[Placeholder]
    # What the function returned.
    structure: Any
    encoder: ProgramEncoder
    # By position among the encoder's arguments: copies of arrays, and the caller's own tensors.
    closed_over: dict[int, Constant | Resident]

    @cached_property
    def key_inputs(self) -> set[Placeholder]:
        roots = [x for x in leaves(self.structure) if x is not None]
        return used_only_as_keys(self.inputs, roots)

    def bind(self, tensors: list[Given]) -> list[Any]:
        """Numbers take the dtypes that the function gave them."""
        for input, given in zip(self.inputs, tensors, strict=True):
            if is_unsigned(given.value) and input not in self.key_inputs:
                to_indices(given.label, given.value)
        return [
            to_expression(x.label, x.value, input.dtype) if type(input) is Number else x.tensor
            for input, x in zip(self.inputs, tensors, strict=True)
        ]

    def positions(self) -> dict[int, int]:
        """From a position among the encoder's arguments to one among the inputs."""
        order = {input: position for position, input in enumerate(self.inputs)}
        arguments: list[Any] = self.encoder.arguments
        return {i: order[node] for i, node in enumerate(arguments) if node in order}


def trace(
    function: Callable[[dict[str, Any]], Any], arguments: Arguments, *, is_sized: bool = False
) -> Trace:
    """It serves arguments of any shapes, unless it `is_sized`."""
    inputs = [
        (Placeholder if has_dtype(value) else Number)(
            tensor.dtype,
            tensor.shape if is_sized else [None] * len(tensor.shape),
            _own_dtype(tensor),
        )
        for _, value, tensor in arguments.tensors
    ]
    advice = "return it, or call its discard()"
    with refusing_dropped("the function", advice), noting_masks() as masks:
        read = encoded_trace(inputs, function(arguments.replaced(inputs)))
    if read.encoder.has_updates:
        require_changing_seeds(masks)
    return read


def encoded_trace(inputs: list[Placeholder], structure: Any) -> Trace:
    encoder = ProgramEncoder(inputs)
    encoder.add_roots("function: it returned", [x for x in leaves(structure) if x is not None])
    closed_over = {
        position: Constant(node.array.astype(node.dtype, "C"), node.dtype)
        if isinstance(node, Constant)
        else node
        for position, node in enumerate(encoder.arguments)
        if isinstance(node, (Constant, Resident))
    }
    return Trace(inputs, structure, encoder, closed_over)
