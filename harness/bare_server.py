"""The real servicer and engine without the command line, for a GPU machine with few packages.

Of `gradwire serve`'s flags it heeds only the compiler's, and the tests' memory limit. `--emulated`
is its own.
"""

import asyncio
import gc
import importlib.util
import os
import signal
import sys

import grpc

from gradwire_server.cli.startup import start_engine
from gradwire_server.codec.segments import SegmentRegistry
from gradwire_server.compiler.compiler import CompilerOptions
from gradwire_server.rpc import grpc_tasks
from gradwire_server.rpc.callers import Callers
from gradwire_server.rpc.front import Front
from gradwire_server.rpc.grpc_options import server_options
from gradwire_server.rpc.servicer import Servicer
from gradwire_server.rpc.state_service import StateService
from gradwire_server.runtime.devices import open_backend
from gradwire_server.scheduling.limits import Limits
from gradwire_server.storage.snapshots import Snapshots


def lose_device(error):
    print(error, file=sys.stderr, flush=True)
    os._exit(1)


async def serve():
    limit = 1 << 30 if "--memory-limit=1GiB" in sys.argv else None
    optimize = next((x[11:] for x in sys.argv if x.startswith("--optimize=")), "auto")
    options = CompilerOptions(optimize, print_passes="--print-passes" in sys.argv)
    engine = start_engine(open_backend("cuda:0", limit), Limits(), options)
    engine.on_device_lost = lose_device
    grpc_tasks.install()
    callers = Callers(engine)
    methods = Servicer(engine, SegmentRegistry(0)).methods()
    methods |= StateService(engine, Snapshots(engine, None), None).methods()
    front = Front(methods, callers, engine.limits)
    server = grpc.aio.server(handlers=[front], options=server_options(engine.limits))
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    gc.collect()
    gc.freeze()
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    print(f"listening on 127.0.0.1:{port}", flush=True)
    await stop.wait()
    await server.stop(0)
    # It holds nothing to save, and the emulated device cannot outlast Python's shutdown.
    os._exit(0)


if __name__ == "__main__":
    if "--emulated" in sys.argv:
        from harness.emulator.installing import install

        install()
    # Steps are timed on this server, so it has the real one's event loop if it can.
    importlib.import_module("uvloop" if importlib.util.find_spec("uvloop") else "asyncio").run(
        serve()
    )
