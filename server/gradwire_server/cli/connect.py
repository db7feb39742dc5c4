"""The flags with which a command reaches a server."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from gradwire import Client
from gradwire.v1.service_pb2 import GetInfoResponse
from gradwire.v1.state_pb2 import FunctionInfo
from gradwire_server.cli import values

_Command = TypeVar("_Command", bound=Callable[..., Any])
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

USUAL_ADDRESS = "127.0.0.1:50051"
ADDRESS = click.option("--address", default=USUAL_ADDRESS, help="The server: any gRPC target.")
USUAL_TIMEOUT = 60


def connection_options(timeout: float | None) -> Callable[[_Command], _Command]:
    options = [
        click.option(
            "--timeout", type=values.duration(), default=timeout, help="Seconds for a call."
        ),
        click.option("--token-file", type=_FILE, help="Send this file's first token."),
        click.option("--ca", type=_FILE, help="Use TLS, and trust this authority (PEM)."),
        click.option("--tls-cert", type=_FILE, help="The client's certificate chain (PEM)."),
        click.option("--tls-key", type=_FILE, help="Its private key (PEM)."),
    ]

    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def client_arguments(
    timeout: float,
    token_file: Path | None,
    ca: Path | None,
    tls_cert: Path | None,
    tls_key: Path | None,
) -> dict[str, Any]:
    """The keyword arguments of `Client` that those flags stand for."""
    from gradwire_server.rpc.access import read_tokens

    return {
        "timeout": timeout,
        "token": next(iter(read_tokens(token_file))) if token_file else None,
        "root_certificates": ca,
        "certificate_chain": tls_cert,
        "private_key": tls_key,
    }


def describe_server(address: str, arguments: dict[str, Any]) -> GetInfoResponse:
    with Client(address, **arguments) as client:
        return client.info()


def describe_function(client: Client, name: str) -> FunctionInfo:
    info: FunctionInfo = client._published.listed(name, client._session.call(None)).functions[0]
    return info


@contextmanager
def connected(address: str, timeout: float | None, **rest: Any) -> Iterator[Client]:
    # A transfer with no timeout still gives up on a server that has gone.
    arguments = client_arguments(timeout or USUAL_TIMEOUT, **rest)
    try:
        with Client(address, **arguments) as client:
            yield client
    except OSError as error:
        raise click.ClickException(str(error)) from None
