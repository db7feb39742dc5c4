"""What PyTorch is doing around a call: compiling, capturing, transforming or casting.

It has no public way to ask most of this.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.fx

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
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    get_mode = getattr(proxies, "get_proxy_mode", None) or getattr(
        proxies, "get_innermost_proxy_mode", lambda: None
    )
    is_symbolic = any(isinstance(x, torch.fx.Proxy) for x in arguments)
    is_export = torch.jit.is_tracing() and torch.onnx.is_in_onnx_export()
    is_export |= torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
    if is_symbolic or is_export or get_mode() is not None:
        raise no_capture(label)


def no_capture(label: str) -> GradwireError:
    return GradwireError(f"{label}: a call to a server cannot be traced by torch.fx or exported")


def no_forward_mode(label: str) -> GradwireError:
    return GradwireError(
        f"{label}: there is no forward mode, which jvp, jacfwd and torch.func.hessian need; "
        "use vjp and jacrev"
    )


def is_transforming() -> bool:
    """Whether a transform of torch.func is at work."""
    return bool(torch._C._are_functorch_transforms_active())


def is_differentiating_by_func() -> bool:
    """Whether one of those transforms is grad, vjp or jacrev."""
    functorch = torch._C._functorch
    transforms = functorch.get_interpreter_stack() or ()
    return any(x.key() == functorch.TransformType.Grad for x in transforms)


def backward_pass() -> int | None:
    """A number for the one that is running."""
    number: int = torch._C._current_graph_task_id()
    return None if number < 0 else number


def after_backward(callback: Callable[[], None]) -> None:
    """Calls it at the end of the backward pass that is running."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def retains_graph() -> bool:
    """Of the backward pass that is running."""
    # Where PyTorch cannot tell, what backward read is just freed later.
    keeps = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", None)
    return keeps is None or bool(keeps())


def is_autocasting() -> bool:
    return bool(torch._C._is_any_autocast_enabled())
