"""Checks that only a call can make, since they depend on its values or sizes."""

import numpy as np

from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.nodes import Expression
from gradwire._onnx.tensors import vector
from gradwire._shared.tensors import INT64


def count_of(flags: Expression) -> Expression:
    """How many are true."""
    return ops.sum(ops.reshape(ops.cast(flags, INT64), [-1]), 0)


def refused_if(is_wrong: Expression, message: str, x: Expression) -> Expression:
    """`x`, in a call that fails with the message if that scalar is true."""
    if not (dims := rule_kit.dims(x)):
        return ops.reshape(refused_if(is_wrong, message, ops.reshape(x, [1])), vector([]))
    first = ops.select_v2(is_wrong, np.int64(1) + dims[0], np.int64(-1))
    return ops.require_shape(x, vector([first, *[-1] * len(dims[1:])]), message=message)
