"""The two orders of an image's axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradwire._shared.declarations.op import Attr
from gradwire._shared.declarations.spec import PartialShape, Spec, require_rank
from gradwire._shared.tensors import Array

IMAGE = "Rank 4, in data_format."
DATA_FORMAT = Attr(
    "data_format",
    "NHWC",
    "The order of an image's axes: batch (N), height, width and channels.",
    ("NHWC", "NCHW"),
)
# Kernels take NHWC in 32 bits or more. Other images are converted about this many elements at once.
CONVERTED_ELEMENTS = 1 << 21

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def in_nhwc(items: Sequence[Any], data_format: str) -> tuple[Any, ...]:
    """Something for each axis, from that format's order."""
    return tuple(items if data_format == "NHWC" else [items[axis] for axis in _TO_NHWC])


def arranged(items: Sequence[Any], data_format: str) -> tuple[Any, ...]:
    """The reverse of `in_nhwc`."""
    return tuple(items if data_format == "NHWC" else [items[axis] for axis in _TO_NCHW])


def image_shape(name: str, spec: Spec, data_format: str) -> PartialShape:
    """In NHWC's order."""
    require_rank(name, spec, 4)
    return in_nhwc(spec.shape, data_format)


def channels_last(x: Array, data_format: str, *, undo: bool = False) -> Any:
    """For references and examples."""
    return np.ascontiguousarray(x.transpose((arranged if undo else in_nhwc)(range(4), data_format)))


def conversion_bytes(data_format: str, *images: Spec) -> int:
    """Their sizes must be known."""
    size, batch = sum([image.size for image in images]), images[0].dims[0]
    itemsize = images[0].dtype.itemsize
    if size == 0 or (data_format == "NHWC" and itemsize > 2):
        return 0
    return min(size, max(CONVERTED_ELEMENTS, size // batch)) * (6 if itemsize == 2 else itemsize)
