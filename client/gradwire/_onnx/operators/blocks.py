"""Operators that move an image's pixels about."""

from collections.abc import Sequence
from typing import Any, Literal

from gradwire._graph import builders as ops
from gradwire._graph.rule_kit import product
from gradwire._onnx.operators.interpolation import integers
from gradwire._onnx.operators.shapes import with_shape
from gradwire._onnx.operators.table import Takes, operator
from gradwire._onnx.operators.windows import Numbers, framed, slides_along
from gradwire._onnx.tensors import (
    Tensor,
    distinct_axes,
    entries,
    is_number,
    larger,
    quotient,
    vector,
)
from gradwire._shared.declarations.spec import require

_Mode = Literal["CRD", "DCR"]
# A letter for each part of an image's axes: batch, row, column and channel, with y and x the place
# in a block. First with the blocks spread out, and then with them among the channels.
_IN_SPACE, _IN_DEPTH = "nhywxc", {"CRD": "nhwcyx", "DCR": "nhwyxc"}


def _moved(
    x: Tensor, parts: Sequence[Any], source: str, target: str, shape: Sequence[Any]
) -> Tensor:
    """`parts` has the sizes in the order of `_IN_SPACE`."""
    sizes = [parts[_IN_SPACE.index(letter)] for letter in source]
    split = ops.reshape(x.arranged(x.channels_last), vector(sizes))
    moved = ops.transpose(split, [*map(source.index, target)])
    return Tensor(ops.reshape(moved, vector(shape)), x.channels_last)


def _divided(x: Tensor, axis: int, label: str, divisor: int) -> Any:
    length = x.shape[axis]
    require(not (length or 0) % divisor, label, length, f"a multiple of {divisor}")
    return quotient(x.dims[axis], divisor)


def _check(x: Tensor, blocksize: int) -> None:
    require(x.rank == 4, "the rank of input", x.rank, "4")
    require(0 < blocksize < 2**31, "blocksize", blocksize, "a positive number")


@operator("DepthToSpace", Takes.TENSORS, moves=True)
def _depth_to_space(x: Tensor, *, blocksize: int, mode: _Mode = "DCR") -> Tensor:
    _check(x, blocksize)
    n, _, h, w = x.dims
    c = _divided(x, 1, "the number of channels", blocksize**2)
    shape = n, h * blocksize, w * blocksize, c
    return _moved(x, (n, h, blocksize, w, blocksize, c), _IN_DEPTH[mode], _IN_SPACE, shape)


@operator("SpaceToDepth", Takes.TENSORS, moves=True)
def _space_to_depth(x: Tensor, *, blocksize: int, mode: _Mode = "DCR") -> Tensor:
    _check(x, blocksize)
    n, c = x.dims[:2]
    h, w = _divided(x, 2, "the height", blocksize), _divided(x, 3, "the width", blocksize)
    shape = n, h, w, c * blocksize**2
    return _moved(x, (n, h, blocksize, w, blocksize, c), _IN_SPACE, _IN_DEPTH[mode], shape)


@operator("CenterCropPad", Takes.TENSORS, moves=True)
def _center_crop_pad(x: Tensor, shape: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    chosen, margins = distinct_axes(axes or range(x.rank), x.rank), {}
    for axis, size in zip(chosen, integers("shape", shape, len(chosen)), strict=True):
        growth = size - x.dims[axis]
        before = quotient(larger(growth, 0), 2) - quotient(larger(-growth, 0), 2)
        margins[axis] = before, growth - before
    return framed(x, margins)


@operator("Col2Im", Takes.TENSORS, widens=True)
def _col2im(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    require(x.rank == 3, "the rank of input", x.rank, "3")
    lengths = entries("image_shape", image_shape.plain)
    rank, window = len(lengths), integers("block_shape", block_shape, len(lengths))
    require(rank > 0, "image_shape", lengths, "at least one number")
    # Only the run may know the blocks, and the attrs can be checked without them.
    steps = slides_along([n if is_number(n) else 1 for n in window], dilations, pads, strides)
    # [*window, *positions]: the pixel that each element adds to.
    ids: Any = 0
    is_inside: Any = True
    counts = []
    for i, (slide, length) in enumerate(zip(steps, lengths, strict=True)):
        slide = slide._replace(window=window[i])
        counts.append(slide.windows(length))
        shape = [window[i], *[1] * (rank - 1), counts[i], *[1] * (rank - 1 - i)]
        places = ops.reshape(ops.transpose(slide.taps(counts[i]), [1, 0]), vector(shape))
        ids = ids * length + places
        is_inside = ops.logical_and(is_inside, ops.logical_and(places >= 0, places < length))
    taps, blocks = product(window), product(counts)
    batch, channels = x.dims[0], x.dims[1] // larger(taps, 1)
    columns = with_shape(x, [batch, channels * taps, blocks], "the input of Col2Im")
    columns = ops.reshape(columns, vector([batch, channels, taps * blocks]))
    ids = ops.reshape(ops.select_v2(is_inside, ids, -1), [-1])
    sums = ops.unsorted_segment_sum(ops.transpose(columns, [2, 0, 1]), ids, product(lengths))
    return Tensor(
        ops.reshape(sums, vector([*lengths, batch, channels])), (*range(2, rank + 2), 0, 1)
    )
