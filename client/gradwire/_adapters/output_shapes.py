"""Every output's shape before anything runs, as JAX needs it."""

import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gradwire._adapters.nesting import TensorFinder
from gradwire._adapters.tracing import LayerCall, LayerTrace
from gradwire._shared.declarations.spec import require, shapes_agree
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.structure import leaves
from gradwire._shared.tensors import Shape


def output_shapes(
    trace: LayerTrace, call: LayerCall, finder: TensorFinder, out_shape: Callable[..., Any] | None
) -> list[Shape]:
    known: list[Any] = trace.shapes
    given: dict[int, Any] = {}
    if out_shape is not None:
        args = [_shapes_in(finder, x) for x in call.args]
        kwargs = {name: _shapes_in(finder, x) for name, x in call.kwargs.items()}
        given = dict(_paired(trace.nested(range(len(known))), out_shape(*args, **kwargs)))
    shapes = []
    for position, shape in enumerate(known):
        if (chosen := given.get(position)) is not None:
            if not shapes_agree(chosen := _as_shape(chosen), shape):
                raise InvalidArgumentError(
                    f"remote: out_shape gives {chosen}, expected {shape} like the result"
                )
        elif None not in shape:
            chosen = shape
        elif (chosen := _first_shape(trace, call)) is None or not shapes_agree(chosen, shape):
            raise InvalidArgumentError(
                f"remote: a result has shape {shape}, where values decide each None, and cannot "
                f"have the first input's, {chosen}; pass an out_shape that gives it"
            )
        shapes.append(chosen)
    return shapes


def _are_numbers(value: Any) -> bool:
    return all(isinstance(x, numbers.Number) for x in leaves(value)) and not isinstance(value, dict)


def _shapes_in(finder: TensorFinder, value: Any) -> Any:
    if _are_numbers(value):
        return np.array(value, object).shape
    return finder.replaced(lambda tensor: tuple(tensor.shape), value)


def _first_shape(trace: LayerTrace, call: LayerCall) -> Any:
    if call.args and isinstance(call.args[0], (list, tuple)) and _are_numbers(call.args[0]):
        return np.array(call.args[0], object).shape
    return trace.inputs[0].shape if trace.inputs else None


def _paired(positions: Any, shapes: Any) -> Iterator[tuple[int, Any]]:
    if isinstance(positions, int):
        yield positions, shapes
    elif positions is not None and shapes is not None:
        keys: Any = None
        if isinstance(positions, dict) and isinstance(shapes, dict):
            keys = shapes if shapes.keys() <= positions.keys() else None
        elif isinstance(positions, (list, tuple)) and isinstance(shapes, (list, tuple)):
            keys = range(len(shapes)) if len(shapes) == len(positions) else None
        require(keys is not None, "remote: out_shape's result", shapes, "the nesting of fn's")
        for key in keys:
            yield from _paired(positions[key], shapes[key])


def _as_shape(sizes: Any) -> Shape:
    is_shape = np.iterable(sizes) and all(hasattr(n, "__index__") and n >= 0 for n in sizes)
    require(is_shape, "remote: out_shape's result", sizes, "a sequence of sizes")
    return tuple(map(int, sizes))
