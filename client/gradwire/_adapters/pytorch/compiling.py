"""What PyTorch's compiler is doing at a remote call. Importing this imports the compiler."""

from typing import Any

import torch
from torch._dynamo.symbolic_convert import InstructionTranslator

from gradwire._adapters.pytorch import modes
from gradwire._base.errors import GradwireError


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def needs_one_graph() -> bool:
    """Otherwise the call is a break in the graph, and behaves just as it does uncompiled."""
    compiler = InstructionTranslator.current_tx()
    if compiler.export:
        raise modes.no_capture("remote")
    return bool(compiler.one_graph)


def refuse_what_would_go_wrong(module: Any) -> None:
    # One that the compiled code makes is only imagined so far.
    if (fn := getattr(module, "_fn", None)) is None:
        raise GradwireError(
            "remote: with fullgraph=True, make the module outside the compiled code"
        )
    if torch.autograd.forward_ad._current_level >= 0:
        raise modes.no_forward_mode("remote")
    if modes.is_transforming():
        raise GradwireError("remote: torch.func cannot be compiled around it with fullgraph=True")
    # Compiled code puts its assignments off to its end, so the function would read the old values.
    changes = InstructionTranslator.current_tx().output.side_effects.store_attr_mutations
    assigned = {name for owner, names in changes.items() if owner.source for name in names}
    if stale := assigned.intersection(getattr(getattr(fn, "__code__", None), "co_names", ())):
        raise GradwireError(
            f"remote: fn reads {min(stale)}, which the compiled code assigns before the call; "
            "pass it as an argument"
        )
