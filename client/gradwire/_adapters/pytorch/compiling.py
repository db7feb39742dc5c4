"""What PyTorch's compiler is doing at a remote call. Importing this imports the compiler."""

import torch

from gradwire._adapters.pytorch import internals, modes
from gradwire._shared.errors import GradwireError


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def require_graph_breaks(label: str) -> None:
    """Compiled code puts its assignments off to its end, so a call inside would read old values."""
    compiler = internals.running_compiler()
    if compiler.export:
        raise modes.no_capture(label)
    if compiler.one_graph:
        raise GradwireError(
            f"{label}: a call to a server is a break in the graph; leave out fullgraph=True, or "
            "compile the code before and after the call separately"
        )
