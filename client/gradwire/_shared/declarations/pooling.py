"""Pools. Padding is left out of a window: it neither wins a maximum nor counts in a mean."""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from gradwire._shared.declarations import windows
from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.images import (
    DATA_FORMAT,
    IMAGE,
    arranged,
    channels_last,
    conversion_bytes,
    image_shape,
    in_nhwc,
)
from gradwire._shared.declarations.op import (
    Attr,
    Cost,
    Example,
    Input,
    Op,
    Ops,
    Output,
    Use,
    attr_values,
    sizes,
)
from gradwire._shared.declarations.spec import (
    PartialShape,
    Spec,
    require,
    require_dims,
    require_shape,
)
from gradwire._shared.declarations.windows import Slide
from gradwire._shared.tensors import FLOAT64, NUMBERS, Array

_KSIZE = Attr(
    "ksize", None, "The window's length along each axis, in data_format's order.", of_kind=tuple
)
_IMPLICIT = Attr("padding", None, windows.PADDING.doc, ("SAME", "VALID"), of_kind=str)
_ATTRS = [_KSIZE, windows.STRIDES, _IMPLICIT, DATA_FORMAT]
_MAX_ATTRS = [_KSIZE, windows.STRIDES, windows.PADDING, windows.EXPLICIT_PADDINGS, DATA_FORMAT]
_POOLED = f"{IMAGE} It has a row and a column for each of the window's positions."
_ORIGINALS = [
    Input("orig_input", f"MaxPool's input. {IMAGE}"),
    Input("orig_output", "MaxPool's output. Only its shape is used."),
]


def slides(u: Use, image: PartialShape, is_max: bool) -> tuple[list[Slide], int]:
    """Also the channels in a window, for an image in NHWC's order."""
    ksize, strides = (windows.per_axis(u, x, over_channels=is_max) for x in ("ksize", "strides"))
    depth, given = ksize[2], list(u.strides)
    require(strides[2] == depth, "strides", given, f"{depth} for the channels, like ksize")
    if depth > 1:
        require(ksize[:2] == (1, 1), "ksize", list(u.ksize), "channels or pixels pooled, not both")
        require(strides[:2] == (1, 1), "strides", given, "those of ksize, since it pools channels")
        is_whole = not (image[3] or 0) % depth
        require(is_whole, "ksize", list(u.ksize), f"a divisor of the input's {image[3]} channels")
    for pair, length in zip(windows.explicit_pairs(u), ksize, strict=False):
        if max(pair) >= length:
            require(False, "explicit_paddings", list(u.explicit_paddings), "less than ksize")
    return windows.slides(u, image, ("ksize", ksize), strides), depth


def _pooled(u: Use, image: PartialShape, is_max: bool) -> PartialShape:
    (rows, columns), depth = slides(u, image, is_max)
    channels = None if image[3] is None else image[3] // depth
    return arranged((image[0], rows.windows, columns.windows, channels), u.data_format)


def _max_shapes(u: Use) -> tuple[PartialShape, PartialShape]:
    """Of the forward op's input and output."""
    pooled = _pooled(u, image_shape("orig_input", u.orig_input, u.data_format), True)
    pooled = require_shape("orig_output", u.orig_output, pooled, "like the output of MaxPool")
    return u.orig_input.shape, pooled


def _max_grad_shape(u: Use) -> PartialShape:
    image, pooled = _max_shapes(u)
    require_shape("grad", u.grad, pooled, "like orig_output")
    return image


def _max_grad_grad_shape(u: Use) -> PartialShape:
    image, pooled = _max_shapes(u)
    require_shape("grad", u.grad, image, "like orig_input")
    return pooled


def _avg_grad_shape(u: Use) -> PartialShape:
    dims = require_dims("orig_input_shape", u.orig_input_shape)
    require(len(dims) == 4, "orig_input_shape", list(dims), "4 numbers")
    pooled = _pooled(u, in_nhwc(dims, u.data_format), False)
    require_shape("grad", u.grad, pooled, "like the output of AvgPool")
    return dims


