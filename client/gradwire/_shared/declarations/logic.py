"""Comparisons, choices and conversions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.elementwise import binary, elementwise
from gradwire._shared.declarations.op import Attr, Example, Input, Op, Output, Role, Use
from gradwire._shared.declarations.references import fold_computed, fold_moved
from gradwire._shared.declarations.spec import (
    PartialShape,
    UnknownRankError,
    broadcast,
    require,
    require_broadcast,
)
from gradwire._shared.tensors import (
    BFLOAT16,
    BOOL,
    EVERY_DTYPE,
    FLOAT16,
    FLOAT32,
    FLOATS,
    INTEGERS,
    NUMBERS,
    Array,
)

_SIGNIFICAND_BITS = {"float64": 52, "float32": 23, "float16": 10, "bfloat16": 7}
# Bitcast's reference sees 16-bit floats widened, and must narrow them again.
_HALF_TWINS = {FLOAT16: BFLOAT16, BFLOAT16: FLOAT16}


def dropped_bits(source: Any, target: Any) -> int:
    """How many bits Cast's `Truncate` clears. TensorFlow clears none between 16-bit types."""
    if source not in FLOATS or target not in FLOATS or source.itemsize <= target.itemsize:
        return 0
    return _SIGNIFICAND_BITS[source.name] - _SIGNIFICAND_BITS[target.name]


def _comparison(name: str, formula: str) -> Op:
    return binary(name, formula, gives=BOOL, dtypes=NUMBERS, fold=fold_computed)


def _equality_shape(u: Use) -> PartialShape:
    if not u.incompatible_shape_error:
        if broadcast(u.x.shape, u.y.shape) is None:
            return ()
        if None in u.x.shape + u.y.shape:
            raise UnknownRankError("incompatible_shape_error is False, expected known dimensions")
    return require_broadcast([("x", u.x), ("y", u.y)])


def _equality(name: str, formula: str) -> Op:
    doc = "If false, shapes that do not broadcast count as unequal, and the result is a scalar."
    attrs = [Attr("incompatible_shape_error", True, doc)]
    rules: dict[str, Any] = {"shape": _equality_shape, "fold": _fold_equality}
    return binary(name, formula, gives=BOOL, dtypes=EVERY_DTYPE, attrs=attrs, **rules)


def _fold_equality(op: Op, u: Use) -> tuple[Any, ...] | None:
    return fold_computed(op, u) if u.incompatible_shape_error else None


def _cast_examples(draw: Draw) -> Iterator[Example]:
    first = np.dtype(np.float64) if draw.dtype == FLOAT32 else FLOAT32
    yield {"x": draw(*draw.matrix), "DstT": first}
    for dtype in EVERY_DTYPE:
        for truncates in {False, bool(dropped_bits(draw.dtype, dtype))}:
            yield {"x": draw.of(9.0 * draw(3, 11)), "DstT": dtype, "Truncate": truncates}


def _cast(u: Use) -> Array:
    x: Array = u.x
    if u.Truncate and (bits := dropped_bits(x.dtype, u.DstT)):
        cut = (x.view(f"u{x.itemsize}") >> bits << bits).view(x.dtype)
        return np.where(np.isnan(x), x, cut)
    if x.dtype in FLOATS and u.DstT in INTEGERS:
        bounds = np.iinfo(u.DstT)
        inside = np.where(np.abs(x) < -float(bounds.min), x, 0).astype(u.DstT)
        low = np.where(x <= float(bounds.min), bounds.min, inside)
        return np.where(x >= -float(bounds.min), bounds.max, low)
    return x


def _fold_cast(op: Op, u: Use) -> tuple[Any, ...] | None:
    if u.x.values is None or u.x.dtype in FLOATS:
        return None
    return tuple([None if n is None else np.int64(n).astype(u.DstT).item() for n in u.x.values])


def _bitcast_shape(u: Use) -> Any:
    size = u.input.dtype.itemsize
    require(u.type.itemsize == size, "type", u.type.name, f"a dtype of {size} bytes like input's")
    return u.input.shape


def _bitcast_examples(draw: Draw) -> Iterator[Example]:
    (twin,) = (x for x in NUMBERS if x.itemsize == draw.dtype.itemsize and x != draw.dtype)
    for shape in (draw.matrix, (), (0, 3)):
        yield {"input": draw(*shape), "type": twin}


OPS = [
    _comparison("Less", "x < y"),
    _comparison("LessEqual", "x <= y"),
    _comparison("Greater", "x > y"),
    _comparison("GreaterEqual", "x >= y"),
    _equality("Equal", "x == y"),
    _equality("NotEqual", "x != y"),
    binary("LogicalAnd", "x and y", dtypes=(BOOL,), fold=fold_computed),
    binary("LogicalOr", "x or y", dtypes=(BOOL,), fold=fold_computed),
    elementwise("LogicalNot", "not x", dtypes=(BOOL,), fold=fold_computed),
    binary("BitwiseAnd", "bitwise_and(x, y)", dtypes=INTEGERS, fold=fold_computed),
    binary("BitwiseOr", "bitwise_or(x, y)", dtypes=INTEGERS, fold=fold_computed),
    binary("BitwiseXor", "bitwise_xor(x, y)", dtypes=INTEGERS, fold=fold_computed),
    elementwise("Invert", "invert(x)", dtypes=INTEGERS, fold=fold_computed),
    elementwise(
        "SelectV2",
        "t if condition else e",
        lambda ops, u, g: {
            "t": ops.select_v2(u.condition, g, 0),
            "e": ops.select_v2(u.condition, 0, g),
        },
        inputs=(Input("condition", "The inputs' shapes broadcast.", Role.FLAGS), "t", "e"),
        output="output",
        dtypes=EVERY_DTYPE,
        fold=fold_computed,
        broadcasts=True,
        exact=True,
    ),
    Op(
        "Cast",
        """Converts each element to another dtype.

        A float becomes an integer by dropping its fraction. Out of range it gives the nearest
        integer of that dtype, and a NaN gives 0. Anything but 0 is true.
        """,
        [Input("x", "Any shape.")],
        [Output("y", "Shaped like x.", "DstT")],
        attrs=[
            Attr("DstT", None, "The result's dtype.", EVERY_DTYPE),
            Attr("Truncate", False, "Whether a narrower float drops digits instead of rounding."),
        ],
        dtypes=EVERY_DTYPE,
        shape=lambda u: u.x.shape,
        gradient=lambda ops, u, g: {"x": ops.cast(g, u.x.dtype)},
        examples=_cast_examples,
        reference=_cast,
        fold=_fold_cast,
        views=True,
        exact=True,
    ),
    Op(
        "Bitcast",
        "Reads each element's bits as another dtype of the same size. No gradient passes.",
        [Input("input", "Any shape.")],
        [Output("output", "Shaped like input.", "type")],
        attrs=[Attr("type", None, "The result's dtype.", NUMBERS)],
        dtypes=NUMBERS,
        shape=_bitcast_shape,
        examples=_bitcast_examples,
        reference=lambda u: u.input.astype(_HALF_TWINS.get(u.type, u.input.dtype)).view(u.type),
        exact=True,
    ),
    Op(
        "StopGradient",
        "Gives its input, and a gradient of zero.",
        [Input("input", "Any shape.")],
        [Output("output", "The input.")],
        dtypes=EVERY_DTYPE,
        shape=lambda u: u.input.shape,
        examples=lambda draw: [{"input": draw(*draw.matrix)}, {"input": draw()}],
        reference=lambda u: u.input,
        fold=fold_moved,
        views=True,
        exact=True,
    ),
]
