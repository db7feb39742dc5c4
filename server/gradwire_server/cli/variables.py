"""The commands that list, save and load a server's variables."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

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
        found: list[dict[str, Any]] = [
            {
                "name": name,
                "dtype": x.dtype.name,
                "shape": x.shape,
                "bytes": byte_count(x.dtype, tuple(size or 0 for size in x.shape)),
                "trainable": x.trainable,
            }
            for name, x in client.variables(prefix).items()
        ]
    if as_json:
        click.echo(json.dumps(found, indent=2))
    else:
        click.echo(_table(found) if found else "no variables")


def _table(found: list[dict[str, Any]]) -> str:
    rows = [["name", "dtype", "shape", "size", "trainable"]]
    for x in found:
        shape, flag = json.dumps(x["shape"], separators=(",", ":")), x["trainable"]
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
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@_options("Put this before each name.", timeout=None)
def load_weights(file: Path, prefix: str, **connection: Any) -> None:
    """Create or overwrite variables from a safetensors FILE, or the index of several."""
    with connect.connected(**connection) as client:
        client.load(file, prefix, timeout=connection["timeout"])
