"""gradwire ops as a function that PyTorch's autograd differentiates."""

import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.fx

from gradwire._adapters import tracing
from gradwire._adapters.tape import Tape, record
from gradwire._base.errors import GradwireError, InvalidArgumentError
from gradwire._base.tensors import BFLOAT16, Array
from gradwire._connection.client import Client
from gradwire._graph.nodes import Expression, Placeholder

__all__ = ["remote"]


def remote(client: Client, fn: Callable[..., Expression]) -> Callable[..., torch.Tensor]:
    """Turns a function from expressions to one expression into a function of torch tensors.

    Tensors reach `fn` as expressions with a `shape` and a `dtype`; other arguments reach it as they
    are. A tensor that requires grad gets its gradient even if `fn` closes over it. The result is on
    the first tensor's device. When a gradient is wanted, the forward call keeps on the server what
    the backward call needs, until autograd frees its graph.
    """
    tracing.require_client(client)

    def call(*arguments: Any) -> torch.Tensor:
        _refuse_capture(arguments)
        tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
        holders = [
            _placeholder(position, x) if isinstance(x, torch.Tensor) else x
            for position, x in enumerate(arguments)
        ]
        trace = tracing.Trace(fn, holders, runs_later=False, stand_in=_if_requires_grad)
        recording = torch.is_grad_enabled() or torch.jit.is_tracing()
        return _Remote.apply(client, trace, recording, *tensors, *trace.closed_over)[0]

    def layer(*arguments: Any) -> torch.Tensor:
        # Under torch.compile the call is a break in the graph.
        return (torch.compiler.disable(call) if torch.compiler.is_compiling() else call)(*arguments)

    return layer


def _if_requires_grad(value: Any) -> Placeholder | None:
    wanted = isinstance(value, torch.Tensor) and value.requires_grad
    return _placeholder("that fn closes over", value) if wanted else None


def _refuse_capture(arguments: Sequence[Any] = ()) -> None:
    """These record only PyTorch's own operators, so the answer would become a constant."""
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    get_mode = getattr(proxies, "get_proxy_mode", None) or getattr(
        proxies, "get_innermost_proxy_mode", lambda: None
    )
    is_symbolic = any(isinstance(x, torch.fx.Proxy) for x in arguments)
    is_export = torch.jit.is_tracing() and torch.onnx.is_in_onnx_export()
    if is_symbolic or is_export or get_mode() is not None:
        raise GradwireError("remote: a remote function cannot be traced by torch.fx or exported")


class _Ticket(np.ndarray[Any, Any]):
    """A number that owns a tape. Autograd saves it like any tensor, and so decides when it goes."""

    tape: Tape


_serials = itertools.count()
_tickets: weakref.WeakValueDictionary[int, _Ticket] = weakref.WeakValueDictionary()
_LEADING_ARGUMENTS = 3


class _Remote(torch.autograd.Function):  # type: ignore[misc]
    """Its second output is the ticket, which also links a gradient to the inputs' graph."""

    @staticmethod
    def forward(
        ctx: Any, client: Client, trace: tracing.Trace, recording: bool, *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        output, inputs = trace.on([_to_numpy(x) for x in tensors])
        device = tensors[0].device if tensors else "cpu"
        wanted = [i for i, needs in enumerate(ctx.needs_input_grad[_LEADING_ARGUMENTS:]) if needs]
        if not (recording and wanted):
            return _from_numpy(client.run(output), device), torch.empty(0)

        result, tape = record(client, output, [inputs[i] for i in wanted])
        ticket = np.array([next(_serials)], np.float64).view(_Ticket)
        ticket.tape, _tickets[int(ticket[0])] = tape, ticket
        saved = torch.from_numpy(ticket)
        ctx.save_for_backward(saved)
        ctx.wanted = {i: (tensors[i].shape, tensors[i].device) for i in wanted}
        return _from_numpy(result, device), saved

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor, _: Any) -> tuple[torch.Tensor | None, ...]:
        _refuse_capture()
        (saved,) = ctx.saved_tensors
        ticket = _tickets.get(int(saved.detach()))
        if ticket is None:
            raise GradwireError("a saved-tensor hook let go of what the forward call kept")
        gradients: list[torch.Tensor | None] = [None] * len(ctx.needs_input_grad)
        results = ticket.tape.backward(_to_numpy(upstream))
        for (position, (shape, device)), result in zip(ctx.wanted.items(), results, strict=True):
            gradient = _as_gradient(result, shape, device)
            if gradient is not None and torch.is_grad_enabled():
                gradient = _Final.apply(gradient, saved, upstream)
            gradients[_LEADING_ARGUMENTS + position] = gradient
        return tuple(gradients)


class _Final(torch.autograd.Function):  # type: ignore[misc]
    """Under `create_graph`, a gradient that is no part of the graph would count as a constant."""

    @staticmethod
    def forward(ctx: Any, gradient: torch.Tensor, *depends_on: torch.Tensor) -> torch.Tensor:
        return gradient.detach()

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> None:
        raise tracing.no_second_derivative()


def _placeholder(position: int | str, tensor: torch.Tensor) -> Placeholder:
    try:
        dtype = (
            BFLOAT16
            if tensor.dtype == torch.bfloat16
            else np.dtype(str(tensor.dtype).removeprefix("torch."))
        )
    except TypeError:
        raise InvalidArgumentError(
            f"remote: input {position} is {tensor.dtype}, which cannot be sent"
        ) from None
    return tracing.placeholder(position, dtype, [int(size) for size in tensor.shape])


def _as_gradient(result: Any, shape: torch.Size, device: Any) -> torch.Tensor | None:
    if not isinstance(result, tuple):
        return None if result is None else _from_numpy(result, device)
    rows, indices = (_from_numpy(part, device) for part in result)
    return torch.sparse_coo_tensor(
        indices.long()[None], rows, shape, is_coalesced=True, check_invariants=False
    )


def _to_numpy(tensor: torch.Tensor) -> Array:
    if tensor.is_sparse:
        tensor = tensor.to_dense()
    is_bfloat16 = tensor.dtype == torch.bfloat16
    try:
        array: Array = (tensor.detach().view(torch.int16) if is_bfloat16 else tensor).numpy(
            force=True
        )
    except (TypeError, RuntimeError) as error:
        raise InvalidArgumentError(f"remote: a tensor cannot be sent: {error}") from None
    return array.view(BFLOAT16) if is_bfloat16 else array


def _from_numpy(array: Array, device: Any) -> torch.Tensor:
    if array.dtype == BFLOAT16:
        # Detached, or autograd would forbid in-place changes to what it takes for a view.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).detach().to(device)
    return torch.from_numpy(array).to(device)
