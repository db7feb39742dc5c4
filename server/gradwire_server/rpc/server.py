"""The server's life: check its settings, warm up, serve, drain."""

import asyncio
import gc
import logging
import signal
from collections.abc import Callable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from gradwire import _memfd
from gradwire._wire import SERVICE
from gradwire_server.backends.base import DeviceLostError, StartupError
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.limits import format_size
from gradwire_server.rpc import access
from gradwire_server.rpc.listeners import Listeners, missing_protection
from gradwire_server.rpc.metrics import Metrics
from gradwire_server.rpc.probes import ProbeServer
from gradwire_server.rpc.segments import SegmentRegistry
from gradwire_server.rpc.servicer import Servicer

_log = logging.getLogger(__name__)

_OPTIONS = [
    # Otherwise a second server would silently share the port.
    ("grpc.so_reuseport", 0),
    # An unread stream holds up to twice its window outside the budget; wider gains only 2%.
    ("grpc.http2.lookahead_bytes", 4 << 20),
    ("grpc.http2.max_frame_size", 4 << 20),
    ("grpc.http2.bdp_probe", 0),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
    ("grpc.http2.max_pings_without_data", 0),
    # By default gRPC cancels calls at random once 1,000 are waiting to be picked up.
    ("grpc.server.max_pending_requests", 10_000),
    ("grpc.server.max_pending_requests_hard_limit", 20_000),
]
# After a device fault no call can finish, so only their errors need time to leave.
_FAULT_GRACE_SECONDS = 1.0


class Server:
    def __init__(self, listeners: Listeners, shutdown_grace: float) -> None:
        """Fails at once on a wrong setting, before the kernels take their time to load."""
        self._listeners = listeners
        self._shutdown_grace = shutdown_grace
        self._credentials = access.server_credentials(
            listeners.tls_cert, listeners.tls_key, listeners.client_ca
        )
        self._tokens = access.read_tokens(listeners.token_file) if listeners.token_file else []
        listeners.require_free()
        self._ready = False
        self._metrics: Metrics | None = None
        self._stop = asyncio.Event()
        self._device_lost = False
        if listeners.http_port is not None:
            self._start_probes(listeners.http_port)

    def stop(self) -> None:
        self._ready = False
        self._stop.set()

    async def serve(self, engine: Engine, on_ready: Callable[[list[str]], None]) -> int:
        """Serves until SIGTERM, SIGINT, `stop` or a device fault, and returns the exit status."""
        engine.on_device_lost = self._lose_device
        if self._metrics is not None:
            self._metrics.watch(engine)
        segments = SegmentRegistry(engine.budget.limit)
        servicer = Servicer(engine, segments, self._metrics.record if self._metrics else None)
        server = grpc.aio.server(
            handlers=[servicer.handlers()],
            interceptors=[access.TokenGate(self._tokens, self._count_refusal)]
            if self._tokens
            else None,
            options=[
                *_OPTIONS,
                ("grpc.max_receive_message_length", engine.limits.max_message_size),
            ],
        )
        checks = _Health()
        await checks.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        reflection.enable_server_reflection(
            [SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server
        )
        addresses = self._bind(server)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self.stop)
        chores = [asyncio.create_task(_expire_leases(engine))]
        if self._listeners.unix is not None and _memfd.AVAILABLE:
            chores.append(asyncio.create_task(_offer_shared_memory(segments, self._listeners.unix)))
        await server.start()
        await asyncio.sleep(0)
        # Otherwise each full collection walks all of Numba's objects, and stalls every call.
        gc.collect()
        gc.freeze()
        self._announce(engine)
        self._ready = not self._stop.is_set()
        on_ready(addresses)

        await self._stop.wait()
        _log.info("stopping once %d running calls have finished", engine.active_calls)
        servicer.draining = True
        await checks.enter_graceful_shutdown()
        await server.stop(_FAULT_GRACE_SECONDS if self._device_lost else self._shutdown_grace)
        for chore in chores:
            chore.cancel()
        await asyncio.wait(chores)
        engine.pool.close()
        return 1 if self._device_lost else 0

    def _start_probes(self, port: int) -> None:
        self._metrics = Metrics()
        try:
            probes = ProbeServer(
                self._listeners.host, port, self._metrics.registry, lambda: self._ready
            )
        except OSError as error:
            raise self._listeners.cannot_listen(port, error) from None
        _log.info(
            "metrics and probes on http://%s", self._listeners.address(probes.server_address[1])
        )

    def _bind(self, server: grpc.aio.Server) -> list[str]:
        def bind(address: str) -> int:
            try:
                if self._credentials is None:
                    return server.add_insecure_port(address)
                return server.add_secure_port(address, self._credentials)
            except RuntimeError:
                raise StartupError(f"cannot listen on {address}") from None

        listeners, addresses = self._listeners, []
        if listeners.port is not None:
            addresses.append(listeners.address(bind(listeners.address(listeners.port))))
        if listeners.unix is not None:
            addresses.append(f"unix:{listeners.unix}")
            bind(addresses[-1])
        return addresses

    def _announce(self, engine: Engine) -> None:
        _log.info(
            "serving on %s with %d workers and a memory limit of %s",
            engine.backend.description,
            engine.pool.workers,
            format_size(engine.budget.limit),
        )
        if missing := missing_protection(self._listeners):
            host = self._listeners.host
            _log.warning("%s is beyond loopback, without %s", host, " or ".join(missing))

    def _count_refusal(self) -> None:
        if self._metrics is not None:
            self._metrics.count_refusal("unknown", "UNAUTHENTICATED")

    def _lose_device(self, error: DeviceLostError) -> None:
        if not self._device_lost:
            _log.critical("%s; exiting, so that a new process can take the device", error)
        self._device_lost = True
        self.stop()


class _Health(health.aio.HealthServicer):  # type: ignore[misc]
    """Ends each Watch after NOT_SERVING, or a watcher would hold the shutdown up."""

    def __init__(self) -> None:
        super().__init__()
        self._ended = asyncio.Event()

    async def Watch(self, request: Any, context: Any) -> None:
        watching = asyncio.ensure_future(super().Watch(request, context))
        try:
            await self._ended.wait()
            await asyncio.wait([watching], timeout=0.2)
        finally:
            watching.cancel()

    async def enter_graceful_shutdown(self) -> None:
        await super().enter_graceful_shutdown()
        self._ended.set()


async def _expire_leases(engine: Engine) -> None:
    while True:
        await asyncio.sleep(min(1.0, engine.limits.lease_time / 8))
        if ended := engine.store.expire():
            _log.info("%d leases ended without renewal, and their tensors are freed", ended)


async def _offer_shared_memory(segments: SegmentRegistry, path: str) -> None:
    try:
        await segments.listen(path)
    except OSError as error:
        _log.warning("shared memory is off, so clients will stream: %s", error)
