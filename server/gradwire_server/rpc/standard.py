"""gRPC's standard health and reflection services, under the same limits as gradwire's own."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_reflection.v1alpha import reflection, reflection_pb2

from gradwire._shared.errors import BusyError, InvalidArgumentError, NotFoundError
from gradwire._shared.wire import SERVICE
from gradwire_server.codec.programs import parse
from gradwire_server.rpc.front import Method
from gradwire_server.rpc.peer import Peer
from gradwire_server.scheduling.allowance import Places

HEALTH = "grpc.health.v1.Health"
_MOST_WATCHERS = 4096
# These requests hold a name, and a reflection reply repeats its request.
_LONGEST_REQUEST = 4096


class StandardServices:
    def __init__(self) -> None:
        self._stopping = asyncio.Event()
        self._watchers: Places[Peer] = Places(_MOST_WATCHERS, _turn_away)
        self._reflection = reflection.aio.ReflectionServicer(
            [SERVICE, HEALTH, reflection.SERVICE_NAME]
        )

    def methods(self) -> dict[str, Method]:
        return {
            f"/{HEALTH}/Check": Method(self._check, is_open=True),
            f"/{HEALTH}/Watch": Method(self._watch, streams=True, is_open=True),
            f"/{reflection.SERVICE_NAME}/ServerReflectionInfo": Method(self._reflect, streams=True),
        }

    def stop_serving(self) -> None:
        self._stopping.set()

    async def _check(self, peer: Peer) -> bytes:
        if not await self._asks_about_this_server(peer):
            raise NotFoundError(f"the service is unknown, expected {SERVICE} or none")
        return self._health()

    async def _watch(self, peer: Peer) -> None:
        """Ends after NOT_SERVING, or a watcher would hold the shutdown up."""
        known = await self._asks_about_this_server(peer)
        # Once the client has closed its side, the call can hold nothing more.
        if await peer.receive() is not None:
            raise InvalidArgumentError("Watch got a second request, expected one")
        self._watchers.enter(peer)
        try:
            if not self._stopping.is_set():
                await peer.write(self._health() if known else _status("SERVICE_UNKNOWN"))
                await self._stopping.wait()
            await peer.write(self._health())
        finally:
            self._watchers.leave(peer)

    async def _reflect(self, peer: Peer) -> None:
        async def requests() -> AsyncIterator[Any]:
            while (data := await peer.receive()) is not None:
                yield _parse_short(reflection_pb2.ServerReflectionRequest, data)

        async for reply in self._reflection.ServerReflectionInfo(requests(), None):
            await peer.send(reply.SerializeToString())

    async def _asks_about_this_server(self, peer: Peer) -> bool:
        request = _parse_short(HealthCheckRequest, await peer.receive_request())
        return request.service in ("", SERVICE)

    def _health(self) -> bytes:
        return _status("NOT_SERVING" if self._stopping.is_set() else "SERVING")


def _status(name: str) -> bytes:
    return bytes(HealthCheckResponse(status=name).SerializeToString())


def _parse_short(message_type: Any, data: bytes) -> Any:
    if len(data) > _LONGEST_REQUEST:
        raise InvalidArgumentError(
            f"the request has {len(data)} bytes, expected at most {_LONGEST_REQUEST}"
        )
    return parse(message_type, data)


def _turn_away(peer: Peer) -> None:
    peer.interrupt(BusyError(f"more than the limit of {_MOST_WATCHERS} calls are watching"))
