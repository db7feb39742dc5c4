"""What convolutions and pools share: where a window lies as it slides over an image."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradwire._shared.declarations.images import arranged, channels_last, in_nhwc
from gradwire._shared.declarations.op import Attr, Example, Use
from gradwire._shared.declarations.spec import Dim, PartialShape, require
from gradwire._shared.tensors import Array

# TensorFlow keeps these attrs in 32 bits. Products of two then fit a kernel's 64.
_LIMIT = 2**31

STRIDES = Attr(
    "strides", None, "The window's step along each axis, in data_format's order.", of_kind=tuple
)
PADDING = Attr(
    "padding",
    None,
    "SAME pads until there are ceil(size / stride) windows, with any odd one at the end. VALID "
    "pads nothing.",
    ("SAME", "VALID", "EXPLICIT"),
    of_kind=str,
)
EXPLICIT_PADDINGS = Attr(
    "explicit_paddings",
    (),
    "With EXPLICIT padding: the amounts before and after each axis, in data_format's order.",
)


class Slide(NamedTuple):
    """Along the height or the width. Window `i` starts at `i * stride - before`."""

    size: Any
    window: Any
    stride: int
    dilation: int
    before: Any
    windows: Any

    def taps(self) -> list[Array]:
        """For each place in the window, where it lies in each window. Padding is at -1."""
        starts = np.arange(self.windows) * self.stride - self.before
        places = (starts + tap * self.dilation for tap in range(self.window))
        return [np.where((at >= 0) & (at < self.size), at, -1) for at in places]


def per_axis(u: Use, name: str, *, over_channels: bool = False) -> tuple[int, ...]:
    """An attr's numbers for the height, the width and the channels."""
    given = list(getattr(u, name))
    is_valid = len(given) == 4 and all(0 < n < _LIMIT for n in given)
    require(is_valid, name, given, "4 numbers from 1 to 2^31 - 1")
    batch, *rest = in_nhwc(given, u.data_format)
    fixed = "the batch" if over_channels else "the batch and the channels"
    is_fixed = batch == 1 and (over_channels or rest[2] == 1)
    require(is_fixed, name, given, f"1 for {fixed} in {u.data_format}")
    return tuple(rest)


def explicit_pairs(u: Use) -> list[tuple[int, int]]:
    """The padding before and after the height, and the width."""
    name, given = "explicit_paddings", list(getattr(u, "explicit_paddings", ()))
    if u.padding != "EXPLICIT":
        require(not given, name, given, f"none, since padding is {u.padding}")
        return [(0, 0)] * 2
    is_valid = len(given) == 8 and all(0 <= n < _LIMIT for n in given)
    require(is_valid, name, given, "8 numbers from 0 to 2^31 - 1")
    batch, *pairs, channels = in_nhwc(
        list(zip(given[::2], given[1::2], strict=True)), u.data_format
    )
    is_plain = batch == channels == (0, 0)
    require(is_plain, name, given, f"0 for the batch and the channels in {u.data_format}")
    return pairs


def slides(
    u: Use,
    image: PartialShape,
    window: tuple[str, Sequence[Dim]],
    strides: Sequence[int],
    dilations: Sequence[int] = (1, 1),
) -> list[Slide]:
    """Along both axes of an image in NHWC's order. The window comes with its name."""
    found = []
    for at, (before, after) in enumerate(explicit_pairs(u)):
        size, length, stride = image[1 + at], window[1][at], strides[at]
        label = f"the {('height', 'width')[at]} of {window[0]}"
        require(length != 0, label, length, "1 or more")
        span = None if length is None else (length - 1) * dilations[at] + 1
        label += ", with its dilation," * (dilations[at] > 1)
        require((span or 0) < _LIMIT, label, span, "under 2^31")
        count = None
        if size is not None and u.padding == "SAME":
            count = -(-size // stride)
            before = max(0, (count - 1) * stride + (span or 0) - size) // 2
        elif size is not None and span is not None:
            room = size + before + after
            # As in TensorFlow, a window that is only a little too large gives an empty result.
            fits = span < room + 2 * stride
            require(fits, label, span, f"at most {room}, that of the input with its padding")
            count = max(0, (room - span) // stride + 1)
        found.append(Slide(size, length, stride, dilations[at], before, count))
    return found


def each_tap(x: Array, along: Sequence[Slide], padding: float) -> Iterator[tuple[Any, Any, Array]]:
    """For references: each place in the window, its index in `padded(x)`, and the values there."""
    whole = padded(x, padding)
    for row, rows in enumerate(along[0].taps()):
        for column, columns in enumerate(along[1].taps()):
            index = slice(None), rows[:, None], columns
            yield (row, column), index, whole[index]


def padded(x: Array, padding: float) -> Array:
    """With one more row and column, which stand for all padding."""
    return np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=padding)


def in_format(example: Example, data_format: str, image: str) -> Example:
    """An example that is written in NHWC, with lists for the height and the width alone."""
    changed = {image: channels_last(example[image], data_format, undo=True)}
    for name in example.keys() & {"ksize", "strides", "dilations"}:
        changed[name] = list(arranged([1, *example[name], 1][:4], data_format))
    if pairs := example.get("explicit_paddings"):
        everywhere = arranged([(0, 0), *pairs, (0, 0)], data_format)
        changed |= {"padding": "EXPLICIT", "explicit_paddings": [n for x in everywhere for n in x]}
    return example | changed | ({"data_format": data_format} if data_format != "NHWC" else {})
