"""gradwire ops as a function that PyTorch's autograd differentiates."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gradwire import _adapting, _tape
from gradwire._client import Client
from gradwire._errors import GradwireError, InvalidArgumentError
from gradwire._graph import Expression
from gradwire._operands import to_expression
from gradwire._tensors import BFLOAT16, Array

__all__ = ["remote"]


def remote(client: Client, fn: Callable[..., Expression]) -> Callable[..., torch.Tensor]:
    """Turns a function from expressions to one expression into a function of torch tensors.

    Tensors reach `fn` as expressions with a `shape` and a `dtype`; other arguments reach it as they
    are. The result is on the first tensor's device. When a gradient is wanted, the forward call
    keeps on the server what the backward call needs, until autograd frees its graph.
    """
    _adapting.require_client(client)

    def layer(*arguments: Any) -> torch.Tensor:
        return _Remote.apply(client, fn, torch.is_grad_enabled(), *arguments)

    return layer


class _Ticket(np.ndarray[Any, Any]):
    """A number that owns a tape. Autograd saves it like any tensor, and so decides when it goes."""

    tape: _tape.Tape


_serials = itertools.count()
_tickets: weakref.WeakValueDictionary[int, _Ticket] = weakref.WeakValueDictionary()
_LEADING_ARGUMENTS = 3


class _Remote(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, client: Client, fn: Any, recording: bool, *arguments: Any
    ) -> torch.Tensor:
        inputs = [
            _as_expression(position, x) if isinstance(x, torch.Tensor) else x
            for position, x in enumerate(arguments)
        ]
        device = next((x.device for x in arguments if isinstance(x, torch.Tensor)), "cpu")
        output = _adapting.apply(fn, inputs)
        wanted = [i for i, needs in enumerate(ctx.needs_input_grad[_LEADING_ARGUMENTS:]) if needs]
        if not (recording and wanted):
            return _from_numpy(client.run(output), device)

        result, tape = _tape.record(client, output, [inputs[i] for i in wanted])
        ticket = np.array([next(_serials)]).view(_Ticket)
        ticket.tape, _tickets[int(ticket[0])] = tape, ticket
        ctx.save_for_backward(torch.from_numpy(ticket))
        ctx.wanted = {i: (arguments[i].shape, arguments[i].device) for i in wanted}
        return _from_numpy(result, device)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (saved,) = ctx.saved_tensors
        ticket = _tickets.get(int(saved))
        if ticket is None:
            raise GradwireError("a saved-tensor hook let go of what the forward call kept")
        gradients: list[torch.Tensor | None] = [None] * len(ctx.needs_input_grad)
        results = ticket.tape.backward(_to_numpy(upstream))
        for (position, (shape, device)), result in zip(ctx.wanted.items(), results, strict=True):
            gradients[_LEADING_ARGUMENTS + position] = _as_gradient(result, shape, device)
        return tuple(gradients)


def _as_expression(position: int, tensor: torch.Tensor) -> Expression:
    try:
        array = _to_numpy(tensor)
    except TypeError as error:
        raise InvalidArgumentError(f"remote: input {position} cannot be sent: {error}") from None
    return to_expression(f"remote: input {position}", array)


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
    array: Array = (tensor.detach().view(torch.int16) if is_bfloat16 else tensor).numpy(force=True)
    return array.view(BFLOAT16) if is_bfloat16 else array


def _from_numpy(array: Array, device: Any) -> torch.Tensor:
    if array.dtype == BFLOAT16:
        # Detached, or autograd would forbid in-place changes to what it takes for a view.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).detach().to(device)
    return torch.from_numpy(array).to(device)
