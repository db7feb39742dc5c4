"""The commands for ONNX files."""

import importlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click

import gradwire
from gradwire import Client, optim
from gradwire_server.cli import array_files, connect, values
from gradwire_server.cli.assignments import read_inputs

_Command = Callable[..., None]

_OPTIMIZERS = {x.__name__.lower(): x for x in (optim.SGD, optim.Adagrad, optim.Adam, optim.AdamW)}
_USUAL_RATE = 1e-3
_FILE = click.argument("file", type=values.FILE)
_NAME = click.option("--name", help="The model's name on the server. Default: the file's stem.")
_LOSS = click.option(
    "--loss",
    type=click.Choice(["cross-entropy", "mse"], case_sensitive=False),
    help="Of the first output and `labels`. Without one, gradients take `upstream`.",
)


def training_options(command: _Command) -> _Command:
    optimizer = click.option(
        "--optimizer",
        type=click.Choice(list(_OPTIMIZERS), case_sensitive=False),
        help="Also publish NAME/train, which needs --loss.",
    )
    rate = click.option("--lr", type=float, help=f"The optimizer's rate. Default: {_USUAL_RATE}.")
    return _LOSS(optimizer(rate(command)))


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


def read_model(file: Path, loss: str | None = None) -> Any:
    try:
        model = importlib.import_module("gradwire.onnx").load(file.expanduser())
    except ModuleNotFoundError as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        raise click.ClickException(f"cannot read {file}: {error.strerror}") from None
    if loss == "cross-entropy" and model._gives_probabilities():
        click.echo(
            f"Warning: {file.name!r} ends in Softmax, but cross-entropy takes its output for "
            "logits. Export the model without that Softmax.",
            err=True,
        )
    return model


def publisher_of(client: Client, model: Any, name: str, training: Training) -> Any:
    from gradwire._onnx.publishing import Publisher

    return Publisher(client, model, name, *training)


@click.command()
@_FILE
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
    that the server has under NAME/ win over the file's.
    """
    training, model = Training.of_flags(loss, optimizer, lr), read_model(file, loss)
    with connect.connected(**connection) as client:
        publisher = publisher_of(client, model, file.stem if name is None else name, training)
        click.echo("\n".join(publisher.with_variables(replace=replace)))


@click.command()
@_FILE
@click.argument("assignments", nargs=-1, metavar="INPUT=VALUE...")
@_LOSS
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
    model = read_model(file, loss)
    hint = "" if loss else "; or --loss, with labels in place of upstream"
    names = [*model.inputs, "labels" if loss else "upstream"]
    inputs, function = read_inputs(file.name, names, assignments, hint), "model/gradients"
    array_files.require_writable(out, [])
    with gradwire.local(device) as client:
        publisher_of(client, model, "model", Training(loss)).with_constants(only="gradients")
        outputs = connect.describe_function(client, function).outputs
        array_files.require_writable(out, [x.name for x in outputs])
        results = client._published.call(function, inputs, client._session.long_call(None))
    array_files.report(results, out)


@click.command()
@_FILE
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
