"""The gradients of lookups, and the one update that they make of each table."""

import weakref
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from gradwire import optim
from gradwire._adapters.pytorch.bags import Bags
from gradwire._adapters.pytorch.table_shards import Share, split
from gradwire._adapters.pytorch.tensors import from_numpy, to_numpy
from gradwire._adapters.pytorch.upstreams import SavedUpstream
from gradwire._connection.client import Client, RemoteTensor
from gradwire._connection.sharded_tables import ShardedTable, all_at_once, label_of
from gradwire._graph import builders as ops
from gradwire._graph import rule_kit
from gradwire._graph.nodes import Expression, Resident, Stored, Update, in_order
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError, NotFoundError
from gradwire._shared.tensors import Array, compute_dtype

LABEL = "EmbeddingBag"


class Lookup(NamedTuple):
    # Weak, since the module holds its gradient where the garbage collector cannot see.
    module: weakref.ref[Any]
    client: Client
    # A Variable, a Table or a ShardedTable.
    table: Any
    first_optimizer: Any
    bags: Bags
    weights: Array | None = None
    is_mean: bool = False
    # The entries, if the forward call has left them on the server.
    resident: Sequence[RemoteTensor] = ()

    @staticmethod
    def by(module: Any, bags: Bags) -> "Lookup":
        return Lookup(weakref.ref(module), module._client, module.weight, module.optimizer, bags)

    def entries(self) -> list[Array]:
        return [
            self.bags.ids,
            self.bags.segments,
            *([] if self.weights is None else [self.weights]),
        ]

    def optimizer(self) -> Any:
        """The module's present one, so that a rate set just before a step counts."""
        module = self.module()
        return self.first_optimizer if module is None else checked_optimizer(module.optimizer)

    def by_shard(self) -> list[tuple[Share, "Lookup"]]:
        """For a ShardedTable: the sums that its servers work out."""
        clients, tables = self.table.clients, self.table.parts
        places = zip(split(self.bags, len(tables)), clients, tables, strict=True)
        return [
            (
                x,
                Lookup(
                    self.module, client, table, self.first_optimizer, x.bags, x.of(self.weights)
                ),
            )
            for x, client, table in places
        ]

    def key(self) -> Hashable:
        # Two clients may hold one table, and two servers or groups may each have one of a name.
        return self.table._epoch, self.client._session.connection.credential, self.table.name


class Term(NamedTuple):
    """What one lookup adds to a table's gradient."""

    lookup: Lookup
    upstream: SavedUpstream
    factor: float = 1.0
    backward_pass: int | None = None
    # The process group, if each of its workers has this same term.
    group: Any = None

    def for_a_sum(self) -> Array:
        """The upstream gradient that a sum of the same rows would need."""
        tensor, bags = self.upstream.tensor(), self.lookup.bags
        upstream = to_numpy(tensor if self.factor == 1 else tensor * self.factor)
        if not self.lookup.is_mean:
            return upstream
        lengths = np.bincount(bags.segments, minlength=bags.number)
        means: Array = upstream / np.maximum(lengths, 1).astype(np.float32)[:, None]
        return means.astype(upstream.dtype, copy=False)

    def is_finite(self) -> bool:
        bags, weights = self.lookup.bags, self.lookup.weights
        by_bag = to_numpy(self.upstream.tensor().isfinite().all(1))
        has_finite_weights = weights is None or np.isfinite(weights).all()
        return bool(np.isfinite(self.factor) and by_bag[bags.segments].all() and has_finite_weights)


def checked_optimizer(optimizer: Any) -> Any:
    is_usable = optimizer is None or isinstance(optimizer, optim._Optimizer)
    require(is_usable, f"{LABEL}: optimizer", optimizer, "one of gradwire.optim, or None")
    return optimizer


def scaled(terms: Iterable[Term], factor: float) -> list[Term]:
    return [term._replace(factor=term.factor * factor) for term in terms]


def by_table(terms: Iterable[Term]) -> list[list[Term]]:
    tables: dict[Hashable, list[Term]] = {}
    for term in terms:
        tables.setdefault(term.lookup.key(), []).append(term)
    return list(tables.values())


def joined(terms: list[Term]) -> list[Array]:
    """The upstream gradient and the entries of one sum with all their bags."""
    lookups = [term.lookup for term in terms]
    starts = np.cumsum([0, *(x.bags.number for x in lookups[:-1])]).tolist()
    columns = [
        [term.for_a_sum() for term in terms],
        [x.bags.ids for x in lookups],
        [x.bags.segments + start for x, start in zip(lookups, starts, strict=True)],
    ]
    if any(x.weights is not None for x in lookups):
        columns.append([_weights_or_ones(x) for x in lookups])
    return [np.concatenate(column) for column in columns]


