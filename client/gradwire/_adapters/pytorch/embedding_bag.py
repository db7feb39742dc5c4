"""An embedding table that lives, and is trained, on the server."""

import numbers
from typing import Any, Self

import numpy as np
import torch

from gradwire import optim
from gradwire._adapters.pytorch import modes
from gradwire._adapters.pytorch.bags import read_bags
from gradwire._adapters.pytorch.pooling import LABEL, pooled
from gradwire._adapters.pytorch.table_updates import Lookup
from gradwire._adapters.pytorch.tensors import numpy_dtype, torch_dtype
from gradwire._base.errors import GradwireError, InvalidArgumentError, NotFoundError
from gradwire._base.tensors import FLOATS
from gradwire._connection.client import Client, Variable
from gradwire._declarations.spec import require
from gradwire._graph import builders as ops


class EmbeddingBag(torch.nn.Module):  # type: ignore[misc]
    """Like `torch.nn.EmbeddingBag`, with the server's variable `name` as its table.

    A new table is standard normal. Each backward pass applies `optimizer`, one of `gradwire.optim`,
    to the rows that were read: once, with no averaging over workers and no loss scaling. With None
    for `optimizer`, the table stays as it is. The module has no parameters.
    """

    def __init__(
        self,
        client: Client,
        name: str,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: str = "mean",
        optimizer: Any,
        padding_idx: int | None = None,
        include_last_offset: bool = False,
    ) -> None:
        super().__init__()
        require(isinstance(client, Client), f"{LABEL}: client", client, "a gradwire.Client")
        for label, size in (("num_embeddings", num_embeddings), ("embedding_dim", embedding_dim)):
            require(_is_integer(size) and size > 0, f"{LABEL}: {label}", size, "a positive integer")
        require(mode in ("sum", "mean"), f"{LABEL}: mode", mode, "'sum' or 'mean'")
        _require_optimizer(optimizer)
        rows = int(num_embeddings)
        if padding_idx is not None:
            is_row = _is_integer(padding_idx) and -rows <= padding_idx < rows
            require(is_row, f"{LABEL}: padding_idx", padding_idx, f"one in [{-rows}, {rows})")
            padding_idx = int(padding_idx) % rows
        self.num_embeddings, self.embedding_dim = rows, int(embedding_dim)
        self.mode, self.optimizer = mode, optimizer
        self.padding_idx, self.include_last_offset = padding_idx, include_last_offset
        self._client, self._is_frozen = client, False
        self.weight = _table(client, name, (rows, self.embedding_dim), padding_idx)

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        return _looked_up(self, input, offsets, per_sample_weights)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self._is_frozen = not requires_grad
        return self

    def extra_repr(self) -> str:
        return (
            f"{self.weight.name!r}, {self.num_embeddings}, {self.embedding_dim}, mode={self.mode!r}"
        )


def _is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _require_optimizer(optimizer: object) -> None:
    is_usable = optimizer is None or isinstance(optimizer, optim._Optimizer)
    require(is_usable, f"{LABEL}: optimizer", optimizer, "one of gradwire.optim, or None")


def _table(client: Client, name: str, shape: tuple[int, int], padding_idx: int | None) -> Variable:
    # Drawn even if the table exists, so that every worker's generator goes on alike.
    seed = torch.randint(2**31, (2,), device="cpu").tolist()
    try:
        table = client.variable(name)
    except NotFoundError:
        dtype = numpy_dtype("the default dtype", torch.get_default_dtype())
        first = ops.stateless_random_normal(list(shape), seed, dtype=dtype)
        if padding_idx is not None:
            is_used = ops.not_equal(ops.range(np.int64(0), shape[0], 1), padding_idx)
            first *= ops.expand_dims(ops.cast(is_used, dtype), 1)
        table = client.variable(name, first)
    if table.shape != shape or table.dtype not in FLOATS:
        raise InvalidArgumentError(
            f"{LABEL}: the variable {name!r} is {table.dtype.name}{list(table.shape)}, "
            f"expected floats of shape {list(shape)}"
        )
    return table


@modes.uncompiled
def _looked_up(module: EmbeddingBag, input: Any, offsets: Any, weights: Any) -> torch.Tensor:
    modes.refuse_capture(LABEL, (input, offsets, weights))
    if torch.jit.is_tracing() or modes.is_transforming():
        raise GradwireError(f"{LABEL}: it cannot be used inside torch.jit.trace or torch.func")
    _require_optimizer(module.optimizer)
    table = module.weight
    bags = read_bags(input, offsets, table.shape[0], module.padding_idx, module.include_last_offset)
    if weights is not None:
        weights = _checked_weights(module, weights, input.shape)
    chosen = None if weights is None else bags.chosen(weights)
    lookup = Lookup(module._client, table, module.optimizer, bags, chosen, module.mode == "mean")
    is_trained = module.optimizer is not None and table.trainable and not module._is_frozen
    return pooled(lookup, weights, input.device, is_trained)


def _checked_weights(module: EmbeddingBag, weights: Any, shape: torch.Size) -> torch.Tensor:
    label, dtype = f"{LABEL}: per_sample_weights", torch_dtype(module.weight.dtype)
    require(torch.is_tensor(weights), label, weights, "a tensor")
    require(module.mode == "sum", f"{LABEL}: mode", module.mode, "'sum' with per_sample_weights")
    if modes.is_autocasting() and weights.is_floating_point():
        weights = weights.to(dtype)
    if weights.dtype != dtype or weights.shape != shape:
        raise InvalidArgumentError(
            f"{label} is {weights.dtype}{list(weights.shape)}, expected {dtype}{list(shape)} "
            "like the table's values and input's shape"
        )
    return weights
