"""Activations and BiasAdd, each with its gradient op."""

from collections.abc import Iterator
from typing import Any

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.elementwise import activation
from gradwire._shared.declarations.op import Attr, Example, Input, Op, Ops, Output, Use
from gradwire._shared.declarations.spec import PartialShape, Spec, require_rank, require_shape
from gradwire._shared.tensors import NUMBERS

_OF_OUTPUTS = "features activations gradients outputs backprops"
_OF_Y = "x y y dy z"
# SELU's scale, and that times its alpha.
_SCALE, _LIMIT = 1.0507009873554805, 1.7580993408473768
# The standard normal distribution function, and its density at 0.
_NORMAL_BELOW, _PEAK = "0.5 + 0.5 * erf(features * 0.7071067811865476)", 0.3989422804014327

_DATA_FORMAT = Attr(
    "data_format",
    "NHWC",
    "Channels are the last axis in NHWC, and axis 1 in NCHW.",
    ("NHWC", "NCHW"),
)


def channel_axis(rank: int, data_format: str) -> int:
    return 1 if data_format.startswith("NC") else rank - 1


def bias_shape(rank: int, data_format: str) -> list[int]:
    """What to reshape a bias to, so that it broadcasts."""
    return [-1] + [1] * (rank - 1 - channel_axis(rank, data_format))


def _channels(name: str, value: Spec, data_format: str) -> PartialShape:
    require_rank(name, value, 2, or_more=True)
    return (value.shape[channel_axis(value.rank, data_format)],)


def _bias_add_shape(u: Use) -> Any:
    channels = _channels("value", u.value, u.data_format)
    require_shape("bias", u.bias, channels, "to match the channels of value")
    return u.value.shape


def _bias_examples(draw: Draw) -> Iterator[Example]:
    yield {"value": draw(*draw.matrix), "bias": draw(draw.matrix[1])}
    yield {"value": draw(2, 3, 2, 5), "bias": draw(5)}
    yield {"value": draw(2, 3, 2, 5), "bias": draw(3), "data_format": "NCHW"}
    yield {"value": draw(0, 3), "bias": draw(3)}


def _bias_grad_examples(draw: Draw) -> Iterator[Example]:
    for example in _bias_examples(draw):
        yield {"out_backprop": example["value"], "data_format": example.get("data_format", "NHWC")}


def _sum_but_channels(u: Use) -> Any:
    rank = u.out_backprop.ndim
    axes = set(range(rank)) - {channel_axis(rank, u.data_format)}
    return u.out_backprop.sum(tuple(axes), dtype="f8" if u.out_backprop.dtype.kind == "f" else None)


def _spread_bias(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    zeros = ops.zeros_like(u.out_backprop)
    return {"out_backprop": ops.bias_add(zeros, g, data_format=u.data_format)}


OPS = [
    *activation(
        "Relu",
        "maximum(features, 0)",
        "gradients if features > 0 else 0",
        dtypes=NUMBERS,
        output_will_do=True,
    ),
    *activation(
        "Relu6",
        "minimum(maximum(features, 0), 6)",
        "gradients if features > 0 and features < 6 else 0",
        dtypes=NUMBERS,
        output_will_do=True,
    ),
    *activation(
        "LeakyRelu",
        "features if features > 0 else features * alpha",
        "gradients if features > 0 else gradients * alpha",
        attrs=[Attr("alpha", 0.2, "The slope below zero.")],
    ),
    *activation(
        "Elu",
        "expm1(features) if features < 0 else features",
        "gradients * (outputs + 1) if outputs < 0 else gradients",
        lambda ops, u: ops.select_v2(u.outputs < 0, u.gradients, 0),
        names=_OF_OUTPUTS,
    ),
    *activation(
        "Selu",
        f"{_LIMIT} * expm1(features) if features < 0 else {_SCALE} * features",
        f"gradients * (outputs + {_LIMIT} if outputs < 0 else {_SCALE})",
        lambda ops, u: ops.select_v2(u.outputs < 0, u.gradients, 0),
        names=_OF_OUTPUTS,
    ),
    *activation(
        "Softplus",
        "maximum(features, 0) + log1p(exp(-abs(features)))",
        "gradients / (1 + exp(-features))",
        lambda ops, u: ops.sigmoid_grad(ops.sigmoid(u.features), u.gradients),
    ),
    *activation(
        "Softsign",
        "features / (1 + abs(features))",
        "gradients / ((1 + abs(features)) * (1 + abs(features)))",
        lambda ops, u: -2 * ops.sign(u.features) * u.backprops / (1 + ops.abs(u.features)),
    ),
    *activation(
        "Gelu",
        f"features * ({_NORMAL_BELOW})",
        f"gradients * ({_NORMAL_BELOW} + features * {_PEAK} * exp(-0.5 * features * features))",
        lambda ops, u: (
            u.gradients
            * _PEAK
            * (2 - ops.square(u.features))
            * ops.exp(-0.5 * ops.square(u.features))
        ),
        own=True,
    ),
    *activation(
        "Sigmoid",
        "1 / (1 + exp(-x))",
        "dy * y * (1 - y)",
        lambda ops, u: u.dy - 2 * u.dy * u.y,
        names=_OF_Y,
    ),
    *activation("Tanh", "tanh(x)", "dy * (1 - y * y)", lambda ops, u: -2 * u.dy * u.y, names=_OF_Y),
    *activation(
        "Sqrt",
        "sqrt(x)",
        "0.5 * dy / y",
        lambda ops, u: -u.z / u.y,
        names=_OF_Y,
        draw="positive",
    ),
    *activation(
        "Rsqrt",
        "1 / sqrt(x)",
        "-0.5 * (dy * y) * (y * y)",
        lambda ops, u: -1.5 * u.dy * ops.square(u.y),
        names=_OF_Y,
        draw="positive",
    ),
    *activation(
        "Reciprocal",
        "1 / x",
        "-dy * y * y",
        lambda ops, u: -2 * u.dy * u.y,
        names=_OF_Y,
        draw="nonzero",
    ),
    Op(
        "BiasAdd",
        "Adds a bias to each channel.",
        [Input("value", "Rank 2 or more."), Input("bias", "[channels].")],
        [Output("output", "Shaped like value.")],
        attrs=[_DATA_FORMAT],
        dtypes=NUMBERS,
        shape=_bias_add_shape,
        gradient=lambda ops, u, g: {
            "value": g,
            "bias": ops.bias_add_grad(g, data_format=u.data_format),
        },
        examples=_bias_examples,
        reference=lambda u: u.value + u.bias.reshape(bias_shape(u.value.ndim, u.data_format)),
        overwrites=True,
        exact=True,
    ),
    Op(
        "BiasAddGrad",
        "The gradient of BiasAdd for its bias: the sum over every axis but the channels'.",
        [Input("out_backprop", "The upstream gradient, of rank 2 or more.")],
        [Output("output", "[channels].")],
        attrs=[_DATA_FORMAT],
        dtypes=NUMBERS,
        shape=lambda u: _channels("out_backprop", u.out_backprop, u.data_format),
        gradient=_spread_bias,
        examples=_bias_grad_examples,
        reference=_sum_but_channels,
    ),
]
