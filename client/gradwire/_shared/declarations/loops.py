"""Scan, the one step that holds a program. It has no RPC of its own, so OPS does not list it."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Protocol

from gradwire._shared.declarations.op import Attr, Input, Op, Output, Use, named_entries, sizes
from gradwire._shared.declarations.spec import (
    Dim,
    Spec,
    require_addressable,
    require_count,
    require_dtype,
    require_rank,
    shapes_agree,
    wrong_shape,
)
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOAT32, INTEGERS, DType

MOST_TURNS = 1_000_000_000
# Each level is three messages deep, and protobuf reads at most 100.
MOST_NESTED_LOOPS = 16


class Body(Protocol):
    """It takes the carry, a row of each of xs and the constants, and gives the carry and ys."""

    def infer(self, arguments: list[Spec]) -> list[Spec]: ...


class LoopOp(Op):
    """Its body decides the dtypes, and how many outputs there are."""

    def __reduce__(self) -> tuple[Any, ...]:
        return scan_op, (len(self.outputs),)

    def value_dtype(self, inputs: Sequence[Any]) -> DType:
        return FLOAT32

    def output_dtypes(self, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[DType]:
        return list(attrs["body"].dtypes)

    def typed(self, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[DType]:
        return []

    def sized(self, use: Use, dtypes: Sequence[DType]) -> list[Spec]:
        length, count = length_of(use), len(use.init)
        results = use.body.infer(body_arguments(use))
        for (name, first), result in zip(named_entries("init", use.init), results, strict=False):
            require_same_carry(name, first, result)
        outputs = [Spec(x.dtype, x.shape) for x in use.init]
        for result in results[count:]:
            if use.in_slices:
                require_rank("each of the body's ys", result, 1, or_more=True)
            outputs.append(Spec(result.dtype, (length, *result.shape[use.in_slices :])))
            require_addressable("one of ys", *outputs[-1][:2])
        return outputs


def length_of(use: Use) -> Dim:
    require_dtype("length", use.length, INTEGERS)
    length = require_count("length", use.length)
    for name, rows in named_entries("xs", use.xs):
        require_rank(name, rows, 1, or_more=True)
        if not shapes_agree(rows.shape[:1], (length,)):
            raise wrong_shape(name, rows, f"{length} rows, one for each turn")
        length = rows.shape[0] if length is None else length
    require_turns(length or 0)
    return length


def require_turns(turns: int) -> None:
    if turns > MOST_TURNS:
        raise InvalidArgumentError(
            f"the loop has {turns} turns, with those of any loops in it, "
            f"expected at most {MOST_TURNS}"
        )


def body_arguments(use: Use, rows: Dim = 1) -> list[Spec]:
    """Only constants can have known elements, since the others change from turn to turn."""
    carry = [Spec(x.dtype, x.shape) for x in use.init]
    taken = [Spec(x.dtype, (rows,) * use.in_slices + x.shape[1:]) for x in use.xs]
    return [*carry, *taken, *use.constants]


def require_same_carry(name: str, first: Spec, result: Spec) -> None:
    if result.dtype != first.dtype:
        advice = f"give {name} that dtype, or cast the new carry with .astype()"
    elif not shapes_agree(result.shape, first.shape):
        advice = f"give {name} its full shape from the start, and collect what grows in ys"
    else:
        return
    raise InvalidArgumentError(
        f"{name} is {first.dtype.name}{list(first.shape)}, but a turn makes it "
        f"{result.dtype.name}{list(result.shape)}, expected a carry that keeps its dtype and "
        f"shape; {advice}"
    )


INPUTS = [
    sizes("length", "How many turns there are."),
    *(Input(name, "", repeated=True) for name in ("init", "xs", "constants")),
]
ATTRS = [
    Attr("body", None, "", of_kind=Body),
    Attr("reverse", False, "Whether the turns go from the last row to the first."),
    Attr("in_slices", False, "Whether a turn takes and gives as many rows as the server likes."),
]


@lru_cache(maxsize=1024)
def scan_op(output_count: int) -> LoopOp:
    """The outputs are the last carry, and then each of ys."""
    outputs = [Output(f"outputs[{at}]", "") for at in range(output_count)]
    return LoopOp("Scan", "", INPUTS, outputs, attrs=ATTRS, shape=lambda use: [])
