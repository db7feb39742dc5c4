"""The server's life: check its settings, warm up, serve, drain."""

import asyncio
import gc
import logging
import signal
import threading
from collections.abc import Callable

import grpc

from gradwire._shared import memfd
from gradwire._shared.errors import DeviceLostError
from gradwire._shared.wire import SERVICE
from gradwire_server.codec.segments import SegmentRegistry
from gradwire_server.device.interface import StartupError
from gradwire_server.monitoring.call_log import CallLog
from gradwire_server.monitoring.call_record import CallRecord
from gradwire_server.monitoring.metrics import Metrics
from gradwire_server.monitoring.probes import ProbeServer
from gradwire_server.rpc import grpc_tasks
from gradwire_server.rpc.access import Access
from gradwire_server.rpc.callers import Callers
from gradwire_server.rpc.front import Front
from gradwire_server.rpc.grpc_options import server_options
from gradwire_server.rpc.listeners import Listeners, missing_protection
from gradwire_server.rpc.own_client import Preparation, prepare
from gradwire_server.rpc.servicer import Servicer
from gradwire_server.rpc.standard import HEALTH, StandardServices
from gradwire_server.rpc.state_service import StateService
from gradwire_server.runtime.engine import Engine
from gradwire_server.scheduling.limits import format_size
from gradwire_server.state.groups import Caller
from gradwire_server.storage.checkpoints import Checkpoints, Storage
from gradwire_server.storage.folder import StateFolder
from gradwire_server.storage.snapshots import Snapshots

_log = logging.getLogger(__name__)

# gRPC gives each of these a backlog of its own, so a flood of other calls does not shed them.
_NEVER_CROWDED_OUT = ((HEALTH, "Check"), (SERVICE, "RenewLease"))
# After a device fault no call can finish, so only their errors need time to leave.
_FAULT_GRACE_SECONDS = 1.0
# Idle connections close by themselves in less. One that is cut off makes its client's gRPC print.
_LEAST_GRACE_SECONDS = 1.0
_QUIET_SECONDS = 0.1
_MOST_QUIET_WAITS = 10
_LOOP_ANSWER_SECONDS = 4.0


