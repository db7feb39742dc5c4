"""Fake quantization with a zero point, whose bounds can be learned.

The formulas below round where TensorFlow's kernels do, and so give their bits.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from gradwire._shared.declarations import formulas
from gradwire._shared.declarations.drawing import Draw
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
from gradwire._shared.declarations.spec import (
    PartialShape,
    require,
    require_rank,
    require_shape,
    same_shape,
)
from gradwire._shared.tensors import compute_dtype

# The range's ends. Bounds that have crossed change places, and equal ones reach out to zero.
ENDS = {
    "least": "minimum(min, 0 if min == max else max)",
    "most": "maximum(max, 0 if min == max else min)",
    "crossed": "1 if min > max else 0",
}
# `first` and `last` number the grid's ends. The range is nudged until zero lies on the grid.
_STEP = "((most - least) / (last - first))"
_INVERSE = "((last - first) / (most - least))"
_EXACT = f"minimum(maximum(first - least / {_STEP}, first), last)"
_POINT = f"(floor({_EXACT}) + (1 if {_EXACT} - floor({_EXACT}) >= 0.5 else 0))"
_LOW = f"((first - {_POINT}) * {_STEP})"
# For each range. One too narrow to divide by is unset: it gives zeros, and passes every gradient.
GRID = {
    "unset": f"1 if 1 / {_INVERSE} == 0 else 0",
    "low": _LOW,
    "high": f"(last - {_POINT}) * {_STEP}",
    "step": _STEP,
    "inverse": _INVERSE,
    "zero": f"floor(-{_LOW} * {_INVERSE} + 0.5)",
}
_BELOW, _ABOVE = "(1 if x < low else 0)", "(1 if x > high else 0)"
_SNAPPED = (
    "0 if unset == 1 else floor((maximum(minimum(x, high), low) - low) {} - zero + 0.5) * step"
)
# For each element. TensorFlow divides in one of its ops, and multiplies in the others.
EACH = {
    "multiplied": _SNAPPED.format("* inverse"),
    "divided": _SNAPPED.format("/ step"),
    "inside": "g if unset == 1 else g * (1 if low <= x and x <= high else 0)",
    "below": f"0 if unset == 1 else g * ({_ABOVE} if crossed == 1 else {_BELOW})",
    "above": f"0 if unset == 1 else g * ({_BELOW} if crossed == 1 else {_ABOVE})",
}
# What goes to the inputs, to min and to max.
SHARES = "inside", "below", "above"

_GRID_ATTRS = [
    Attr("num_bits", 8, "2 to 16."),
    Attr("narrow_range", False, "Whether the grid drops its lowest point."),
]
_NO_RANGE = (
    "Bounds that have crossed change places, and equal ones stand for the range from there to 0. "
    "With `min == max == 0` the output is zeros, and every gradient passes."
)


def grid_ends(u: Use) -> dict[str, float]:
    return {"first": float(u.narrow_range), "last": float(2**u.num_bits - 1)}


class Kind(NamedTuple):
    """A forward op, and its gradient op."""

    name: str
    # That of min and max, or None where they are attrs.
    bounds_rank: int | None
    snap: str

    def shapes(self, u: Use) -> Any:
        require(2 <= u.num_bits <= 16, "num_bits", u.num_bits, "2 to 16")
        names = [name for name in ("inputs", "gradients") if hasattr(u, name)]
        shape = same_shape((name, getattr(u, name)) for name in names)
        if self.bounds_rank is None:
            require(u.min < u.max, "min", u.min, f"less than max, which is {u.max}")
            return shape
        require_rank("inputs", u.inputs, self.bounds_rank, or_more=True)
        bounds: PartialShape = shape[len(shape) - self.bounds_rank :]
        reason = "to match the last axis of inputs" if self.bounds_rank else "(a scalar)"
        for name in ("min", "max"):
            bounds = require_shape(name, getattr(u, name), bounds, reason)
        return [shape, bounds, bounds] if len(names) > 1 else shape

    def cost(self, u: Use) -> Cost:
        grid = 0 if self.bounds_rank is None else 2 * len(ENDS | GRID) * u.min.nbytes
        widened = 12 * u.inputs.size if u.inputs.dtype.itemsize == 2 else 0
        return Cost(grid + widened, 2 * u.inputs.size)

    def gradient(self, ops: Ops, u: Use, g: Any) -> dict[str, Any]:
        attrs = attr_values(u, _GRID_ATTRS)
        found = ops.named(f"{self.name}Gradient")(g, u.inputs, min=u.min, max=u.max, **attrs)
        if self.bounds_rank is None:
            return {"inputs": found}
        return dict(zip(("inputs", "min", "max"), found, strict=True))

    def second_gradient(self, ops: Ops, u: Use, *upstream: Any) -> dict[str, Any]:
        """The gradient op only sends each of `gradients` to one of its outputs."""
        dtype = compute_dtype(u.inputs.dtype)
        names = {name: ops.as_dtype(getattr(u, name), dtype) for name in ("min", "max")}
        evaluate = partial(formulas.in_ops, ops, dtype=dtype)
        names = {name: evaluate(text, names) for name, text in ENDS.items()} | grid_ends(u)
        names |= {name: evaluate(GRID[name], names) for name in ("unset", "low", "high")}
        names["x"] = ops.as_dtype(u.inputs, dtype)
        terms = [
            evaluate(EACH[share], names | {"g": ops.as_dtype(g, dtype)})
            for share, g in zip(SHARES, upstream, strict=False)
            if g is not None
        ]
        return {"gradients": ops.as_dtype(ops.add_n(terms), u.inputs.dtype)}

    def reference(self, u: Use) -> Any:
        x, names = u.inputs, {"min": u.min, "max": u.max, "x": u.inputs} | grid_ends(u)
        for name, text in (ENDS | GRID).items():
            names[name] = formulas.in_numpy(text, names, x)
        if not hasattr(u, "gradients"):
            return formulas.in_numpy(EACH[self.snap], names, x)
        inside, *outside = (
            formulas.in_numpy(EACH[k], names | {"g": u.gradients}, x) for k in SHARES
        )
        if self.bounds_rank is None:
            return inside
        axes = tuple(range(x.ndim - self.bounds_rank))
        return inside, *(terms.sum(axes, dtype="f8") for terms in outside)

    def examples(self, draw: Draw) -> Iterator[Example]:
        ranges = [(-1.3, 2.1), (-1.0, 1.0), (0.25, 1.5), (-2.0, -0.5), (-1.0, 0.7)]
        shapes = [draw.matrix, (3, 61, 7), (19,), (2, 1, 3, 2, 5), (0, 3)]
        for number, (shape, (low, high)) in enumerate(zip(shapes, ranges, strict=True)):
            example: Example = {"inputs": draw(*shape), "min": low, "max": high}
            if self.bounds_rank is not None:
                widths = draw.random.uniform(0.5, 1.5, shape[len(shape) - self.bounds_rank :])
                example |= {"min": draw.of(low * widths), "max": draw.of(high * widths)}
            yield example | {"num_bits": (8, 4, 16, 2, 8)[number], "narrow_range": number % 2 == 1}

    def ops(self, doc: str) -> list[Op]:
        def grad_examples(draw: Draw) -> list[Example]:
            return [x | {"gradients": draw(*x["inputs"].shape)} for x in self.examples(draw)]

        shared: dict[str, Any] = {"shape": self.shapes, "reference": self.reference}
        shared |= {"cost": self.cost, "attrs": _GRID_ATTRS, "lead": "inputs"}
        inputs = [Input("inputs", "Rank 1 or more." if self.bounds_rank else "Any shape.")]
        passed = "`gradients` times 1 within the nudged range, and times 0 outside."
        if self.bounds_rank is None:
            ends = Attr("min", -6.0, "Less than max."), Attr("max", 6.0, "The range's upper end.")
            shared["attrs"], outputs = [*ends, *_GRID_ATTRS], [Output("backprops", passed)]
        else:
            about = "[inputs.shape[-1]]." if self.bounds_rank else "A scalar."
            inputs += [Input("min", about), Input("max", about)]
            outputs = [
                Output("backprops_wrt_input", passed),
                Output("backprop_wrt_min", "The sum of `gradients` below the nudged range."),
                Output("backprop_wrt_max", "The sum of `gradients` above it."),
            ]
        return [
            Op(
                self.name,
                doc,
                inputs,
                [Output("outputs", "Shaped like inputs. A NaN stays NaN.")],
                gradient=self.gradient,
                examples=self.examples,
                exact=True,
                **shared,
            ),
            Op(
                f"{self.name}Gradient",
                f"The straight-through gradient of {self.name}.",
                [Input("gradients", "The upstream gradient, shaped like inputs."), *inputs],
                outputs,
                gradient=self.second_gradient,
                examples=grad_examples,
                exact=self.bounds_rank is None,
                **shared,
            ),
        ]


KINDS = {
    Kind("FakeQuantWithMinMaxArgs", None, "multiplied"): """
        Clamps each value to a range, and rounds it to the nearest of `2 ** num_bits` points there.

        The range is first moved until zero is one of the points.
        """,
    Kind("FakeQuantWithMinMaxVars", 0, "divided"): (
        f"FakeQuantWithMinMaxArgs, with a range that gets a gradient.\n\n{_NO_RANGE}"
    ),
    Kind("FakeQuantWithMinMaxVarsPerChannel", 1, "multiplied"): (
        "FakeQuantWithMinMaxVars, with a range for each place on the last axis."
    ),
}
OPS = [op for kind, doc in KINDS.items() for op in kind.ops(doc)]
