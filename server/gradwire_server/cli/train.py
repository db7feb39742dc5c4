"""`gradwire train`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from gradwire._onnx.recipe import Recipe
from gradwire._onnx.tuning.schedules import DECAYS, Schedule
from gradwire._shared.tensors import compute_dtype
from gradwire_server.cli import models, values
from gradwire_server.cli.run_flags import COUNT, run_options

if TYPE_CHECKING:
    from gradwire._onnx.model import Model

# For the file's own weights. New layers start from nothing, so alone they take ten times as much.
_RATES = {"sgd": 1e-3, "adagrad": 1e-3, "adam": 1e-4, "adamw": 1e-4}
_STATES = {"sgd": 0, "adagrad": 1, "adam": 2, "adamw": 2}
_USUAL_BATCH_SIZE = 32
_FEWER_WEIGHTS = "train fewer weights with --lora or --freeze, or give the server a larger "
_FEWER_WEIGHTS += "--memory-limit"


@click.command()
@models.FILE
@click.option("--data", type=values.FILE, required=True, help="The examples: .npz or .safetensors.")
@click.option("--out", type=values.FILE, required=True, help="The ONNX file to write.")
@click.option("--validate", type=values.FILE, help="Examples to measure on, after each epoch.")
@click.option("--epochs", type=COUNT, default=1, help="Passes over the examples.")
@click.option("--batch-size", type=COUNT, help="Default: 32, or the size that the file fixes.")
@models.recipe_options_with(loss="cross-entropy", optimizer="adamw", lr=None)
@click.option(
    "--schedule",
    type=click.Choice(list(DECAYS), case_sensitive=False),
    default="constant",
    help="How the rate falls to 0 after the warm-up.",
)
@click.option(
    "--warm-up",
    type=click.IntRange(0, 2**62),
    default=0,
    metavar="STEPS",
    help="Optimizer steps in which the rate rises from 0.",
)
@run_options
def train(
    file: Path,
    data: Path,
    out: Path,
    validate: Path | None,
    epochs: int,
    batch_size: int | None,
    recipe: Recipe,
    schedule: str,
    warm_up: int,
    plot: Path | None,
    profile: bool,
    **server: Any,
) -> None:
    """Fine-tune an ONNX model on a file with an array for each input, and `labels`.

    \b
    gradwire train model.onnx --data train.npz --validate val.npz --head 26 --pool mean \\
        --lora 8 --loss cross-entropy --out tuned.onnx

    --lr is by default 0.0001 for adam and adamw, and 0.001 for sgd and adagrad; and ten times
    that if only adapters or a new head train. A run that ends early saves its weights beside --out.
    """
    with models.reading(file):
        from gradwire._onnx.saving import save
        from gradwire._onnx.tuning.loop import Plan, steps_in_epoch
        from gradwire_server.cli.runs import Advice, Files, Footprint, Run, say

    advice = Advice(
        large_model=_FEWER_WEIGHTS,
        large_batch=f"lower --batch-size and raise --accumulate, {_FEWER_WEIGHTS}",
        fixed_batch="leave the flag out and add batches up with --accumulate",
    )
    with Run(Files(file, data, validate, out, plot).expanded(), server, advice) as run:
        model = models.read_model(file, recipe)
        recipe = replace(recipe, lr=_usual_rate(model, recipe) if recipe.lr is None else recipe.lr)
        source = click.get_current_context().get_parameter_source("loss")
        batches, validation = run.checked_data(
            model,
            recipe,
            batch_size,
            _USUAL_BATCH_SIZE,
            is_loss_assumed=source is ParameterSource.DEFAULT,
        )
        if batches.is_fixed and (spare := -batches.rows % batches.size):
            say(
                f"{run.files.model} takes {batches.size} rows at a time, so {spare} come again in "
                "each epoch"
            )
        steps = epochs * steps_in_epoch(batches, recipe.accumulate)
        rates = Schedule(recipe.rate, steps, schedule, warm_up)

        def settings(steps_done: int, ends_step: bool) -> dict[str, Any]:
            given = {"lr": rates.rate(steps_done)}
            given |= {"flush": ends_step} if recipe.accumulate > 1 else {}
            taken = model._graph.all_inputs
            return {f"optimizer/{k}" if k in taken else k: x for k, x in given.items()}

        with run.server(Footprint(*_bytes_held(model, recipe))) as tenant:
            publisher = models.publisher_of(tenant.client, model, tenant.name, recipe)
            only = ["train", *["evaluate"] * (validation is not None)]
            for line in publisher.with_variables(replace=False, only=only):
                if not line.startswith("published "):
                    say(line)
            say(
                f"{steps} step{'s' * (steps > 1)} of {recipe.optimizer} on {batches.rows} rows, "
                f"in batches of {batches.size}, with --lr {recipe.rate:g} and --loss {recipe.loss}"
            )
            if warm_up >= steps:
                say(f"--warm-up {warm_up} outlasts the run, so the rate never reaches --lr")
            changing, variables = _changing(model), publisher.variables()
            plan = Plan(
                batches, validation, steps, recipe.accumulate, recipe.seed, settings, profile
            )
            run.loop(tenant, plan, {name: x for name, x in variables.items() if name in changing})
        run.finish(partial(save, model))


def _usual_rate(model: "Model", recipe: Recipe) -> float:
    is_new = recipe.lora or set(model.trainable) <= set(model._head)
    return _RATES[str(recipe.optimizer)] * (10 if is_new else 1)


def _changing(model: "Model") -> set[str]:
    """The weights that train, and the moving statistics."""
    norms = (x for x in model._graph.uses() if x[1] and x[1].kind == "BatchNormalization")
    return {*model.trainable, *(name for name, _, position in norms if position >= 3)}


def _bytes_held(model: "Model", recipe: Recipe) -> tuple[int, int]:
    """By all the weights, and by the optimizer."""
    copies = _STATES[str(recipe.optimizer)] + (recipe.accumulate > 1)
    trained = [model.weights[name] for name in model.trainable]
    # A 16-bit weight also has a copy in float32.
    sizes = [
        x.size * compute_dtype(x.dtype).itemsize * (copies + (x.itemsize == 2)) for x in trained
    ]
    return sum([x.nbytes for x in model.weights.values()]), sum(sizes)
