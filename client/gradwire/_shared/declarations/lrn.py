"""Local response normalization. With W(j) the channels near j:

 n[j] = bias + alpha * sum(x[k]^2 for k in W(j))
 y[j] = x[j] * n[j]^-beta
dx[k] = g[k] * n[k]^-beta - 2 * alpha * beta * x[k] * sum(g[j] * y[j] / n[j] for j in W(k))
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.images import (
    DATA_FORMAT,
    IMAGE,
    channels_last,
    conversion_bytes,
    image_shape,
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
)
from gradwire._shared.declarations.spec import PartialShape, Spec, require, same_shape
from gradwire._shared.tensors import FLOAT32, Array, compute_dtype

_ATTRS = [
    Attr("depth_radius", 5, "The window holds the channels at most this far away. Not negative."),
    Attr("bias", 1.0, "Added to the scaled sum of squares."),
    Attr("alpha", 1.0, "Scales the sum of squares. It is not divided by the window's size."),
    Attr("beta", 0.5, "The exponent."),
    DATA_FORMAT,
]


def _image_shape(name: str, image: Spec, u: Use) -> PartialShape:
    require(u.depth_radius >= 0, "depth_radius", u.depth_radius, "0 or more")
    depth = image_shape(name, image, u.data_format)[3]
    require((depth or 0) < 2**31, f"the depth of {name}", depth, "under 2^31")
    return image.shape


def _grad_shape(u: Use) -> PartialShape:
    _image_shape("input_image", u.input_image, u)
    return same_shape((n, getattr(u, n)) for n in ("input_image", "input_grads", "output_image"))


def _window_sum(ops: Ops, u: Use, terms: Any) -> Any:
    return ops.lrn_window_sum(terms, depth_radius=u.depth_radius, data_format=u.data_format)


def _cost(u: Use, work_each: int, image: Spec, images: int) -> Cost:
    is_moved = u.data_format != "NHWC"
    scratch = conversion_bytes(u.data_format, *[image] * images) if is_moved else 0
    return Cost(scratch, work_each * image.size)


def _second_gradient(ops: Ops, u: Use, upstream: Any) -> dict[str, Any]:
    dtype = upstream.dtype
    given = upstream, u.input_grads, u.input_image, u.output_image
    v, g, x, y = (ops.as_dtype(tensor, compute_dtype(dtype)) for tensor in given)

    window = partial(_window_sum, ops, u)
    norm, factor = u.bias + u.alpha * window(x * x), -2 * u.alpha * u.beta
    direct, cross = v * norm**-u.beta, factor * window(v * x) / norm
    through_norm = window(g * (u.beta * direct + cross * y) / norm)
    gradients = {
        "input_grads": direct + cross * y,
        "input_image": factor * v * window(g * y / norm) - 2 * u.alpha * x * through_norm,
        "output_image": cross * g,
    }
    return {name: ops.as_dtype(gradient, dtype) for name, gradient in gradients.items()}


def _window_sums(terms: Array, u: Use) -> Any:
    terms = channels_last(terms, u.data_format)
    sums = terms.astype("f8")
    for offset in range(1, min(u.depth_radius + 1, terms.shape[-1])):
        sums[..., offset:] += terms[..., :-offset]
        sums[..., :-offset] += terms[..., offset:]
    return channels_last(sums, u.data_format, undo=True)


def _norms(x: Array, u: Use) -> Any:
    return u.bias + u.alpha * _window_sums(x.astype("f8") ** 2, u)


def _grad_reference(u: Use) -> Any:
    g, x, norms = u.input_grads.astype("f8"), u.input_image, _norms(u.input_image, u)
    sums = _window_sums(np.where(g == 0, 0, g * u.output_image / norms), u)
    return np.where(g == 0, 0, g * norms**-u.beta) - 2 * u.alpha * u.beta * x * sums


def _images(draw: Draw) -> Iterator[tuple[Array, dict[str, Any]]]:
    attrs = {"bias": 2.0, "alpha": 0.125}
    yield draw(1, 1, *draw.matrix), attrs | {"depth_radius": 2, "beta": 0.75}
    yield draw(1, 2, 2, 3), attrs
    yield draw(2, 7, 2, 3), attrs | {"depth_radius": 1, "data_format": "NCHW"}
    for depth, radius, beta in ((97, 2, 0.75), (131, 17, 0.37), (131, 40, 1.0)):
        x = draw(1, 3, 4, depth)
        x[0, 1, 0, 1] = np.nan
        if draw.dtype == FLOAT32:
            x[0, 2, 0, 1] = 1e25
        yield x, attrs | {"depth_radius": radius, "beta": beta}


def _grad_examples(draw: Draw) -> Iterator[Example]:
    for x, attrs in _images(draw):
        others = {"input_grads": draw(*x.shape), "output_image": draw(*x.shape)}
        yield {"input_image": x, **others, **attrs}


OPS = [
    Op(
        "LRN",
        """Local response normalization across channels.

        Divides each value by `(bias + alpha * s) ** beta`, where `s` is the sum of squares over the
        channels at most `depth_radius` away.
        """,
        [Input("input", IMAGE)],
        [Output("output", "Shaped like input.")],
        attrs=_ATTRS,
        shape=lambda u: _image_shape("input", u.input, u),
        gradient=lambda ops, u, g: {
            "input": ops.lrn_grad(g, u.input, u.output, **attr_values(u, _ATTRS))
        },
        examples=lambda draw: [{"input": x, **attrs} for x, attrs in _images(draw)],
        reference=lambda u: u.input * _norms(u.input, u) ** -u.beta,
        cost=lambda u: _cost(u, 4, u.input, 2),
    ),
    Op(
        "LRNGrad",
        "The gradient of LRN. The attrs must be those of the forward op.",
        [
            Input("input_grads", "The upstream gradient, shaped like input_image."),
            Input("input_image", f"The forward op's input. {IMAGE}"),
            Input("output_image", "The forward op's output. It is used as given, not recomputed."),
        ],
        [Output("output", "The gradient for input_image.")],
        attrs=_ATTRS,
        shape=_grad_shape,
        gradient=_second_gradient,
        examples=_grad_examples,
        reference=_grad_reference,
        cost=lambda u: _cost(u, 4, u.input_image, 4),
        lead="input_image",
    ),
    Op(
        "LRNWindowSum",
        "The sum over each of LRN's windows, from which its higher derivatives are made.",
        [Input("input", IMAGE)],
        [Output("output", "Shaped like input.")],
        attrs=[_ATTRS[0], DATA_FORMAT],
        shape=lambda u: _image_shape("input", u.input, u),
        gradient=lambda ops, u, g: {"input": _window_sum(ops, u, g)},
        examples=lambda draw: [
            {"input": draw(1, 1, *shape), "depth_radius": radius}
            for shape, radius in ((draw.matrix, 2), ((2, 3), 0), ((2, 9), 4), ((2, 131), 40))
        ],
        reference=lambda u: _window_sums(u.input, u),
        cost=lambda u: _cost(u, 2, u.input, 2),
        own=True,
    ),
]
