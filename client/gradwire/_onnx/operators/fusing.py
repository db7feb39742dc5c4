"""Finds layer norm, log-softmax and GELU where a file spells them out, since few ops are faster.

The last node of such a pattern builds on the pattern's input, and the others are then never run.
"""

import math
from typing import Any

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.nodes import Expression, Output
from gradwire._onnx.tensors import Tensor, value_of, vector
from gradwire._shared.tensors import FLOAT32, FLOAT64


def standardized(x: Expression, axis: int, epsilon: float) -> Expression:
    """With a mean of 0 and a variance of 1 over the axes from there on.

    That is batch norm with a channel for each row.
    """
    dims = rule_kit.dims(x)
    rows, depth = rule_kit.product(dims[:axis]), rule_kit.product(dims[axis:])
    ones, zeros = (ops.fill(vector([rows]), x.dtype.type(n)) for n in (1, 0))
    channels = ops.reshape(x, vector([1, rows, depth]))
    y = ops.fused_batch_norm_v3(
        channels, ones, zeros, zeros, ones, epsilon=epsilon, data_format="NCHW"
    ).y
    return ops.reshape(y, vector(dims))


def as_layer_norm(centered: Expression, deviation: Expression) -> Expression | None:
    """The quotient, if it is `(x - mean) / sqrt(variance + epsilon)` along the last axis."""
    x, mean = _inputs(centered, "Sub", 2)
    variance, epsilon = _inputs(_inputs(deviation, "Sqrt", 1)[0], "AddV2", 2)
    (squared,) = _inputs(_mean_of(variance), "Square", 1)
    number = _scalar(epsilon)
    is_match = x is not None and _mean_of(mean) is x and squared is centered
    if is_match and x.dtype in (FLOAT32, FLOAT64) and number == float(np.float32(number or 0)):
        return standardized(x, rule_kit.rank(x) - 1, number)
    return None


def as_log_softmax(x: Expression, logarithm: Expression) -> Expression | None:
    """The difference, if it is `x - log(sum(exp(x)))` along one axis. The op is more exact too."""
    (total,) = _inputs(logarithm, "Log", 1)
    powers, axes = _inputs(total, "Sum", 2)
    if _inputs(powers, "Exp", 1)[0] is not x or not total.step.attrs.get("keep_dims"):
        return None
    if len(known := rule_kit.known(axes) or ()) != 1:
        return None
    order = sorted(range(rule_kit.rank(x)), key=lambda axis: axis == known[0] % rule_kit.rank(x))
    return Tensor(ops.log_softmax(Tensor(x).arranged(order)), order).plain


def as_gelu(a: Expression, b: Expression) -> Expression | None:
    """The product, if it is `0.5 * x * (1 + erf(x / sqrt(2)))` in any order."""
    for product, third in (a, b), (b, a):
        factors = [*_inputs(product, "Mul", 2), third]
        rest = [factor for factor in factors if _scalar(factor) != 0.5]
        for x, gate in (rest, rest[::-1]) if len(rest) == 2 else ():
            if x is not None and x.dtype == FLOAT32 and _gate_of(gate) is x:
                return ops.gelu(x)
    return None


def _gate_of(gate: Any) -> Any:
    (argument,) = _inputs(_beside(gate, "AddV2", 1), "Erf", 1)
    x, divisor = _inputs(argument, "RealDiv", 2)
    is_divided = _scalar(divisor) == float(np.float32(math.sqrt(2)))
    return x if is_divided else _beside(argument, "Mul", float(np.float32(math.sqrt(0.5))))


def _beside(result: Any, op: str, number: float) -> Any:
    """The other operand."""
    x, y = _inputs(result, op, 2)
    return x if _scalar(y) == number else y if _scalar(x) == number else None


def _mean_of(mean: Any) -> Any:
    x, axes = _inputs(mean, "Mean", 2)
    is_last = x is not None and rule_kit.known(axes) == (rule_kit.rank(x) - 1,)
    return x if is_last and mean.step.attrs.get("keep_dims") else None


def _scalar(x: Any) -> Any:
    return None if x is None or rule_kit.rank(x) else value_of(x)


def _inputs(result: Any, op: str, count: int) -> Any:
    """Nones unless that op has made it."""
    is_made = type(result) is Output and result.step.op.name == op
    return result.step.inputs if is_made else [None] * count
