"""Keeps PyTorch's compiler and exporters from swallowing a call to the server."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.fx

from gradwire._adapters.pytorch import internals
from gradwire._shared.errors import GradwireError


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """A break in a compiled graph. As a decorator, PyTorch's own would import its compiler."""

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        is_compiling = torch.compiler.is_compiling()
        return (torch.compiler.disable(function) if is_compiling else function)(*args)

    return call


def refuse_one_graph(label: str) -> None:
    """The compiler follows this function."""
    if torch.compiler.is_dynamo_compiling():
        # Only now, since it is slow to import.
        from gradwire._adapters.pytorch import compiling

        compiling.require_graph_breaks(label)


def refuse_capture(label: str, arguments: Sequence[Any] = ()) -> None:
    """These record only PyTorch's own operators, so the answer would become a constant."""
    is_symbolic = any(isinstance(x, torch.fx.Proxy) for x in arguments)
    is_export = torch.jit.is_tracing() and torch.onnx.is_in_onnx_export()
    if is_symbolic or is_export or internals.is_capturing():
        raise no_capture(label)


def no_capture(label: str) -> GradwireError:
    return GradwireError(f"{label}: a call to a server cannot be traced by torch.fx or exported")


def no_forward_mode(label: str) -> GradwireError:
    return GradwireError(
        f"{label}: there is no forward mode, which jvp, jacfwd and torch.func.hessian need; "
        "use vjp and jacrev"
    )
