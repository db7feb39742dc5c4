"""Gathers the gradients of one backward pass, and updates each table once when it ends."""

import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import torch

from gradwire._adapters.pytorch import modes
from gradwire._adapters.pytorch.bags import Bags
from gradwire._base.errors import InvalidArgumentError
from gradwire._base.tensors import Array
from gradwire._connection.client import Client, Variable
from gradwire._graph import builders as ops
from gradwire._graph.nodes import Update


class Lookup(NamedTuple):
    client: Client
    table: Variable
    optimizer: Any
    bags: Bags
    weights: Array | None
    is_mean: bool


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
        updates: dict[Client, list[Update]] = {}
        for uses in self._tables.values():
            updates.setdefault(uses[0][0].client, []).append(_update(uses))
        self._tables.clear()
        for client, own in updates.items():
            client.run(own)


_pending: weakref.WeakValueDictionary[int, Pending] = weakref.WeakValueDictionary()


def of_this_backward() -> Pending | None:
    """None outside a backward pass."""
    if (task := torch._C._current_graph_task_id()) < 0:
        return None
    fresh = Pending()
    if (pending := _pending.setdefault(task, fresh)) is fresh:
        torch.autograd.Variable._execution_engine.queue_callback(pending.apply)
    return pending


def _update(uses: list[tuple[Lookup, Array]]) -> Update:
    lookups = [lookup for lookup, _ in uses]
    table, optimizer = lookups[0].table, lookups[0].optimizer
    for other in lookups:
        if not optimizer._is_like(other.optimizer):
            raise InvalidArgumentError(
                f"EmbeddingBag: the table {table.name!r} has the optimizers {optimizer!r} and "
                f"{other.optimizer!r} in one graph, expected one, with the same settings"
            )
    starts = np.cumsum([0, *(x.bags.number for x in lookups)]).tolist()
    entries = (
        _joined([_for_a_sum(*use) for use in uses]),
        _joined([x.bags.ids for x in lookups]),
        _joined([x.bags.segments + start for x, start in zip(lookups, starts, strict=False)]),
    )
    if all(x.weights is None for x in lookups):
        gradient = ops.sparse_segment_sum_grad_v2(*entries, table.shape[0])
    else:
        weights = [
            np.ones(x.bags.ids.size, table.dtype) if x.weights is None else x.weights
            for x in lookups
        ]
        gradient = ops.sparse_segment_weighted_sum_grad_v2(
            *entries, _joined(weights), table.shape[0]
        )
    update: Update = optimizer.apply(gradient, table)
    return update


def _for_a_sum(lookup: Lookup, upstream: Array) -> Array:
    if not lookup.is_mean:
        return upstream
    lengths = np.bincount(lookup.bags.segments, minlength=lookup.bags.number)
    means: Array = upstream / np.maximum(lengths, 1).astype(np.float32)[:, None]
    return means.astype(upstream.dtype, copy=False)


def _joined(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
