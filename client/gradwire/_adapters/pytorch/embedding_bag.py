"""An embedding table that lives, and is trained, on the server."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gradwire._adapters.pytorch import (
    internals,
    keyed_state,
    modes,
    table_state,
    table_steps,
    table_workers,
)
from gradwire._adapters.pytorch.bags import read_bags
from gradwire._adapters.pytorch.pooling import pooled
from gradwire._adapters.pytorch.table_updates import LABEL, Lookup, checked_optimizer
from gradwire._adapters.pytorch.tensors import numpy_dtype, torch_dtype
from gradwire._connection import sharded_tables, tables
from gradwire._connection.client import Client, Variable
from gradwire._connection.sharded_tables import ShardedTable
from gradwire._graph import builders as ops
from gradwire._graph.operands import is_integer
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import GradwireError, InvalidArgumentError, NotFoundError
from gradwire._shared.tensors import FLOATS, DType, compute_dtype


class EmbeddingBag(torch.nn.Module):  # type: ignore[misc]
    """Like `torch.nn.EmbeddingBag`, with the server's variable `name` as its table.

    With None for `num_embeddings` that is a keyed table, which takes any ids; see `Client.table`
    for `init_std`, `seed` and `max_rows`. `client` may then be a list, with one for each shard.

    A new plain table is standard normal.

    The module's one parameter, `stand_in`, takes the table's place in PyTorch: it holds the
    gradient, and freezing it freezes the table. When a `torch.optim` optimizer that holds it steps,
    the server applies `optimizer`, one of `gradwire.optim`, to the rows that were read. In a model
    with no such optimizer at all, each backward pass is a step. With None for `optimizer`, the
    table stays as it is.

    `state_dict` downloads the table and its optimizer's state. Past 1 GiB that is an error, unless
    `in_state_dict` is True; with False they are left out.
    """

    # A state_dict of version 1 has no table.
    _version = 2

    def __init__(
        self,
        client: Client | Sequence[Client],
        name: str,
        num_embeddings: int | None,
        embedding_dim: int,
        *,
        mode: str = "mean",
        optimizer: Any,
        padding_idx: int | None = None,
        include_last_offset: bool = False,
        in_state_dict: bool | None = None,
        init_std: float = 0.01,
        seed: int = 0,
        max_rows: int | None = None,
    ) -> None:
        super().__init__()
        clients: list[Any] = list(client) if isinstance(client, (list, tuple)) else [client]
        are_clients = clients and all(isinstance(x, Client) for x in clients)
        require(are_clients, f"{LABEL}: client", client, "a gradwire.Client, or a list of them")
        sizes = {"num_embeddings": 1 if num_embeddings is None else num_embeddings}
        for label, size in (sizes | {"embedding_dim": embedding_dim}).items():
            require(is_integer(size) and size > 0, f"{LABEL}: {label}", size, "a positive integer")
        require(mode in ("sum", "mean"), f"{LABEL}: mode", mode, "'sum' or 'mean'")
        checked_optimizer(optimizer)
        is_choice = in_state_dict is None or isinstance(in_state_dict, bool)
        require(is_choice, f"{LABEL}: in_state_dict", in_state_dict, "True, False or None")
        rows, dim = None if num_embeddings is None else int(num_embeddings), int(embedding_dim)
        self.num_embeddings, self.embedding_dim = rows, dim
        self.mode, self.optimizer = mode, optimizer
        self.padding_idx = None if padding_idx is None else _padding(padding_idx, rows)
        self.include_last_offset, self._client = include_last_offset, clients[0]
        dtype = numpy_dtype("the default dtype", torch.get_default_dtype())
        _, settings = tables.settings_of(LABEL, dim, dtype, init_std, seed, max_rows)
        self.weight: Any
        if rows is None:
            parts = sharded_tables.get_or_create(clients, name, dim, dtype, settings)
            self.weight = ShardedTable(clients, parts) if len(parts) > 1 else parts[0]
        else:
            is_plain = len(clients) == 1 and settings == tables.USUAL
            expected = "None, with several clients, init_std, seed or max_rows"
            require(is_plain, f"{LABEL}: num_embeddings", rows, expected)
            self.weight = _table(clients[0], name, (rows, dim), dtype, self.padding_idx)
        self._join_pytorch(in_state_dict, requires_grad=True)
        _watch_pytorch()

    def _join_pytorch(self, in_state_dict: bool | None, requires_grad: bool) -> None:
        # A matrix like the table, and not 0, so that a penalty on it has a gradient to refuse.
        value = torch.ones(1, 1, dtype=torch_dtype(compute_dtype(self.weight.dtype)))
        self.stand_in = torch.nn.Parameter(value, requires_grad)
        self.in_state_dict, self._copies = in_state_dict, table_state.Copies()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # The first format of its pickles has this flag, and no parameter.
        if (is_frozen := self.__dict__.pop("_is_frozen", None)) is not None:
            self._join_pytorch(None, requires_grad=not is_frozen)
        _watch_pytorch()

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        modes.refuse_one_graph(LABEL)
        return _looked_up(self, input, offsets, per_sample_weights)

    def _is_trained(self) -> bool:
        return self.optimizer is not None and self.weight.trainable and self.stand_in.requires_grad

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        del destination[f"{prefix}stand_in"]
        if self.in_state_dict is not False:
            self._copies.require_current(self.weight.name)
            if self.num_embeddings is None:
                found = keyed_state.download(self.weight, bool(self.in_state_dict))
            else:
                found = table_state.download(self._client, self.weight, bool(self.in_state_dict))
            destination.update({f"{prefix}weight{suffix}": x for suffix, x in found.items()})

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        state, key = {**state, f"{prefix}stand_in": self.stand_in}, f"{prefix}weight"
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, unexpected, errors)
        if self.in_state_dict is False:
            return
        if key not in state:
            missing += [] if metadata.get("version") == 1 else [key]
            return
        suffixes = (keyed_state if self.num_embeddings is None else table_state).SUFFIXES
        found = {x: state[key + x] for x in suffixes if key + x in state}
        unexpected[:] = [x for x in unexpected if x not in {key + suffix for suffix in found}]
        if self.num_embeddings is None:
            keyed_state.upload(self.weight, key, found)
        else:
            table_state.upload(self._client, self.weight, key, found)
        self._copies.note_change(self.weight.name)

    def extra_repr(self) -> str:
        return (
            f"{self.weight.name!r}, {self.num_embeddings}, {self.embedding_dim}, mode={self.mode!r}"
        )


def _padding(index: Any, rows: int | None) -> int:
    """A key counts as its int64."""
    least, end = (-(2**63), 2**64) if rows is None else (-rows, rows)
    is_row = is_integer(index) and least <= index < end
    require(is_row, f"{LABEL}: padding_idx", index, f"one in [{least}, {end})")
    return (int(index) - least) % end + least if rows is None else int(index) % rows


def _watch_pytorch() -> None:
    """Its hooks are for the whole process, so a program with no table has none."""
    table_steps.watch_optimizers()
    table_workers.watch_wrappers(EmbeddingBag)


def _table(
    client: Client, name: str, shape: tuple[int, int], dtype: DType, padding_idx: int | None
) -> Variable:
    # Drawn even if the table exists, so that every worker's generator goes on alike.
    seed = torch.randint(2**31, (2,), device="cpu").tolist()
    try:
        table = client.variable(name)
    except NotFoundError:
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
    if torch.jit.is_tracing() or internals.is_transforming():
        raise GradwireError(f"{LABEL}: it cannot be used inside torch.jit.trace or torch.func")
    checked_optimizer(module.optimizer)
    table = module.weight
    module._copies.require_current(table.name)
    bags = read_bags(input, offsets, table.shape[0], module.padding_idx, module.include_last_offset)
    if weights is not None:
        weights = _checked_weights(module, weights, input.shape)
    chosen = None if weights is None else bags.chosen(weights)
    lookup = Lookup.by(module, bags)._replace(weights=chosen, is_mean=module.mode == "mean")
    return pooled(lookup, weights, input.device, module.stand_in if module._is_trained() else None)


def _checked_weights(module: EmbeddingBag, weights: Any, shape: torch.Size) -> torch.Tensor:
    label, dtype = f"{LABEL}: per_sample_weights", torch_dtype(module.weight.dtype)
    require(torch.is_tensor(weights), label, weights, "a tensor")
    require(module.mode == "sum", f"{LABEL}: mode", module.mode, "'sum' with per_sample_weights")
    if internals.is_autocasting() and weights.is_floating_point():
        weights = weights.to(dtype)
    if weights.dtype != dtype or weights.shape != shape:
        raise InvalidArgumentError(
            f"{label} is {weights.dtype}{list(weights.shape)}, expected {dtype}{list(shape)} "
            "like the table's values and input's shape"
        )
    return weights
