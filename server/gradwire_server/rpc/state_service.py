"""The RPCs that list, delete and save variables and functions."""

import asyncio
import contextlib
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import IO, Any

from gradwire._shared import chunks
from gradwire._shared.declarations.optimizers import STATE_SUFFIXES
from gradwire._shared.errors import (
    BusyError,
    FailedPreconditionError,
    NotFoundError,
    ResourceExhaustedError,
)
from gradwire._shared.tensors import describe
from gradwire.v1 import state_pb2 as messages
from gradwire_server.codec import identities
from gradwire_server.codec.decoding import decode_rpc
from gradwire_server.codec.programs import refuse_unknown_fields
from gradwire_server.rpc.front import Method
from gradwire_server.rpc.peer import Peer
from gradwire_server.rpc.stream import CHUNKS_IN_FLIGHT, chunk_bytes
from gradwire_server.runtime.engine import Engine
from gradwire_server.scheduling.scheduler import Lane
from gradwire_server.state.groups import Group
from gradwire_server.state.locks import Claim
from gradwire_server.state.receipts import Numbered
from gradwire_server.storage.checkpoints import Checkpoints
from gradwire_server.storage.snapshots import Snapshots

_MOST_LISTED = 1024
_LISTING_BYTES = 48 << 10
# For each group. Each holds a copy of its variables on disk until its caller has taken it.
_MOST_SAVES = 2
_LARGEST_SAVE_IN_MEMORY = 4 << 20


