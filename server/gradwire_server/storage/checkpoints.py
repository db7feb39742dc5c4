"""Saves every group's variables and functions in the --state-dir, and brings them back."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradwire._shared.errors import GradwireError, ResourceExhaustedError
from gradwire._shared.tensors import Array
from gradwire_server.cpu.backend import CpuBackend
from gradwire_server.device.interface import StartupError
from gradwire_server.runtime.engine import Engine
from gradwire_server.scheduling.limits import format_size
from gradwire_server.storage import stored_groups, stored_receipts, tensor_files
from gradwire_server.storage.folder import HANDOVER, DamagedError, StateFolder
from gradwire_server.storage.snapshots import Snapshots

_log = logging.getLogger(__name__)

_REPLIES = "replies.safetensors"


@dataclass(frozen=True)
class Storage:
    """The flags of `serve` that are about checkpoints."""

    state_dir: Path | None = None
    checkpoint_every: float = 300.0
    keep_checkpoints: int = 3
    resume_from: str | None = None
    # Whether the server chose `state_dir` itself.
    is_default: bool = False


class Checkpoints:
    def __init__(
        self, engine: Engine, snapshots: Snapshots, folder: StateFolder, storage: Storage
    ) -> None:
        self._engine = engine
        self._snapshots = snapshots
        self._storage = storage
        self.folder = folder
        # The newest checkpoint, and the count of changes that it holds.
        self._current: tuple[str, int] | None = None
        self._writing = asyncio.Lock()
        # The checkpoint that has been asked for and not yet begun.
        self._next: asyncio.Task[str] | None = None
        self._checked_at = time.monotonic()
        self.failures = 0
        # False after a device fault, which may have left half an update.
        self.is_state_sound = True

    @property
    def age(self) -> float:
        """The seconds since the newest checkpoint last held every update."""
        return time.monotonic() - self._checked_at

    async def resume(self) -> None:
        names, wanted, groups = (
            self.folder.checkpoints(),
            self._storage.resume_from,
            self._engine.groups,
        )
        if wanted is not None and wanted not in names:
            raise StartupError(
                f"--resume-from is {wanted!r}, expected a checkpoint in {self.folder.path}: "
                f"{', '.join(names) or 'it has none'}"
            )
        if not names:
            if self.folder.has(HANDOVER):
                raise StartupError(
                    f"the checkpoints in {self.folder.path} are gone, though a server stopped "
                    f"cleanly there; to start empty, remove {self.folder.path / HANDOVER}"
                )
            _log.info("%s has no checkpoint yet", self.folder.path)
            return
        name = wanted or names[-1]
        with self._naming_damage(name, [x for x in names if x != name]):
            stored = self.folder.read(name)
            for group in stored.content["groups"]:
                stored_groups.restore(self._engine, group, stored.files)
            groups.resumed_from = f"{name}, written at {stored.content['written']}"
        size = format_size(self._engine.budget.resident)
        _log.info("resumed from %s, with %s", groups.resumed_from, size)
        if name == names[-1]:
            self._current = name, groups.changes
            self._take_over(name)
        else:
            _log.warning("went back to %s; drop --resume-from, or the next start will too", name)
            # Otherwise a start after a crash would resume from what the operator has left behind.
            await self.save()

    def begin_serving(self) -> None:
        """From now on, a stop that is not clean may lose updates."""
        if self.folder.has(HANDOVER):
            self.folder.remove(HANDOVER)

    async def save(self) -> str:
        """Gives the name of a checkpoint that holds every update so far."""
        if self._next is None:
            self._next = asyncio.create_task(self._save_in_turn())
            # It has logged its failure, and its callers may all have gone.
            self._next.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._next)

    async def save_regularly(self) -> None:
        while True:
            await asyncio.sleep(self._storage.checkpoint_every)
            try:
                await self.save()
            except GradwireError:
                continue

    async def hand_over(self) -> bool:
        """Saves all that the next start needs to go on unnoticed, once no more calls can come."""
        groups, arrays = self._engine.groups, dict[str, Array]()
        for group in list(groups.by_name.values()) if self.is_state_sound else ():
            # A cancelled call may still be committing.
            await group.locks.outlast_updates()
        if not self.is_state_sound:
            return False
        try:
            name = await self.save()
        except GradwireError:
            return False
        replies = {
            x.name: stored_receipts.dump(x.receipts, arrays) for x in groups.by_name.values()
        }
        try:
            with (self.folder.begin(HANDOVER) / _REPLIES).open("wb") as file:
                tensor_files.write_tensors(file, CpuBackend(), arrays)
            self.folder.finish(HANDOVER, {"after": name, "epoch": groups.epoch, "groups": replies})
        except OSError as error:
            _log.error("%s is whole, but clients will be told of a loss: %s", name, error)
        return True

    async def _save_in_turn(self) -> str:
        async with self._writing:
            self._next = None
            started, changes, name = time.monotonic(), self._engine.groups.changes, ""
            if self._current is None or self._current[1] != changes:
                try:
                    await self._write(name := self.folder.next_checkpoint())
                except (OSError, GradwireError) as error:
                    self.failures += 1
                    await asyncio.to_thread(self.folder.discard, name)
                    last = self._current[0] if self._current else "none"
                    cause = getattr(error, "strerror", None) or error
                    words = f"the checkpoint failed: {cause}; the last whole one is {last}"
                    _log.error("%s", words)
                    raise ResourceExhaustedError(words) from None
                self._current = name, changes
                _log.info("wrote %s in %.3g s", name, time.monotonic() - started)
                await asyncio.to_thread(self._remove_old)
            self._checked_at = started
            return self._current[0]

    async def _write(self, name: str) -> None:
        written = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        partial, groups = await asyncio.to_thread(self.folder.begin, name), list[Any]()
        for group in list(self._engine.groups.by_name.values()):
            groups.append(
                await stored_groups.write(
                    self._engine, self._snapshots, group, partial, len(groups)
                )
            )
        if not self.is_state_sound:
            raise GradwireError("the device has failed")
        await asyncio.to_thread(self.folder.finish, name, {"written": written, "groups": groups})

    def _remove_old(self) -> None:
        try:
            for name in self.folder.checkpoints()[: -self._storage.keep_checkpoints]:
                self.folder.remove(name)
        except OSError as error:
            _log.error("cannot remove an old checkpoint: %s", error)

    def _take_over(self, name: str) -> None:
        """Goes on in the epoch of the server before, if that stopped cleanly at this checkpoint."""
        groups = self._engine.groups
        if not self.folder.has(HANDOVER):
            _log.warning("the last stop was not clean, so updates after %s are lost", name)
            return
        try:
            content, files = self.folder.read(HANDOVER)
        except DamagedError as error:
            _log.warning("clients will be told of a loss, since %s is damaged: %s", HANDOVER, error)
            return
        if content["after"] != name:
            _log.warning("%s is gone, so updates after %s are lost", content["after"], name)
            return
        arrays = tensor_files.read_all(files[_REPLIES], CpuBackend())
        for group, replies in content["groups"].items():
            stored_receipts.restore(replies, arrays, groups[group].receipts)
        groups.epoch = content["epoch"]

    @contextmanager
    def _naming_damage(self, name: str, others: list[str]) -> Iterator[None]:
        path = self.folder.path / name
        try:
            yield
        except (ResourceExhaustedError, MemoryError) as error:
            raise StartupError(f"{path} does not fit this server: {error}") from None
        except (DamagedError, GradwireError, OSError, LookupError, TypeError, ValueError) as error:
            advice = f"start with --resume-from and one of {', '.join(others)}" if others else ""
            raise StartupError(
                f"{path} is damaged: {error}. Nothing was changed; "
                f"{advice or 'restore it, or move it away to start empty'}"
            ) from None
