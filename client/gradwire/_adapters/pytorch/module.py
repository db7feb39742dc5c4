"""The module that `remote` gives."""

from collections.abc import Callable
from typing import Any

import torch

from gradwire._adapters import tracing
from gradwire._adapters.computations import constants
from gradwire._adapters.pytorch import autograd, modes
from gradwire._adapters.pytorch.tensors import TORCH, to_numpy
from gradwire._connection.client import Client


class Remote(torch.nn.Module):  # type: ignore[misc]
    """A function of expressions, which runs on a server."""

    def __init__(self, client: Client, fn: Callable[..., Any]) -> None:
        super().__init__()
        self._client, self._fn = client, fn

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            # Only now: the first is slow to import, and the second needs a recent PyTorch.
            from gradwire._adapters.pytorch import compiling

            if compiling.needs_one_graph():
                from gradwire._adapters.pytorch import one_graph

                return one_graph.call(self, args, kwargs)
        return _call(self._client, self._fn, args, kwargs)

    def extra_repr(self) -> str:
        return f"{getattr(self._fn, '__name__', type(self._fn).__name__)}, {self._client!r}"


@modes.uncompiled
def _call(client: Client, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    modes.refuse_capture("remote", [*args, *kwargs.values()])
    call = tracing.Call(fn, args, kwargs)
    later = autograd.is_recording()
    trace = tracing.first_to_succeed(
        lambda: tracing.read(call, TORCH, runs_later=later, mixed_precision=modes.is_autocasting()),
        lambda: tracing.read(call, _with_values(args), runs_later=later),
    )
    return trace.nested(autograd.run(client, trace, trace.take_tensors()))


def _with_values(args: Any) -> tracing.Framework:
    """As released: `client.run` can read the tensors, and those in containers stay PyTorch's."""
    outermost = {id(x) for x in args if torch.is_tensor(x)}
    return TORCH._replace(
        arguments=TORCH.arguments._replace(is_tensor=lambda x: id(x) in outermost),
        stand_in=lambda _, tensor: constants([to_numpy(tensor)])[0],
    )
