"""An embedding table that lives, and is trained, on the server."""

import numbers
from typing import Any, NoReturn, Self

import numpy as np
import torch

from gradwire import nn, optim
from gradwire._adapters.pytorch import modes, table_updates
from gradwire._adapters.pytorch.bags import read_bags
from gradwire._adapters.pytorch.table_updates import Lookup
from gradwire._adapters.pytorch.tensors import from_numpy, numpy_dtype, to_numpy, torch_dtype
from gradwire._base.errors import GradwireError, InvalidArgumentError, NotFoundError
from gradwire._base.tensors import FLOATS
from gradwire._connection.client import Client, Variable
from gradwire._declarations.spec import require
from gradwire._graph import builders as ops

_LABEL = "EmbeddingBag"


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
        require(isinstance(client, Client), f"{_LABEL}: client", client, "a gradwire.Client")
        for label, size in (("num_embeddings", num_embeddings), ("embedding_dim", embedding_dim)):
            require(
                _is_integer(size) and size > 0, f"{_LABEL}: {label}", size, "a positive integer"
            )
        require(mode in ("sum", "mean"), f"{_LABEL}: mode", mode, "'sum' or 'mean'")
        _require_optimizer(optimizer)
        rows = int(num_embeddings)
        if padding_idx is not None:
            is_row = _is_integer(padding_idx) and -rows <= padding_idx < rows
            require(is_row, f"{_LABEL}: padding_idx", padding_idx, f"one in [{-rows}, {rows})")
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
        return _pooled(self, input, offsets, per_sample_weights)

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
    require(is_usable, f"{_LABEL}: optimizer", optimizer, "one of gradwire.optim, or None")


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
            f"{_LABEL}: the variable {name!r} is {table.dtype.name}{list(table.shape)}, "
            f"expected floats of shape {list(shape)}"
        )
    return table


@modes.uncompiled
def _pooled(module: EmbeddingBag, input: Any, offsets: Any, weights: Any) -> torch.Tensor:
    modes.refuse_capture(_LABEL, (input, offsets, weights))
    if torch.jit.is_tracing() or modes.is_transforming():
        raise GradwireError(f"{_LABEL}: it cannot be used inside torch.jit.trace or torch.func")
    _require_optimizer(module.optimizer)
    table = module.weight
    bags = read_bags(input, offsets, table.shape[0], module.padding_idx, module.include_last_offset)
    if weights is not None:
        weights = _checked_weights(module, weights, input.shape)
    chosen = None if weights is None else bags.chosen(weights)
    lookup = Lookup(module._client, table, module.optimizer, bags, chosen, module.mode == "mean")
    stand_in = None
    if torch.is_grad_enabled() and module.optimizer and table.trainable and not module._is_frozen:
        stand_in = _Table.apply(lookup, torch.empty(0, device=input.device, requires_grad=True))
    return _Pooling.apply(lookup, input.device, stand_in, weights)


def _checked_weights(module: EmbeddingBag, weights: Any, shape: torch.Size) -> torch.Tensor:
    label, dtype = f"{_LABEL}: per_sample_weights", torch_dtype(module.weight.dtype)
    require(torch.is_tensor(weights), label, weights, "a tensor")
    require(module.mode == "sum", f"{_LABEL}: mode", module.mode, "'sum' with per_sample_weights")
    if modes.is_autocasting() and weights.is_floating_point():
        weights = weights.to(dtype)
    if weights.dtype != dtype or weights.shape != shape:
        raise InvalidArgumentError(
            f"{label} is {weights.dtype}{list(weights.shape)}, expected {dtype}{list(shape)} "
            "like the table's values and input's shape"
        )
    return weights


class _Table(torch.autograd.Function):  # type: ignore[misc]
    """Stands where the table would in the graph, so `autograd.grad` for other tensors skips it."""

    @staticmethod
    def forward(ctx: Any, lookup: Lookup, anchor: torch.Tensor) -> torch.Tensor:
        # Reentrant checkpointing runs a backward pass of its own inside the caller's.
        ctx.lookup, ctx.outer = lookup, table_updates.of_this_backward()
        # So that a second pass through a freed graph fails as usual, and updates nothing.
        ctx.save_for_backward(anchor)
        shape = lookup.bags.number, lookup.table.shape[1]
        return anchor.new_zeros((), dtype=torch_dtype(lookup.table.dtype)).expand(shape)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[None, None]:
        _note_gradient(ctx, upstream)
        return None, None


@modes.uncompiled
def _note_gradient(ctx: Any, upstream: torch.Tensor) -> None:
    _ = ctx.saved_tensors
    pending = ctx.outer or table_updates.of_this_backward()
    assert pending is not None
    pending.add(ctx.lookup, to_numpy(upstream))


class _Pooling(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, lookup: Lookup, device: Any, table: Any, weights: Any) -> torch.Tensor:
        ctx.lookup, ctx.table, bags = lookup, table, lookup.bags
        if weights is not None:
            ctx.weights = weights.shape, weights.device
        pooled = nn.embedding_bag(
            lookup.table,
            bags.ids,
            bags.segments,
            num_segments=bags.number,
            weights=lookup.weights,
            combiner="mean" if lookup.is_mean else "sum",
        )
        return from_numpy(lookup.client.run(pooled), device)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[Any, ...]:
        for_table, for_weights = ctx.needs_input_grad[2:]
        found = _weights_gradient(ctx, upstream) if for_weights else None
        return None, None, upstream if for_table else None, found

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise modes.no_forward_mode(_LABEL)


@modes.uncompiled
def _weights_gradient(ctx: Any, upstream: torch.Tensor) -> torch.Tensor:
    (client, table, _, bags, *_), (shape, device) = ctx.lookup, ctx.weights
    dots = ops.sparse_segment_weights_grad(to_numpy(upstream), table, bags.ids, bags.segments)
    found = client.run(dots)
    if bags.kept is not None:
        found, kept = np.zeros(bags.kept.size, found.dtype), found
        found[bags.kept] = kept
    gradient = from_numpy(found.reshape(shape), device)
    return _Final.apply(gradient, upstream, ctx.table) if torch.is_grad_enabled() else gradient


class _Final(torch.autograd.Function):  # type: ignore[misc]
    """Under `create_graph`, a gradient that is no part of the graph would count as a constant."""

    @staticmethod
    def forward(ctx: Any, gradient: torch.Tensor, *depends_on: Any) -> torch.Tensor:
        return gradient.detach()

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> NoReturn:
        raise GradwireError(
            f"{_LABEL}: the gradient for per_sample_weights cannot be differentiated again"
        )
