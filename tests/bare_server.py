"""The real servicer and engine without the command line, for a GPU machine with few packages."""

import asyncio
import signal
import sys

import grpc

from gradwire_server.backends.select import open_backend
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.limits import Limits
from gradwire_server.rpc import grpc_tasks
from gradwire_server.rpc.callers import Callers
from gradwire_server.rpc.front import Front
from gradwire_server.rpc.functions import Functions
from gradwire_server.rpc.regions import RegionRegistry
from gradwire_server.rpc.servicer import Servicer
from gradwire_server.rpc.state_service import StateService
from gradwire_server.storage.snapshots import Snapshots


async def serve():
    # The tests ask for this limit, and the benchmark for none.
    limit = 1 << 30 if "--memory-limit=1GiB" in sys.argv else None
    engine = Engine(open_backend("cuda:0", limit), Limits())
    grpc_tasks.install()
    callers, functions = Callers(engine), Functions(engine)
    methods = Servicer(engine, callers, RegionRegistry(0), functions).methods()
    methods |= StateService(engine, callers, functions, Snapshots(engine), None).methods()
    server = grpc.aio.server(handlers=[Front(methods, callers, engine.limits)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    print(f"listening on 127.0.0.1:{port}", flush=True)
    await stop.wait()
    await server.stop(0)


if __name__ == "__main__":
    asyncio.run(serve())
