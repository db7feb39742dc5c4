"""Lets the server's own process be its first client, before any listener is open."""

import asyncio
import secrets
from collections.abc import Callable, Mapping
from typing import NamedTuple

import grpc

from gradwire import Client
from gradwire_server.rpc.access import Tokens
from gradwire_server.rpc.callers import Callers
from gradwire_server.rpc.front import Front, Method
from gradwire_server.rpc.grpc_options import server_options
from gradwire_server.scheduling.limits import Limits
from gradwire_server.state.groups import Caller


class Preparation(NamedTuple):
    group: str
    work: Callable[[Client], None]


async def prepare(
    preparation: Preparation, methods: Mapping[str, Method], callers: Callers, limits: Limits
) -> None:
    # An abstract socket needs no folder to write to. Any process can reach one, hence the token.
    address, token = f"unix-abstract:gradwire-{secrets.token_hex(16)}", secrets.token_hex(32)
    tokens = Tokens({token: Caller(preparation.group, is_server=True)})
    front = Front(methods, callers, limits, tokens)
    server = grpc.aio.server(handlers=[front], options=server_options(limits))
    server.add_insecure_port(address)

    def work() -> None:
        with Client(address, token=token, timeout=None) as client:
            preparation.work(client)

    await server.start()
    try:
        await asyncio.to_thread(work)
    finally:
        await server.stop(0)
