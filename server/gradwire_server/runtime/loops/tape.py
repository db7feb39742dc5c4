"""Spells a body of tiny tensors out, as formulas on single numbers.

Each tensor is an array of positions on a tape. An op that only moves elements is run on those by
its NumPy reference, and so leaves nothing on the tape.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gradwire._shared.declarations.activations import bias_shape
from gradwire._shared.declarations.op import Use
from gradwire._shared.declarations.reductions import summed_axes
from gradwire._shared.tensors import FLOAT64, FLOATS, INT64, Array, DType
from gradwire_server.compiler.checks import Checked, Way, as_array
from gradwire_server.compiler.plan import Plan
from gradwire_server.compiler.program import Step
from gradwire_server.ops.elementwise.graph import cost_of

_MOVES = {"BroadcastTo", "ConcatV2", "Fill", "Pack", "PadV2", "Transpose"}
_MOVES |= {"StridedSlice", "StridedSliceGrad"}
# The position of 0 in any dtype, which is what a reference fills in by itself.
_ZERO = 0


class Entry(NamedTuple):
    """A formula on earlier entries, or with no operands, an input or a number."""

    dtype: DType
    text: str = ""
    names: tuple[str, ...] = ()
    operands: tuple[int, ...] = ()
    # An argument's position, and that of the element in it.
    place: tuple[int, int] | None = None
    # As text, since the two zeros are equal as numbers.
    number: str = ""


class Tape(NamedTuple):
    entries: tuple[Entry, ...]
    # Each result's elements.
    results: tuple[tuple[int, ...], ...]
    # Each argument's number of elements.
    sizes: tuple[int, ...]


class Unsuited(Exception):
    """The body is too large, or has an op that cannot be spelled out."""


def spelled_out(plan: Plan, most_cost: int) -> Tape:
    return _Writer(plan, most_cost).tape()


class _Writer:
    def __init__(self, plan: Plan, most_cost: int) -> None:
        self._plan, self._cost_left = plan, most_cost
        self._entries = [Entry(INT64, number="0")]
        self._positions: dict[Entry, int] = {}
        self._tensors: dict[int, Array] = {}

    def tape(self) -> Tape:
        plan, program = self._plan, self._plan.program
        for at, slot in enumerate(program.argument_slots):
            spec = plan.specs[slot]
            found = [self._add(Entry(spec.dtype, place=(at, x))) for x in range(spec.size)]
            self._tensors[slot] = np.array(found, INT64).reshape(spec.dims)
        for step, checked in zip(program.steps, plan.steps, strict=True):
            assert checked is not None
            if step.outputs and checked.way is not Way.FOLDED:
                self._tensors[step.outputs[0]] = self._result(step, checked)
        results = [tuple(self._typed(slot).ravel().tolist()) for slot in program.keep]
        sizes = [plan.specs[slot].size for slot in program.argument_slots]
        return Tape(tuple(self._entries), tuple(results), tuple(sizes))

    def _typed(self, slot: int) -> Array:
        spec = self._plan.specs[slot]
        if slot not in self._tensors:
            self._tensors[slot] = self._each(lambda x: self._number(spec.dtype, x), as_array(spec))
        return np.where(
            self._tensors[slot] == _ZERO, self._number(spec.dtype, 0), self._tensors[slot]
        )

    def _result(self, step: Step, checked: Checked) -> Array:
        op, dtype, shape = step.op, checked.outputs[0].dtype, checked.outputs[0].dims
        if checked.way is not Way.KERNEL:
            return self._typed(step.input_slots[0]).reshape(shape)
        is_formula = op.formula and getattr(step.attrs, "incompatible_shape_error", True)
        if not (is_formula or op.name in _MOVES or op.name in _RULES):
            raise Unsuited
        if 0 in shape:
            return np.zeros(shape, INT64)
        if op.name not in _MOVES and 0 in [self._plan.specs[x].size for x in step.tensor_slots]:
            raise Unsuited
        inputs = step.gather({x: self._typed(x) for x in step.input_slots})
        for position in op.read_positions:
            inputs[position] = as_array(self._plan.specs[step.inputs[position]]).tolist()  # type: ignore[index]
        use = op.use(inputs, vars(step.attrs))
        if op.name in _MOVES and op.reference is not None:
            found = np.asarray(op.reference(use)).astype(INT64)
        elif is_formula:
            found = self._elementwise(step, use, dtype)
        else:
            found = _RULES[op.name](self, use, dtype)
        return np.broadcast_to(found, shape) if op.name == "ones_like" else found.reshape(shape)

    def _elementwise(self, step: Step, use: Use, dtype: DType) -> Array:
        op, text, own = step.op, str(step.op.formula), self._plan.specs[step.input_slots[-1]].dtype
        if op.refuses and own not in FLOATS:
            raise Unsuited
        floats = [attr.name for attr in op.attrs if attr.kind is float]
        numbers = [self._number(own, getattr(use, name)) for name in floats]
        names = (*floats, *(input.name for input in op.inputs))
        tensors = [getattr(use, input.name) for input in op.inputs]
        if op.name == "AddV2":
            return self._each(lambda *terms: self._sum(dtype, terms), *tensors)
        return self._each(lambda *x: self._formula(dtype, text, names, (*numbers, *x)), *tensors)

    def _each(self, function: Callable[..., int], *arrays: Any) -> Array:
        wide = np.broadcast_arrays(*arrays)
        found = [function(*x) for x in zip(*[x.ravel().tolist() for x in wide], strict=True)]
        return np.array(found, INT64).reshape(wide[0].shape)

    def _add(self, entry: Entry) -> int:
        if entry not in self._positions:
            self._cost_left -= cost_of(entry.text) if entry.text else 1
            if self._cost_left < 0 or entry.dtype.itemsize == 2:
                raise Unsuited
            self._positions[entry] = len(self._entries)
            self._entries.append(entry)
        return self._positions[entry]

    def _number(self, dtype: DType, value: float) -> int:
        return self._add(Entry(dtype, number=repr(float(value) if dtype in FLOATS else int(value))))

    def _formula(
        self, dtype: DType, text: str, names: Sequence[str], operands: Sequence[int]
    ) -> int:
        return self._add(Entry(dtype, text, tuple(names), tuple(operands)))

    def _cast(self, dtype: DType, position: int) -> int:
        is_typed = self._entries[position].dtype == dtype
        return position if is_typed else self._formula(dtype, "x", "x", [position])

    def _sum(self, dtype: DType, terms: Sequence[int]) -> int:
        """The gradient of a slice is mostly zeros, which would lengthen every chain of sums."""
        zero = self._number(dtype, 0)
        first, *rest = [term for term in terms if term != zero] or [zero]
        return reduce(lambda *pair: self._formula(dtype, "x + y", "xy", pair), rest, first)

    def _reduced(self, x: Array, axes: Any, combine: Callable[[list[int]], int]) -> Array:
        axes = sorted({axis % x.ndim for axis in np.ravel(axes).tolist()})
        kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
        groups = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(kept), -1)
        return np.array([combine(group) for group in groups.tolist()], INT64)

    def total(self, x: Array, axes: Any, dtype: DType, is_mean: bool = False) -> Array:
        """Floats add up in float64, as in the kernels."""
        if is_mean and dtype not in FLOATS:
            raise Unsuited

        def combine(terms: list[int]) -> int:
            wide = FLOAT64 if dtype in FLOATS and len(terms) > 2 else dtype
            found = self._sum(wide, [self._cast(wide, term) for term in terms])
            if is_mean:
                found = self._formula(wide, f"x / {len(terms)}", "x", [found])
            return self._cast(dtype, found)

        return self._reduced(x, axes, combine)

    def folded(self, text: str, use: Use, dtype: DType) -> Array:
        def combine(terms: list[int]) -> int:
            return reduce(lambda *pair: self._formula(dtype, text, "xy", pair), terms)

        return self._reduced(use.input, use.axis, combine)

    def product(self, a: Array, b: Array, flip_a: bool, flip_b: bool, dtype: DType) -> Array:
        a, b = (x.swapaxes(-1, -2) if flip else x for x, flip in ((a, flip_a), (b, flip_b)))
        pairs = np.broadcast_arrays(a[..., :, :, None], b[..., None, :, :])
        if pairs[0].size > self._cost_left:
            raise Unsuited
        terms = self._each(lambda *pair: self._formula(dtype, "x * y", "xy", pair), *pairs)
        return self._reduced(terms, -2, lambda group: self._sum(dtype, group))

    def added(self, tensors: Sequence[Array], dtype: DType) -> Array:
        return self._each(lambda *terms: self._sum(dtype, terms), *tensors)

    def converted(self, use: Use, dtype: DType) -> Array:
        if use.Truncate:
            raise Unsuited
        return self._each(lambda position: self._cast(dtype, position), use.x)

    def one(self, dtype: DType) -> Array:
        return np.array(self._number(dtype, 1))


def _biased(w: _Writer, u: Use, dtype: DType) -> Array:
    bias = u.bias.reshape(u.bias.size, *bias_shape(u.value.ndim, u.data_format)[1:])
    return w.added([u.value, bias], dtype)


_RULES: dict[str, Callable[[_Writer, Use, DType], Array]] = {
    "AddN": lambda w, u, dtype: w.added(u.inputs, dtype),
    "BiasAdd": _biased,
    "Cast": _Writer.converted,
    "Sum": lambda w, u, dtype: w.total(u.input, u.axis, dtype),
    "Mean": lambda w, u, dtype: w.total(u.input, u.axis, dtype, is_mean=True),
    "SumToShape": lambda w, u, dtype: w.total(
        u.input, summed_axes(u.input.shape, (*u.shape,)), dtype
    ),
    "Prod": lambda w, u, dtype: w.folded("x * y", u, dtype),
    "Max": lambda w, u, dtype: w.folded("maximum(x, y)", u, dtype),
    "Min": lambda w, u, dtype: w.folded("minimum(x, y)", u, dtype),
    "MatMul": lambda w, u, dtype: w.product(u.a, u.b, u.transpose_a, u.transpose_b, dtype),
    "BatchMatMulV2": lambda w, u, dtype: w.product(u.x, u.y, u.adj_x, u.adj_y, dtype),
    "ones_like": lambda w, u, dtype: w.one(dtype),
}