def summed(terms: list[Term]) -> tuple[Array, torch.Tensor]:
    """The distinct ids of one table's terms, and the gradient for each, worked out here."""
    upstream, ids, segments, *weights = joined(terms)
    distinct, places = np.unique(ids, return_inverse=True)
    wide = compute_dtype(upstream.dtype)
    uses = torch.sparse_coo_tensor(
        np.stack([places, segments]),
        weights[0].astype(wide) if weights else np.ones(ids.size, wide),
        (distinct.size, len(upstream)),
        device="cpu",
        check_invariants=False,
    )
    return distinct, torch.sparse.mm(uses, from_numpy(upstream.astype(wide, copy=False), "cpu"))


def apply(terms: Iterable[Term]) -> None:
    """In one call for each client. With shards, those calls run at once."""
    by_client: dict[Client, list[_Sum]] = {}
    labels: dict[Client, str] = {}
    tables = by_table(term for term in terms if term.lookup.optimizer() is not None)
    for own in tables:
        _require_one_optimizer([term.lookup for term in own])
        whole = _one_sum(own)
        if not isinstance(table := whole.lookup.table, ShardedTable):
            by_client.setdefault(whole.lookup.client, []).append(whole)
            continue
        _require_number_for_rate(whole.lookup)
        # One with no keys takes the step too, so that all count the same steps.
        for shard, (share, lookup) in enumerate(whole.lookup.by_shard()):
            by_client.setdefault(lookup.client, []).append(
                _Sum(lookup, whole.upstream[share.places])
            )
            labels.setdefault(lookup.client, label_of(table.name, table.clients, shard))
    if not labels:
        for client, sums in by_client.items():
            _send(client, sums)
        return
    for own in (own for own in tables if not all(term.is_finite() for term in own)):
        raise InvalidArgumentError(
            f"{LABEL}: the gradient for {own[0].lookup.table.name!r} holds a NaN or an infinity, "
            "so no server took the step; look for one in the batch"
        )
    calls = [(labels.get(x, repr(x)), partial(_send, x, sums)) for x, sums in by_client.items()]
    all_at_once(calls, ". The other servers have taken the step, so do not send this batch again")


class _Sum(NamedTuple):
    """A lookup that only adds its rows up, and its upstream gradient."""

    lookup: Lookup
    upstream: Array

    def update(self, may_refer: bool) -> Update:
        lookup = self.lookup
        entries = lookup.resident if may_refer and lookup.resident else lookup.entries()
        scatter: Any = ops.sparse_segment_sum_grad_v2
        if lookup.weights is not None:
            scatter = ops.sparse_segment_weighted_sum_grad_v2
        gradient = scatter(self.upstream, *entries, rule_kit.rows(lookup.table))
        update: Update = lookup.optimizer().apply(gradient, lookup.table)
        return update


def _one_sum(terms: list[Term]) -> _Sum:
    first = terms[0].lookup
    if len(terms) == 1:
        return _Sum(first, terms[0].for_a_sum())
    upstream, ids, segments, *weights = joined(terms)
    bags, scales = Bags(ids, segments, len(upstream), None), weights[0] if weights else None
    return _Sum(first._replace(bags=bags, weights=scales, resident=()), upstream)


def _send(client: Client, sums: list[_Sum]) -> None:
    try:
        client.run([x.update(may_refer=True) for x in sums])
    except NotFoundError:
        # A restart, even a clean one, loses resident tensors.
        client.run([x.update(may_refer=False) for x in sums])


def _require_number_for_rate(lookup: Lookup) -> None:
    rate = lookup.optimizer()._lr
    nodes = in_order([rate]) if isinstance(rate, Expression) else ()
    is_anywhere = not any(isinstance(node, (Stored, Resident)) for node in nodes)
    require(is_anywhere, f"{LABEL}: lr", rate, "a number, since a variable is on one server alone")


def _require_one_optimizer(lookups: list[Lookup]) -> None:
    first, *others = (lookup.optimizer() for lookup in lookups)
    for other in others:
        if not first._is_like(other):
            raise InvalidArgumentError(
                f"{LABEL}: the table {lookups[0].table.name!r} has the optimizers {first!r} and "
                f"{other!r} in one step, expected one, with the same settings"
            )


def _weights_or_ones(lookup: Lookup) -> Array:
    weights = lookup.weights
    return np.ones(lookup.bags.ids.size, lookup.table.dtype) if weights is None else weights
