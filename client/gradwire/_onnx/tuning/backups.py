"""Keeps a recent copy of the weights that change, so that a lost server does not take them."""

import mmap
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gradwire._connection.client import Variable
from gradwire._graph import builders as ops
from gradwire._graph.nodes import Expression
from gradwire._onnx.tuning.tenancy import Tenant
from gradwire._shared.tensors import Array, byte_count, bytes_of

_SHARE_OF_TIME = 0.03
# An epoch's end gets a copy too, as long as all copies together stay within this.
_MOST_SHARE, _FREE_SECONDS = 0.05, 1.0
# One call fetches about this much. A larger copy goes to a file, and so takes no memory.
_PART_BYTES = 2 << 20


class Copy(NamedTuple):
    # The number of optimizer steps that it has had.
    step: int
    weights: dict[str, Array]


class Backups:
    def __init__(self, tenant: Tenant, variables: Mapping[str, Variable], scratch: Path) -> None:
        self._tenant, self._variables, self._scratch = tenant, variables, scratch
        self._sizes = {name: byte_count(x.dtype, x.shape) for name, x in variables.items()}
        self._due = self._began = time.monotonic()
        self._spent = 0.0
        self.latest = Copy(0, {})

    def take_if_due(self, step: int, *, ends_epoch: bool = False) -> None:
        now = time.monotonic()
        is_affordable = self._spent <= _FREE_SECONDS + _MOST_SHARE * (now - self._began)
        if now >= self._due or (ends_epoch and is_affordable):
            self.take(step)

    def take(self, step: int) -> None:
        """No step may run meanwhile. After a failure, `latest` is as it was."""
        if step == self.latest.step:
            return
        started = time.monotonic()
        self.latest = Copy(step, self._on_disk() or self._in_memory())
        seconds = time.monotonic() - started
        self._due, self._spent = started + seconds / _SHARE_OF_TIME, self._spent + seconds

    def _on_disk(self) -> dict[str, Array]:
        """Nothing if they are small, or if the disk is full."""
        if sum(self._sizes.values()) <= _PART_BYTES:
            return {}
        try:
            with tempfile.TemporaryFile(dir=self._scratch) as file:
                starts = dict[str, int]()
                for name, piece in self._fetched():
                    file.write(bytes(-file.tell() % piece.itemsize))
                    starts.setdefault(name, file.tell())
                    file.write(bytes_of(piece))
                file.flush()
                memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError:
            return {}
        return {
            k: np.ndarray(x.shape, x.dtype, memory, starts[k]) for k, x in self._variables.items()
        }

    def _in_memory(self) -> dict[str, Array]:
        pieces: dict[str, list[Array]] = {name: [] for name in self._variables}
        for name, piece in self._fetched():
            pieces[name].append(piece.reshape(-1))
        variables = self._variables.items()
        return {name: np.concatenate(pieces.pop(name)).reshape(x.shape) for name, x in variables}

    def _fetched(self) -> Iterator[tuple[str, Array]]:
        """In order, and a large weight in several pieces."""
        parts: list[dict[str, Expression]] = [{}]
        total = 0
        for name in self._variables:
            for piece, size in self._pieces(name):
                if name in parts[-1] or (total and total + size > _PART_BYTES):
                    parts.append({})
                    total = 0
                parts[-1][name], total = piece, total + size
        for part in parts:
            yield from self._tenant.client._session.run(part, self._tenant.call()).items()
        self._tenant.client._session.release_buffers()

    def _pieces(self, name: str) -> Iterator[tuple[Expression, int]]:
        variable, size = self._variables[name], self._sizes[name]
        if size <= _PART_BYTES:
            yield variable, size
            return
        flat, width = ops.reshape(variable, [-1]), variable.dtype.itemsize
        for start in range(0, size, _PART_BYTES):
            stop = min(start + _PART_BYTES, size)
            yield flat[start // width : stop // width], stop - start
