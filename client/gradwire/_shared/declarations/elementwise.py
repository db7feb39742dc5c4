"""Declares an op from its formula, which gives it kernels, a reference and examples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from gradwire._shared.declarations import formulas
from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import (
    Attr,
    Example,
    Input,
    Op,
    Ops,
    Output,
    Role,
    Use,
    attr_values,
)
from gradwire._shared.declarations.spec import require_broadcast, same_shape
from gradwire._shared.tensors import BOOL, FLOATS, DType

# Shapes for a first input and for the others.
_BROADCASTS = (
    ((5, 19), (19,)),
    ((), (3, 7)),
    ((2, 1, 3), (4, 1)),
    ((3, 2, 1, 2), (3, 1, 17, 1)),
    ((2, 0), (1,)),
)


def elementwise(
    name: str,
    formula: str,
    gradient: Callable[..., Mapping[str, Any]] = lambda ops, use, g: {},
    *,
    doc: str = "",
    inputs: Sequence[str | Input] = ("x",),
    output: str = "y",
    gives: DType | str | None = None,
    draws: Mapping[str, str] | None = None,
    **more: Any,
) -> Op:
    """`draws` names the method of `Draw` for an input that cannot take just any value."""
    broadcasts = more.get("broadcasts", False)
    fit = "The inputs' shapes broadcast." if broadcasts else "The inputs have one shape."
    about = fit if len(inputs) > 1 else "Any shape."
    declared = [Input(entry, about) if isinstance(entry, str) else entry for entry in inputs]
    names = [input.name for input in declared]
    lead = next(input.name for input in declared if input.role is Role.VALUES)

    def shape(use: Use) -> Any:
        named = [(name, getattr(use, name)) for name in names]
        return require_broadcast(named) if broadcasts else same_shape(named)

    def examples(draw: Draw) -> Iterator[Example]:
        def values(input: Input, shape: tuple[int, ...]) -> Any:
            if input.role is Role.FLAGS:
                return draw.indices(2, *shape, dtype=BOOL)
            return getattr(draw, (draws or {}).get(input.name, "__call__"))(*shape)

        alike = [(shape, shape) for shape in (draw.matrix, (37,), (), (0, 3))]
        for first, rest in [*alike, *(_BROADCASTS if broadcasts else ())]:
            yield {x.name: values(x, first if x is declared[0] else rest) for x in declared}

    options: dict[str, Any] = {
        "shape": shape,
        "examples": examples,
        "reference": lambda use: formulas.in_numpy(formula, vars(use), getattr(use, lead)),
    }
    return Op(
        name,
        f"{doc} Each element is `{formula}`.".strip(),
        declared,
        [Output(output, "Shaped like the inputs.", gives)],
        formula=formula,
        gradient=gradient,
        **options | more,
    )


def binary(name: str, formula: str, *gradient: Any, **more: Any) -> Op:
    options: dict[str, Any] = {"inputs": ("x", "y"), "output": "z", "broadcasts": True} | more
    return elementwise(name, formula, *gradient, **options)


def activation(
    name: str,
    formula: str,
    backward: str,
    curvature: Callable[[Ops, Use], Any] | None = None,
    *,
    names: str = "features activations gradients features backprops",
    attrs: Sequence[Attr] = (),
    dtypes: tuple[DType, ...] = FLOATS,
    draw: str = "__call__",
    output_will_do: bool = False,
    own: bool = False,
) -> list[Op]:
    """An op and its Grad op, whose formula is `backward`.

    `names` are the op's input and output, then the Grad op's two inputs and its output. One of
    those inputs is the upstream gradient. The other is the op's input if it has the same name, and
    otherwise its output. `curvature` is the Grad op's derivative with respect to that one.
    Both count as 0 where the upstream gradient is, even if they would be NaN.
    If the output will do in the input's place, the chain rule passes that, and the input can go.
    """
    input, output, first, second, result = names.split()
    upstream, given = (second, first) if second == "dy" else (first, second)

    def backward_of(ops: Ops, use: Use, g: Any, forward: Any) -> Any:
        values = attr_values(use, attrs)
        return getattr(ops, grad_op.snake_name)(**{upstream: g, given: forward}, **values)

    def gradient(ops: Ops, use: Use, g: Any) -> dict[str, Any]:
        needs_input = given == input and not output_will_do
        return {input: backward_of(ops, use, g, getattr(use, input if needs_input else output))}

    def second_gradient(ops: Ops, use: Use, g: Any) -> dict[str, Any]:
        linear = {upstream: backward_of(ops, use, g, getattr(use, given))}
        if curvature is None:
            return linear
        product = ops.mul_no_nan(curvature(ops, use), g)
        return linear | {given: ops.zero_with(getattr(use, upstream), product)}

    shared: dict[str, Any] = {"attrs": attrs, "dtypes": dtypes, "draws": {input: draw, given: draw}}
    shared["own"] = own
    source = "input" if given == input else "output"
    grad_op = elementwise(
        f"{name}Grad",
        f"0 if {upstream} == 0 else {backward}" if curvature else backward,
        second_gradient,
        doc=f"The gradient of {name}, where `{given}` is its {source}.",
        inputs=(first, second),
        output=result,
        **shared,
    )
    return [elementwise(name, formula, gradient, inputs=(input,), output=output, **shared), grad_op]
