"""What a compiled graph fixes about one call of a remote module: its inputs and output shapes."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from gradwire._adapters import tracing
from gradwire._adapters.pytorch import modes
from gradwire._adapters.pytorch.tensors import TORCH, torch_dtype
from gradwire._base.errors import GradwireError, InvalidArgumentError
from gradwire._base.structure import map_leaves
from gradwire._base.tensors import Array
from gradwire._connection.client import Client
from gradwire._graph.inference import known_shape
from gradwire._graph.nodes import Placeholder

# The least size that the compiler leaves open, and one beyond any bound that a slice would have.
_PROBES = (2, 1_000_003)


class Unplannable(Exception):
    """The outputs' shapes do not simply follow the sizes that were left open."""


class _Described(NamedTuple):
    dtype: torch.dtype
    shape: list[int | None]


class _Multiple(NamedTuple):
    """Of one input's size."""

    factor: int
    input: int
    axis: int


class Plan:
    def __init__(self, module: Any, places: Any, values: Sequence[Any]) -> None:
        """`places` nests the positions of `values`, where a tensor is a dtype and a shape."""
        self.client: Client = module._client
        self._module, self._places = weakref.ref(module), places
        self._values = [_Described(*x) if isinstance(x, tuple) else x for x in values]
        self._mixed_precision = modes.is_autocasting()
        given = [x for x in self._values if isinstance(x, _Described)]
        is_open = any(None in x.shape for x in given)
        try:
            trace = self._trace(given)
            self.closed_over: list[torch.Tensor] = trace.take_tensors()[len(given) :]
            shapes = _shapes(trace)
        except Exception:
            if is_open:
                raise Unplannable from None
            raise
        self.outputs = [(x.dtype, shape) for x, shape in zip(trace.outputs, shapes, strict=True)]
        self.nesting = trace.nested(range(len(shapes)))

    def read(self, tensors: Sequence[torch.Tensor]) -> tracing.Trace:
        """The function as it is now, with an input for each of the operator's tensors."""
        count = len(tensors) - len(self.closed_over)
        trace = self._trace([_Described(x.dtype, list(x.shape)) for x in tensors[:count]])
        used = dict(zip(map(id, trace.take_tensors()[count:]), trace.inputs[count:], strict=True))
        trace.inputs[count:] = [
            used.pop(id(x)) if id(x) in used else TORCH.stand_in("", x) for x in self.closed_over
        ]
        if used:
            raise GradwireError(
                "remote: fn uses a tensor that it did not use when it was compiled with "
                "fullgraph=True, such as one that it computes itself; pass it as an argument"
            )
        return trace

    def results(self, tensors: Sequence[torch.Tensor]) -> list[tuple[torch.dtype, list[Any]]]:
        def size(n: int | _Multiple) -> Any:
            return n if isinstance(n, int) else n.factor * tensors[n.input].shape[n.axis]

        return [(torch_dtype(dtype), [size(n) for n in shape]) for dtype, shape in self.outputs]

    def require_results(self, arrays: Sequence[Array], tensors: Sequence[torch.Tensor]) -> None:
        came = [(torch_dtype(array.dtype), list(array.shape)) for array in arrays]
        if came != (expected := self.results(tensors)):
            raise InvalidArgumentError(
                f"remote: the results are {came}, expected {expected} as when fn was compiled"
            )

    def _trace(self, given: Sequence[_Described]) -> tracing.Trace:
        remaining = iter(given)
        values = [next(remaining) if isinstance(x, _Described) else x for x in self._values]
        args, kwargs = map_leaves(values.__getitem__, self._places)
        module: Any = self._module()
        call = tracing.Call(module._fn, args, kwargs)
        return tracing.read(call, _DESCRIBED, mixed_precision=self._mixed_precision)


_DESCRIBED = TORCH._replace(
    arguments=TORCH.arguments._replace(is_tensor=lambda x: isinstance(x, _Described)),
)


def _shapes(trace: tracing.Trace) -> list[list[int | _Multiple]]:
    """Tries each open size by itself, and sees which of the outputs' sizes follow it."""
    shapes: list[list[Any]] = [list(shape or ()) for shape in trace.shapes]
    for position, input in enumerate(trace.inputs):
        for axis in (axis for axis, n in enumerate(input.shape) if not isinstance(n, int)):
            try:
                small, large = (_probed(trace, position, axis, size) for size in _PROBES)
            except InvalidArgumentError:
                continue
            for shape, few, many in zip(shapes, small, large, strict=True):
                for at, (a, b) in enumerate(zip(few, many, strict=True)):
                    if shape[at] is None and a and b and a * _PROBES[1] == b * _PROBES[0]:
                        shape[at] = _Multiple(a // _PROBES[0], position, axis)
    for shape in shapes:
        if None in shape:
            raise InvalidArgumentError(
                f"remote: a result has shape {shape}, where values decide each None, expected a "
                "known shape under fullgraph=True; give the op its size, such as num_segments"
            )
    return shapes


def _probed(trace: tracing.Trace, position: int, axis: int, size: int) -> list[Any]:
    inputs = list(trace.inputs)
    shape = list(inputs[position].shape)
    shape[axis] = size
    inputs[position] = Placeholder(inputs[position].dtype, shape)
    return [known_shape(output) for output in trace.on(inputs)]
