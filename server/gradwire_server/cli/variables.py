"""The commands that list, save and load a server's variables."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gradwire import Table
from gradwire._connection import weights
from gradwire._shared.tensors import byte_count
from gradwire_server.cli import connect
from gradwire_server.scheduling.limits import format_size

_Command = Callable[..., None]


def _options(prefix_help: str, timeout: float | None) -> Callable[[_Command], _Command]:
    prefix = click.option("--prefix", default="", help=prefix_help)
    return lambda command: connect.ADDRESS(prefix(connect.connection_options(timeout)(command)))


@click.command()
@_options("Only those whose names begin with this.", timeout=connect.USUAL_TIMEOUT)
@click.option(
    "--json", "as_json", is_flag=True, envvar="GRADWIRE_VARIABLES_JSON", help="Print JSON."
)
def variables(prefix: str, as_json: bool, **connection: Any) -> None:
    """List the variables of the token's group."""
    with connect.connected(**connection) as client:
        found = [_described(name, x) for name, x in client.variables(prefix).items()]
    if as_json:
        click.echo(json.dumps(found, indent=2))
    else:
        click.echo(_table(found) if found else "no variables")


def _described(name: str, variable: Any) -> dict[str, Any]:
    is_table = isinstance(variable, Table)
    info = variable._info if is_table else None
    shape = [dim.size for dim in info.shape.dim] if info else variable.shape
    return {
        "name": name,
        "dtype": variable.dtype.name,
        "shape": shape,
        "bytes": info.bytes if info else byte_count(variable.dtype, variable.shape),
        "trainable": variable.trainable,
    } | ({"shard": info.table.shard, "shards": info.table.shards} if info else {})


def _table(found: list[dict[str, Any]]) -> str:
    rows = [["name", "dtype", "shape", "size", "trainable"]]
    for x in found:
        shape, flag = json.dumps(x["shape"], separators=(",", ":")), x["trainable"]
        if "shard" in x:
            shape += " by key" + f", shard {x['shard']} of {x['shards']}" * (x["shards"] > 1)
        rows.append([x["name"], x["dtype"], shape, format_size(x["bytes"]), ("no", "yes")[flag]])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    total = format_size(sum(x["bytes"] for x in found))
    return "\n".join([*lines, f"{len(found)} variable{'s' * (len(found) > 1)}, {total}"])


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@_options("Only those whose names begin with this.", timeout=None)
def save(file: Path, prefix: str, **connection: Any) -> None:
    """Download variables to a safetensors FILE."""
    with connect.connected(**connection) as client:
        client.save(file, prefix, timeout=connection["timeout"])


@click.command()
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option(
    "--address",
    multiple=True,
    default=[connect.USUAL_ADDRESS],
    help="The server: any gRPC target. Give one for each shard of a keyed table, in order.",
)
@click.option("--prefix", default="", help="Put this before each name.")
@connect.connection_options(timeout=None)
def load_weights(
    files: tuple[Path, ...], address: tuple[str, ...], prefix: str, **connection: Any
) -> None:
    """Create or overwrite variables from safetensors FILES, or the index of several.

    Each row of a keyed table goes to its shard, and plain variables go to the first server.
    """
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(connect.connected(x, **connection)) for x in address]
        sessions = [client._session for client in clients]
        weights.load(sessions, files, prefix, sessions[0].long_call(connection["timeout"]))
