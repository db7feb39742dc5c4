"""A keyed table in a `state_dict`. It is the same for any number of shards."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gradwire._adapters.pytorch.table_state import require_wanted
from gradwire._adapters.pytorch.table_updates import LABEL
from gradwire._adapters.pytorch.tensors import from_numpy, to_numpy, torch_dtype
from gradwire._connection import tables, weights
from gradwire._connection.client import Table
from gradwire._connection.sharded_tables import ShardedTable
from gradwire._connection.table_moves import Dealer, Piece, in_memory
from gradwire._graph.nodes import Update
from gradwire._shared import weight_files
from gradwire._shared.declarations.optimizers import MASTER_SUFFIX
from gradwire._shared.declarations.spec import require
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tables import KEYS, PART_SUFFIXES, STEP_SUFFIXES, UPDATED
from gradwire._shared.tensors import EVERY_DTYPE, INT64, Array, compute_dtype

SUFFIXES = ("", *PART_SUFFIXES, *STEP_SUFFIXES)


def download(table: Table | ShardedTable, is_asked: bool) -> dict[str, torch.Tensor]:
    """By suffix, in the order of the keys. Each shard gives one consistent view."""
    size = sum(_on_each(table, lambda x, _: tables.present(x, x._session.call(None)).bytes))
    require_wanted(table.name, size, is_asked)
    pieces = _on_each(table, _downloaded)
    order = np.argsort(np.concatenate([piece[KEYS] for piece in pieces]))
    found = {}
    for suffix in (x for x in SUFFIXES if any(x in piece for piece in pieces)):
        has_it = [suffix in piece for piece in pieces]
        require(all(has_it), f"{LABEL}: which shards have {suffix}", has_it, "all; take a step")
        parts = [piece.pop(suffix) for piece in pieces]
        whole = np.max(parts) if suffix in STEP_SUFFIXES else np.concatenate(parts)[order]
        found[suffix] = from_numpy(np.asarray(whole), "cpu")
    return found


def upload(table: Table | ShardedTable, key: str, tensors: dict[str, Any]) -> None:
    """All or nothing on each shard. The servers delete the state that is not given."""
    rows = tensors[""]
    count, parts = len(rows) if torch.is_tensor(rows) and rows.ndim else 0, {}
    for suffix in dict.fromkeys([*tensors, KEYS]):
        tensor: Any = tensors.get(suffix)
        if suffix == MASTER_SUFFIX and table.dtype.itemsize > 2:
            continue
        dtype = compute_dtype(table.dtype) if suffix else table.dtype
        shape: tuple[int, ...] = count, table.shape[1]
        if suffix in (KEYS, UPDATED, *STEP_SUFFIXES):
            dtype, shape = INT64, () if suffix in STEP_SUFFIXES else (count,)
        is_tensor = torch.is_tensor(tensor)
        if not is_tensor or tensor.shape != shape or tensor.is_floating_point() == (dtype == INT64):
            came = f"{tensor.dtype}{list(tensor.shape)}" if is_tensor else type(tensor).__name__
            raise InvalidArgumentError(
                f"{LABEL}: {key}{suffix} is {came}, expected {dtype.name}{list(shape)}"
            )
        parts[suffix] = in_memory(to_numpy(tensor.to(torch_dtype(dtype))))
    own = _parts(table)
    whole = Piece("the state_dict", own[0]._info.table, own[0].trainable, parts)
    dealer = Dealer(key, [whole], len(own))

    def send(part: Table, shard: int) -> None:
        assigned = dealer.piece_for(shard).assignments(part.name, part._epoch)
        part._session.run(Update(assigned, assigned.values()), part._session.long_call(None))

    _on_each(table, send)


def _parts(table: Table | ShardedTable) -> Sequence[Table]:
    return table.parts if isinstance(table, ShardedTable) else [table]


def _on_each(table: Table | ShardedTable, function: Any) -> list[Any]:
    if isinstance(table, ShardedTable):
        return table.on_each(lambda shard: function(table.parts[shard], shard))
    return [function(table, 0)]


def _downloaded(table: Table, _: int) -> dict[str, Array]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.safetensors")
        weights.save(table._session, path, "", table._session.long_call(None), name=table.name)
        return {
            x.name.removeprefix(table.name): np.fromfile(path, np.uint8, x.nbytes, offset=x.offset)
            .view(x.dtype)
            .reshape(x.shape)
            for x in weight_files.read_entries(path, EVERY_DTYPE)
        }