class Server:
    def __init__(
        self, listeners: Listeners, shutdown_grace: float, slow_call: float, storage: Storage
    ) -> None:
        """Fails at once on a wrong setting, before the kernels take their time to load."""
        self._listeners = listeners
        self._shutdown_grace = shutdown_grace
        listeners.require_protection()
        listeners.require_free()
        self._storage = storage
        self._folder: StateFolder | None = None
        group_key = None
        if storage.state_dir is not None:
            self._folder = StateFolder(storage.state_dir, is_default=storage.is_default)
            group_key = self._folder.group_key() if listeners.token_file else None
        self._access = Access(listeners, group_key)
        self._checkpoints: Checkpoints | None = None
        self._ready = False
        self._call_log = CallLog(slow_call)
        self._metrics: Metrics | None = None
        self._http_address: str | None = None
        self._serving: tuple[asyncio.AbstractEventLoop, Engine] | None = None
        self._stop = asyncio.Event()
        self._device_lost = False
        if listeners.http_port is not None:
            self._start_probes(listeners.http_port)

    def log_settings(self) -> None:
        listeners = self._listeners
        if self._folder is None:
            _log.info("variables stay in memory, and go when the server stops")
        else:
            _log.info("variables and published functions are kept in %s", self._folder.path)
        files = listeners.tls_cert, listeners.client_ca, listeners.token_file
        states = ["off" if file is None else "on" for file in files]
        _log.info("TLS is %s, client certificates are %s, tokens are %s", *states)
        if missing := missing_protection(listeners):
            _log.warning("%s is beyond loopback, without %s", listeners.host, " or ".join(missing))
        if self._http_address is not None:
            _log.info("metrics and probes on http://%s", self._http_address)

    def stop(self) -> None:
        self._ready = False
        self._stop.set()

    def reload(self) -> None:
        try:
            self._access.reload()
        except StartupError as error:
            _log.error("keeping the old tokens and certificates: %s", error)
        else:
            if self._serving is not None:
                self._note_groups(self._serving[1])
            _log.info("read the tokens and certificates again")

    @property
    def groups(self) -> set[str]:
        """Those that callers can belong to."""
        return self._access.tokens.groups if self._access.tokens else {Caller().group}

    async def serve(
        self,
        engine: Engine,
        on_ready: Callable[[list[str]], None],
        preparation: Preparation | None = None,
    ) -> int:
        """Serves until SIGTERM, SIGINT, `stop` or a device fault, and returns the exit status."""
        loop = asyncio.get_running_loop()
        grpc_tasks.install()
        engine.on_device_lost = self._lose_device
        callers = Callers(engine, self._listeners.unix)
        segments = SegmentRegistry(engine.budget.limit)
        standard = StandardServices()
        snapshots = Snapshots(engine, self._folder.path if self._folder else None)
        checkpoints = await self._resume(engine, snapshots)
        self._note_groups(engine)
        methods = Servicer(engine, segments).methods() | standard.methods()
        methods |= StateService(engine, snapshots, checkpoints).methods()
        if preparation is not None:
            await prepare(preparation, methods, callers, engine.limits)
        if self._metrics is not None:
            rpcs = [method.name for method in methods.values() if method.name]
            self._metrics.watch(engine, checkpoints, rpcs)
        front = Front(methods, callers, engine.limits, self._access.tokens, self._note_call)
        server = grpc.aio.server(handlers=[front], options=server_options(engine.limits))
        for service, name in _NEVER_CROWDED_OUT:
            server.add_registered_method_handlers(
                service, {name: front.handlers[f"/{service}/{name}"]}
            )
        addresses = self._bind(server)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.stop)
        loop.add_signal_handler(signal.SIGHUP, self.reload)
        background = [asyncio.create_task(self._keep_time(engine, callers))]
        if self._listeners.unix is not None and memfd.AVAILABLE:
            background.append(
                asyncio.create_task(_offer_shared_memory(segments, self._listeners.unix))
            )
        if checkpoints is not None:
            checkpoints.begin_serving()
            background.append(asyncio.create_task(checkpoints.save_regularly()))
        await server.start()
        await asyncio.sleep(0)
        # Otherwise each full collection walks all of Numba's objects, and stalls every call.
        gc.collect()
        gc.freeze()
        _log.info(
            "serving on %s with %d workers and a memory limit of %s",
            engine.backend.description,
            engine.pool.workers,
            format_size(engine.budget.limit),
        )
        self._serving, self._ready = (loop, engine), not self._stop.is_set()
        on_ready(addresses)

        await self._stop.wait()
        _log.info("stopping once %d running calls have finished", engine.scheduler.active_calls)
        callers.draining = True
        standard.stop_serving()
        grace = _FAULT_GRACE_SECONDS if self._device_lost else self._shutdown_grace
        if grace:
            await _until_quiet(front)
        await server.stop(max(grace, _LEAST_GRACE_SECONDS))
        self._serving = None
        for task in background:
            task.cancel()
        await asyncio.wait(background)
        is_saved = checkpoints is None or await checkpoints.hand_over()
        snapshots.close()
        engine.close()
        return 0 if is_saved and not self._device_lost else 1

    async def _resume(self, engine: Engine, snapshots: Snapshots) -> Checkpoints | None:
        if self._folder is None:
            return None
        self._checkpoints = Checkpoints(engine, snapshots, self._folder, self._storage)
        await self._checkpoints.resume()
        return self._checkpoints

    def _note_groups(self, engine: Engine) -> None:
        engine.groups.reachable = reachable = self.groups
        for name, group in engine.groups.by_name.items():
            if group.bytes and name not in reachable:
                _log.warning(
                    "no token has group=%s, which holds %s; to reach that, write it after a token "
                    "in --token-file",
                    name,
                    format_size(group.bytes),
                )

    async def _keep_time(self, engine: Engine, callers: Callers) -> None:
        """Counts ticks, not the clock, so that no client times out while the server is paused."""
        tick = min(1.0, engine.limits.lease_time / 8, engine.limits.idle_timeout / 24)
        while True:
            await asyncio.sleep(tick)
            callers.pass_time(tick)
            self._call_log.pass_time(tick)
            engine.recent_calls.pass_time(tick)
            for group in engine.groups.by_name.values():
                group.receipts.expire()
            if ended := engine.residents.pass_time(tick):
                _log.info("%d leases ended without renewal, and their tensors are freed", ended)

    def _start_probes(self, port: int) -> None:
        self._metrics = Metrics(shows_names=self._listeners.shows_names)
        host, registry = self._listeners.host, self._metrics.registry
        try:
            probes = ProbeServer(host, port, registry, lambda: self._ready, self._fault)
        except OSError as error:
            raise self._listeners.cannot_listen(port, error) from None
        self._http_address = self._listeners.address(probes.server_address[1])

    def _fault(self) -> str | None:
        """For the probes' threads."""
        if (serving := self._serving) is None:
            return None
        (loop, engine), answered = serving, threading.Event()
        loop.call_soon_threadsafe(answered.set)
        if not answered.wait(_LOOP_ANSWER_SECONDS):
            return "the event loop does not answer"
        return "the device does not answer" if engine.backend.is_stuck() else None

    def _bind(self, server: grpc.aio.Server) -> list[str]:
        def bind(address: str) -> int:
            try:
                if (credentials := self._access.new_credentials()) is None:
                    return server.add_insecure_port(address)
                return server.add_secure_port(address, credentials)
            except RuntimeError:
                raise StartupError(f"cannot listen on {address}") from None

        listeners, addresses = self._listeners, []
        if listeners.port is not None:
            addresses.append(listeners.address(bind(listeners.address(listeners.port))))
        if listeners.unix is not None:
            addresses.append(f"unix:{listeners.unix}")
            bind(addresses[-1])
        return addresses

    def _note_call(self, call: CallRecord) -> None:
        self._call_log.note(call)
        if self._metrics is not None:
            self._metrics.record(call)

    def _lose_device(self, error: DeviceLostError) -> None:
        if not self._device_lost:
            _log.critical("%s; exiting, so that a new process can take the device", error)
        self._device_lost = True
        if self._checkpoints is not None:
            self._checkpoints.is_state_sound = False
        self.stop()


async def _until_quiet(front: Front) -> None:
    """gRPC's own shutdown cancels calls that are on their way, so first turn callers away."""
    for _ in range(_MOST_QUIET_WAITS):
        before = front.refused_while_draining
        await asyncio.sleep(_QUIET_SECONDS)
        if front.refused_while_draining == before:
            return


async def _offer_shared_memory(segments: SegmentRegistry, path: str) -> None:
    try:
        await segments.listen(path)
    except OSError as error:
        _log.warning("shared memory is off, so clients will stream: %s", error)
