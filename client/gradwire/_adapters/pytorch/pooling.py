"""A lookup in a server's table, as nodes of autograd's graph."""

import weakref
from typing import Any, NoReturn

import numpy as np
import torch

from gradwire import nn
from gradwire._adapters.pytorch import backward_passes, internals, modes
from gradwire._adapters.pytorch.bags import Bags
from gradwire._adapters.pytorch.keepalives import keepalive_for, owned_by
from gradwire._adapters.pytorch.table_gradient import TableGradient
from gradwire._adapters.pytorch.table_updates import LABEL, Lookup, Term
from gradwire._adapters.pytorch.tensors import from_numpy, to_numpy, torch_dtype
from gradwire._adapters.pytorch.upstreams import SavedUpstream
from gradwire._connection.sharded_tables import ShardedTable
from gradwire._graph import builders as ops
from gradwire._graph.operands import keep, to_expression
from gradwire._shared.errors import AbortedError, GradwireError, NotFoundError
from gradwire._shared.tensors import FLOAT64, Array, compute_dtype

# Fewer ids than this are cheaper to send again than to keep on the server.
_FEWEST_KEPT = 4096


def pooled(lookup: Lookup, weights: Any, device: Any, stand_in: Any) -> torch.Tensor:
    """`stand_in` gets the table's gradient, unless it is None."""
    is_trained = stand_in is not None and torch.is_grad_enabled()
    has_snapshot = weights is not None and weights.requires_grad and torch.is_grad_enabled()
    if isinstance(lookup.table, ShardedTable):
        resident, (result, snapshot) = [], _read_shards(lookup, has_snapshot)
    else:
        keeps = is_trained and lookup.bags.ids.size >= _FEWEST_KEPT
        result, resident, snapshot = _read(lookup, keeps, has_snapshot)
    table = None
    if is_trained:
        table = _Table.apply(lookup._replace(resident=resident), device, stand_in)
    return _Pooling.apply(lookup, result, snapshot, device, table, weights)


def _read(lookup: Lookup, keeps_entries: bool, has_snapshot: bool) -> Any:
    """From one server: the pooled rows, the entries if it keeps them, and the snapshot."""
    ids, segments, *scales = entries = [to_expression(LABEL, x) for x in lookup.entries()]
    rows = nn.embedding_bag(
        lookup.table,
        ids,
        segments,
        num_segments=lookup.bags.number,
        weights=scales[0] if scales else None,
        combiner="mean" if lookup.is_mean else "sum",
    )
    kept, snapshot = keep(entries) if keeps_entries else [], []
    if has_snapshot:
        # The weights' gradient needs these rows as they are now, and the table may step meanwhile.
        read = ops.gather_v2(lookup.table, ids, 0)
        snapshot = [keep(read), _checksum(read)]
    return lookup.client.run((rows, kept, snapshot))


def _read_shards(lookup: Lookup, has_snapshot: bool) -> tuple[Array, list[Any]]:
    """A shard with no keys is called too, so that a step stops before it changes any of them."""
    table, bags, shares = lookup.table, lookup.bags, lookup.by_shard()
    replies = table.on_each(lambda shard: _read(shares[shard][1], False, has_snapshot))
    total = np.zeros((bags.number, table.shape[1]), compute_dtype(table.dtype))
    for (share, _), (sums, *_) in zip(shares, replies, strict=True):
        total[share.places] += sums
    if lookup.is_mean:
        total /= np.maximum(np.bincount(bags.segments, minlength=bags.number), 1)[:, None]
    return total.astype(table.dtype, copy=False), [snapshot for *_, snapshot in replies]


def _checksum(rows: Any) -> Any:
    return ops.sum(ops.cast(ops.sum(rows, 1), FLOAT64), 0)


def _save(ctx: Any, lookup: Lookup) -> None:
    """Its tensors go through autograd, which frees them after backward."""
    arrays = lookup.bags.ids, lookup.bags.segments, lookup.bags.kept, lookup.weights
    tensors = [None if x is None else from_numpy(x, "cpu") for x in arrays]
    ctx.save_for_backward(keepalive_for(lookup.resident), *tensors)
    ctx.number = lookup.bags.number
    ctx.lookup = lookup._replace(bags=None, weights=None, resident=())  # type: ignore[arg-type]


def _saved(ctx: Any) -> Lookup:
    keepalive, *tensors = ctx.saved_tensors
    arrays: list[Any] = [None if x is None else to_numpy(x) for x in tensors]
    ids, segments, kept, weights = arrays
    lookup: Lookup = ctx.lookup
    bags = Bags(ids, segments, ctx.number, kept)
    return lookup._replace(bags=bags, weights=weights, resident=owned_by(keepalive) or ())


