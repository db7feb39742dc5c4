"""Convolutions. With y and x counted in the padded input, and c over the channels of m's group:

output[n, i, j, m] = sum(input[n, i * stride + y * dilation, j * ..., c] * filter[y, x, c, m])

A depthwise convolution has a group for each channel, and merely another shape for its filter.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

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
from gradwire._shared.declarations.products import PRODUCTS_PER_ELEMENT
from gradwire._shared.declarations.spec import (
    PartialShape,
    Spec,
    agree,
    product,
    require,
    require_dims,
    require_rank,
    require_shape,
    wrong_shape,
)
from gradwire._shared.declarations.windows import Slide
from gradwire._shared.tensors import FLOATS, INTEGERS, NUMBERS, Array, DType

_ATTRS = [
    windows.STRIDES,
    windows.PADDING,
    windows.EXPLICIT_PADDINGS,
    DATA_FORMAT,
    Attr("dilations", (1, 1, 1, 1), "The step between the window's own places, like strides."),
]
# About what the tiles of a few workers take, and the most that a filter's partial sums do.
_TILE_ELEMENTS, _SUMMED_ELEMENTS = 1 << 19, 5 << 20


class Convolution(NamedTuple):
    """One use of any of these ops. Both images' shapes are in NHWC's order."""

    input: PartialShape
    filter: PartialShape
    output: PartialShape
    along: list[Slide]


def slides(u: Use, image: PartialShape, filter: PartialShape) -> list[Slide]:
    steps = (windows.per_axis(u, name) for name in ("strides", "dilations"))
    return windows.slides(u, image, ("the filter", filter), *steps)


class _Family(NamedTuple):
    """The rules of a convolution and its two gradients. Each lacks one of the three tensors."""

    name: str
    is_depthwise: bool

    def checked(self, u: Use) -> Convolution:
        if hasattr(u, "filter"):
            require_rank("filter", u.filter, 4)
            filter = u.filter.shape
        else:
            filter = require_dims("filter_sizes", u.filter_sizes)
            require(len(filter) == 4, "filter_sizes", list(filter), "4 numbers")
        if hasattr(u, "input"):
            image = image_shape("input", u.input, u.data_format)
        else:
            image = self._sized(u, filter)
        along = slides(u, image, filter)
        output = image[0], along[0].windows, along[1].windows, self._depth(image[3], filter)
        if hasattr(u, "out_backprop"):
            wanted = arranged(output, u.data_format)
            require_shape("out_backprop", u.out_backprop, wanted, f"like the output of {self.name}")
        return Convolution(image, filter, output, along)

    def _sized(self, u: Use, filter: PartialShape) -> PartialShape:
        dims = require_dims("input_sizes", u.input_sizes)
        if len(dims) == 2 and not self.is_depthwise:
            return image_shape("out_backprop", u.out_backprop, u.data_format)[0], *dims, filter[2]
        require(len(dims) == 4, "input_sizes", list(dims), "4 numbers")
        return in_nhwc(dims, u.data_format)

    def _depth(self, channels: Any, filter: PartialShape) -> Any:
        each, last = filter[2:]
        if self.is_depthwise:
            if agree(each, channels):
                return product([channels if each is None else each, last])
            expected = f"{channels} on axis 2, like the input's channels"
        elif each == 0 or (each and channels and channels % each):
            expected = f"on axis 2 a divisor of the input's {channels} channels"
        elif each and channels and last and last % (groups := channels // each):
            expected = f"on axis 3 a multiple of the {groups} groups of the input's channels"
        else:
            return last
        raise wrong_shape("the filter", Spec(FLOATS[0], filter), expected)

    def cost(self, u: Use) -> Cost:
        image, filter, output, _ = self.checked(u)
        if None in image + filter:
            return Cost()
        dtype = (u.filter if hasattr(u, "filter") else u.input).dtype
        x, w, y = (Spec(dtype, shape) for shape in (image, filter, output))
        products = y.size * math.prod(w.dims[: 2 if self.is_depthwise else 3])
        elements = _TILE_ELEMENTS + 3 * w.size + min(32 * w.size, _SUMMED_ELEMENTS)
        scratch = max(4, dtype.itemsize) * min(elements, 2 * products)
        scratch += conversion_bytes(u.data_format, x, y) + 4 * w.size * (dtype.itemsize == 2)
        return Cost(scratch, products // (1 if dtype in INTEGERS else PRODUCTS_PER_ELEMENT // 2))

    def gradient(self, ops: Ops, u: Use, g: Any) -> dict[str, Any]:
        """Each is linear in both its tensors, so the other two ops give its gradients."""
        attrs = attr_values(u, _ATTRS)
        names = "input", "filter", "out_backprop"
        x, w, y = (getattr(u, name, g) for name in names)
        rules: tuple[Callable[[], Any], ...] = (
            lambda: ops.named(f"{self.name}BackpropInput")(ops.shape_of(x), w, y, **attrs),
            lambda: ops.named(f"{self.name}BackpropFilter")(x, ops.shape_of(w), y, **attrs),
            lambda: ops.named(self.name)(x, w, **attrs),
        )
        return {name: rule() for name, rule in zip(names, rules, strict=True) if hasattr(u, name)}

    def reference(self, u: Use) -> Any:
        image, filter, output, along = self.checked(_with_specs(vars(u)))
        lead = u.filter if hasattr(u, "filter") else u.input
        dtype = lead.dtype if lead.dtype.kind == "i" else np.dtype("f8")

        def operand(name: str, shape: Any) -> Array:
            if not hasattr(u, name):
                return np.zeros(shape, dtype)
            data_format = "NHWC" if name == "filter" else u.data_format
            return np.asarray(channels_last(getattr(u, name), data_format), dtype)

        x, w, y = map(operand, ("input", "filter", "out_backprop"), (image, filter, output))
        dx = windows.padded(x, 0)
        if x.size and y.size:
            groups = x.shape[3] if self.is_depthwise else x.shape[3] // w.shape[2]
            times = partial(np.einsum, optimize=not self.is_depthwise and dtype.kind == "f")
            by_group = y.reshape(*y.shape[:3], groups, -1)
            for tap, index, values in windows.each_tap(x, along, 0):
                weights = w[tap].reshape(-1, groups, by_group.shape[4])
                grouped = values.reshape(*by_group.shape[:4], -1)
                if not hasattr(u, "out_backprop"):
                    by_group += times("nijgc,cgm->nijgm", grouped, weights)
                elif not hasattr(u, "filter"):
                    weights += times("nijgc,nijgm->cgm", grouped, by_group)
                else:
                    dx[index] += times("nijgm,cgm->nijgc", by_group, weights).reshape(values.shape)
        if not hasattr(u, "filter"):
            return w
        return channels_last(
            y if hasattr(u, "input") else dx[:, :-1, :-1], u.data_format, undo=True
        )

    def examples(self, draw: Draw) -> Iterator[Example]:
        """They have all three tensors."""
        typical, depth = draw.image[:3], draw.image[3]
        uneven = {"strides": [2, 3], "explicit_paddings": [(2, 0), (1, 4)]}
        # The filter's height and width, groups, channels in and out of each, and the attrs.
        for image, window, (groups, each, out), data_format, attrs in (
            (typical, (3, 3), (1, depth, depth), "NHWC", {}),
            ((2, 5, 4), (2, 3), (1, 3, 2), "NHWC", uneven),
            ((2, 7, 5), (3, 2), (2, 2, 3), "NCHW", {"dilations": [2, 3], "padding": "VALID"}),
            ((1, 6, 5), (3, 3), (3, 1, 2), "NHWC", {"strides": [2, 2]}),
            ((2, 3, 2), (1, 1), (1, 5, 1), "NCHW", {}),
            ((1, 2, 3), (4, 5), (1, 17, 1), "NHWC", {}),
            ((1, 2, 3), (3, 2), (1, 2, 1), "NHWC", {"padding": "VALID"}),
            ((0, 3, 3), (2, 2), (1, 2, 2), "NHWC", {}),
        ):
            channels, inner = groups * each, groups * out
            if self.is_depthwise:
                each, inner = channels, 1 if image is typical else out
            example: Example = {
                "input": draw(*image, channels),
                "filter": draw(*window, each, inner),
            }
            example |= {"strides": [1, 1], "padding": "SAME", **attrs}
            example = windows.in_format(example, data_format, "input")
            output = self.checked(_with_specs(example)).output
            yield example | {"out_backprop": draw(*arranged(output, data_format))}

    def ops(self, doc: str, filter: str, dtypes: tuple[DType, ...]) -> list[Op]:
        def op(suffix: str, doc: str, inputs: list[Input], about: str, **more: Any) -> Op:
            def examples(draw: Draw) -> Iterator[Example]:
                unwanted = {"input", "filter", "out_backprop"} - {x.name for x in inputs}
                for example in self.examples(draw):
                    shape = list(example.pop(name := min(unwanted)).shape)
                    yield example | ({f"{name}_sizes": shape} if suffix else {})

            rules = {"gradient": self.gradient, "reference": self.reference, "cost": self.cost}
            more |= {"attrs": _ATTRS, "examples": examples, **rules}
            return Op(self.name + suffix, doc, inputs, [Output("output", about)], **more)

        image, weights = Input("input", IMAGE), Input("filter", filter)
        upstream = Input("out_backprop", f"The upstream gradient, like the output of {self.name}.")
        short = "" if self.is_depthwise else ", or only its height and width"
        return [
            op(
                "",
                doc,
                [image, weights],
                f"{IMAGE} It has a row and a column for each of the window's positions.",
                shape=lambda u: arranged(self.checked(u).output, u.data_format),
                dtypes=dtypes,
            ),
            op(
                "BackpropInput",
                f"The gradient of {self.name} for its input, also called a transposed convolution.",
                [sizes("input_sizes", f"The input's shape{short}."), weights, upstream],
                "Shaped like the input.",
                shape=lambda u: arranged(self.checked(u).input, u.data_format),
            ),
            op(
                "BackpropFilter",
                f"The gradient of {self.name} for its filter.",
                [image, sizes("filter_sizes", "The filter's shape."), upstream],
                "Shaped like the filter.",
                shape=lambda u: self.checked(u).filter,
            ),
        ]


def _with_specs(arguments: Mapping[str, Any]) -> Use:
    """Arrays and lists as a shape rule sees them."""

    def described(name: str, value: Any) -> Any:
        if name.endswith("_sizes"):
            return Spec(INTEGERS[0], (len(value),), tuple(value))
        return Spec(value.dtype, value.shape) if isinstance(value, np.ndarray) else value

    given = {name: described(name, value) for name, value in arguments.items()}
    return SimpleNamespace(**{attr.name: attr.default for attr in _ATTRS} | given)


OPS = [
    *_Family("Conv2D", is_depthwise=False).ops(
        """Slides a filter over images, without flipping it.

        A filter with fewer input channels than the images splits their channels, and its own output
        channels, into that many equal groups.
        """,
        "[height, width, input channels of a group, output channels].",
        NUMBERS,
    ),
    *_Family("DepthwiseConv2dNative", is_depthwise=True).ops(
        "Convolves each channel alone. Channel `c` gives those from `c * multiplier` on.",
        "[height, width, channels, multiplier].",
        FLOATS,
    ),
]
