"""The flags of every command that tunes a model: its picture, its profile and its server."""

from collections.abc import Callable

import click

from gradwire_server.cli import connect, models, values

COUNT = click.IntRange(1, 2**40)

_OPTIONS = [
    click.option(
        "--plot", type=values.FILE, help="Draw the curves in this .png, .svg or .pdf file."
    ),
    click.option("--profile", is_flag=True, help="Print where the time of ten early steps goes."),
    click.option(
        "--device", type=values.DEVICE, help="The embedded server's device. Default: auto."
    ),
    click.option(
        "--memory-limit",
        type=values.size(least=64 << 10),
        help="The embedded server's budget. Default: most of the machine's or the GPU's memory.",
    ),
    models.PRINT_PASSES,
    click.option("--address", help="The server: any gRPC target. Default: an embedded one."),
    connect.connection_options(timeout=20),
]


def run_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
