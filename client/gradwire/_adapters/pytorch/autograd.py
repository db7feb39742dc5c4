"""A computation as a node of autograd's graph, whose derivatives are other such nodes."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from gradwire._adapters.computations import (
    Computation,
    Derivative,
    ExpressionGraph,
    Tangent,
    constants,
)
from gradwire._adapters.pytorch import internals, modes
from gradwire._adapters.pytorch.checkpointing import ActivationCheckpoints
from gradwire._adapters.pytorch.keepalives import keepalive_for, owned_by
from gradwire._adapters.pytorch.tensors import as_gradient, device_of_results, to_numpy, torch_dtype
from gradwire._adapters.snapshots import Snapshot, snapshot_of
from gradwire._adapters.tape import Tape, TapeGradients
from gradwire._connection.client import Client
from gradwire._graph.inference import known_shape
from gradwire._graph.nodes import Expression
from gradwire._graph.operands import keep
from gradwire._shared.declarations.spec import PartialShape
from gradwire._shared.errors import InvalidArgumentError


@dataclass(frozen=True)
class _Like:
    shape: PartialShape
    dtype: torch.dtype
    device: Any


@dataclass(frozen=True, eq=False, repr=False)
class _RemoteCall:
    client: Client
    computation: Computation
    outputs: list[_Like]
    may_record: bool = False
    snapshot: Snapshot | None = None
    # How many of the last outputs are the snapshot. Otherwise it stays on the server.
    fetched: int = 0

    def __repr__(self) -> str:
        # torch.jit.trace compares two runs as text.
        return "<gradwire job>"


def run(
    client: Client, function: ExpressionGraph, tensors: Sequence[torch.Tensor]
) -> Sequence[torch.Tensor]:
    # The backward of torch.func is always differentiable, and in forward mode a gradient has a
    # tangent, so neither would use a tape. What they need must be tensors, which vmap can stack.
    is_tapeless = internals.is_differentiating_by_func() or internals.is_in_forward_mode()
    snapshot = snapshot_of(function, needs_shapes=is_tapeless)
    fetched = snapshot.taking.outputs if snapshot and is_tapeless else []
    device = device_of_results(tensors)
    outputs = [
        _Like(known_shape(output) or (), torch_dtype(output.dtype), device)
        for output in [*function.outputs, *fetched]
    ]
    may_record = is_recording() and not is_tapeless
    if may_record and not internals.is_transforming() and any(x.requires_grad for x in tensors):
        # Autograd refuses to save these.
        tensors = [x.clone() if x.is_inference() else x for x in tensors]
    job = _RemoteCall(client, function, outputs, may_record, snapshot, len(fetched))
    return _applied(job, tensors)[: len(function.outputs)]


def is_recording() -> bool:
    return bool(torch.is_grad_enabled() or torch.jit.is_tracing())


def _applied(job: _RemoteCall, tensors: Sequence[torch.Tensor]) -> Sequence[Any]:
    is_dense = internals.is_transforming() or internals.is_in_forward_mode()
    results: Sequence[Any] = _RemoteFunction.apply(job, is_dense, *tensors)
    return results[:-1]


class _RemoteFunction(torch.autograd.Function):  # type: ignore[misc]
    """Its last output is the keepalive of its tape, or empty."""

    @staticmethod
    def forward(job: _RemoteCall, is_dense: bool, *tensors: torch.Tensor) -> tuple[Any, ...]:
        arrays = [to_numpy(x) for x in tensors]
        wanted = [position for position, x in enumerate(tensors) if x.requires_grad]
        results, tape = _forward(job, constants(arrays), wanted if job.may_record else [])
        keepalive = torch.empty(0, dtype=torch.int64) if tape is None else keepalive_for(tape)
        outputs = [
            as_gradient(result, like.shape, like.device)  # type: ignore[arg-type]
            for result, like in zip(results, job.outputs, strict=True)
        ]
        return *[x.to_dense() if is_dense and x is not None else x for x in outputs], keepalive

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        (ctx.job, _, *tensors), keepalive = inputs, output[-1]
        tape = owned_by(keepalive) if keepalive.numel() else None
        ctx.tape = tape and weakref.ref(tape)
        # Not through the keepalive, which a saved-tensor hook may swap for a copy.
        ctx.snapshot = tape and tape.snapshot
        ctx.inputs = [_Like(tuple(x.shape), x.dtype, x.device) for x in tensors]
        ctx.set_materialize_grads(False)
        fetched = output[-1 - ctx.job.fetched : -1]
        ctx.mark_non_differentiable(*fetched)
        ctx.save_for_backward(*tensors, *fetched, keepalive)
        if internals.is_in_forward_mode():
            ctx.save_for_forward(*tensors, *fetched)
            ctx.outputs = [
                None if x is None else _Like(tuple(x.shape), x.dtype, x.device) for x in output
            ]

    @staticmethod
    def backward(ctx: Any, *upstreams: torch.Tensor | None) -> tuple[Any, ...]:
        gradients: tuple[Any, ...] = _backward(ctx, upstreams[:-1])
        return gradients

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], job: _RemoteCall, _: bool, *tensors: Any) -> Any:
        """One call for each element."""
        columns = [
            [x] * info.batch_size if dim is None else x.unbind(dim)
            for x, dim in zip(tensors, dims[2:], strict=True)
        ]
        # Backward computes a row again, unless it needs a snapshot from the server.
        each = replace(job, may_record=job.may_record and job.snapshot is not None)
        rows = [_RemoteFunction.apply(each, True, *row) for row in zip(*columns, strict=True)]
        outputs = [_stacked([row[i] for row in rows], like) for i, like in enumerate(job.outputs)]
        batched = [None if output is None else 0 for output in outputs]
        return (*outputs, torch.empty(0, dtype=torch.int64)), (*batched, None)

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor | None) -> tuple[Any, ...]:
        found: tuple[Any, ...] = _tangents(ctx, tangents[2:])
        return found


def _forward(
    job: _RemoteCall, inputs: list[Expression], wanted: list[int]
) -> tuple[list[Any], Tape | None]:
    """With a tape if any gradient is wanted."""
    checkpoints = job.snapshot and ActivationCheckpoints(len(job.snapshot.taking.outputs))
    if not wanted and not (checkpoints and (job.fetched or checkpoints.are_any)):
        return job.computation.run_on(job.client, inputs), None
    if job.snapshot is None or checkpoints is None:
        tape = Tape(list(job.computation.on(inputs)), [inputs[i] for i in wanted], [])
        return tape.forward(job.client), tape
    values = checkpoints.earlier or job.snapshot.taking.on(inputs)
    outputs = job.snapshot.using.on([*inputs, *values])
    if wanted:
        tape = Tape(outputs, [inputs[i] for i in wanted], values)
        results = tape.forward(job.client)
        checkpoints.note(tape.snapshot)
        return results, tape
    to_keep = keep(values) if checkpoints.will_repeat else []
    results, kept = job.client.run((outputs + values[: job.fetched], to_keep))
    checkpoints.note(kept)
    return results, None


@modes.uncompiled
def _backward(ctx: Any, upstreams: Sequence[torch.Tensor | None]) -> tuple[Any, ...]:
    modes.refuse_capture("remote")
    needs = ctx.needs_input_grad[2:]
    wanted = [position for position, is_needed in enumerate(needs) if is_needed]
    count = len(upstreams) - ctx.job.fetched
    flowing = {position: x for position, x in enumerate(upstreams[:count]) if x is not None}
    job, snapshot = ctx.job, ctx.snapshot
    if not internals.retains_graph():
        # The node lasts as long as the caller keeps the loss, and these may hold resident tensors.
        ctx.job, ctx.snapshot = replace(job, computation=None), None
    if not flowing:
        return (None,) * len(ctx.needs_input_grad)
    # A tape's gradients cannot be differentiated again. With one, the saved inputs are not read,
    # so the caller may have changed them in place.
    may_replay = ctx.tape is not None and not torch.is_grad_enabled()
    tape, inputs = ctx.tape() if may_replay else None, []
    if tape is None:
        *inputs, keepalive = ctx.saved_tensors
        # Activation checkpointing has made another by now.
        tape = owned_by(keepalive) if may_replay else None
    computation: Computation
    if tape is None:
        function = job.computation
        if job.snapshot is not None:
            function = job.snapshot.using if job.fetched else job.snapshot.at(snapshot or [])
        computation = Derivative(function, wanted, list(flowing))
    else:
        computation, inputs = TapeGradients(tape, list(flowing)), []
    job = _RemoteCall(job.client, computation, [ctx.inputs[position] for position in wanted])
    gradients = iter(_applied(job, [*inputs, *flowing.values()]))
    return None, None, *[next(gradients) if is_needed else None for is_needed in needs]


@modes.uncompiled
def _tangents(ctx: Any, tangents: Sequence[torch.Tensor | None]) -> tuple[Any, ...]:
    job, own = ctx.job, ctx.outputs[: -1 - ctx.job.fetched]
    moved = {position: x for position, x in enumerate(tangents) if x is not None}
    wanted = {i: x for i, x in enumerate(own) if x is not None and x.dtype.is_floating_point}
    found: Sequence[Any] = [None] * len(wanted)
    if moved and wanted:
        function = job.snapshot.using if job.fetched else job.computation
        computation = Tangent(function, list(moved), list(wanted))
        job = _RemoteCall(job.client, computation, list(wanted.values()))
        found = _applied(job, [*ctx.saved_tensors, *moved.values()])
    # Autograd takes None only for an output that can have no tangent.
    whole = {
        position: torch.zeros(like.shape, dtype=like.dtype, device=like.device) if x is None else x
        for (position, like), x in zip(wanted.items(), found, strict=True)
    }
    return tuple(map(whole.get, range(len(ctx.outputs))))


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
