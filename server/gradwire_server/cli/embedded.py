"""The child process of `gradwire.local()`.

It prints one line, "ready" or why not, and stops when its parent has gone.
"""

import contextlib
import logging
import math
import os
import select
import signal
import sys
import threading
from dataclasses import replace
from pathlib import Path

import uvloop

from gradwire._shared.wire import SEGMENT_SOCKET_SUFFIX
from gradwire_server.cli import logs
from gradwire_server.cli.startup import start_engine
from gradwire_server.compiler.compiler import CompilerOptions
from gradwire_server.device.interface import StartupError
from gradwire_server.rpc.listeners import Listeners
from gradwire_server.rpc.server import Server
from gradwire_server.runtime.devices import open_backend, parse_device
from gradwire_server.scheduling.limits import Limits
from gradwire_server.storage.checkpoints import Storage

# Its only client may be paused in a debugger for hours, and takes the server along when it dies.
_LIMITS = Limits(queue=1024, idle_timeout=86400.0, lease_time=30 * 86400.0, max_deadline=1e9)
# No flag can raise this, and a language model trains in about 600 steps for each layer.
_LIMITS = replace(_LIMITS, max_steps=1 << 17)
_POLL_SECONDS = 0.25


def main(
    path: str, device: str, state_dir: str, memory: str, host_memory: str, print_passes: str
) -> int:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    logs.configure(level=logging.WARNING)
    has_state = threading.Event()
    watched = path, os.getppid(), has_state
    threading.Thread(target=_exit_with_parent, args=watched, daemon=True).start()

    def on_ready(_: object) -> None:
        if state_dir:
            has_state.set()
        print("ready", flush=True)

    try:
        device = parse_device(device)
    except ValueError as error:
        print(f"invalid: {error}", flush=True)
        return 2
    try:
        storage = Storage(Path(state_dir) if state_dir else None)
        server = Server(Listeners(port=None, unix=path), 0, math.inf, storage)
        backend = open_backend(device, int(memory) or None)
        if backend.on_host and int(host_memory) and not int(memory):
            backend = open_backend("cpu", int(host_memory))
        engine = start_engine(backend, _LIMITS, CompilerOptions(print_passes=bool(print_passes)))
        status = uvloop.run(server.serve(engine, on_ready))
        _remove_sockets(path)
        return status
    except StartupError as error:
        print(f"failed: {error}", flush=True)
        return 1


def _exit_with_parent(path: str, parent: int, has_state: threading.Event) -> None:
    # The parent's end of stdin closes with it, unless a fork of it lives on.
    while os.getppid() == parent and not select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
        pass
    if has_state.is_set():
        # It saves its variables first.
        os.kill(os.getpid(), signal.SIGTERM)
    else:
        _remove_sockets(path)
        os._exit(0)


def _remove_sockets(path: str) -> None:
    for socket_path in (path, path + SEGMENT_SOCKET_SUFFIX):
        with contextlib.suppress(OSError):
            os.unlink(socket_path)
    with contextlib.suppress(OSError):
        os.rmdir(os.path.dirname(path))
