"""A remote module inside `torch.compile(fullgraph=True)`, as a pair of custom operators.

The compiler cannot follow the user's function, so it could not tell when a reading of it has gone
stale. The operator therefore reads it again at every call, and only its shapes are compiled in.
"""

import itertools
import weakref
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental import symbolic_shapes

from gradwire._adapters.computations import Computation, Derivative, densified, in_use
from gradwire._adapters.pytorch import compiling
from gradwire._adapters.pytorch.plans import Plan, Unplannable
from gradwire._adapters.pytorch.tensors import device_of_results, from_numpy, to_numpy
from gradwire._adapters.pytorch.tickets import owned_by, ticket_for
from gradwire._adapters.tape import Replay, Tape
from gradwire._adapters.tracing import Trace
from gradwire._base.errors import GradwireError
from gradwire._base.structure import map_leaves
from gradwire._base.tensors import FLOATS, Array
from gradwire._graph.nodes import Constant, Placeholder
from gradwire._graph.program import Compiler

# Compiled code asserts this of a custom operator's results.
_ALIGNMENT = 16


class _Plans:
    """They are attributes, since the compiler takes a dict's keys as fixed once it has looked."""


_plans = _Plans()
_serials = itertools.count()


def call(module: Any, args: Any, kwargs: Any) -> Any:
    """The compiler follows this function, and runs `_planned` while it does."""
    values: list[Any] = []

    def numbered(value: Any) -> int:
        values.append(value)
        return len(values) - 1

    places = map_leaves(numbered, (args, kwargs))
    tensors = [x for x in values if isinstance(x, torch.Tensor)]
    name = _planned(module, places, *[_described(x, False) for x in values])
    if not name:
        name = _planned(module, places, *[_described(x, True) for x in values])
    plan = getattr(_plans, name)
    tensors += plan.closed_over
    wanted = [i for i, x in enumerate(tensors) if x.requires_grad and torch.is_grad_enabled()]
    results = _forward(name, tensors, wanted)
    return map_leaves(lambda i: None if i is None else results[i], plan.nesting)


def _described(value: Any, fixes_sizes: bool) -> Any:
    """As a constant. A tensor is a tuple, with None for a size that the compiler leaves open."""
    if isinstance(value, torch.Tensor):
        fixed = [fixes_sizes or symbolic_shapes.has_static_value(n) for n in value.shape]
        pairs = zip(value.shape, fixed, strict=True)
        return value.dtype, [symbolic_shapes.guard_scalar(n) if x else None for n, x in pairs]
    return symbolic_shapes.guard_scalar(value) if type(value) in (int, float) else value


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _planned(module: Any, places: Any, *values: Any) -> str:
    """The plan's name, or nothing if it needs every size."""
    compiling.refuse_what_would_go_wrong(module)
    try:
        plan = Plan(module, places, values)
    except Unplannable:
        return ""
    # Compiled code is cached on disk under its operators' arguments.
    name = f"plan_{next(_serials)}_{zlib.crc32(repr(plan.outputs).encode())}"
    setattr(_plans, name, plan)
    weakref.finalize(module, delattr, _plans, name)
    return name


@torch.library.custom_op("gradwire::forward", mutates_args=())  # type: ignore[untyped-decorator]
def _forward(name: str, tensors: list[torch.Tensor], wanted: list[int]) -> list[torch.Tensor]:
    """The outputs, then a ticket."""
    plan: Plan = getattr(_plans, name)
    trace, arrays = plan.read(tensors), [to_numpy(x) for x in tensors]
    tape = Tape(trace, arrays, wanted) if wanted else None
    results = tape.forward(plan.client) if tape else trace.run(plan.client, arrays)
    plan.require_results(results, tensors)
    device = device_of_results(tensors)
    ticket = ticket_for(tape, _fingerprint(trace) if tape else 0)
    return [*[_aligned(result, device) for result in results], ticket]


@torch.library.custom_op("gradwire::backward", mutates_args=())  # type: ignore[untyped-decorator]
def _backward(
    name: str,
    tensors: list[torch.Tensor],
    wanted: list[int],
    ticket: torch.Tensor,
    upstreams: list[torch.Tensor],
) -> list[torch.Tensor]:
    plan: Plan = getattr(_plans, name)
    arrays = [to_numpy(x) for x in tensors]
    flowing = in_use(_floats(plan), [to_numpy(x) for x in upstreams])
    computation: Computation
    if tape := owned_by(ticket):
        computation, inputs = Replay(tape, list(flowing)), []
    elif _fingerprint(trace := plan.read(tensors)) == int(ticket):
        computation, inputs = Derivative(trace, wanted, list(flowing)), arrays
    else:
        raise GradwireError(
            "remote: a saved-tensor hook let go of the forward call, and fn now builds other "
            "expressions than it did then; pass what changes as an argument"
        )
    gradients = computation.run(plan.client, [*inputs, *flowing.values()])
    return [
        _aligned(densified(gradient, arrays[position]), tensors[position].device)
        for gradient, position in zip(gradients, wanted, strict=True)
    ]


def _forward_shapes(name: str, tensors: list[torch.Tensor], wanted: list[int]) -> Any:
    plan: Plan = getattr(_plans, name)
    device = device_of_results(tensors)
    outputs = [torch.empty(shape, dtype=x, device=device) for x, shape in plan.results(tensors)]
    return [*outputs, torch.empty(1, dtype=torch.int64, device="cpu")]


def _backward_shapes(name: str, tensors: list[torch.Tensor], wanted: list[int], *_: Any) -> Any:
    return [tensors[position].new_empty(tensors[position].shape) for position in wanted]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[torch.Tensor]) -> None:
    ctx.plan, tensors, ctx.wanted = inputs
    ctx.save_for_backward(*tensors, output[-1])


def _differentiate(ctx: Any, upstreams: list[torch.Tensor]) -> tuple[Any, ...]:
    *tensors, ticket = ctx.saved_tensors
    floats = [upstreams[position] for position in _floats(getattr(_plans, ctx.plan))]
    found = _backward(ctx.plan, tensors, ctx.wanted, ticket, floats)
    gradients = dict(zip(ctx.wanted, found, strict=True))
    return None, [gradients.get(position) for position in range(len(tensors))], None


_forward.register_fake(_forward_shapes)
_backward.register_fake(_backward_shapes)
_forward.register_autograd(_differentiate, setup_context=_save)


def _floats(plan: Plan) -> Sequence[int]:
    return [position for position, (dtype, _) in enumerate(plan.outputs) if dtype in FLOATS]


def _aligned(array: Array, device: Any) -> torch.Tensor:
    tensor = from_numpy(array, device)
    is_usable = tensor.numel() and tensor.data_ptr() % _ALIGNMENT == 0
    return tensor if is_usable else tensor.new_empty(tensor.shape).copy_(tensor)


def _fingerprint(trace: Trace) -> int:
    """Equal for two readings that build the same expressions on the same constants."""
    compiler = Compiler([x for x in trace.inputs if isinstance(x, Placeholder)])
    compiler.add_roots("remote: fn returned", trace.outputs)
    arguments = [
        zlib.crc32(x.array.tobytes())
        if isinstance(x, Constant)
        else (trace.inputs.index(x) if isinstance(x, Placeholder) else id(x))
        for x in compiler.arguments
    ]
    return hash(repr((compiler.outline(), arguments)))
