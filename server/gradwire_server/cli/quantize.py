"""`gradwire quantize`."""

import math
from pathlib import Path
from typing import Any

import click

from gradwire._onnx.recipe import Recipe
from gradwire_server.cli import models, values
from gradwire_server.cli.run_flags import COUNT, run_options


@click.command()
@models.FILE
@click.option("--data", type=values.FILE, required=True, help="The samples: .npz or .safetensors.")
@click.option("--out", type=values.FILE, required=True, help="The ONNX file to write.")
@click.option("--weight-bits", type=click.Choice(["8", "4"]), default="8", help="By channel.")
@click.option(
    "--activation-bits",
    type=click.Choice(["8", "16", "none"], case_sensitive=False),
    default="8",
    help="Of each layer's input, by tensor.",
)
@click.option(
    "--steps", type=click.IntRange(0, 2**40), default=200, help="Of training. 0 only calibrates."
)
@click.option("--batch-size", type=COUNT, help="Default: 16, or the size that the file fixes.")
@click.option(
    "--validate", type=values.FILE, help="Samples to measure on. Default: an eighth of --data."
)
@click.option("--skip", multiple=True, metavar="PATTERN", help="Leave the layers that match float.")
@models.some_recipe_options(
    output="The tensor to keep right. Default: every float output, or with --loss the first.",
    loss="Train on `labels` with this loss, and not on the float model's outputs.",
    class_axis=None,
    seed="For the order of the samples, and which are held out. Default: 0.",
)
@click.option("--lr", default=0.01, help="How far a weight moves in a step, in steps of its grid.")
@run_options
def quantize(
    file: Path,
    data: Path,
    out: Path,
    weight_bits: str,
    activation_bits: str,
    steps: int,
    batch_size: int | None,
    validate: Path | None,
    skip: tuple[str, ...],
    recipe: Recipe,
    lr: float,
    plot: Path | None,
    profile: bool,
    **server: Any,
) -> None:
    """Quantize an ONNX model, on a file of samples with an array for each input.

    \b
    gradwire quantize model.onnx --data samples.npz --weight-bits 4 --out small.onnx

    It calibrates, and then trains the weights and the ranges until the outputs match the float
    model's, which needs no labels. The result is a QDQ file with integer weights.
    """
    if not 0 < lr < math.inf:
        raise click.UsageError(f"--lr is {lr}, expected a finite number above 0")
    with models.reading(file):
        from gradwire_server.cli.quantizing import ADVICE, Job, Settings
        from gradwire_server.cli.runs import Files, Run

    bits = None if activation_bits == "none" else int(activation_bits)
    settings = Settings(int(weight_bits), bits, skip, steps, batch_size, lr, profile)
    with Run(Files(file, data, validate, out, plot).expanded(), server, ADVICE) as run:
        Job(run, recipe, settings).do()
