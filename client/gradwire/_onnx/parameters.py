"""The inputs of a model's published functions."""

from dataclasses import dataclass

import numpy as np

from gradwire._connection.functions import parameter_of
from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.nodes import Expression, Placeholder
from gradwire._onnx.tensors import scalar, vector
from gradwire._shared.tensors import INT64, Array, describe
from gradwire.v1.state_pb2 import Parameter


@dataclass(frozen=True, eq=False)
class Input:
    placeholder: Placeholder
    # What a call that leaves it out gives.
    default: Array | None = None
    may_lack_last_axis: bool = False

    @classmethod
    def with_default(cls, default: Array) -> "Input":
        return cls(Placeholder(default.dtype, [None] * default.ndim), default)

    def described(self, name: str) -> Parameter:
        parameter = parameter_of(name, self.placeholder)
        parameter.may_lack_last_axis = self.may_lack_last_axis
        if (x := self.default) is not None:
            parameter.default_value.CopyFrom(describe(x.dtype, x.shape, tensor_content=x.tobytes()))
        return parameter


def is_absent(given: Placeholder) -> Expression:
    """One that `or_else` offers then has a length of 0 on each of its one or more axes."""
    first, *rest = rule_kit.dims(given)
    return ops.equal(sum(rest, first), 0)


def or_else(given: Placeholder, fallback: Expression) -> tuple[Input, Expression]:
    """An optional input, and its value, for a default that is large or computed."""
    own, is_left_out = rule_kit.dims(given), is_absent(given)
    pairs = zip(rule_kit.dims(fallback), own, strict=True)
    dims = [ops.select_v2(is_left_out, scalar(a), b) for a, b in pairs]
    both = ops.concat_v2([ops.reshape(x, [-1]) for x in (given, fallback)], 0)
    size = rule_kit.as_dtype(rule_kit.product(dims), INT64)
    value = ops.reshape(both[:size], vector(dims))
    return Input(given, np.empty([0] * len(own), given.dtype)), value
