"""Keeps a recent copy of the weights that change, so that a lost server does not take them."""

import mmap
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gradwire._base.tensors import Array, byte_count, bytes_of
from gradwire._connection.client import Variable
from gradwire._onnx.tuning.tenancy import Tenant

_SHARE_OF_TIME = 0.03
# An epoch's end gets a copy too, as long as all copies together stay within this.
_MOST_SHARE, _FREE_SECONDS = 0.05, 1.0
# One call fetches about this much. A larger copy goes to a file, and so takes no memory.
_PART_BYTES = 8 << 20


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
        self.latest = Copy(step, self._on_disk() or dict(self._fetched()))
        seconds = time.monotonic() - started
        self._due, self._spent = started + seconds / _SHARE_OF_TIME, self._spent + seconds

    def _on_disk(self) -> dict[str, Array]:
        """Nothing if they are small, or if the disk is full."""
        if sum(self._sizes.values()) <= _PART_BYTES:
            return {}
        try:
            with tempfile.TemporaryFile(dir=self._scratch) as file:
                places = {}
                for name, array in self._fetched():
                    file.write(bytes(-file.tell() % array.itemsize))
                    places[name] = array.shape, array.dtype, file.tell()
                    file.write(bytes_of(array))
                file.flush()
                memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError:
            return {}
        return {k: np.ndarray(shape, dtype, memory, at) for k, (shape, dtype, at) in places.items()}

    def _fetched(self) -> Iterator[tuple[str, Array]]:
        parts: list[dict[str, Variable]] = [{}]
        size = 0
        for name, variable in self._variables.items():
            if size and size + self._sizes[name] > _PART_BYTES:
                parts.append({})
                size = 0
            parts[-1][name], size = variable, size + self._sizes[name]
        for part in parts:
            yield from self._tenant.client._session.run(part, self._tenant.call()).items()
            # The next part has other sizes, so these buffers would only pile up.
            self._tenant.client._session.release_buffers()
