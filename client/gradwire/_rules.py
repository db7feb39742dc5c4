"""The table behind the chain rule. Each forward op's builder adds its own row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from gradwire._graph import Expression, Step

# What the client can tell of a shape without running anything: None is an unknown dimension.
PartialShape: TypeAlias = tuple[int | None, ...]


class SparseGradient(NamedTuple):
    """The rows of a gradient that are not zero, and where they belong."""

    output: Expression
    sorted_unique_indices: Expression


Gradient: TypeAlias = Expression | SparseGradient


@dataclass(frozen=True)
class Rule:
    # From a step and the gradient for its float output, the gradients for its inputs by position.
    backward: Callable[[Step, Expression], Mapping[int, Gradient]]
    # From a step and its inputs' shapes, the shape of that output.
    shape: Callable[[Step, Sequence[PartialShape]], PartialShape] = lambda step, shapes: shapes[0]
    # Which output that is.
    output: int = 0


RULES: dict[str, Rule] = {}
