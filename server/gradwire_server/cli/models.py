"""The commands for ONNX files."""

import importlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click

import gradwire
from gradwire import Client, optim
from gradwire_server.cli import array_files, connect, conversions, values
from gradwire_server.cli.assignments import read_inputs

_Command = Callable[..., None]

_OPTIMIZERS = {x.__name__.lower(): x for x in (optim.SGD, optim.Adagrad, optim.Adam, optim.AdamW)}
_USUAL_RATE = 1e-3
FILE = click.argument("file", type=values.FILE)
_NAME = click.option("--name", help="The model's name on the server. Default: the file's stem.")
_LOSS = click.option(
    "--loss",
    type=click.Choice(["cross-entropy", "mse"], case_sensitive=False),
    help="Of the first output and `labels`. Without one, gradients take `upstream`.",
)


def pattern_options(command: _Command) -> _Command:
    """The command does not take them as parameters: `patterns` gives them."""

    def note(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> None:
        context.meta[f"{__name__}.{option.name}"] = given

    option = partial(click.option, multiple=True, metavar="PATTERN", expose_value=False)
    train = option("--train", callback=note, help="Train only the weights that match.")
    freeze = option("--freeze", callback=note, help="Do not train the weights that match.")
    return train(freeze(command))


def patterns() -> dict[str, tuple[str, ...]]:
    noted = click.get_current_context().meta
    return {name: noted.get(f"{__name__}.{name}", ()) for name in ("train", "freeze")}


def training_options(command: _Command) -> _Command:
    optimizer = click.option(
        "--optimizer",
        type=click.Choice(list(_OPTIMIZERS), case_sensitive=False),
        help="Also publish NAME/train, which needs --loss.",
    )
    rate = click.option("--lr", type=float, help=f"The optimizer's rate. Default: {_USUAL_RATE}.")
    return _LOSS(optimizer(rate(pattern_options(command))))


class Training(NamedTuple):
    loss: str | None = None
    optimizer: Any = None

    @classmethod
    def of_flags(cls, loss: str | None, optimizer: str | None, lr: float | None) -> "Training":
        if optimizer is None:
            if lr is not None:
                raise click.UsageError("--lr needs --optimizer")
            return cls(loss)
        if loss is None:
            raise click.UsageError("--optimizer needs --loss")
        if lr is not None and not 0 <= lr < math.inf:
            raise click.UsageError(f"--lr is {lr}, expected a finite number from 0")
        return cls(loss, _OPTIMIZERS[optimizer](_USUAL_RATE if lr is None else lr))


@contextmanager
def reading(file: Path) -> Iterator[None]:
    try:
        importlib.import_module("gradwire.onnx")
        yield
    except ModuleNotFoundError as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        raise click.ClickException(f"cannot read {file}: {error.strerror}") from None


def read_model(file: Path) -> Any:
    """With the weights trainable that the command's --train and --freeze choose."""
    with reading(file):
        return importlib.import_module("gradwire.onnx").load(file.expanduser(), **patterns())


def publisher_of(client: Client, model: Any, name: str, training: Training) -> Any:
    from gradwire._onnx.publishing import Publisher

    return Publisher(client, model, name, *training)


@click.command()
@FILE
@_NAME
@training_options
@click.option("--replace", is_flag=True, help="Overwrite the server's weights with the file's.")
@connect.ADDRESS
@connect.connection_options(timeout=60)
def publish(
    file: Path,
    name: str | None,
    loss: str | None,
    optimizer: str | None,
    lr: float | None,
    replace: bool,
    **connection: Any,
) -> None:
    """Put an ONNX model's weights and functions on a server.

    The functions are NAME/forward, NAME/input_gradients, NAME/gradients and NAME/train. Weights
    that the server has under NAME/ win over the file's. If it is refused, nothing changes.
    """
    training, model = Training.of_flags(loss, optimizer, lr), read_model(file)
    with connect.connected(**connection) as client:
        publisher = publisher_of(client, model, file.stem if name is None else name, training)
        click.echo("\n".join(publisher.with_variables(replace=replace)))


@click.command()
@FILE
@click.argument("assignments", nargs=-1, metavar="INPUT=VALUE...")
@_LOSS
@pattern_options
@array_files.OUT
@click.option("--device", type=values.DEVICE, default="auto", help="The embedded server's device.")
def grad(
    file: Path, assignments: tuple[str, ...], loss: str | None, out: Path | None, device: str
) -> None:
    """Compute an ONNX model's gradients, on an embedded server.

    \b
    gradwire grad model.onnx x=images.npy labels=[3,7] --loss cross-entropy --out gradients.npz
    gradwire grad model.onnx x=images.npy upstream=dy.npy --out gradients.safetensors
    """
    model = read_model(file)
    hint = "" if loss else "; or --loss, with labels in place of upstream"
    names = [*model.inputs, "labels" if loss else "upstream"]
    inputs, function = read_inputs(file.name, names, assignments, hint), "model/gradients"
    array_files.require_writable(out, [])
    with gradwire.local(device) as client:
        publisher_of(client, model, "model", Training(loss)).with_constants(only="gradients")
        info = connect.describe_function(client, function)
        array_files.require_writable(out, [x.name for x in info.outputs])
        inputs = conversions.for_function(inputs, info.inputs)
        results = client._published.call(function, inputs, client._session.long_call(None))
    array_files.report(results, out)


@click.command()
@FILE
@_NAME
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The ONNX file to write.",
)
@connect.ADDRESS
@connect.connection_options(timeout=60)
def export(file: Path, name: str | None, out: Path, **connection: Any) -> None:
    """Write an ONNX model with the weights that the server has for it."""
    values.require_folder_of(out)
    model = read_model(file)
    with connect.connected(**connection) as client:
        publisher = publisher_of(client, model, file.stem if name is None else name, Training())
        weights = publisher.variables()
        importlib.import_module("gradwire.onnx").save(model, weights, out)
    click.echo(f"wrote {out}, with {len(weights)} weights from the server")
