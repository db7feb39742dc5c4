"""Made of the declaration's formulas: first for each range, then for each element."""

from functools import partial
from typing import Any

import numpy as np

from gradwire._shared.declarations.fake_quant import ENDS, GRID, KINDS, SHARES, Kind, grid_ends
from gradwire_server.device.interface import DeviceArray, Workspace
from gradwire_server.ops.elementwise.formulas import FAKE_QUANT
from gradwire_server.ops.elementwise.kernels import evaluate_named
from gradwire_server.ops.reductions.kernels import reduce_into
from gradwire_server.ops.widening import in_float32


def _grid(space: Workspace, attrs: Any, x: DeviceArray, bounds: Any, each: str) -> dict[str, Any]:
    """What that formula needs of the ranges. With no `bounds`, they are the attrs."""
    low, high = bounds or [space.upload(np.array(end, x.dtype)) for end in (attrs.min, attrs.max)]
    named = {"min": low, "max": high} | grid_ends(attrs)
    for name in ["least", "most", *FAKE_QUANT[each].inputs]:
        if name in ENDS or name in GRID:
            output = space.scratch(low.shape, x.dtype)
            named[name] = evaluate_named(space, FAKE_QUANT[name], named, output)
    return named


def _forward(kind: Kind, space: Workspace, *arguments: Any) -> tuple[DeviceArray]:
    *inputs, attrs = arguments

    def compute(x: DeviceArray, *rest: DeviceArray) -> None:
        named = _grid(space, attrs, x, rest[:-1], kind.snap) | {"x": x}
        evaluate_named(space, FAKE_QUANT[kind.snap], named, rest[-1])

    in_float32(space, compute, inputs, [output := space.result()])
    return (output,)


def _backward(space: Workspace, *arguments: Any) -> list[DeviceArray]:
    *inputs, attrs = arguments

    def compute(g: DeviceArray, x: DeviceArray, *rest: DeviceArray) -> None:
        bounds, (passed, *sums) = rest[: len(inputs) - 2], rest[len(inputs) - 2 :]
        named = _grid(space, attrs, x, bounds, SHARES[1 if sums else 0]) | {"g": g, "x": x}
        for share, total in zip(SHARES[1:], sums, strict=False):
            terms = evaluate_named(space, FAKE_QUANT[share], named, passed)
            reduce_into("Sum", space, terms, range(x.ndim - total.ndim), total)
        evaluate_named(space, FAKE_QUANT[SHARES[0]], named, passed)

    outputs = list(map(space.result, range(len(inputs) - 1)))
    in_float32(space, compute, inputs, outputs)
    return outputs


KERNELS = {
    **{kind.name: partial(_forward, kind) for kind in KINDS},
    **{f"{kind.name}Gradient": _backward for kind in KINDS},
}
