"""Seeded random convolutions and pools, with their padding worked out apart from gradwire's."""

from typing import NamedTuple

import numpy as np

from gradwire import ops


def pick(random, *choices):
    return choices[random.integers(len(choices))]


class Windows(NamedTuple):
    """Sizes are in NHWC's order, and pairs are for the height and the width."""

    image: tuple
    window: tuple
    strides: tuple = (1, 1)
    dilations: tuple = (1, 1)
    # "SAME", "VALID", or the amounts before and after each.
    padding: object = "SAME"
    data_format: str = "NHWC"

    @property
    def spans(self):
        return [(k - 1) * d + 1 for k, d in zip(self.window, self.dilations, strict=True)]

    @property
    def pads(self):
        if self.padding != "SAME":
            return ((0, 0), (0, 0)) if self.padding == "VALID" else self.padding
        totals = [
            max(span - (size % stride or stride), 0)
            for size, span, stride in zip(self.image[1:3], self.spans, self.strides, strict=True)
        ]
        return tuple((total // 2, total - total // 2) for total in totals)

    @property
    def padded_size(self):
        return [size + sum(pair) for size, pair in zip(self.image[1:3], self.pads, strict=True)]

    def attrs(self, window=None, dilations=None):
        """Those two name the attrs that take them, if any does."""

        def listed(pair, rest):
            both = [*pair, rest] if self.data_format == "NHWC" else [rest, *pair]
            return [rest, *both]

        found = {"strides": listed(self.strides, 1), "data_format": self.data_format}
        found |= {
            x: listed(pair, 1)
            for x, pair in ((window, self.window), (dilations, self.dilations))
            if x
        }
        if isinstance(self.padding, str):
            return found | {"padding": self.padding}
        amounts = [int(n) for pair in listed(self.padding, (0, 0)) for n in pair]
        return found | {"padding": "EXPLICIT", "explicit_paddings": amounts}

    def around(self, function, x):
        """Applies an op in the format to an expression in NHWC."""
        if self.data_format == "NHWC":
            return function(x)
        return ops.transpose(function(ops.transpose(x, [0, 3, 1, 2])), [0, 2, 3, 1])

    def views(self, x, fill=0):
        """[batch, row, column, channel, row of the window, column of the window]."""
        padded = np.pad(x, [(0, 0), *self.pads, (0, 0)], constant_values=fill)
        every = np.lib.stride_tricks.sliding_window_view(padded, self.spans, (1, 2))
        (down, across), (apart, aside) = self.strides, self.dilations
        return every[:, ::down, ::across, :, ::apart, ::aside]


def some_windows(random, channels, *, is_pool=False, may_be_explicit=True):
    def pair(*choices):
        return pick(random, *choices), pick(random, *choices)

    while True:
        window, strides = pair(1, 2, 3, 3, 5), pick(random, (1, 1), (2, 2), pair(1, 2, 3, 4))
        dilations = (1, 1) if is_pool or random.random() < 0.7 else pair(1, 2, 3)
        amounts = tuple(pair(*range(k if is_pool else 5)) for k in window)
        found = Windows(
            (pick(random, 0, *[1, 2, 3] * 5), *pair(*range(1, 12)), channels),
            window,
            strides,
            dilations,
            pick(random, "SAME", "VALID", *[amounts] * may_be_explicit),
            pick(random, "NHWC", "NHWC", "NCHW"),
        )
        if all(np.less_equal(found.spans, found.padded_size)):
            return found


def some_convolution(random, is_depthwise):
    """Its windows and its filter's shape."""
    groups, each = pick(random, 1, 1, 1, 2, 3), pick(random, 1, 2, 3, 17)
    windows, last = some_windows(random, groups * each), pick(random, 1, 1, 2, 5)
    return windows, (
        *windows.window,
        *((groups * each, last) if is_depthwise else (each, groups * last)),
    )


def convolved(windows, x, w, is_depthwise=False):
    op = ops.depthwise_conv2d_native if is_depthwise else ops.conv2d
    return windows.around(lambda x: op(x, w, **windows.attrs(dilations="dilations")), x)
