"""A lookup in a server's table, as nodes of autograd's graph."""

import weakref
from typing import Any, NoReturn

import numpy as np
import torch

from gradwire import nn
from gradwire._adapters.pytorch import modes, table_updates
from gradwire._adapters.pytorch.bags import Bags
from gradwire._adapters.pytorch.table_updates import Lookup
from gradwire._adapters.pytorch.tensors import from_numpy, to_numpy, torch_dtype
from gradwire._adapters.pytorch.tickets import owned_by, ticket_for
from gradwire._base.errors import GradwireError
from gradwire._base.tensors import Array
from gradwire._graph import builders as ops
from gradwire._graph.operands import keep, to_expression

LABEL = "EmbeddingBag"
# Fewer ids than this are cheaper to send again than to keep on the server.
_FEWEST_KEPT = 4096


def pooled(lookup: Lookup, weights: Any, device: Any, is_trained: bool) -> torch.Tensor:
    is_trained &= torch.is_grad_enabled()
    ids, segments, *scales = entries = [to_expression(LABEL, x) for x in lookup.entries()]
    rows = nn.embedding_bag(
        lookup.table,
        ids,
        segments,
        num_segments=lookup.bags.number,
        weights=scales[0] if scales else None,
        combiner="mean" if lookup.is_mean else "sum",
    )
    is_worth_keeping = is_trained and lookup.bags.ids.size >= _FEWEST_KEPT
    result, resident = lookup.client.run((rows, keep(entries) if is_worth_keeping else []))
    table = None
    if is_trained:
        anchor = torch.empty(0, device=device, requires_grad=True)
        table = _Table.apply(lookup._replace(resident=resident), anchor)
    return _Pooling.apply(lookup, result, device, table, weights)


def _save(ctx: Any, lookup: Lookup) -> None:
    """Its tensors go through autograd, which frees them after backward."""
    arrays = lookup.bags.ids, lookup.bags.segments, lookup.bags.kept, lookup.weights
    tensors = [None if x is None else from_numpy(x, "cpu") for x in arrays]
    ctx.save_for_backward(ticket_for(lookup.resident), *tensors)
    ctx.number = lookup.bags.number
    ctx.lookup = lookup._replace(bags=None, weights=None, resident=())  # type: ignore[arg-type]


def _saved(ctx: Any) -> Lookup:
    ticket, *tensors = ctx.saved_tensors
    arrays: list[Any] = [None if x is None else to_numpy(x) for x in tensors]
    ids, segments, kept, weights = arrays
    lookup: Lookup = ctx.lookup
    bags = Bags(ids, segments, ctx.number, kept)
    return lookup._replace(bags=bags, weights=weights, resident=owned_by(ticket) or ())


class _Table(torch.autograd.Function):  # type: ignore[misc]
    """Stands where the table would in the graph, so `autograd.grad` for other tensors skips it."""

    @staticmethod
    def forward(ctx: Any, lookup: Lookup, anchor: torch.Tensor) -> torch.Tensor:
        # Reentrant checkpointing runs a backward pass of its own inside the caller's.
        outer = table_updates.of_this_backward()
        ctx.outer = outer and weakref.ref(outer)
        _save(ctx, lookup)
        shape = lookup.bags.number, lookup.table.shape[1]
        return anchor.new_zeros((), dtype=torch_dtype(lookup.table.dtype)).expand(shape)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[None, None]:
        _note_gradient(ctx, upstream)
        return None, None


@modes.uncompiled
def _note_gradient(ctx: Any, upstream: torch.Tensor) -> None:
    pending = (ctx.outer and ctx.outer()) or table_updates.of_this_backward()
    assert pending is not None
    pending.add(_saved(ctx), to_numpy(upstream))


class _Pooling(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, lookup: Lookup, result: Array, device: Any, table: Any, weights: Any
    ) -> torch.Tensor:
        if ctx.needs_input_grad[-1]:
            ctx.table, ctx.weights = table, (weights.shape, weights.device)
            _save(ctx, lookup)
        return from_numpy(result, device)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[Any, ...]:
        for_table, for_weights = ctx.needs_input_grad[-2:]
        found = _weights_gradient(ctx, upstream) if for_weights else None
        return None, None, None, upstream if for_table else None, found

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise modes.no_forward_mode(LABEL)


@modes.uncompiled
def _weights_gradient(ctx: Any, upstream: torch.Tensor) -> torch.Tensor:
    (client, table, _, bags, *_), (shape, device) = _saved(ctx), ctx.weights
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
            f"{LABEL}: the gradient for per_sample_weights cannot be differentiated again"
        )
