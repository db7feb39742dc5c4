"""Deals a keyed table's rows out to its servers, from the pieces that others have saved."""

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gradwire._graph.nodes import InFile, Target
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tables import KEYS, STEP_SUFFIXES, shard_of, shard_words, shared_settings
from gradwire._shared.tensors import INT64, Array, byte_count
from gradwire.v1.state_pb2 import TableSettings

_KEYS_A_READ = 1 << 20
LOAD = "MODE_CREATE_OR_REPLACE"


class Piece(NamedTuple):
    """One shard of a table, or all of it."""

    # What errors call it.
    label: str
    settings: TableSettings
    trainable: bool | None
    # By suffix, which is empty for the rows.
    parts: Mapping[str, InFile]

    def assignments(self, name: str, epoch: int = 0) -> dict[Target, InFile]:
        table = self.settings.SerializeToString(deterministic=True)
        rows = Target(name, epoch, LOAD, self.trainable, table)
        return {Target(name + k, epoch, LOAD) if k else rows: x for k, x in self.parts.items()}


def in_memory(array: Array) -> InFile:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return InFile(array.dtype, array.shape, lambda at, size: data[at : at + size].tobytes())


def require_whole(name: str, pieces: Sequence[Piece]) -> None:
    """Rows that are left out would read as fresh ones."""
    first = pieces[0]
    came = sorted((x.settings.shard, x.settings.shards) for x in pieces)
    if came != [(shard, len(pieces)) for shard in range(len(pieces))]:
        held = ", ".join(f"{x.label} has {shard_words(x.settings)}" for x in pieces)
        raise InvalidArgumentError(f"of the table {name!r}, {held}; expected each shard once")
    for piece in pieces:
        if _outline(piece) != _outline(first):
            raise InvalidArgumentError(
                f"the table {name!r} has {_outline(piece)} in {piece.label}, expected "
                f"{_outline(first)} as in {first.label}"
            )


class Dealer:
    """It holds two bytes for each row, and reads the rest as they are sent."""

    def __init__(self, name: str, pieces: Sequence[Piece], shards: int) -> None:
        self._pieces, self._shards = pieces, shards
        self._owners = [self._owners_in(name, piece) for piece in pieces]

    def piece_for(self, shard: int) -> Piece:
        first, chosen = self._pieces[0], [np.flatnonzero(x == shard) for x in self._owners]
        settings = copy.copy(first.settings)
        settings.shard, settings.shards = shard, self._shards
        parts = {}
        for suffix in first.parts:
            sources = [piece.parts[suffix] for piece in self._pieces]
            if suffix in STEP_SUFFIXES:
                # Shards that were saved during training differ by a few steps.
                counts = [
                    np.frombuffer(x.read(0, x.nbytes), x.dtype).reshape(x.shape) for x in sources
                ]
                parts[suffix] = in_memory(np.asarray(np.max(counts, 0)))
            else:
                parts[suffix] = _chosen_rows(sources, chosen)
        return first._replace(settings=settings, parts=parts)

    def _owners_in(self, name: str, piece: Piece) -> Array:
        rows, keys = piece.parts[""], piece.parts.get(KEYS)
        for suffix, part in piece.parts.items():
            if suffix not in STEP_SUFFIXES and (not part.shape or part.shape[0] != rows.shape[0]):
                raise InvalidArgumentError(
                    f"{name + suffix!r} in {piece.label} has shape {list(part.shape)}, "
                    "expected an entry for each row"
                )
        if keys is None or (keys.dtype, keys.shape) != (INT64, rows.shape[:1]):
            raise InvalidArgumentError(f"{piece.label} lacks {name + KEYS!r}, a vector of int64")
        owners = np.empty(keys.shape, np.uint16)
        for start in range(0, owners.size, _KEYS_A_READ):
            own = owners[start : start + _KEYS_A_READ]
            own[:] = shard_of(
                np.frombuffer(keys.read(8 * start, 8 * own.size), INT64), self._shards
            )
        return owners


def _outline(piece: Piece) -> dict[str, object]:
    settings = shared_settings(piece.settings)
    parts = sorted(piece.parts.items())
    return settings | {f"rows{k}": f"{x.dtype.name}{list(x.shape[1:])}" for k, x in parts}


def _chosen_rows(sources: Sequence[InFile], chosen: Sequence[Array]) -> InFile:
    """`chosen` has rising positions in each source."""
    dtype, row_shape = sources[0].dtype, sources[0].shape[1:]
    width, starts = byte_count(dtype, row_shape), np.cumsum([0, *map(len, chosen)]).tolist()

    def read(offset: int, size: int) -> bytes:
        first, end, found = offset // width, -(-(offset + size) // width), []
        for source, positions, start in zip(sources, chosen, starts, strict=False):
            if (wanted := positions[max(0, first - start) : max(0, end - start)]).size:
                low, length = int(wanted[0]), int(wanted[-1] - wanted[0]) + 1
                if len(data := source.read(low * width, length * width)) < length * width:
                    # Too few bytes make the server refuse the whole call.
                    return b""
                found.append(np.frombuffer(data, f"V{width}")[wanted - low].tobytes())
        return b"".join(found)[offset - first * width :][:size]

    return InFile(dtype, (starts[-1], *row_shape), read)
