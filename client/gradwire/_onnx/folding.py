"""Works out shape arithmetic while a graph is built, so that the sizes it fixes stay known."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph.inference import spec_of
from gradwire._graph.nodes import Constant, Expression, Output
from gradwire._onnx.tensors import HALVES, Tensor, constant, entry_of, value_of
from gradwire._shared.declarations.references import expected
from gradwire._shared.declarations.spec import MAX_RANK
from gradwire._shared.tensors import FLOATS, Array

# NumPy and the kernels round these alike.
_EXACT = {"AddV2", "Sub", "Mul", "RealDiv", "Sqrt", "Reciprocal", "Neg", "Floor", "Ceil", "Cast"}
_EXACT |= {"Equal", "Less", "LessEqual", "Greater", "GreaterEqual", "Maximum", "Minimum"}
_EXACT |= {"Reshape", "ExpandDims", "Squeeze"}


def is_partly_known(operands: Sequence[Expression | None]) -> bool:
    """Whether they are shapes or flags on shapes, and one has both known and unknown entries."""
    if any(x is None or x.dtype in FLOATS for x in operands):
        return False
    specs = [spec_of(x) for x in operands if x is not None]
    lengths = {x.size for x in specs} - {1}
    is_short = len(lengths) == 1 and 0 < max(lengths) <= MAX_RANK
    if not is_short or any(x.rank > 1 for x in specs):
        return False
    return any(None in x.elements and set(x.elements) != {None} for x in specs)


def by_entry(rule: Callable[..., Any], operands: Sequence[Expression]) -> Expression:
    """The ops themselves fold a vector only if they know all of it."""
    count = max(spec_of(x).size for x in operands)
    rows = [[entry_of(x, i % spec_of(x).size) for x in operands] for i in range(count)]
    return ops.pack([_chosen(rule(*row)) for row in rows])


def _chosen(x: Any) -> Any:
    if type(x) is not Output or x.step.op.name != "SelectV2":
        return x
    condition, first, second = x.step.inputs
    return x if (known := value_of(condition)) is None else first if known else second


def as_number(x: Tensor) -> Tensor:
    """For the result of a node that has only known numbers for inputs. The ops fold no floats."""
    if type(x.stored) is not Output or spec_of(x.stored).size != 1:
        return x
    array = _evaluated(x.stored)
    return x if array is None else x.like(constant(array))


def _evaluated(x: Expression) -> Array | None:
    if isinstance(x, Constant):
        return np.asarray(x.array, x.dtype) if x.is_fixed else None
    if type(x) is not Output or x.step.op.name not in _EXACT or x.dtype in HALVES:
        return None
    step = x.step
    arrays = {name: _evaluated(y) for name, y in zip(step.names, step.inputs, strict=True)}
    if any(array is None for array in arrays.values()):
        return None
    return expected(step.op, arrays | step.attrs)[0]
