"""The gradients of lookups, and the one update that they make of each table."""

import weakref
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from gradwire import optim
from gradwire._adapters.pytorch.bags import Bags
from gradwire._adapters.pytorch.tensors import from_numpy, to_numpy
from gradwire._adapters.pytorch.upstreams import SavedUpstream
from gradwire._connection.client import Client, RemoteTensor, Variable
from gradwire._graph import builders as ops
from gradwire._graph.nodes import Update
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError, NotFoundError
from gradwire._shared.tensors import Array, compute_dtype

LABEL = "EmbeddingBag"


class Lookup(NamedTuple):
    # Weak, since the module holds its gradient where the garbage collector cannot see.
    module: weakref.ref[Any]
    client: Client
    table: Variable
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
    """In one call for each client."""
    by_client: dict[Client, list[list[Term]]] = {}
    for own in by_table(term for term in terms if term.lookup.optimizer() is not None):
        _require_one_optimizer([term.lookup for term in own])
        by_client.setdefault(own[0].lookup.client, []).append(own)
    for client, tables in by_client.items():
        try:
            client.run([_update(own, may_refer=True) for own in tables])
        except NotFoundError:
            # A restart, even a clean one, loses resident tensors.
            client.run([_update(own, may_refer=False) for own in tables])


def _require_one_optimizer(lookups: list[Lookup]) -> None:
    first, *others = (lookup.optimizer() for lookup in lookups)
    for other in others:
        if not first._is_like(other):
            raise InvalidArgumentError(
                f"{LABEL}: the table {lookups[0].table.name!r} has the optimizers {first!r} and "
                f"{other!r} in one step, expected one, with the same settings"
            )


def _update(terms: list[Term], may_refer: bool) -> Update:
    first = terms[0].lookup
    tensors: Sequence[Any]
    if len(terms) == 1:
        entries = first.resident if may_refer and first.resident else first.entries()
        tensors = [terms[0].for_a_sum(), *entries]
    else:
        tensors = joined(terms)
    scatter: Any = ops.sparse_segment_sum_grad_v2
    if len(tensors) > 3:
        scatter = ops.sparse_segment_weighted_sum_grad_v2
    update: Update = first.optimizer().apply(scatter(*tensors, first.table.shape[0]), first.table)
    return update


def _weights_or_ones(lookup: Lookup) -> Array:
    weights = lookup.weights
    return np.ones(lookup.bags.ids.size, lookup.table.dtype) if weights is None else weights
