"""Prepares this process to be a server."""

import contextlib
import logging
import resource
import sys
from collections.abc import Iterator
from typing import Any

from gradwire_server.backends import host
from gradwire_server.backends.base import Backend
from gradwire_server.engine import selfcheck
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.limits import Limits

_log = logging.getLogger(__name__)
# Even the embedded server, which is otherwise silent, says why it is taking its time.
_log.setLevel(logging.INFO)


def start_engine(backend: Backend, limits: Limits) -> Engine:
    host.tune_allocator()
    # A worker between two slices should not wait Python's usual 5 ms for the event loop.
    sys.setswitchinterval(0.0005)
    with contextlib.suppress(ValueError, OSError):
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with announcing_compiles():
        if backend.on_host:
            return Engine(backend, limits)
        _log.info(
            "loading the kernels for %s and checking them against the CPU", backend.description
        )
        engine = Engine(backend, limits)
        selfcheck.require_agreement(engine)
        return engine


@contextlib.contextmanager
def announcing_compiles() -> Iterator[None]:
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        announced = False

        def on_start(self, started: Any) -> None:
            if not self.announced:
                self.announced = True
                _log.info(
                    "compiling gradwire's CPU kernels for this machine (about a minute); "
                    "later starts load them from a cache"
                )

        def on_end(self, ended: Any) -> None:
            pass

    with event.install_listener("numba:compile", Announcer()):
        yield
