"""A table in a `state_dict`, and among the deep copies of its module."""

from collections import Counter
from typing import Any

import torch

from gradwire._adapters.pytorch.table_updates import LABEL
from gradwire._adapters.pytorch.tensors import from_numpy, to_numpy, torch_dtype
from gradwire._connection.client import Client, Variable
from gradwire._graph.nodes import Stored, Update
from gradwire._graph.operands import to_expression
from gradwire._shared.declarations.optimizers import MASTER_SUFFIX, STATE_SUFFIXES, STEP
from gradwire._shared.errors import GradwireError, InvalidArgumentError
from gradwire._shared.tensors import INT64, compute_dtype

# What follows "weight" in a key is what follows the table's name on the server.
SUFFIXES = ("", *STATE_SUFFIXES)
MOST_BYTES_UNASKED = 1 << 30


def download(client: Client, table: Variable, is_asked: bool) -> dict[str, torch.Tensor]:
    """One consistent view of the table and its optimizer's state, by suffix."""
    listed = client.variables(f"{table.name}/")
    variables = {"": table} | {
        x: listed[name] for x in SUFFIXES if (name := table.name + x) in listed
    }
    size = sum(torch.Size(x.shape).numel() * x.dtype.itemsize for x in variables.values())
    require_wanted(table.name, size, is_asked)
    return {suffix: from_numpy(x, "cpu") for suffix, x in client.run(variables).items()}


def require_wanted(name: str, size: int, is_asked: bool) -> None:
    if size > MOST_BYTES_UNASKED and not is_asked:
        raise GradwireError(
            f"{LABEL}: state_dict would download {size / 2**30:.1f} GiB for {name!r}. "
            "Set the module's in_state_dict to True to do so, or to False and keep the table with "
            "client.save or client.checkpoint"
        )


def upload(client: Client, table: Variable, key: str, tensors: dict[str, Any]) -> None:
    """All or nothing. As in `client.load`, the server deletes the state that is not given."""
    targets, values = [], []
    for suffix, tensor in tensors.items():
        if suffix == MASTER_SUFFIX and table.dtype.itemsize > 2:
            continue
        variable = _variable(table, suffix)
        if not torch.is_tensor(tensor) or tensor.shape != variable.shape:
            came = list(tensor.shape) if torch.is_tensor(tensor) else type(tensor).__name__
            raise InvalidArgumentError(
                f"{LABEL}: {key}{suffix} is {came}, "
                f"expected a tensor of shape {list(variable.shape)}"
            )
        targets.append(variable._target("MODE_CREATE_OR_REPLACE"))
        values.append(to_expression(key, to_numpy(tensor.to(torch_dtype(variable.dtype)))))
    client.run(Update(targets, values))


def _variable(table: Variable, suffix: str) -> Stored:
    if not suffix:
        return table
    is_count = suffix.endswith(f"/{STEP.name}")
    dtype, shape = (INT64, ()) if is_count else (compute_dtype(table.dtype), table.shape)
    return Stored(table.name + suffix, dtype, shape, table._epoch)


class Copies:
    """A deep copy names the same table, so it is a true copy only until another one changes it."""

    def __init__(self, changes: Counter[str] | None = None) -> None:
        # By name, so that a copy which is given a table of its own is free of the others.
        self._changes = Counter[str]() if changes is None else changes
        self._seen = self._changes.copy()

    def __deepcopy__(self, memo: object) -> "Copies":
        copy = Copies(self._changes)
        copy._seen = self._seen.copy()
        return copy

    def note_change(self, name: str) -> None:
        self._changes[name] += 1
        self._seen[name] = self._changes[name]

    def require_current(self, name: str) -> None:
        if self._seen[name] != self._changes[name]:
            raise GradwireError(
                f"{LABEL}: deep copies share the table {name!r}, and another one has changed it. "
                "To keep its values, use state_dict(), or give a new copy a table of its own: "
                "`copy.weight = client.variable(NEW_NAME, original.weight)`"
            )