class _Table(torch.autograd.Function):  # type: ignore[misc]
    """Stands where the table would in the graph, so `autograd.grad` for other tensors skips it."""

    @staticmethod
    def forward(ctx: Any, lookup: Lookup, device: Any, stand_in: torch.Tensor) -> torch.Tensor:
        _save(ctx, lookup)
        ctx.stand_in, ctx.outer = stand_in, None
        # Reentrant checkpointing runs a backward pass of its own inside the caller's.
        if (outer := backward_passes.running()) is not None:
            outer.note(stand_in)
            ctx.outer = weakref.ref(outer)
        shape = lookup.bags.number, lookup.table.shape[1]
        return torch.zeros((), dtype=torch_dtype(lookup.table.dtype), device=device).expand(shape)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[Any, ...]:
        return None, None, _table_gradient(ctx, upstream)


@modes.uncompiled
def _table_gradient(ctx: Any, upstream: torch.Tensor) -> torch.Tensor:
    whole = (ctx.outer and ctx.outer()) or backward_passes.running()
    assert whole is not None
    whole.note(ctx.stand_in)
    held = SavedUpstream(upstream)
    internals.after_backward(held.copy_if_shared)
    term = Term(_saved(ctx), held, backward_pass=whole.number)
    return _final("the table", TableGradient(ctx.stand_in, [term]), upstream)


class _Pooling(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any,
        lookup: Lookup,
        result: Array,
        snapshot: Any,
        device: Any,
        table: Any,
        weights: Any,
    ) -> torch.Tensor:
        if ctx.needs_input_grad[-1]:
            ctx.table, ctx.snapshot, ctx.weights = table, snapshot, (weights.shape, weights.device)
            _save(ctx, lookup)
        return from_numpy(result, device)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[Any, ...]:
        for_table, for_weights = ctx.needs_input_grad[-2:]
        found = _weights_gradient(ctx, upstream) if for_weights else None
        return None, None, None, None, upstream if for_table else None, found

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise modes.no_forward_mode(LABEL)


@modes.uncompiled
def _weights_gradient(ctx: Any, upstream: torch.Tensor) -> torch.Tensor:
    lookup, (shape, device) = _saved(ctx), ctx.weights
    dots = _dots_of_shards if isinstance(lookup.table, ShardedTable) else _dots
    bags, found = lookup.bags, dots(lookup, to_numpy(upstream), ctx.snapshot)
    if not internals.retains_graph():
        del ctx.snapshot
    if bags.kept is not None:
        found, kept = np.zeros(bags.kept.size, found.dtype), found
        found[bags.kept] = kept
    gradient = from_numpy(found.reshape(shape), device)
    return _final("per_sample_weights", gradient, upstream, ctx.table)


def _dots_of_shards(lookup: Lookup, upstream: Array, snapshots: Any) -> Any:
    shares, found = lookup.by_shard(), np.empty(lookup.bags.ids.size, upstream.dtype)

    def on_shard(shard: int) -> None:
        share, own = shares[shard]
        found[share.entries] = _dots(own, upstream[share.places], snapshots[shard])

    lookup.table.on_each(on_shard)
    return found


def _dots(lookup: Lookup, upstream: Array, snapshot: Any) -> Any:
    read, checksum = snapshot

    def with_rows(rows: Any) -> Any:
        each = ops.range(np.int64(0), lookup.bags.ids.size, 1)
        return ops.sparse_segment_weights_grad(upstream, rows, each, lookup.bags.segments)

    try:
        return lookup.client.run(with_rows(read))
    except NotFoundError:
        # A restart, even a clean one, loses resident tensors.
        read = ops.gather_v2(lookup.table, lookup.bags.ids, 0)
        found, present = lookup.client.run((with_rows(read), _checksum(read)))
    if not np.array_equal(present, checksum, equal_nan=True):
        raise AbortedError(
            f"{LABEL}: the server has restarted and {lookup.table.name!r} has changed since the "
            "forward call, so the gradient for per_sample_weights is lost; run the batch again"
        )
    return found


def _final(name: str, gradient: torch.Tensor, *depends_on: Any) -> torch.Tensor:
    return _Final.apply(name, gradient, *depends_on) if torch.is_grad_enabled() else gradient


class _Final(torch.autograd.Function):  # type: ignore[misc]
    """Under `create_graph`, a gradient that is no part of the graph would count as a constant."""

    @staticmethod
    def forward(ctx: Any, name: str, gradient: torch.Tensor, *depends_on: Any) -> torch.Tensor:
        ctx.target = name
        return gradient.detach()

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> NoReturn:
        raise GradwireError(
            f"{LABEL}: the gradient for {ctx.target} cannot be differentiated again"
        )
