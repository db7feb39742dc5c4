"""`gradwire train` on the three examples, beside the same recipe in PyTorch.

Both sides start from the same head and adapters, and take the same batches in the same order. Time
and memory count from the start of the process until it has written the tuned model. Memory is the
highest sum of the resident sets of a process and its children, so for gradwire, pages that the
client and the server share count twice. ONNX Runtime evaluates gradwire's file.
"""

import contextlib
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import onnxruntime
import psutil

from benchmarks import fine_tuning_peer as peer
from benchmarks.runs import Spread, runs_option
from benchmarks.tables import print_table
from gradwire._onnx.recipe import Recipe
from gradwire._onnx.tuning.batches import shuffled_rows
from gradwire_server.cli.train import train
from harness.servers import ROOT

_REPOSITORIES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet": "microsoft/resnet-18",
    "smollm": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
_SAMPLE_SECONDS, _SAMPLES_A_CENSUS = 0.01, 25


class Measured(NamedTuple):
    seconds: float
    mebibytes: float
    parameters: int
    last_line: str


def measured_run(command: list[Any], folder: Path) -> Measured:
    """Without this checkout on the path, so that an installed command runs its own code."""
    env = {name: x for name, x in os.environ.items() if name != "PYTHONPATH"}
    started, is_written, sums = time.perf_counter(), threading.Event(), [0]
    process = psutil.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True)

    def sample() -> None:
        while not is_written.wait(_SAMPLE_SECONDS):
            with contextlib.suppress(psutil.NoSuchProcess):
                if len(sums) % _SAMPLES_A_CENSUS == 1:
                    family[1:] = process.children(recursive=True)
            sums.append(sum(map(_resident_bytes, family)))

    family, lines, seconds = [process], [], 0.0
    threading.Thread(target=sample, daemon=True).start()
    with process:
        for line in process.stdout:
            lines.append(line)
            if line.startswith("wrote "):
                is_written.set()
                seconds = time.perf_counter() - started
    if process.returncode:
        raise click.ClickException(f"{command} exited with {process.returncode}")
    parameters = int(re.findall(r"(\d+) parameters train", "".join(lines))[0])
    return Measured(seconds, max(sums) / 2**20, parameters, lines[-1])


def _resident_bytes(process: psutil.Process) -> int:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.memory_info().rss
    return 0


def _cut(source: Path, target: Path, rows: int | None) -> Path:
    if rows is None:
        return source
    np.savez(target, **{name: x[:rows] for name, x in np.load(source).items()})
    return target


def _write_for_peer(name: str, flags: dict[str, Any], data: Path, work: Path) -> None:
    given = {key: flags[key] for key in ("head", "pool", "lora", "lora_alpha")}
    model = Recipe(**given).load(flags["file"])
    start = {key: model.weights[key] for key in model._head}
    for key, adapter in model._adapters.items():
        matrix = model.weights[key].T if adapter.is_transposed else model.weights[key]
        start[peer.fingerprint(matrix)] = model.weights[adapter.down]
    np.savez(work / "start.npz", **start)

    arrays = dict(np.load(data))
    count, size = len(next(iter(arrays.values()))), flags["batch_size"]
    batches = [x for epoch in range(flags["epochs"]) for x in shuffled_rows(count, size, 0, epoch)]
    with (work / "batches").open("wb") as file:
        for rows in batches:
            for array in arrays.values():
                np.save(file, array[rows])
    plan = {key: flags[key] for key in ("loss", "lr", "schedule", "warm_up")}
    plan |= {"name": name, "repository": _REPOSITORIES[name], "steps": len(batches)}
    plan |= {"arrays": list(arrays), "scale": next((x.scale for x in model._adapters.values()), 1)}
    (work / "plan.json").write_text(json.dumps(plan))


def _in_onnx_runtime(model: Path, data: Path, loss: str) -> dict[str, float]:
    session = onnxruntime.InferenceSession(model)
    return peer.figures(lambda batch: session.run(None, batch)[0], data, loss)


def _compare(
    name: str, command: Path, home: Path, work: Path, runs: int, steps: int | None
) -> None:
    example = importlib.import_module(f"fine_tune_{name}")
    if not all((home / file).exists() for file in ("model.onnx", "train.npz")):
        home.mkdir(parents=True, exist_ok=True)
        example.prepare(example.SOURCE, home)
    arguments = [str(home / "model.onnx"), "--out=tuned.onnx", *example.FLAGS.split()]
    flags = train.make_context("train", [*arguments, "--data=train.npz"]).params
    rows = steps and steps * flags["batch_size"]
    data, test = (_cut(home / file, work / file, rows) for file in ("train.npz", "test.npz"))
    _write_for_peer(name, flags, data, work)

    ours = [command, "train", *arguments, "--device=cpu", "--data"]
    if steps is None:
        # A fresh install compiles its kernels, once.
        measured_run([*ours, _cut(data, work / "first.npz", 2 * flags["batch_size"])], work)
    found: dict[str, list[Measured]] = {"gradwire": [], "PyTorch": []}
    for run in range(1, runs + 1):
        print(f"{name}: run {run} of {runs}", file=sys.stderr, flush=True)
        found["gradwire"].append(measured_run([*ours, data], work))
        # Every run gives the same weights, so only the last is evaluated.
        theirs = [sys.executable, "-P", peer.__file__, work, *[test] * (run == runs)]
        found["PyTorch"].append(measured_run(theirs, work))
    if len(counts := {x.parameters for side in found.values() for x in side}) > 1:
        raise click.ClickException(f"{name}: the two sides train {sorted(counts)} parameters")

    results = {
        "gradwire": _in_onnx_runtime(work / "tuned.onnx", test, flags["loss"]),
        "PyTorch": json.loads(found["PyTorch"][-1].last_line),
    }
    if not flags["head"]:
        results["before tuning"] = _in_onnx_runtime(home / "model.onnx", test, flags["loss"])
    table: dict[str, dict[str, Any]] = {
        side: {"held-out accuracy": f"{x['accuracy']:.2%}", "held-out loss": f"{x['loss']:.4f}"}
        for side, x in results.items()
    }
    for side, measured in found.items():
        for column, field in ("seconds", "seconds"), ("peak MiB", "mebibytes"):
            values = [getattr(x, field) for x in measured]
            table[side][column] = Spread.of(values)
    title = f"{name}, {example.FLAGS}, {counts.pop()} parameters: median and range of {runs} runs"
    print_table(title, table)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(_REPOSITORIES)))
@click.option(
    "--gradwire",
    "command",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    default=Path(sys.executable).with_name("gradwire"),
    help="The installed command. Default: this environment's.",
)
@click.option(
    "--folder",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=ROOT / "build" / "fine-tuning",
    help="Has a folder for each example, which is prepared if it is missing.",
)
@runs_option
@click.option("--steps", type=click.IntRange(1), help="Only this many batches, to try it out.")
def main(names: tuple[str, ...], command: Path, folder: Path, runs: int, steps: int | None) -> None:
    sys.path.append(str(ROOT / "examples"))
    for name in names or _REPOSITORIES:
        with tempfile.TemporaryDirectory() as work:
            _compare(name, command.absolute(), folder / name, Path(work), runs, steps)


if __name__ == "__main__":
    main()
