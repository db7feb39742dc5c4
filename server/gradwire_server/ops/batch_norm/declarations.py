"""The steps of a batch norm that is spelled out, besides its sums."""

from collections.abc import Iterator
from typing import Any

from gradwire._shared.declarations.batch_norm import PARTS
from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.formulas import in_numpy
from gradwire._shared.declarations.op import Attr, Example, Input, Op, Output, Use, sizes
from gradwire._shared.declarations.spec import require_broadcast
from gradwire._shared.tensors import FLOAT32, FLOAT64
from gradwire_server.ops.elementwise.formulas import BATCH_NORM


def named_operands(attrs: Any, inputs: list[Any], count: tuple[int, ...]) -> dict[str, Any]:
    """What the names in the formula stand for."""
    (n,), tensors = count, zip(BATCH_NORM[attrs.formula].inputs, inputs, strict=True)
    correction = n / max(1, n - 1) if attrs.is_unbiased else 1.0
    numbers = {"epsilon": attrs.epsilon, "factor": attrs.factor, "correction": correction}
    return {"n": float(n), **numbers, **dict(tensors)}


def _reference(u: Use) -> Any:
    return in_numpy(PARTS[u.formula], named_operands(u, u.inputs, u.count), u.inputs[0])


def _examples(draw: Draw) -> Iterator[Example]:
    attrs = {"count": [5], "epsilon": 0.5, "factor": 0.25, "is_unbiased": True}
    for name, formula in BATCH_NORM.items():
        inputs = [draw(5, 37) if x in ("g", "x") else draw.positive(37) for x in formula.inputs]
        yield {"inputs": inputs, "formula": name, **attrs}


PART = Op(
    "BatchNormPart",
    "One of batch norm's formulas.",
    [
        Input("inputs", "The formula's, in its order. They broadcast.", repeated=True),
        sizes("count", "One number: the values that each channel has."),
    ],
    [Output("output", "The formula's value.")],
    attrs=[
        Attr("formula", None, "Its name.", of_kind=str),
        Attr("epsilon", 0.0, "Added to the variance."),
        Attr("factor", 1.0, "The batch's share in a moving statistic."),
        Attr("is_unbiased", False, "Whether that share is divided by n - 1, and not by n."),
    ],
    dtypes=(FLOAT32, FLOAT64),
    shape=lambda u: require_broadcast([("inputs", x) for x in u.inputs]),
    examples=_examples,
    reference=_reference,
)
OPS = [PART]
