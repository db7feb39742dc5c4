"""Gathers the gradients of one backward pass, and updates each table once when it ends."""

import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from gradwire._adapters.pytorch import modes
from gradwire._adapters.pytorch.bags import Bags
from gradwire._base.errors import InvalidArgumentError, NotFoundError
from gradwire._base.tensors import Array
from gradwire._connection.client import Client, RemoteTensor, Variable
from gradwire._graph import builders as ops
from gradwire._graph.nodes import Update


class Lookup(NamedTuple):
    client: Client
    table: Variable
    optimizer: Any
    bags: Bags
    weights: Array | None
    is_mean: bool
    # The entries, if the forward call has left them on the server.
    resident: Sequence[RemoteTensor] = ()

    def entries(self) -> list[Array]:
        return [
            self.bags.ids,
            self.bags.segments,
            *([] if self.weights is None else [self.weights]),
        ]


class Pending:
    """Only autograd holds it, so a backward pass that fails updates nothing."""

    def __init__(self) -> None:
        self._tables: dict[Hashable, list[tuple[Lookup, Array]]] = {}

    def add(self, lookup: Lookup, upstream: Array) -> None:
        # Two clients may hold one table, and two servers or groups may each have one of a name.
        server = lookup.table._epoch, lookup.client._session.connection.credential
        self._tables.setdefault((server, lookup.table.name), []).append((lookup, upstream))

    @modes.uncompiled
    def apply(self) -> None:
        tables, self._tables = self._tables.values(), {}
        by_client: dict[Client, list[list[tuple[Lookup, Array]]]] = {}
        for uses in tables:
            _require_one_optimizer([lookup for lookup, _ in uses])
            by_client.setdefault(uses[0][0].client, []).append(uses)
        for client, own in by_client.items():
            try:
                client.run([_update(uses, may_refer=True) for uses in own])
            except NotFoundError:
                # A restart, even a clean one, loses resident tensors.
                client.run([_update(uses, may_refer=False) for uses in own])


_pending: weakref.WeakValueDictionary[int, Pending] = weakref.WeakValueDictionary()


def of_this_backward() -> Pending | None:
    """None outside a backward pass."""
    if (task := torch._C._current_graph_task_id()) < 0:
        return None
    fresh = Pending()
    if (pending := _pending.setdefault(task, fresh)) is fresh:
        torch.autograd.Variable._execution_engine.queue_callback(pending.apply)
    return pending


def _require_one_optimizer(lookups: list[Lookup]) -> None:
    first = lookups[0]
    for other in lookups[1:]:
        if not first.optimizer._is_like(other.optimizer):
            raise InvalidArgumentError(
                f"EmbeddingBag: the table {first.table.name!r} has the optimizers "
                f"{first.optimizer!r} and {other.optimizer!r} in one graph, expected one, with the "
                "same settings"
            )


def _update(uses: list[tuple[Lookup, Array]], may_refer: bool) -> Update:
    first, upstreams = uses[0][0], [_for_a_sum(*use) for use in uses]
    if len(uses) == 1:
        tensors = [
            *upstreams,
            *(first.resident if may_refer and first.resident else first.entries()),
        ]
    else:
        tensors = [np.concatenate(upstreams), *_joined([lookup for lookup, _ in uses])]
    scatter: Any = ops.sparse_segment_sum_grad_v2
    if len(tensors) > 3:
        scatter = ops.sparse_segment_weighted_sum_grad_v2
    update: Update = first.optimizer.apply(scatter(*tensors, first.table.shape[0]), first.table)
    return update


def _for_a_sum(lookup: Lookup, upstream: Array) -> Array:
    if not lookup.is_mean:
        return upstream
    lengths = np.bincount(lookup.bags.segments, minlength=lookup.bags.number)
    means: Array = upstream / np.maximum(lengths, 1).astype(np.float32)[:, None]
    return means.astype(upstream.dtype, copy=False)


def _joined(lookups: list[Lookup]) -> list[Array]:
    """The entries of one lookup with all their bags."""
    starts = np.cumsum([0, *(x.bags.number for x in lookups[:-1])]).tolist()
    columns = [
        [x.bags.ids for x in lookups],
        [x.bags.segments + start for x, start in zip(lookups, starts, strict=True)],
    ]
    if any(x.weights is not None for x in lookups):
        columns.append([_weights_or_ones(x) for x in lookups])
    return [np.concatenate(column) for column in columns]


def _weights_or_ones(lookup: Lookup) -> Array:
    weights = lookup.weights
    return np.ones(lookup.bags.ids.size, lookup.table.dtype) if weights is None else weights
