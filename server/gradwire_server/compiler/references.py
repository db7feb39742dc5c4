"""Steps that no caller names: a `Tensor`'s ones_like, first_dim_of and upstream_of, copies, and
what stands for a quantizer while it may be fused.
"""

from typing import Any

import numpy as np

from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.op import Input, Op, Output, Role, Use
from gradwire._shared.declarations.spec import PartialShape, require_rank, require_shape
from gradwire._shared.tensors import EVERY_DTYPE, INT64
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.shapes.kernels import fill

_TENSOR = [Input("tensor", "")]


def _first_dim_shape(u: Use) -> PartialShape:
    require_rank("the tensor", u.tensor, 1, or_more=True)
    return ()


def _compare_upstream(u: Use) -> list[PartialShape]:
    require_shape("upstream", u.upstream, u.output.shape, "like output")
    return []


def ones_like(space: Workspace, tensor: DeviceArray, attrs: Any) -> tuple[DeviceArray]:
    return fill(space, (), space.upload(np.ones((), tensor.dtype)), attrs)


ONES_LIKE = Op(
    "ones_like",
    "",
    _TENSOR,
    [Output("output", "")],
    dtypes=EVERY_DTYPE,
    shape=lambda u: u.tensor.shape,
    examples=lambda draw: [{"tensor": draw(*draw.matrix)}],
    reference=lambda u: np.ones_like(u.tensor),
    exact=True,
)
FIRST_DIM = Op(
    "first_dim_of",
    "",
    _TENSOR,
    [Output("output", "", INT64)],
    dtypes=EVERY_DTYPE,
    shape=_first_dim_shape,
    fold=lambda op, u: u.tensor.shape[:1],
    measures=True,
)
UPSTREAM = Op(
    "grad",
    "",
    [Input("output", ""), Input("upstream", "")],
    [],
    dtypes=EVERY_DTYPE,
    shape=_compare_upstream,
)
COPY = Op(
    "copy", "", _TENSOR, [Output("output", "")], dtypes=EVERY_DTYPE, shape=lambda u: u.tensor.shape
)
# A copy, unless the call has the tensor's memory to itself.
OWN = COPY.variant("own", "", views=True)
# What errors blame for an assignment's value.
ASSIGN = COPY.variant("assign", "")

# These have no kernels: passes/quantizers.py takes back those that were not fused.
_QUANTIZE, _QUANTIZE_GRAD = OPS["QuantizeAndDequantizeV4"], OPS["QuantizeAndDequantizeV4Grad"]
SNAP = _QUANTIZE.variant(
    "snap",
    "",
    inputs=[*_QUANTIZE.inputs, Input("grid", "", Role.WIDE, repeated=True)],
    checks_values=False,
)
MASK = _QUANTIZE_GRAD.variant(
    "mask", "", outputs=_QUANTIZE_GRAD.outputs[:1], shape=lambda u: u.input.shape
)
