"""One keyed table on several servers."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, Self, TypeVar

from gradwire._connection import tables
from gradwire._connection.client import Client, Table
from gradwire._graph.operands import require_text
from gradwire._shared.errors import AbortedError, GradwireError, InvalidArgumentError
from gradwire._shared.tables import require_settings, shard_words, shared_settings
from gradwire._shared.tensors import DType
from gradwire.v1.state_pb2 import TableSettings

_Result = TypeVar("_Result")

_MOST_CALLS_AT_ONCE = 256


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_CALLS_AT_ONCE, thread_name_prefix="gradwire-shard")


def all_at_once(
    calls: Sequence[tuple[str, Callable[[], _Result]]], ending: str = ""
) -> list[_Result]:
    """Each call comes with what an error names. `ending` follows it, if other calls succeeded."""
    futures = [_threads().submit(call) for _, call in calls]
    failures = [
        (x, error) for (x, _), f in zip(calls, futures, strict=True) if (error := f.exception())
    ]
    if not failures:
        return [future.result() for future in futures]
    (label, error), others = failures[0], [label for label, _ in failures[1:]]
    if not isinstance(error, GradwireError):
        raise error
    also = f". It failed on {' and '.join(others)} too" if others else ""
    raise type(error)(f"{label}: {error}{also}{ending * (len(failures) < len(calls))}") from None


def label_of(name: str, clients: Sequence[Client], shard: int) -> str:
    address = clients[shard]._session.connection.address
    return f"shard {shard} of {len(clients)} of {name!r}, at {address}"


class ShardedTable:
    """What `EmbeddingBag.weight` is for several servers. `parts` has the `Table` on each."""

    def __init__(self, clients: Sequence[Client], parts: Sequence[Table]) -> None:
        self.clients, self.parts = tuple(clients), tuple(parts)
        first = parts[0]
        self.name, self.dtype, self.shape = first.name, first.dtype, first.shape
        self.trainable = all(part.trainable for part in parts)
        self._epoch = tuple(part._epoch for part in parts)

    def __repr__(self) -> str:
        return f"<gradwire table {self.name!r} on {len(self.parts)} shards>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def count(self) -> int:
        """The rows on all shards."""
        return sum(self.on_each(lambda shard: self.parts[shard].count()))

    def delete(self) -> None:
        """Removes it from every server, with its optimizers' state."""
        self.on_each(lambda shard: self.parts[shard].delete())

    def on_each(self, function: Callable[[int], _Result]) -> list[_Result]:
        return _on_each(self.name, self.clients, function)


def _on_each(
    name: str, clients: Sequence[Client], function: Callable[[int], _Result]
) -> list[_Result]:
    shards = range(len(clients))
    return all_at_once([(label_of(name, clients, x), partial(function, x)) for x in shards])


def get_or_create(
    clients: Sequence[Client], name: str, dim: int, new_dtype: DType, asked: TableSettings
) -> list[Table]:
    """The part on each server. Any number of workers may come at once."""
    asked = copy.copy(asked)
    asked.shards = len(clients)
    require_settings("table", asked, new_dtype, dim)
    require_text("table: name", name)

    def find(shard: int) -> Table | None:
        session = clients[shard]._session
        if (table := tables.find(session, Table, name, session.call(None))) is not None:
            _require_place(table, shard, len(clients))
        return table

    def each(function: Callable[[int], Any]) -> list[Any]:
        return _on_each(name, clients, function) if len(clients) > 1 else [function(0)]

    found = each(find)
    has_rows = any(x is not None and x._info.shape.dim[0].size for x in found)
    # Another worker may have made it, and trained it, between two of the answers.
    if has_rows and any(x is None for x in found):
        found = each(find)
    for shard in (shard for shard, x in enumerate(found) if has_rows and x is None):
        raise AbortedError(
            f"{label_of(name, clients, shard)} has no such table, though the others hold rows: it "
            "has lost its state, or is the wrong server. Restore it, or start afresh by "
            f"client.variables()[{name!r}].delete() on each of the others"
        )
    model = next((x for x in found if x is not None), None)
    new_dtype = new_dtype if model is None else model.dtype

    def create(shard: int, like: TableSettings) -> Table:
        own, session = copy.copy(like), clients[shard]._session
        own.shard = shard
        table = tables.get_or_create(session, Table, name, dim, new_dtype, own, session.call(None))
        _require_place(table, shard, len(clients))
        return table

    # Where workers differ, the first shard decides.
    model = create(0, asked) if model is None else model
    tables.require_as_asked(model, dim, model.dtype, asked)
    parts: list[Table] = each(lambda shard: create(shard, model._info.table))
    expected = shared_settings(model._info.table)
    for shard, part in enumerate(parts):
        if (own := shared_settings(part._info.table)) != expected:
            raise InvalidArgumentError(
                f"{label_of(name, clients, shard)} has {own}, expected {expected} like the "
                "others; it is a part of another table"
            )
    return parts


def _require_place(table: Table, shard: int, shards: int) -> None:
    held = table._info.table
    if (held.shard, held.shards) != (shard, shards):
        raise InvalidArgumentError(
            f"of the table {table.name!r} the server holds {shard_words(held)}, but it is number "
            f"{shard} in a list of {shards}; list each of its servers once, in their order"
        )
