"""Prepares this process to be a server."""

import contextlib
import logging
import resource
import sys
import time

from gradwire_server.compiler.compiler import CompilerOptions
from gradwire_server.device import host
from gradwire_server.device.interface import Backend, StartupError
from gradwire_server.runtime.engine import Engine
from gradwire_server.runtime.kernel_loader import WrongKernelError
from gradwire_server.scheduling.limits import Limits

_log = logging.getLogger(__name__)


def start_engine(
    backend: Backend, limits: Limits, options: CompilerOptions | None = None, *, warm: bool = False
) -> Engine:
    host.tune_allocator()
    # A worker between two slices should not wait Python's usual 5 ms for the event loop.
    sys.setswitchinterval(0.0005)
    with contextlib.suppress(ValueError, OSError):
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    engine = Engine(backend, limits, options)
    if warm:
        _log.info("compiling and checking every kernel, which takes minutes unless they are cached")
        started = time.monotonic()
        try:
            engine.kernels.warm()
        except WrongKernelError as error:
            raise StartupError(str(error)) from None
        _log.info("the kernels are ready after %.0f s", time.monotonic() - started)
    return engine
