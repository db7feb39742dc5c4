import inspect
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import gradwire
from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.op import Attr, Op
from gradwire._shared.tensors import Array
from gradwire_server.cli import array_files, comparison, connect, conversions, values
from gradwire_server.cli.assignments import read_arguments


def _tolerance(context: click.Context, option: click.Parameter, value: float | None) -> Any:
    if value is not None and not 0 <= value < math.inf:
        raise click.BadParameter(f"{value} is not a tolerance, expected a finite number from 0")
    return value


@click.command(add_help_option=False)
@click.argument("op", required=False)
@click.argument("assignments", nargs=-1, metavar="NAME=VALUE...")
@array_files.OUT
@click.option("--expect", metavar="FILE", help="Compare with these outputs; exit 1 on a mismatch.")
@click.option("--rtol", type=float, callback=_tolerance, help="For --expect. Default: by dtype.")
@click.option("--atol", type=float, callback=_tolerance, help="For --expect. Default: by dtype.")
@click.option("--address", help="The server. Default: an embedded one.")
@click.option("--device", type=values.DEVICE, default="auto", help="The embedded server's device.")
@connect.connection_options(timeout=60)
@click.option(
    "-h",
    "--help",
    "wants_help",
    is_flag=True,
    allow_from_autoenv=False,
    help="Show this message, or describe OP.",
)
def run(
    op: str | None,
    assignments: tuple[str, ...],
    out: Path | None,
    expect: str | None,
    rtol: float | None,
    atol: float | None,
    address: str | None,
    device: str,
    wants_help: bool,
    **connection: Any,
) -> None:
    """Run one op on files and literals.

    \b
    gradwire run LRN --help
    gradwire run LRN input=x.npy depth_radius=2 --out y.npy
    gradwire run LRN input=batch.safetensors:images --expect mine.npy
    gradwire run QuantizeAndDequantizeV4 input=[0.3,2] input_min=-1 input_max=1 range_given=true
    """
    if op is None:
        if not wants_help:
            raise click.UsageError(f"missing OP, expected one of {', '.join(OPS)}")
        click.echo(click.get_current_context().get_help())
        return
    declared = OPS[values.op_name(op)]
    builder = getattr(gradwire.ops, declared.snake_name)
    output_names = [output.name for output in declared.outputs]
    if wants_help:
        click.echo(_description(declared, builder))
        return
    if expect is None and (rtol is not None or atol is not None):
        raise click.UsageError("--rtol and --atol need --expect")
    array_files.require_writable(out, output_names)
    expected = None if expect is None else comparison.read_expected(expect, output_names)
    arguments = conversions.for_op(declared, read_arguments(declared, assignments))
    expression, options = builder(**arguments), connect.client_arguments(**connection)
    with gradwire.Client(address, **options) if address else gradwire.local(device) as client:
        results = client.run(expression, options["timeout"])
    results = results if isinstance(results, tuple) else [results]
    outputs = dict(zip(output_names, results, strict=True))
    array_files.report(outputs, out, briefly=bool(expected))
    if expected is not None:
        click.echo(f"attrs: {_attrs(declared, arguments) or 'none'}")
        _judge(outputs, expected, rtol, atol)


def _judge(
    outputs: dict[str, Array], expected: dict[str, Array], rtol: float | None, atol: float | None
) -> None:
    mismatches = []
    for name, array in outputs.items():
        if name not in expected:
            click.echo(f"{name} was not compared")
            continue
        matches, account = comparison.compare(array, expected[name], rtol, atol)
        click.echo(f"{name} {'matches' if matches else 'DIFFERS'}: {account}")
        mismatches += [] if matches else [name]
    if mismatches:
        raise click.ClickException(f"--expect differs in {', '.join(mismatches)}")


def _attrs(op: Op, given: dict[str, Any]) -> str:
    """As they would be typed, defaults included."""

    def typed(value: Any) -> str:
        is_literal = isinstance(value, (bool, list, tuple))
        return json.dumps(value, separators=(",", ":")) if is_literal else str(value)

    def shown(attr: Attr) -> str:
        if (value := given.get(attr.name, attr.default)) is not None:
            return typed(value)
        if attr.kind is str:
            return "|".join(attr.choices)
        return "LIST" if attr.kind is tuple else "DTYPE"

    return " ".join(f"{attr.name}={shown(attr)}" for attr in op.attrs)


def _description(op: Op, builder: Callable[..., Any]) -> str:
    typed = {input: f"{input.name}=VALUE{'...' * input.repeated}" for input in op.inputs}
    inputs = [f"[{text}]" if input.optional else text for input, text in typed.items()]
    return (
        f"Usage: gradwire run {op.name} {' '.join(inputs)} [ATTR=VALUE...] [OPTIONS]\n\n"
        f"{inspect.getdoc(builder)}\n\n"
        f"Attrs and their defaults: {_attrs(op, {}) or 'none'}\n"
        f"Outputs: {', '.join(output.name for output in op.outputs)}\n"
        f"A VALUE is a {array_files.FORMATS} file, FILE:NAME, or a literal like [1,2.5].\n"
        "`gradwire run --help` lists the options."
    )
