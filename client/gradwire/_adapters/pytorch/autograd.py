"""A computation as a node of autograd's graph, whose backward is another such node."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from gradwire._adapters.computations import Computation, Derivative
from gradwire._adapters.pytorch import modes
from gradwire._adapters.pytorch.tensors import as_gradient, device_of_results, to_numpy, torch_dtype
from gradwire._adapters.pytorch.tickets import owned_by, ticket_for
from gradwire._adapters.tape import Replay, Tape
from gradwire._adapters.tracing import Trace
from gradwire._base.errors import InvalidArgumentError
from gradwire._connection.client import Client
from gradwire._declarations.spec import PartialShape


@dataclass(frozen=True)
class _Like:
    shape: PartialShape
    dtype: torch.dtype
    device: Any


@dataclass(frozen=True, eq=False, repr=False)
class _Job:
    client: Client
    computation: Computation
    outputs: list[_Like]
    may_record: bool = False

    def __repr__(self) -> str:
        # torch.jit.trace compares two runs as text.
        return "<gradwire job>"


def run(client: Client, trace: Trace, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    device = device_of_results(tensors)
    outputs = [
        _Like(shape or (), torch_dtype(output.dtype), device)
        for output, shape in zip(trace.outputs, trace.shapes, strict=True)
    ]
    # A transform's backward is always differentiable, so it would not use a tape.
    may_record = is_recording() and not modes.is_transforming()
    if may_record and any(x.requires_grad for x in tensors):
        # Autograd refuses to save these.
        tensors = [x.clone() if x.is_inference() else x for x in tensors]
    return _applied(_Job(client, trace, outputs, may_record), tensors)


def is_recording() -> bool:
    return bool(torch.is_grad_enabled() or torch.jit.is_tracing())


def _applied(job: _Job, tensors: Sequence[torch.Tensor]) -> Sequence[Any]:
    results: Sequence[Any] = _Remote.apply(job, modes.is_transforming(), *tensors)
    return results[:-1]


class _Remote(torch.autograd.Function):  # type: ignore[misc]
    """Its last output is the ticket of its tape, or empty."""

    @staticmethod
    def forward(job: _Job, is_dense: bool, *tensors: torch.Tensor) -> tuple[Any, ...]:
        arrays = [to_numpy(x) for x in tensors]
        wanted = [position for position, x in enumerate(tensors) if x.requires_grad]
        if job.may_record and wanted and isinstance(job.computation, Trace):
            tape = Tape(job.computation, arrays, wanted)
            results, ticket = tape.forward(job.client), ticket_for(tape)
        else:
            results = job.computation.run(job.client, arrays)
            ticket = torch.empty(0, dtype=torch.int64)
        outputs = [
            as_gradient(result, like.shape, like.device)  # type: ignore[arg-type]
            for result, like in zip(results, job.outputs, strict=True)
        ]
        return *[x.to_dense() if is_dense and x is not None else x for x in outputs], ticket

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        (ctx.job, _, *tensors), ticket = inputs, output[-1]
        tape = owned_by(ticket) if ticket.numel() else None
        ctx.tape = tape and weakref.ref(tape)
        ctx.inputs = [_Like(tuple(x.shape), x.dtype, x.device) for x in tensors]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, ticket)

    @staticmethod
    def backward(ctx: Any, *upstreams: torch.Tensor | None) -> tuple[Any, ...]:
        gradients: tuple[Any, ...] = _backward(ctx, upstreams[:-1])
        return gradients

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], job: _Job, _: bool, *tensors: Any) -> Any:
        """One call for each element."""
        columns = [
            [x] * info.batch_size if dim is None else x.unbind(dim)
            for x, dim in zip(tensors, dims[2:], strict=True)
        ]
        # Under an outer transform a ticket would be wrapped.
        each = _Job(job.client, job.computation, job.outputs)
        rows = [_Remote.apply(each, True, *row) for row in zip(*columns, strict=True)]
        outputs = [_stacked([row[i] for row in rows], like) for i, like in enumerate(job.outputs)]
        batched = [None if output is None else 0 for output in outputs]
        return (*outputs, torch.empty(0, dtype=torch.int64)), (*batched, None)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise modes.no_forward_mode("remote")


@modes.uncompiled
def _backward(ctx: Any, upstreams: Sequence[torch.Tensor | None]) -> tuple[Any, ...]:
    modes.refuse_capture("remote")
    needs = ctx.needs_input_grad[2:]
    wanted = [position for position, is_needed in enumerate(needs) if is_needed]
    flowing = {position: x for position, x in enumerate(upstreams) if x is not None}
    if not flowing:
        return (None,) * len(ctx.needs_input_grad)
    # A tape's gradients cannot be differentiated again. With one, the saved inputs are not read,
    # so the caller may have changed them in place.
    may_replay = ctx.tape is not None and not torch.is_grad_enabled()
    tape, inputs = ctx.tape() if may_replay else None, []
    if tape is None:
        *inputs, ticket = ctx.saved_tensors
        # Activation checkpointing has made another by now.
        tape = owned_by(ticket) if may_replay else None
    computation: Computation
    if tape is None:
        computation = Derivative(ctx.job.computation, wanted, list(flowing))
    else:
        computation, inputs = Replay(tape, list(flowing)), []
    job = _Job(ctx.job.client, computation, [ctx.inputs[position] for position in wanted])
    gradients = iter(_applied(job, [*inputs, *flowing.values()]))
    return None, None, *[next(gradients) if is_needed else None for is_needed in needs]


def _stacked(results: list[Any], like: _Like) -> torch.Tensor | None:
    if not results and None not in like.shape:
        return torch.empty((0, *like.shape), dtype=like.dtype, device=like.device)
    if results and results[0] is None:
        return None
    if len(shapes := {tuple(result.shape) for result in results}) != 1:
        raise InvalidArgumentError(
            f"remote: under vmap a result has the shapes {sorted(shapes)}, expected one shape"
        )
    return torch.stack(results)
