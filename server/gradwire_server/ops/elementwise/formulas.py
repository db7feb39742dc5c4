"""Every formula that a device must be able to turn into a kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from gradwire._shared.declarations import OPS, batch_norm, fake_quant
from gradwire._shared.declarations.formulas import names_in
from gradwire._shared.declarations.op import Op, Role
from gradwire._shared.tensors import (
    BOOL,
    EVERY_DTYPE,
    FLOAT32,
    FLOAT64,
    INT64,
    NUMBERS,
    DType,
    compute_dtype,
)
from gradwire_server.ops.elementwise.graph import Builder, Extent, Graph, Result


@dataclass(frozen=True, eq=False)
class Formula:
    """It may also name `position`, the output element's number, in the type of its values."""

    name: str
    text: str
    inputs: tuple[str, ...]
    # What the inputs may be, but for those that are `fixed`.
    dtypes: tuple[DType, ...]
    fixed: dict[str, DType] = field(default_factory=dict)
    # The output's dtype, if it is not theirs.
    gives: DType | None = None
    numbers: tuple[str, ...] = ()

    def add_to(self, builder: Builder, inputs: Sequence[int]) -> int:
        """Its numbers become the graph's next ones."""
        dtype = builder.nodes[inputs[-1]].dtype
        named = {name: builder.number(dtype) for name in self.numbers}
        if "position" in self.text:
            named["position"] = builder.position(compute_dtype(dtype))
        named |= zip(self.inputs, inputs, strict=True)
        return builder.formula(self.text, dtype if self.gives is None else self.gives, **named)


@cache
def graph_of(formula: Formula, dtype: DType) -> Graph:
    """One kernel serves all the ways in which the inputs may broadcast."""
    builder = Builder()
    inputs = [builder.input(formula.fixed.get(x, dtype), Extent.BROADCAST) for x in formula.inputs]
    return builder.finish([Result(formula.add_to(builder, inputs), Extent.FULL)])


def _of_op(op: Op, text: str) -> Formula:
    gives = op.outputs[0].dtype
    assert not isinstance(gives, str)
    return Formula(
        op.snake_name,
        text,
        tuple(input.name for input in op.inputs),
        op.dtypes,
        {input.name: BOOL for input in op.inputs if input.role is Role.FLAGS},
        gives,
        tuple(attr.name for attr in op.attrs if attr.kind is float),
    )


OF_OP = {name: _of_op(op, op.formula) for name, op in OPS.items() if op.formula}
CAST_TO = {
    dtype: Formula(f"to_{dtype.name}", "x", ("x",), EVERY_DTYPE, gives=dtype)
    for dtype in EVERY_DTYPE
}
RANGE = Formula("range", "start + delta * position", ("start", "delta"), NUMBERS)
ONE_HOT = Formula(
    "one_hot",
    "on if index == place else off",
    ("index", "place", "on", "off"),
    EVERY_DTYPE,
    {"index": INT64, "place": INT64},
)
COORDINATE = Formula("coordinate", "place // by % length", ("place", "by", "length"), (INT64,))


def _parts(family: str, texts: Mapping[str, str], numbers: set[str]) -> dict[str, Formula]:
    """For an op that is a few formulas and sums."""

    def part(name: str, text: str) -> Formula:
        inputs = tuple(x for x in names_in(text) if x not in numbers)
        given = tuple(x for x in names_in(text) if x in numbers)
        return Formula(f"{family}_{name}", text, inputs, (FLOAT32, FLOAT64), numbers=given)

    return {name: part(name, text) for name, text in texts.items()}


FAKE_QUANT = _parts(
    "fake_quant", fake_quant.ENDS | fake_quant.GRID | fake_quant.EACH, {"first", "last"}
)
BATCH_NORM = _parts("batch_norm", batch_norm.PARTS, {"n", "epsilon", "factor", "correction"})
EVERY_FORMULA = [*OF_OP.values(), *CAST_TO.values(), RANGE, ONE_HOT, COORDINATE]
EVERY_FORMULA += [*FAKE_QUANT.values(), *BATCH_NORM.values()]