class StateService:
    def __init__(
        self, engine: Engine, snapshots: Snapshots, checkpoints: Checkpoints | None
    ) -> None:
        self._engine = engine
        self._functions = engine.functions
        self._snapshots = snapshots
        self._checkpoints = checkpoints
        self._saves: Counter[str] = Counter()

    def methods(self) -> dict[str, Method]:
        methods = [
            Method(self._list_variables, "ListVariables"),
            Method(self._delete_variable, "DeleteVariable"),
            Method(self._save_variables, "SaveVariables", streams=True),
            Method(self._list_functions, "ListFunctions"),
            Method(self._delete_function, "DeleteFunction"),
            Method(self._checkpoint, "Checkpoint"),
        ]
        return {method.path: method for method in methods}

    async def _request(self, peer: Peer) -> tuple[Any, Group]:
        def checked(message: Any) -> Any:
            refuse_unknown_fields(message, "the request")
            return message

        rpc, data = str(peer.record.op), await peer.receive_request()
        request = await decode_rpc(self._engine, peer, rpc, data, checked)
        return request, self._engine.groups[peer.caller.group]

    async def _list_variables(self, peer: Peer) -> bytes:
        request, group = await self._request(peer)
        self._engine.groups.require_stateful()
        self._engine.groups.require_epoch(identities.read_epochs(request.epochs))
        prefix, after = request.prefix, request.after
        names = [request.name] if request.name else [*group.variables, *group.tables]
        reply, size = messages.ListVariablesResponse(epoch=self._engine.groups.epoch), 0
        for name in sorted([x for x in names if x > after and x.startswith(prefix)]):
            if len(reply.variables) == _MOST_LISTED or size > _LISTING_BYTES:
                reply.has_more = True
                break
            reply.variables.append(info := _described(group, name))
            size += info.ByteSize()
        return reply.SerializeToString()

    async def _list_functions(self, peer: Peer) -> bytes:
        request, group = await self._request(peer)
        names = [request.name] if request.name else sorted(self._functions.of(group.name))
        infos = [self._functions.find(group.name, name).info for name in names]
        size, most = sum([x.ByteSize() + 8 for x in infos]), self._engine.limits.max_message_size
        if size > most:
            raise ResourceExhaustedError(
                f"the list takes {size} bytes, more than the limit of {most} "
                "(--max-message-size); ask for functions by name"
            )
        await peer.make_room_for_reply(2 * size)
        epoch = self._engine.groups.epoch
        return messages.ListFunctionsResponse(functions=infos, epoch=epoch).SerializeToString()

    async def _delete_variable(self, peer: Peer) -> bytes:
        request, group = await self._request(peer)
        engine, name = self._engine, request.name
        engine.groups.require_writer(peer.caller, "delete variables")
        names = [name, *(name + suffix for suffix in STATE_SUFFIXES)]

        def delete() -> None:
            engine.groups.require_epoch(identities.read_epochs(request.epochs))
            if name in group.tables:
                engine.budget.free_resident(group.remove(name))
            else:
                group.variable(name)
            for doomed in filter(group.variables.__contains__, names):
                engine.budget.free_resident(group.remove(doomed))
            engine.groups.changes += 1

        return await self._once(group, identities.read_sequence(request), Claim((), names), delete)

    async def _delete_function(self, peer: Peer) -> bytes:
        request, group = await self._request(peer)
        self._engine.groups.require_writer(peer.caller, "delete functions")
        delete = partial(self._functions.remove, group, request.name)
        await self._once(group, identities.read_sequence(request), Claim(()), delete)
        peer.record.function = request.name
        return b""

    async def _once(
        self, group: Group, request: Numbered | None, claim: Claim, change: Callable[[], None]
    ) -> bytes:
        self._engine.scheduler.take_place("delete", Lane.SMALL)
        try:
            await group.change_once(request, claim, change)
        finally:
            self._engine.scheduler.leave_place(Lane.SMALL)
        return b""

    async def _checkpoint(self, peer: Peer) -> bytes:
        await self._request(peer)
        self._engine.groups.require_writer(peer.caller, "ask for a checkpoint")
        if self._checkpoints is None:
            raise FailedPreconditionError("the server has no --state-dir to write a checkpoint to")
        return messages.CheckpointResponse(name=await self._checkpoints.save()).SerializeToString()

    async def _save_variables(self, peer: Peer) -> None:
        request, group = await self._request(peer)
        self._engine.groups.require_stateful()
        async with self._copied(group, request.prefix, request.name) as file:
            await self._send(peer, file)

    @contextlib.asynccontextmanager
    async def _copied(self, group: Group, prefix: str, name: str) -> AsyncIterator[IO[bytes]]:
        """A file with the variables, so that no update waits for the caller."""
        if self._saves[group.name] >= _MOST_SAVES:
            raise BusyError(f"the group has the limit of {_MOST_SAVES} saves running", 0.5)
        folder = str(self._snapshots.folder) if self._snapshots.folder else None
        file = tempfile.SpooledTemporaryFile(_LARGEST_SAVE_IN_MEMORY, dir=folder)  # noqa: SIM115
        self._saves[group.name] += 1
        own = {name + suffix for suffix in ("", *STATE_SUFFIXES)}

        def is_wanted(other: str) -> bool:
            return other.startswith(prefix) and (not name or other in own)

        copying = asyncio.create_task(self._snapshots.write(group, file, is_wanted))

        def clean_up(_: object) -> None:
            copying.cancelled() or copying.exception()
            self._saves[group.name] -= 1
            # Freeing gigabytes of a file takes a while.
            asyncio.get_running_loop().run_in_executor(None, _close, file)

        try:
            if not await asyncio.shield(copying):
                raise NotFoundError(f"no variable's name begins with {name or prefix!r:.300}")
            yield file
        except OSError as error:
            place = "--state-dir" if folder else "TMPDIR"
            raise ResourceExhaustedError(
                f"the server cannot copy the variables to its {place}: {error.strerror}"
            ) from None
        finally:
            copying.add_done_callback(clean_up)

    async def _send(self, peer: Peer, file: IO[bytes]) -> None:
        size, most = file.tell(), chunk_bytes(self._engine.limits)
        file.seek(0)
        await peer.make_room_for_reply(CHUNKS_IN_FLIGHT * min(size, most))
        await peer.write(messages.SaveVariablesResponse(size=size).SerializeToString())
        while data := await asyncio.to_thread(file.read, most):
            await peer.write(chunks.message([memoryview(data)]))


def _described(group: Group, name: str) -> messages.VariableInfo:
    if (table := group.tables.get(name)) is not None:
        tensor = describe(table.dtype, (table.count, table.dim))
        info = messages.VariableInfo(trainable=table.trainable, bytes=table.nbytes)
        info.table.CopyFrom(table.settings)
    else:
        variable = group.variable(name)
        tensor = describe(variable.spec.dtype, variable.spec.dims)
        info = messages.VariableInfo(trainable=variable.trainable, bytes=variable.spec.nbytes)
    info.MergeFrom(messages.VariableInfo(name=name, dtype=tensor.dtype, shape=tensor.tensor_shape))
    return info


def _close(file: IO[bytes]) -> None:
    """On a full disk, what is left to write fails again."""
    with contextlib.suppress(OSError):
        file.close()
