import ast
import inspect
import json
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_origin

import click
import numpy as np

import gradwire
from gradwire._signature import STEP_FIELDS
from gradwire._tensors import BFLOAT16, Array
from gradwire_server.cli import connect, values
from gradwire_server.rpc.programs import METHODS

_MOST_PRINTED = 32


@click.command()
@click.argument("op")
@click.argument("assignments", nargs=-1, metavar="NAME=VALUE...")
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="Save the outputs (.npz)."
)
@click.option("--address", help="The server. Default: an embedded one.")
@click.option("--device", type=values.DEVICE, default="auto", help="The embedded server's device.")
@connect.connection_options(timeout=60)
def run(
    op: str,
    assignments: tuple[str, ...],
    out: Path | None,
    address: str | None,
    device: str,
    **connection: Any,
) -> None:
    """Run one op on .npy files and literals.

    \b
    gradwire run LRN input=x.npy depth_radius=2 --out y.npz
    gradwire run QuantizeAndDequantizeV4 input=[0.3,2] input_min=-1 input_max=1 range_given=true
    """
    name = values.op_name(op)
    builder = getattr(gradwire.ops, STEP_FIELDS[name].name)
    expression = builder(**_arguments(name, builder, assignments))
    values.require_folder_of(out)
    options = connect.client_arguments(**connection)
    with gradwire.Client(address, **options) if address else gradwire.local(device) as client:
        results = client.run(expression, options["timeout"])
    names = [field.name for field in METHODS[name].output_type.fields]
    outputs = dict(zip(names, results if isinstance(results, tuple) else [results], strict=True))
    for output, array in outputs.items():
        shown = (
            "" if out else f" = {np.array2string(array, threshold=_MOST_PRINTED, separator=', ')}"
        )
        click.echo(f"{output}: {array.dtype.name}{list(array.shape)}{shown}")
    if out is not None:
        try:
            # Given a name, NumPy would add a suffix to it.
            with out.open("wb") as file:
                np.savez(file, **outputs)
        except OSError as error:
            raise click.ClickException(f"cannot write {out}: {error.strerror}") from None


def _arguments(
    op: str, builder: Callable[..., Any], assignments: tuple[str, ...]
) -> dict[str, Any]:
    parameters = inspect.signature(builder).parameters
    arguments: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or name not in parameters:
            raise click.UsageError(
                f"{op}: got {assignment!r}, expected NAME=VALUE with one of {', '.join(parameters)}"
            )
        value = _value(f"{op}: {name}", text)
        if get_origin(parameters[name].annotation) is Sequence:
            arguments.setdefault(name, []).append(value)
        elif name in arguments:
            raise click.UsageError(f"{op}: {name} is given twice")
        else:
            arguments[name] = value
    required = [
        name for name, parameter in parameters.items() if parameter.default is parameter.empty
    ]
    if missing := [name for name in required if name not in arguments]:
        raise click.UsageError(f"{op}: missing {', '.join(f'{name}=VALUE' for name in missing)}")
    return arguments


def _value(label: str, text: str) -> Any:
    path = Path(text).expanduser()
    if path.suffix.lower() in (".npy", ".npz"):
        return _load(label, path)
    for parse in (
        float if text.lstrip("+-").isalpha() else json.loads,
        json.loads,
        ast.literal_eval,
    ):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError):
            continue
    if not text.isidentifier():
        raise click.UsageError(
            f"{label} is {text!r}, expected a .npy file or a literal like [1,2.5]"
        )
    return {"true": True, "false": False}.get(text.lower(), text)


def _load(label: str, path: Path) -> Array:
    try:
        loaded = np.load(path, allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            with loaded as archive:
                if len(archive) != 1:
                    raise ValueError(f"it holds {len(archive)} arrays, expected one")
                loaded = archive[archive.files[0]]
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        reason = error.strerror if isinstance(error, OSError) else str(error).partition(". ")[0]
        raise click.ClickException(f"{label}: cannot read {path}: {reason}") from None
    array: Array = loaded
    # NumPy saves bfloat16 as two opaque bytes.
    return array.view(BFLOAT16) if array.dtype == np.dtype("V2") else array
