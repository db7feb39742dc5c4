"""A run of `gradwire quantize`: it calibrates, trains, and writes the better of the two models."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from gradwire._onnx.model import Model
from gradwire._onnx.publishing import Publisher
from gradwire._onnx.quantizing import samples
from gradwire._onnx.quantizing.calibrating import calibrated
from gradwire._onnx.quantizing.compared import Compared
from gradwire._onnx.quantizing.matching import Matching
from gradwire._onnx.quantizing.placing import with_quantizers
from gradwire._onnx.quantizing.preparing import require_not_quantized
from gradwire._onnx.quantizing.units import Units
from gradwire._onnx.recipe import Recipe
from gradwire._onnx.saving import save
from gradwire._onnx.tuning import loop
from gradwire._onnx.tuning.batches import Batch, Batches
from gradwire._onnx.tuning.schedules import Schedule
from gradwire._onnx.tuning.tenancy import Tenant
from gradwire._shared.tensors import Array
from gradwire_server.cli import models, quantizing_report
from gradwire_server.cli.runs import Advice, Footprint, Run, say

_MORE_MEMORY = "only calibrate with --steps 0, or give the server a larger --memory-limit"
ADVICE = Advice(
    large_model=_MORE_MEMORY,
    large_batch=f"lower --batch-size, {_MORE_MEMORY}",
    fixed_batch="leave the flag out",
)
_WARM_UP_SHARE = 0.05
# The float model's functions are under this name, within the run's.
_FLOAT = "float"


class Settings(NamedTuple):
    weight_bits: int
    activation_bits: int | None
    skip: tuple[str, ...]
    steps: int
    batch_size: int | None
    rate: float
    is_profiled: bool


class Job:
    """Making one checks the model and the data, which needs no server."""

    def __init__(self, run: Run, recipe: Recipe, settings: Settings) -> None:
        self._run, self._recipe, self._settings = run, recipe, settings
        with models.reading(run.files.model):
            require_not_quantized(run.files.model)
        self._float: Model = models.read_model(run.files.model, recipe)
        self._model = with_quantizers(
            self._float, settings.weight_bits, settings.activation_bits, settings.skip
        )
        self._data, self._held_out = self._samples()
        self._first = self._inputs_of(samples.for_calibration(self._data)[0])
        output = recipe.output or (self._float.outputs[0] if recipe.loss else None)
        self._compared = Compared.of(self._float, self._first, output)
        # On the held-out rows, by the model's stage.
        self._figures: dict[str, dict[str, float]] = {}

    def do(self) -> None:
        run, steps = self._run, self._settings.steps
        say(quantizing_report.opening(self._model))
        with run.server(self._footprint()) as tenant:
            batches = samples.for_calibration(self._data)
            with tqdm(batches, "calibrating", leave=False, disable=None) as bar:
                read = map(self._inputs_of, bar)
                found = calibrated(tenant.client, self._model, read, self._compared)
            model = found.model
            self._publish_float(tenant)
            self._train(tenant, model, units := Units.of(model))

        stages = {"calibrated": 0, "trained": steps} if steps else {"calibrated": 0}
        measured = run.curves.validation
        self._figures |= {name: measured[x] for name, x in stages.items() if x in measured}
        fault = self._fault_of_training()

        def write(trained: Mapping[str, Array], path: Path) -> None:
            save(model, {} if fault else units.as_weights(trained), path)

        run.finish(write)
        say(quantizing_report.sizes(model, run.files.model, run.files.out))
        say(quantizing_report.figures(self._figures, self._held_out.rows, self._recipe.loss))
        if fault:
            say(f"training {fault}, so the file has the calibrated model")
        for line in quantizing_report.remedies(found):
            say(line)

    def _fault_of_training(self) -> str | None:
        if self._run.drops_diverged_steps():
            return "diverged"
        before, after = map(self._figures.get, ("calibrated", "trained"))
        is_worse = before and after and not after["loss"] < before["loss"]
        return "did not improve on that" if is_worse else None

    def _samples(self) -> tuple[Batches, Batches]:
        """To calibrate and train on, and to measure on."""
        recipe, settings = self._recipe, self._settings
        data, given = self._run.checked_data(
            self._float, recipe, settings.batch_size, samples.USUAL_BATCH_SIZE
        )
        samples.require_enough(str(self._run.files.data), data.rows)
        data, held_out = samples.split(data, settings.steps, recipe.seed, holds_out=given is None)
        return data, held_out if given is None else given

    def _inputs_of(self, rows: Array) -> dict[str, Array]:
        arrays = self._data.batch(rows).arrays
        return {k: x for k, x in arrays.items() if k != "labels" or not self._recipe.loss}

    def _footprint(self) -> Footprint:
        """The server holds the float model too."""
        sizes = {name: x.nbytes for name, x in self._model.weights.items()}
        trained = sum([sizes[name] for name in self._model.trainable]) * bool(self._settings.steps)
        return Footprint(2 * sum(sizes.values()), 2 * trained)

    def _publisher(self, tenant: Tenant, name: str, model: Model, units: Units) -> Publisher:
        functions = partial(Matching, compared=self._compared, units=units)
        return Publisher(tenant.client, model, name, self._recipe, functions)

    def _publish_float(self, tenant: Tenant) -> None:
        """It gives the targets, or with labels the figures to compare with."""
        feeder, function = self._run.feeder(tenant), "evaluate" if self._recipe.loss else "forward"
        publisher = self._publisher(tenant, f"{tenant.name}/{_FLOAT}", self._float, Units())
        publisher.with_constants(only=[function])
        if self._recipe.loss:
            self._figures["float"] = loop.measured(feeder, f"{_FLOAT}/evaluate", self._held_out)
            return

        def outputs(arrays: dict[str, Array]) -> dict[str, Array]:
            return feeder.call(f"{_FLOAT}/forward", Batch(arrays), {})

        self._data = replace(self._data, more=samples.Targets(outputs).of)
        self._held_out = replace(self._held_out, more=samples.Targets(outputs).of)

    def _train(self, tenant: Tenant, model: Model, units: Units) -> None:
        settings, data, steps = self._settings, self._data, self._settings.steps
        publisher = self._publisher(tenant, tenant.name, units.as_variables(model), units)
        publisher.with_variables(replace=False, only=["evaluate", *["train"] * bool(steps)])
        rates = Schedule(settings.rate, steps, "cosine", int(_WARM_UP_SHARE * steps))

        def inputs(steps_done: int, _: bool) -> dict[str, Any]:
            return {"optimizer/lr" if "lr" in self._first else "lr": rates.rate(steps_done)}

        if steps:
            say(f"{steps} step{'s' * (steps > 1)} on {data.rows} rows, in batches of {data.size}")
        plan = loop.Plan(
            samples.Steps(data, steps),
            self._held_out,
            steps,
            accumulate=1,
            seed=self._recipe.seed,
            settings=inputs,
            is_profiled=settings.is_profiled,
            tells_epochs=False,
        )
        variables = publisher.variables()
        self._run.loop(tenant, plan, {name: variables[name] for name in units.names})
