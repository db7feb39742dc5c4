"""Every private part of PyTorch that gradwire uses."""

import inspect
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import checkpoint

from gradwire._adapters.private_parts import find, require_locals

tree_leaves = find("torch.utils._pytree:tree_leaves")
tree_map = find("torch.utils._pytree:tree_map")
tree_map_only = find("torch.utils._pytree:tree_map_only")
# For a subclass of Tensor that has no storage.
make_wrapper_subclass = find("torch:Tensor._make_wrapper_subclass")
no_torch_function = find("torch:_C._disabled_torch_function_impl")
# How often a tensor has been changed in place.
version_of = find("torch:Tensor._version").__get__
is_autocasting = find("torch:_C._is_any_autocast_enabled")
# Calls a function at the end of the backward pass that is running.
after_backward = find("torch:autograd.Variable._execution_engine.queue_callback")
will_backward_reach = find("torch:_C._will_engine_execute_node")

_graph_task_id = find("torch:_C._current_graph_task_id")
_transforms = find("torch:_C._functorch.get_interpreter_stack")
_GRAD = find("torch:_C._functorch.TransformType.Grad")
_has_dispatch_key = find("torch:_C._dispatch_tls_is_dispatch_key_included")
_PRE_DISPATCH = find("torch:_C.DispatchKey.PreDispatch")
_storage_use_count = find("torch:_C._storage_Use_Count")
find("torch.autograd.forward_ad:_current_level")


def is_transforming() -> bool:
    """Whether a transform of torch.func is at work."""
    return bool(_transforms())


def is_differentiating_by_func() -> bool:
    """Whether one of those transforms is grad, vjp or jacrev."""
    return any(transform.key() == _GRAD for transform in _transforms() or ())


def is_in_forward_mode() -> bool:
    """Inside a `dual_level`, which jvp and jacfwd enter too."""
    return bool(torch.autograd.forward_ad._current_level >= 0)


def is_capturing() -> bool:
    """Whether torch.export or make_fx is recording."""
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    get_mode = getattr(proxies, "get_proxy_mode", None) or getattr(
        proxies, "get_innermost_proxy_mode", lambda: None
    )
    return bool(_has_dispatch_key(_PRE_DISPATCH)) or get_mode() is not None


def running_compiler() -> Any:
    """Only while one runs, since it is slow to import."""
    return find("torch._dynamo.symbolic_convert:InstructionTranslator.current_tx")()


def backward_pass() -> int | None:
    """A number for the one that is running."""
    number: int = _graph_task_id()
    return None if number < 0 else number


def retains_graph() -> bool:
    """Of the backward pass that is running."""
    # Where PyTorch cannot tell, what backward read is just freed later.
    keeps = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", None)
    return keeps is None or bool(keeps())


def use_count(storage: torch.UntypedStorage) -> int:
    return int(_storage_use_count(storage._cdata))


def checkpoints_on_the_stack() -> Iterator[tuple[Any, bool]]:
    """Innermost first: each one's own object, and whether it is repeating its function."""
    frame = inspect.currentframe()
    while frame is not None:
        name = frame.f_code.co_qualname
        # Other libraries' reentrant checkpoints have these names too.
        if name in ("CheckpointFunction.forward", "CheckpointFunction.backward"):
            yield frame.f_locals[frame.f_code.co_varnames[0]], name.endswith("backward")
        elif frame.f_globals is vars(checkpoint):
            _require_known_checkpoints()
            if name.endswith(".unpack_hook"):
                yield frame.f_locals["frame"], True
            elif name == "checkpoint" and (steps := frame.f_locals.get("gen")) is not None:
                yield steps.gi_frame.f_locals["new_frame"], False
        frame = frame.f_back


def _require_known_checkpoints() -> None:
    module = checkpoint.__name__
    require_locals(f"{module}:CheckpointFunction.backward")
    require_locals(f"{module}:checkpoint", "gen")
    require_locals(f"{module}:_checkpoint_without_reentrant_generator", "new_frame")
    require_locals(f"{module}:_checkpoint_hook.__init__", "unpack_hook", "frame")
