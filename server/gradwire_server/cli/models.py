"""The commands for ONNX files."""

import dataclasses
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from gradwire import Client, GradwireError
from gradwire._connection.local import start_local
from gradwire._onnx.recipe import LOSSES, OPTIMIZERS, POOLS, USUAL_RATE, Recipe, flag_of
from gradwire_server.cli import array_files, connect, values
from gradwire_server.cli.assignments import read_for_function

_Command = Callable[..., None]

FILE = click.argument("file", type=values.FILE)
PRINT_PASSES = click.option(
    "--print-passes", is_flag=True, help="Have the embedded server print programs after each pass."
)
_NAME = click.option("--name", help="The model's name on the server. Default: the file's stem.")

_PATTERNS: dict[str, Any] = {"multiple": True, "metavar": "PATTERN"}
_choice = partial(click.Choice, case_sensitive=False)
# By the fields of Recipe, which checks their values.
_WEIGHT_FLAGS: dict[str, dict[str, Any]] = {
    "train": {**_PATTERNS, "help": "Train only the weights that match."},
    "freeze": {**_PATTERNS, "help": "Do not train the weights that match."},
    "head": {"type": int, "metavar": "N", "help": "Add a linear layer with N outputs, `logits`."},
    "head_on": {"metavar": "TENSOR", "help": "What the head reads. Default: the first output."},
    "pool": {"type": _choice(POOLS), "help": "How the head makes one vector of all tokens."},
    "lora": {"type": int, "metavar": "RANK", "help": "Train low-rank adapters, not the weights."},
    "lora_alpha": {"type": float, "help": "Adapters are scaled by this / RANK. Default: RANK."},
    "lora_on": {**_PATTERNS, "help": "The matrices that get adapters. Default: all."},
}
_FLAGS: dict[str, dict[str, Any]] = {
    **_WEIGHT_FLAGS,
    "output": {
        "metavar": "NAME",
        "help": "The tensor that the loss and the gradients are of. Default: the first output.",
    },
    "loss": {"type": _choice(LOSSES), "help": "Of that tensor and `labels`."},
    "class_axis": {"type": int, "help": "For cross-entropy. Default: what the labels' shape says."},
    "optimizer": {"type": _choice(list(OPTIMIZERS)), "help": "What trains the weights."},
    "lr": {"type": float, "help": f"The optimizer's rate. Default: {USUAL_RATE}."},
    "weight_decay": {"type": float, "help": "As in PyTorch. Default: 0.01 for adamw, or else 0."},
    "clip": {"type": float, "metavar": "NORM", "help": "The most for the gradients' joint norm."},
    "accumulate": {"type": int, "metavar": "N", "help": "Step once in N batches, on their mean."},
    "seed": {"type": int, "help": "For new layers' first values and for training. Default: 0."},
}


def recipe_options(command: _Command) -> _Command:
    """Adds the flags that make a `Recipe`, which the command gets as `recipe`."""
    return _with_flags(_FLAGS, {}, command)


def recipe_options_with(**defaults: Any) -> Callable[[_Command], _Command]:
    """The same, for a command with defaults of its own."""
    return partial(_with_flags, _FLAGS, defaults)


def some_recipe_options(**helps: str | None) -> Callable[[_Command], _Command]:
    """The same, with only these flags, and any words of the command's own for them."""
    flags = {k: _FLAGS[k] | {"help": x or _FLAGS[k]["help"]} for k, x in helps.items()}
    return partial(_with_flags, flags, {})


def weight_options(command: _Command) -> _Command:
    """The same, with only the flags that decide which weights there are and which train."""
    return _with_flags(_WEIGHT_FLAGS, {}, command)


def _with_flags(
    flags: dict[str, dict[str, Any]], defaults: dict[str, Any], command: _Command
) -> _Command:
    @wraps(command)
    def with_recipe(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in flags}
        try:
            recipe = Recipe(**{name: x for name, x in given.items() if x is not None})
        except GradwireError as error:
            raise click.UsageError(str(error)) from None
        command(recipe=recipe, **arguments)

    decorated: _Command = with_recipe
    for name in reversed(list(flags)):
        settings = dict(flags[name])
        if name in defaults:
            settings |= {"default": defaults[name], "help": settings["help"].split(" Default:")[0]}
        decorated = click.option(flag_of(name), **settings)(decorated)
    return decorated


