"""Between PyTorch's tensors and arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gradwire._adapters import tracing
from gradwire._adapters.nesting import TensorFinder
from gradwire._adapters.pytorch import internals
from gradwire._graph.nodes import Placeholder
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import BFLOAT16, Array, DType


def numpy_dtype(label: str, dtype: torch.dtype) -> DType:
    if dtype == torch.bfloat16:
        return BFLOAT16
    try:
        return np.dtype(str(dtype).removeprefix("torch."))
    except TypeError:
        raise InvalidArgumentError(f"{label} is {dtype}, which cannot be sent") from None


def torch_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.name)


def device_of_results(inputs: Sequence[torch.Tensor]) -> Any:
    return inputs[0].device if inputs else "cpu"


def to_numpy(tensor: torch.Tensor) -> Array:
    if tensor.is_sparse:
        tensor = tensor.to_dense()
    is_bfloat16 = tensor.dtype == torch.bfloat16
    try:
        array: Array = (tensor.detach().view(torch.int16) if is_bfloat16 else tensor).numpy(
            force=True
        )
    except (TypeError, RuntimeError) as error:
        raise InvalidArgumentError(f"a tensor cannot be sent to the server: {error}") from None
    return array.view(BFLOAT16) if is_bfloat16 else array


def from_numpy(array: Array, device: Any) -> torch.Tensor:
    if array.dtype == BFLOAT16:
        # Detached, or autograd would forbid in-place changes to what it takes for a view.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).detach().to(device)
    return torch.from_numpy(array).to(device)


def as_gradient(result: Any, shape: Sequence[int], device: Any) -> torch.Tensor | None:
    """From an array, a pair of rows and indices, or None."""
    if not isinstance(result, tuple):
        return None if result is None else from_numpy(result, device)
    rows, indices = (from_numpy(part, device) for part in result)
    return torch.sparse_coo_tensor(
        indices.long()[None], rows, shape, is_coalesced=True, check_invariants=False
    )


def _stand_in(label: str, tensor: torch.Tensor) -> Placeholder:
    shape = [int(size) for size in tensor.shape]
    return tracing.placeholder(label, numpy_dtype(label, tensor.dtype), shape)


# Every tensor that is closed over is adopted: one that needs no grad may be batched, or dual.
TORCH = tracing.Framework(
    TensorFinder(torch.is_tensor, internals.tree_leaves, internals.tree_map),
    torch.is_tensor,
    _stand_in,
    # From PyTorch's generator, so that manual_seed, checkpointing and vmap govern it.
    lambda: torch.randint(2**62, (2,), device="cpu"),
)
