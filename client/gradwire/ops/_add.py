from collections.abc import Sequence

from gradwire._errors import InvalidArgumentError
from gradwire._graph import Expression
from gradwire._operands import Operand
from gradwire._rules import RULES, Rule
from gradwire._signature import Signature

__all__ = ["add_n"]

_ADD_N = Signature("AddN", default_dtype=None)


def add_n(inputs: Sequence[Operand]) -> Expression:
    """Adds one or more tensors of one shape and dtype, in order."""
    if not isinstance(inputs, (list, tuple)) or not inputs:
        came = "empty" if isinstance(inputs, (list, tuple)) else type(inputs).__name__
        raise InvalidArgumentError(f"AddN: inputs is {came}, expected a list of 1 or more tensors")
    return _ADD_N.output([("inputs", term) for term in inputs])


RULES["AddN"] = Rule(lambda step, upstream: dict.fromkeys(range(len(step.inputs)), upstream))