def require_effect(recipe: Recipe) -> None:
    """For a command that publishes."""
    if recipe.optimizer is None and recipe.clip is not None:
        raise click.UsageError("--clip needs --optimizer")
    if recipe.seed and not (recipe.optimizer or recipe.head or recipe.lora):
        raise click.UsageError("--seed needs --optimizer, --head or --lora")


@contextmanager
def reading(file: Path) -> Iterator[None]:
    try:
        importlib.import_module("gradwire.onnx")
        yield
    except ModuleNotFoundError as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        raise click.ClickException(f"cannot read {file}: {error.strerror}") from None


def read_model(file: Path, recipe: Recipe) -> Any:
    with reading(file):
        return recipe.load(file.expanduser())


def publisher_of(client: Client, model: Any, name: str, recipe: Recipe) -> Any:
    from gradwire._onnx.publishing import Publisher

    return Publisher(client, model, name, recipe)


@click.command()
@FILE
@_NAME
@recipe_options
@click.option("--replace", is_flag=True, help="Overwrite the server's weights with the file's.")
@connect.ADDRESS
@connect.connection_options(timeout=60)
def publish(file: Path, name: str | None, recipe: Recipe, replace: bool, **connection: Any) -> None:
    """Put an ONNX model's weights and functions on a server.

    The functions are NAME/forward, NAME/input_gradients and NAME/gradients; with float inputs
    NAME/jvp and NAME/jacobian; with --loss NAME/evaluate, and with --optimizer NAME/train. Weights
    that the server has under NAME/ win over the file's. If it is refused, nothing changes.
    """
    require_effect(recipe)
    model = read_model(file, recipe)
    with connect.connected(**connection) as client:
        publisher = publisher_of(client, model, file.stem if name is None else name, recipe)
        click.echo("\n".join(publisher.with_variables(replace=replace)))


@click.command()
@FILE
@click.argument("assignments", nargs=-1, metavar="INPUT=VALUE...")
@click.option(
    "--wrt",
    multiple=True,
    metavar="TENSOR",
    help="Any tensor of the graph, to get its gradient. It repeats. Default: the float inputs and "
    "the weights that train.",
)
@recipe_options
@array_files.OUT
@click.option("--device", type=values.DEVICE, default="auto", help="The embedded server's device.")
@PRINT_PASSES
def grad(
    file: Path,
    assignments: tuple[str, ...],
    wrt: tuple[str, ...],
    recipe: Recipe,
    out: Path | None,
    device: str,
    print_passes: bool,
) -> None:
    """Compute an ONNX model's gradients, on an embedded server.

    \b
    gradwire grad model.onnx x=images.npy labels=[3,7] --loss cross-entropy --out gradients.npz
    gradwire grad model.onnx x=images.npy upstream=dy.npy --out gradients.safetensors
    gradwire grad model.onnx x=images.npy upstream=dy.npy --wrt relu_16 --out slopes.npy
    """
    if recipe.optimizer is not None:
        raise click.UsageError("--optimizer has no effect on `grad`; `train` takes steps")
    if wrt and recipe.clip is not None:
        raise click.UsageError("--clip and --wrt exclude each other")
    if wrt and (recipe.train or recipe.freeze) and not recipe.lora:
        raise click.UsageError("--train and --freeze have no effect with --wrt")
    require_effect(dataclasses.replace(recipe, clip=None))
    model, function = read_model(file, recipe), "model/gradients"
    hint = "" if recipe.loss else "; or --loss, with labels in place of upstream"
    array_files.require_writable(out, [])
    with start_local(device, print_passes=print_passes) as client:
        publisher = publisher_of(client, model, "model", recipe)
        if wrt:
            publisher.with_gradients_for(wrt)
        else:
            publisher.with_constants(only=["gradients"])
        info = connect.describe_function(client, function)
        array_files.require_writable(out, [x.name for x in info.outputs])
        inputs = read_for_function(file.name, info, assignments, hint)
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
    """Write an ONNX model with the weights that the server has for it.

    It has the head that it was published with, and any adapters are merged into their matrices.
    """
    values.require_folder_of(out)
    name = file.stem if name is None else name
    with reading(file):
        from gradwire._onnx.held import new_layers_in, published_source
    with connect.connected(**connection) as client:
        recipe = new_layers_in(published_source(client, name))
        model = read_model(file, recipe)
        weights = publisher_of(client, model, name, recipe).variables()
        importlib.import_module("gradwire.onnx").save(model, weights, out)
    click.echo(f"wrote {out}, with {len(weights)} weights from the server")
