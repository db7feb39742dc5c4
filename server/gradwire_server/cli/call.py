"""The command that calls a published function."""

from pathlib import Path
from typing import Any

import click

from gradwire_server.cli import array_files, connect
from gradwire_server.cli.assignments import read_for_function


@click.command()
@click.argument("name")
@click.argument("assignments", nargs=-1, metavar="INPUT=VALUE...")
@array_files.OUT
@connect.ADDRESS
@connect.connection_options(timeout=60)
def call(name: str, assignments: tuple[str, ...], out: Path | None, **connection: Any) -> None:
    """Call a published function on files and literals.

    \b
    gradwire call digits/gradients x=images.npy labels=[3,7] --out gradients.npz
    """
    with connect.connected(**connection) as client:
        info = connect.describe_function(client, name)
        # A step of training must not run if its result has nowhere to go.
        array_files.require_writable(out, [x.name for x in info.outputs])
        inputs = read_for_function(name, info, assignments)
        array_files.report(client.call(name, **inputs), out)
