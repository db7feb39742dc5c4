"""How an ONNX operator is declared: by a function from its inputs to its outputs.

The function's keyword-only parameters are the attrs that it understands, under ONNX's names, and
the annotation `Literal` lists the only values that one may have. Any other attr is refused.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

from gradwire._base.tensors import FLOAT32, DType
from gradwire._graph.rule_kit import as_dtype
from gradwire._onnx.tensors import Tensor, aligned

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


@dataclass(frozen=True)
class Operator:
    rule: Callable[..., Any]
    takes: Takes = Takes.PLAIN
    # For the manual, beyond what the attrs tell.
    limits: str = ""
    # Whether it is several ops, and so computes 16-bit floats in float32.
    widens: bool = False
    # The positions of the inputs that are not for training.
    frozen: tuple[int, ...] = ()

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
        dtype = inputs[0].dtype if inputs and inputs[0] is not None else None
        is_widened = self.widens and dtype is not None and dtype.itemsize == 2
        if is_widened:
            inputs = [_cast(x, FLOAT32) if x and x.dtype.itemsize == 2 else x for x in inputs]
        order, given = None, list[Any](inputs)
        if self.takes is Takes.ELEMENTS:
            given, order = aligned(inputs)
        elif self.takes is Takes.PLAIN:
            given = [x and x.plain for x in inputs]
        found = self.rule(*given, **attrs, **({"use": use} if "use" in self._parameters else {}))
        first, *rest = [
            x if isinstance(x, Tensor) else Tensor(x, order)
            for x in (found if isinstance(found, list) else [found])
        ]
        return [_cast(first, dtype) if is_widened else first, *rest]


def _cast(x: Tensor, dtype: Any) -> Tensor:
    return x.like(as_dtype(x.stored, dtype))


OPERATORS: dict[str, Operator] = {}


def operator(name: str, takes: Takes = Takes.PLAIN, **options: Any) -> Callable[[_Rule], _Rule]:
    def declare(rule: _Rule) -> _Rule:
        OPERATORS[name] = Operator(rule, takes, **options)
        return rule

    return declare