def _cost(u: Use, image: Spec, is_max: bool, scratch_each: int = 0) -> Cost:
    dims = in_nhwc(image.shape, u.data_format)
    if None in dims:
        return Cost()
    (rows, columns), depth = slides(u, dims, is_max)
    pooled = Spec(image.dtype, _pooled(u, dims, is_max))
    taps = min(rows.window, rows.size) * min(columns.window, columns.size) * depth
    scratch = conversion_bytes(u.data_format, image, pooled) + scratch_each * pooled.size
    return Cost(scratch, pooled.size * taps)


def _from_maxima(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    x, attrs = u.orig_input, attr_values(u, _ATTRS)
    if u.padding == "EXPLICIT":
        # MaxPoolGradGrad has no such padding. No value may tie with the one that stands for it.
        pairs, lowest = np.reshape(u.explicit_paddings, (4, 2)), x.dtype.type(-np.inf)
        x = ops.pad_v2(ops.maximum(x, np.nextafter(lowest, x.dtype.type(0))), pairs, lowest)
        g, attrs = ops.pad_v2(g, pairs, 0), attrs | {"padding": "VALID"}
    return {"grad": ops.max_pool_grad_grad(x, u.orig_output, g, **attrs)}


def _maxima(u: Use, x: Array) -> tuple[Array, Array]:
    """Each window's maximum, and where in `x.flat` it first stands."""
    numbers = channels_last(np.arange(x.size).reshape(x.shape), u.data_format)
    along, depth = slides(u, numbers.shape, True)
    taps = [values for *_, values in windows.each_tap(numbers, along, -1)]
    places = np.stack([tap[..., channel::depth] for tap in taps for channel in range(depth)])
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    values = np.append(x, x.dtype.type(lowest))[places]
    best = values.max(0)
    wins = (places >= 0) & ((values == best) | (values != values))
    first = np.take_along_axis(places, wins.argmax(0)[None], 0)[0]
    in_format = partial(channels_last, data_format=u.data_format, undo=True)
    return in_format(best), in_format(first)


def _max_grad_reference(u: Use) -> Any:
    x = u.orig_input
    return np.bincount(_maxima(u, x)[1].ravel(), u.grad.ravel(), x.size).reshape(x.shape)


def _avg_reference(u: Use) -> Any:
    is_forward = hasattr(u, "value")
    x = u.value.astype("f8") if is_forward else np.zeros(u.orig_input_shape)
    x = channels_last(x, u.data_format)
    along, _ = slides(u, x.shape, False)
    counts = sum(values for *_, values in windows.each_tap(np.ones_like(x), along, 0))
    if is_forward:
        result: Any = sum(values for *_, values in windows.each_tap(x, along, 0)) / counts
    else:
        dx, shares = windows.padded(x, 0), channels_last(u.grad, u.data_format) / counts
        for _, index, _ in windows.each_tap(x, along, 0):
            dx[index] += shares
        result = dx[:, :-1, :-1]
    return channels_last(result, u.data_format, undo=True)


def _examples(name: str, draw: Draw) -> Iterator[Example]:
    cases: list[tuple[Any, str, dict[str, Any]]] = [
        (draw.image, "NHWC", {"ksize": [3, 3], "strides": [2, 2]}),
        ((2, 7, 5, 3), "NCHW", {"ksize": [2, 3], "strides": [3, 1], "padding": "VALID"}),
        ((1, 4, 5, 17), "NHWC", {"ksize": [3, 2]}),
        ((1, 2, 3, 1), "NHWC", {"ksize": [4, 7]}),
        ((1, 2, 3, 2), "NHWC", {"ksize": [3, 2], "padding": "VALID"}),
        ((0, 3, 3, 2), "NHWC", {"ksize": [2, 2]}),
    ]
    if name in ("MaxPool", "MaxPoolGrad"):
        pads = [(2, 0), (1, 1)]
        cases.append(((2, 4, 3, 2), "NHWC", {"ksize": [3, 2], "explicit_paddings": pads}))
    if name.startswith("Max"):
        cases.append(((1, 2, 2, 6), "NHWC", {"ksize": [1, 1, 3], "strides": [1, 1, 3]}))
    for number, (shape, data_format, attrs) in enumerate(cases):
        # Ties, but not in the type whose finite differences are taken.
        x = draw.indices(3, *shape, dtype=draw.dtype) if number == 2 else draw(*shape)
        example: Example = {"x": draw(*shape) if draw.dtype == FLOAT64 else x}
        example |= {"strides": [1, 1], "padding": "SAME", **attrs}
        example = windows.in_format(example, data_format, "x")
        x, use = example.pop("x"), SimpleNamespace(**{"data_format": data_format} | example)
        pooled: Any = _pooled(use, shape, True)
        if name in ("MaxPool", "AvgPool"):
            yield example | {"input" if name == "MaxPool" else "value": x}
        elif name == "AvgPoolGrad":
            yield example | {"orig_input_shape": list(x.shape), "grad": draw(*pooled)}
        else:
            y = draw.of(_maxima(use, x.astype("f8"))[0])
            grad = draw(*(pooled if name == "MaxPoolGrad" else x.shape))
            yield example | {"orig_input": x, "orig_output": y, "grad": grad}


def _op(name: str, doc: str, inputs: list[Input], output: str, **more: Any) -> Op:
    return Op(
        name, doc, inputs, [Output("output", output)], examples=partial(_examples, name), **more
    )


OPS = [
    _op(
        "MaxPool",
        """The greatest value in each window, or NaN if it holds one.

        It may instead pool channels alone, with strides like a ksize that divides them.
        """,
        [Input("input", IMAGE)],
        _POOLED,
        attrs=_MAX_ATTRS,
        dtypes=NUMBERS,
        shape=lambda u: _pooled(u, image_shape("input", u.input, u.data_format), True),
        gradient=lambda ops, u, g: {
            "input": ops.max_pool_grad(u.input, u.output, g, **attr_values(u, _MAX_ATTRS))
        },
        reference=lambda u: _maxima(u, u.input)[0],
        cost=lambda u: _cost(u, u.input, True),
        exact=True,
    ),
    _op(
        "MaxPoolGrad",
        "The gradient of MaxPool. Each window's goes to its first maximum, row by row.",
        [*_ORIGINALS, Input("grad", "The upstream gradient, shaped like orig_output.")],
        "Shaped like orig_input.",
        attrs=_MAX_ATTRS,
        shape=_max_grad_shape,
        gradient=_from_maxima,
        reference=_max_grad_reference,
        cost=lambda u: _cost(u, u.orig_input, True, scratch_each=8),
    ),
    _op(
        "MaxPoolGradGrad",
        "The gradient of MaxPoolGrad: for each window, `grad` at its first maximum.",
        [*_ORIGINALS, Input("grad", "The upstream gradient, shaped like orig_input.")],
        "Shaped like orig_output.",
        attrs=_ATTRS,
        shape=_max_grad_grad_shape,
        gradient=lambda ops, u, g: {
            "grad": ops.max_pool_grad(u.orig_input, u.orig_output, g, **attr_values(u, _ATTRS))
        },
        reference=lambda u: u.grad.ravel()[_maxima(u, u.orig_input)[1]],
        cost=lambda u: _cost(u, u.orig_input, True),
        exact=True,
    ),
    _op(
        "AvgPool",
        "The mean of each window, leaving out padding.",
        [Input("value", IMAGE)],
        _POOLED,
        attrs=_ATTRS,
        shape=lambda u: _pooled(u, image_shape("value", u.value, u.data_format), False),
        gradient=lambda ops, u, g: {
            "value": ops.avg_pool_grad(ops.shape_of(u.value), g, **attr_values(u, _ATTRS))
        },
        reference=_avg_reference,
        cost=lambda u: _cost(u, u.value, False),
    ),
    _op(
        "AvgPoolGrad",
        "The gradient of AvgPool.",
        [
            sizes("orig_input_shape", "The shape of AvgPool's input."),
            Input("grad", "The upstream gradient, like the output of AvgPool."),
        ],
        "Of the shape orig_input_shape.",
        attrs=_ATTRS,
        shape=_avg_grad_shape,
        gradient=lambda ops, u, g: {"grad": ops.avg_pool(g, **attr_values(u, _ATTRS))},
        reference=_avg_reference,
        cost=lambda u: _cost(u, Spec(u.grad.dtype, u.orig_input_shape.elements), False),
    ),
]
