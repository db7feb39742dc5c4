"""How an ONNX operator is declared: by a function from its inputs to its outputs.

The function's keyword-only parameters are the attrs that it understands, under ONNX's names, and
the annotation `Literal` lists the only values that one may have. Any other attr is refused.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

from gradwire._graph.inference import spec_of
from gradwire._graph.nodes import Expression
from gradwire._onnx.folding import as_number, by_entry, is_partly_known
from gradwire._onnx.tensors import HALVES, Tensor, aligned
from gradwire._shared.tensors import BOOL, DType

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

# The newest that each rule has been compared with.
OLDEST_OPSET, NEWEST_OPSET = 7, 29

Flag = Literal[0, 1]


class Takes(Enum):
    # Expressions in ONNX's order of axes.
    PLAIN = auto()
    # Expressions that broadcast together, in any one order.
    ELEMENTS = auto()
    TENSORS = auto()


class Use(NamedTuple):
    """What a rule gets if it has a parameter `use`."""

    opset: int
    outputs: int
    # For each input, the dtype that it has in the file if gradwire lacks that one.
    narrow: list[DType | None]
    padding_index: int | None
    # Whether a node that the file has in training mode runs so.
    training: bool
    # Each call gives an int64[2] for a stateless random op, with a stream of its own.
    seed: Callable[[], Expression]


@dataclass(frozen=True)
class Operator:
    rule: Callable[..., Any]
    takes: Takes = Takes.PLAIN
    # For the manual, beyond what the attrs tell.
    limits: str = ""
    # Whether it computes 16-bit floats in float32. A chain of such operators rounds once, at its
    # end, so the square in a spelled-out norm does not overflow.
    widens: bool = False
    # Whether it only moves or picks values, and so may stand within such a chain.
    moves: bool = False

    @cached_property
    def attrs(self) -> dict[str, tuple[Any, ...]]:
        """With their only values, if they have such."""
        return {
            name: get_args(x.annotation) if get_origin(x.annotation) is Literal else ()
            for name, x in self._parameters.items()
            if x.kind is x.KEYWORD_ONLY and name != "use"
        }

    @cached_property
    def _parameters(self) -> Any:
        return inspect.signature(self.rule).parameters

    def apply(self, inputs: list[Tensor | None], attrs: dict[str, Any], use: Use) -> list[Tensor]:
        dtype = next((x.dtype for x in inputs if x and x.dtype != BOOL), BOOL)
        is_in_chain = self.moves and any(x and x.unrounded for x in inputs)
        if dtype not in HALVES or not (self.widens or is_in_chain):
            return self._results(inputs, attrs, use)
        first, *rest = self._results([x and x.widened for x in inputs], attrs, use)
        return [first.rounded(dtype), *(x.rounded(dtype) if self.moves else x for x in rest)]

    def _results(self, inputs: list[Tensor | None], attrs: Any, use: Use) -> list[Tensor]:
        order, given = None, list[Any](inputs)
        if self.takes is Takes.ELEMENTS:
            given, order = aligned(inputs)
        elif self.takes is Takes.PLAIN:
            given = [x and x.plain for x in inputs]
        rule = partial(self.rule, **attrs, **({"use": use} if "use" in self._parameters else {}))
        is_on_shapes = self.takes is Takes.ELEMENTS and is_partly_known(given)
        found = (
            by_entry(rule, given)
            if is_on_shapes and "use" not in self._parameters
            else rule(*given)
        )
        results = [
            x if isinstance(x, Tensor) else Tensor(x, order)
            for x in (found if isinstance(found, list) else [found])
        ]
        is_on_numbers = all(x is None or spec_of(x.stored).has_all_values for x in inputs)
        return [*map(as_number, results)] if is_on_numbers else results


OPERATORS: dict[str, Operator] = {}


def operator(name: str, takes: Takes = Takes.PLAIN, **options: Any) -> Callable[[_Rule], _Rule]:
    def declare(rule: _Rule) -> _Rule:
        OPERATORS[name] = Operator(rule, takes, **options)
        return rule

    return declare
