"""The module that `remote` gives."""

from collections.abc import Callable
from typing import Any

import torch

from gradwire._adapters import tracing
from gradwire._adapters.pytorch import autograd, internals, modes
from gradwire._adapters.pytorch.tensors import TORCH
from gradwire._connection.client import Client


class Remote(torch.nn.Module):  # type: ignore[misc]
    """A function of expressions, which runs on a server."""

    def __init__(self, client: Client, fn: Callable[..., Any]) -> None:
        super().__init__()
        self._client, self._fn = client, fn

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        modes.refuse_one_graph("remote")
        return _call(self._client, self._fn, args, kwargs)

    def extra_repr(self) -> str:
        return f"{getattr(self._fn, '__name__', type(self._fn).__name__)}, {self._client!r}"


@modes.uncompiled
def _call(client: Client, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    modes.refuse_capture("remote", [*args, *kwargs.values()])
    trace = tracing.read(
        tracing.LayerCall(fn, args, kwargs),
        TORCH,
        runs_later=autograd.is_recording(),
        mixed_precision=internals.is_autocasting(),
    )
    return trace.nested(autograd.run(client, trace, trace.take_tensors()))
