"""Ops that make, measure and rearrange tensors."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import (
    Attr,
    Example,
    Input,
    Op,
    Ops,
    Output,
    Use,
    named_entries,
    sizes,
)
from gradwire._shared.declarations.reductions import broadcasts_to
from gradwire._shared.declarations.references import fold_computed, fold_moved
from gradwire._shared.declarations.spec import (
    PartialShape,
    UnknownRankError,
    axis_in,
    product,
    require,
    require_axis,
    require_dims,
    require_rank,
    require_shape,
    same_shape,
    shapes_agree,
    total,
    wrong_shape,
)
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import EVERY_DTYPE, INT32, INT64, INTEGERS, NUMBERS

_MOVES: dict[str, Any] = {"dtypes": EVERY_DTYPE, "exact": True}
_VIEWS: dict[str, Any] = _MOVES | {"views": True, "fold": fold_moved}


def _reshaped_back(name: str) -> Any:
    return lambda ops, u, g: {name: ops.reshape(g, ops.shape_of(getattr(u, name)))}


def _shape_of_shape(u: Use) -> PartialShape:
    if max(filter(None, u.input.shape), default=0).bit_length() >= 8 * u.out_type.itemsize:
        raise wrong_shape("input", u.input, f"dimensions that fit out_type, {u.out_type.name}")
    return (u.input.rank,)


def _reshape_shape(u: Use) -> PartialShape:
    # TensorFlow takes a scalar for a vector of one.
    require_rank("shape", u.shape, min(1, u.shape.rank))
    dims, size = u.shape.elements, product(u.tensor.shape)
    valid = dims.count(-1) <= 1 and all(n is None or n >= -1 for n in dims)
    require(valid, "shape", list(dims), "no negative dimension but a single -1")
    given = product([n for n in dims if n != -1])
    if size is None or given is None:
        return tuple([None if n == -1 else n for n in dims])
    if -1 in dims and given == size == 0:
        # As in TensorFlow, the dimensions that are not empty decide.
        size = math.prod(filter(None, u.tensor.shape))
        given = math.prod(n for n in dims if n > 0)
        return tuple([size // given if n == -1 else n for n in dims])
    fits = given and size % given == 0 if -1 in dims else given == size
    expected = f"one that holds the {size} elements of tensor, of shape {list(u.tensor.shape)}"
    require(fits, "shape", list(dims), expected)
    return tuple([size // given if n == -1 else n for n in dims])


def _required_shape(u: Use) -> PartialShape:
    for name, text in ("label", u.label), ("message", u.message):
        require(text.isprintable() and len(text) <= 400, name, text, "a short line of text")
    require_rank("shape", u.shape, 1)
    dims = u.shape.elements
    require(all(n is None or n >= -1 for n in dims), "shape", list(dims), "nothing below -1")
    wanted = tuple([None if n == -1 else n for n in dims])
    if u.message and not shapes_agree(u.input.shape, wanted):
        raise InvalidArgumentError(u.message)
    return require_shape(u.label, u.input, wanted, "")


def _transpose_shape(u: Use) -> PartialShape:
    rank, perm = u.x.rank, u.perm.elements
    require_shape("perm", u.perm, (rank,), "to match the rank of x")
    axes = [require_axis("an entry of perm", axis, rank) for axis in perm if axis is not None]
    require(len(set(axes)) == len(axes), "perm", list(perm), "each axis once")
    return tuple([None if axis is None else u.x.shape[axis] for axis in perm])


def _transpose_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    rank = ops.rank(u.x)
    if (perm := ops.known(u.perm)) is not None:
        return {"x": ops.transpose(g, np.argsort([axis % rank for axis in perm]))}
    inverse = ops.unsorted_segment_sum(list(range(rank)), ops.floor_mod(u.perm, rank), rank)
    return {"x": ops.transpose(g, inverse)}


def _expand_dims_shape(u: Use) -> PartialShape:
    shape: PartialShape = u.input.shape
    if u.axis.size != 1:
        raise wrong_shape("axis", u.axis, "a single value")
    if (axis := axis_in("axis", u.axis._replace(shape=()), len(shape) + 1)) is None:
        return (None,) * (len(shape) + 1)
    return (*shape[:axis], 1, *shape[axis:])


def _squeeze_shape(u: Use) -> PartialShape:
    shape: PartialShape = u.input.shape
    if not u.axis:
        if None in shape:
            raise UnknownRankError(
                f"axis is empty, expected some, since input has shape {[*shape]}"
            )
        return tuple([size for size in shape if size != 1])
    axes = {require_axis("axis", axis, len(shape)) for axis in u.axis}
    if any(shape[axis] not in (1, None) for axis in axes):
        raise wrong_shape("input", u.input, f"a length of 1 along axis {list(u.axis)}")
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])


def _broadcast_shape(u: Use) -> PartialShape:
    shape = require_dims("shape", u.shape)
    if not broadcasts_to(u.input.shape, shape):
        raise wrong_shape("input", u.input, f"one that broadcasts to {list(shape)}")
    return shape


def _concat_shape(u: Use) -> PartialShape:
    shape: PartialShape = u.values[0].shape
    require_rank("values[0]", u.values[0], 1, or_more=True)
    axis = axis_in("axis", u.axis, len(shape))
    shape = tuple([None if axis in (i, None) else size for i, size in enumerate(shape)])
    for name, spec in named_entries("values", u.values):
        merged = require_shape(name, spec, shape, "like values[0], but for the axis")
        shape = tuple([None if axis in (i, None) else size for i, size in enumerate(merged)])
    if axis is None:
        return shape
    return (*shape[:axis], total([spec.shape[axis] for spec in u.values]), *shape[axis + 1 :])


def _concat_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    rank, known, parts = ops.rank(g), ops.known(u.axis), []
    if known is not None:
        axis, start = known[0] % rank, 0
        for value in u.values:
            stop = start + ops.dims(value)[axis]
            parts.append(g[(*[slice(None)] * axis, slice(start, stop))])
            start = stop
        return {"values": parts}
    along = ops.one_hot(ops.floor_mod(u.axis, rank), rank, np.int64(1), 0)
    begin = along * 0
    for value in u.values:
        dims = ops.shape(value, out_type=INT64)
        parts.append(ops.strided_slice(g, begin, begin + dims, [1] * rank))
        begin += dims * along
    return {"values": parts}


def _pack_shape(u: Use) -> PartialShape:
    shape = same_shape(named_entries("values", u.values))
    axis = require_axis("axis", u.axis, len(shape) + 1)
    return (*shape[:axis], len(u.values), *shape[axis:])


def _pack_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    before = [slice(None)] * (u.axis % ops.rank(g))
    return {"values": [g[(*before, position)] for position in range(len(u.values))]}


def _pad_shape(u: Use) -> PartialShape:
    require_shape("paddings", u.paddings, (u.input.rank, 2), "to match the rank of input")
    require_rank("constant_values", u.constant_values, 0)
    pads = u.paddings.elements
    require(all(n is None or n >= 0 for n in pads), "paddings", list(pads), "nothing negative")
    return tuple(map(total, zip(u.input.shape, pads[::2], pads[1::2], strict=True)))


def _pad_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    rank = ops.rank(g)
    if (pads := ops.known(u.paddings)) is not None:
        begin = list(pads[::2])
    else:
        begin = list(ops.as_dtype(u.paddings, INT64)[:, 0])
    end = [start + size for start, size in zip(begin, ops.dims(u.input), strict=True)]
    is_padding = ops.pad_v2(ops.fill(ops.shape_of(u.input), False), u.paddings, True)
    return {
        "input": ops.strided_slice(g, begin, end, [1] * rank) if rank else g,
        "constant_values": ops.sum_to_shape(ops.select_v2(is_padding, g, 0), []),
    }


def _pad_examples(draw: Draw) -> Iterator[Example]:
    for shape, paddings in [
        (draw.matrix, [[1, 2], [3, 1]]),
        ((2, 3, 2), [[0, 1], [0, 0], [2, 0]]),
        ((0, 2), [[1, 1], [0, 0]]),
    ]:
        yield {"input": draw(*shape), "paddings": paddings, "constant_values": draw()}


def _fill_shape(u: Use) -> PartialShape:
    require_rank("value", u.value, 0)
    return require_dims("dims", u.dims)


def _range_shape(u: Use) -> PartialShape:
    for name in ("start", "limit", "delta"):
        require_rank(name, getattr(u, name), 0)
        (value,) = getattr(u, name).elements
        require(value is None or math.isfinite(value), name, value, "a finite number")
    start, limit, delta = (spec.elements[0] for spec in (u.start, u.limit, u.delta))
    if None in (start, limit, delta):
        return (None,)
    toward = delta != 0 and (start <= limit if delta > 0 else start >= limit)
    require(toward, "delta", delta, f"a step from start, {start}, toward limit, {limit}")
    return (_range_length(u.start.dtype, start, limit, delta),)


def _range_length(dtype: Any, start: Any, limit: Any, delta: Any) -> int:
    if dtype in INTEGERS:
        return int(-((start - limit) // delta))
    number = np.float64 if dtype.itemsize == 8 else np.float32
    with np.errstate(all="ignore"):
        steps = (number(limit) - number(start)) / number(delta)
    return math.ceil(min(float(steps), 2.0**63))


def _range_gradient(ops: Ops, u: Use, g: Any) -> dict[str, Any]:
    steps = ops.cast(ops.range(np.int64(0), ops.dims(g)[0], 1), g.dtype)
    return {"start": ops.sum(g, 0), "delta": ops.sum(g * steps, 0)}


def _range_examples(draw: Draw) -> Iterator[Example]:
    # 16 bits cannot count far.
    most = min(draw.size, 200) if draw.dtype.itemsize == 2 else draw.size
    spans = [(0, most - 0.5 * (draw.dtype not in INTEGERS), 1), (7, -4, -3)]
    for start, limit, delta in spans + [(0.5, 2.1, 0.25)] * (draw.dtype not in INTEGERS):
        yield {"start": draw.of(start), "limit": draw.of(limit), "delta": draw.of(delta)}


OPS = [
    Op(
        "Shape",
        "The shape of a tensor. It costs nothing at run time.",
        [Input("input", "Any shape.")],
        [Output("output", "[rank of input].", "out_type")],
        attrs=[Attr("out_type", INT32, "The result's dtype.", INTEGERS)],
        shape=_shape_of_shape,
        examples=lambda draw: [{"input": draw(*draw.matrix)}, {"input": draw(), "out_type": INT64}],
        reference=lambda u: u.input.shape,
        fold=lambda op, u: u.input.shape,
        measures=True,
        **_MOVES,
    ),
    Op(
        "Reshape",
        "The same elements in another shape, without a copy.",
        [
            Input("tensor", "Any shape."),
            sizes("shape", "A vector. One -1 stands for what is left."),
        ],
        [Output("output", "Of that shape.")],
        shape=_reshape_shape,
        gradient=_reshaped_back("tensor"),
        examples=lambda draw: [
            {"tensor": draw(*draw.matrix), "shape": [-1, 2, 4]},
            {"tensor": draw(1, 1), "shape": []},
            {"tensor": draw(0, 3), "shape": [3, -1]},
        ],
        reference=lambda u: u.tensor.reshape(u.shape),
        **_VIEWS,
    ),
    Op(
        "RequireShape",
        "Gives its input, and fails unless it has this shape. It costs nothing at run time.",
        [Input("input", "Any shape."), sizes("shape", "A vector. A -1 stands for any length.")],
        [Output("output", "The input.")],
        attrs=[
            Attr("label", "input", "What an error calls the input."),
            Attr("message", "", "If not empty, the error says this in place of the shapes."),
        ],
        shape=_required_shape,
        gradient=lambda ops, u, g: {"input": g},
        examples=lambda draw: [
            {"input": draw(*draw.matrix), "shape": [-1, draw.matrix[1]]},
            {"input": draw(), "shape": [], "label": "rate"},
            {"input": draw(0, 3), "shape": [0, -1]},
        ],
        reference=lambda u: u.input,
        own=True,
        **_VIEWS,
    ),
    Op(
        "Transpose",
        "Reorders the axes: axis `i` of the result is axis `perm[i]` of `x`.",
        [Input("x", "Any shape."), sizes("perm", "Each axis of x once.")],
        [Output("y", "With the dimensions in that order.")],
        shape=_transpose_shape,
        gradient=_transpose_gradient,
        examples=lambda draw: [
            {"x": draw(draw.side, draw.side), "perm": [1, 0]},
            {"x": draw(2, 3, 4, 5), "perm": [0, 2, 1, 3]},
            {"x": draw(2, 3, 1, 19), "perm": [3, 0, 2, 1]},
            {"x": draw(0, 2), "perm": [1, 0]},
        ],
        reference=lambda u: u.x.transpose(u.perm),
        lays_out=True,
        fold=fold_moved,
        **_MOVES,
    ),
    Op(
        "ExpandDims",
        "Inserts an axis of length 1, without a copy.",
        [Input("input", "Any shape."), sizes("axis", "Its place in the result.")],
        [Output("output", "With one more axis.")],
        shape=_expand_dims_shape,
        gradient=_reshaped_back("input"),
        examples=lambda draw: [
            {"input": draw(*draw.matrix), "axis": 1},
            {"input": draw(), "axis": -1},
        ],
        reference=lambda u: np.expand_dims(u.input, np.ravel(u.axis)[0]),
        **_VIEWS,
    ),
    Op(
        "Squeeze",
        "Removes axes of length 1, without a copy.",
        [Input("input", "Any shape.")],
        [Output("output", "Without those axes.")],
        attrs=[Attr("axis", (), "The axes to remove. None at all means each one of length 1.")],
        shape=_squeeze_shape,
        gradient=_reshaped_back("input"),
        examples=lambda draw: [
            {"input": draw(1, draw.size, 1), "axis": (0,)},
            {"input": draw(1, 2, 1), "axis": (-1, 0)},
            {"input": draw(1, 0, 1)},
        ],
        reference=lambda u: u.input.squeeze(tuple({a % u.input.ndim for a in u.axis}) or None),
        **_VIEWS,
    ),
    Op(
        "BroadcastTo",
        "Repeats a tensor to fill a shape.",
        [Input("input", "A shape that broadcasts to it."), sizes("shape", "A vector.")],
        [Output("output", "Of that shape.")],
        shape=_broadcast_shape,
        gradient=lambda ops, u, g: {"input": g},
        examples=lambda draw: [
            {"input": draw(draw.matrix[1]), "shape": list(draw.matrix)},
            *({"input": draw(3, 1), "shape": shape} for shape in ([2, 3, 4], [1, 3, 1], [3, 0])),
        ],
        reference=lambda u: np.broadcast_to(u.input, u.shape),
        broadcasts=True,
        views=True,
        **_MOVES,
    ),
    Op(
        "ConcatV2",
        "Joins tensors along an axis that they have.",
        [
            Input("values", "One or more tensors of one shape, but for the axis.", repeated=True),
            sizes("axis", "A scalar."),
        ],
        [Output("output", "As long along the axis as all of them.")],
        shape=_concat_shape,
        gradient=_concat_gradient,
        examples=lambda draw: [
            {"values": [draw(*draw.matrix), draw(*draw.matrix)], "axis": 1},
            {"values": [draw(2, size, 3) for size in (1, 0, 4)], "axis": -2},
            {"values": [draw(3), draw(2)], "axis": 0},
        ],
        reference=lambda u: np.concatenate(u.values, u.axis),
        fold=fold_moved,
        **_MOVES,
    ),
    Op(
        "Pack",
        "Stacks tensors along a new axis.",
        [Input("values", "One or more tensors of one shape.", repeated=True)],
        [Output("output", "With one more axis.")],
        attrs=[Attr("axis", 0, "The new axis's place in the result.")],
        shape=_pack_shape,
        gradient=_pack_gradient,
        examples=lambda draw: [
            {"values": [draw(*draw.matrix), draw(*draw.matrix)]},
            *({"values": [draw(2, 3) for _ in range(3)], "axis": axis} for axis in (1, -1)),
            {"values": [draw()]},
        ],
        reference=lambda u: np.stack(u.values, u.axis),
        **_VIEWS,
    ),
    Op(
        "PadV2",
        "Surrounds a tensor with a constant.",
        [
            Input("input", "Any shape."),
            sizes("paddings", "[rank of input, 2]: how much goes before and after, on each axis."),
            Input("constant_values", "A scalar."),
        ],
        [Output("output", "Larger by the paddings.")],
        shape=_pad_shape,
        gradient=_pad_gradient,
        examples=_pad_examples,
        reference=lambda u: np.pad(u.input, u.paddings, constant_values=u.constant_values),
        views=True,
        **_MOVES,
    ),
    Op(
        "Fill",
        "A tensor that holds one value throughout.",
        [sizes("dims", "A vector."), Input("value", "A scalar.")],
        [Output("output", "Of shape dims.")],
        shape=_fill_shape,
        gradient=lambda ops, u, g: {"value": ops.sum_to_shape(g, [])},
        examples=lambda draw: [
            {"dims": dims, "value": draw()} for dims in (list(draw.matrix), [], [2, 0])
        ],
        reference=lambda u: np.full(u.dims, u.value),
        fold=fold_moved,
        **_MOVES,
    ),
    Op(
        "Range",
        "`start`, `start + delta` and so on, up to but without `limit`.",
        [
            Input(name, "A finite scalar.", is_read=True, is_copied=True)
            for name in ("start", "limit", "delta")
        ],
        [Output("output", "A vector.")],
        dtypes=NUMBERS,
        shape=_range_shape,
        gradient=_range_gradient,
        examples=_range_examples,
        reference=lambda u: (
            np.array(range(u.start, u.limit, u.delta))
            if type(u.start) is int
            else np.arange(u.start, u.limit, u.delta)
        ),
        fold=fold_computed,
    ),
]
