"""`gradwire quantize` beside ONNX Runtime's `quantize_static`, on three real models.

\b
peer      quantize_static's files and errors, without running gradwire
errors    held-out errors, the files' contents and sizes, and the plot
speed     the 8-bit files in ONNX Runtime
steps     a quantizing step beside a training step
accuracy  a classifier from `gradwire train`, before and after

Every file and figure is kept in --folder, and is not made again. After a change to gradwire, give
--again. It needs Debian's apt-get for the photographs, and its wordnet-base for the text.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

import click

from benchmarks.quantizing import chart, classifier, command, errors, models, peer, speed, steps
from benchmarks.quantizing.contents import contents, on_integer_kernels
from benchmarks.quantizing.models import TITLES, Subject
from benchmarks.runs import Spread, runs_option
from benchmarks.tables import print_table
from harness.servers import ROOT

_PARTS = ("peer", "errors", "speed", "steps", "accuracy")
_STAGES = ("calibrated", "trained")
_Rows = dict[str, dict[str, object]]


def _spread(values: Iterable[float], form: str) -> str:
    return format(Spread.of(values), form)


def _peer(subjects: list[Subject], widths: list[int]) -> None:
    rows: _Rows = {}
    for subject in subjects:
        for bits in widths:
            settings, file = peer.best(subject, bits)
            error = f"{errors.held_out(subject, file)['error']:#.3g}"
            rows[f"{TITLES[subject.name]}, {bits} bits"] = {"error": error, **settings._asdict()}
    print_table("quantize_static's best settings", rows)


def _errors(subjects: list[Subject], widths: list[int], runs: int) -> chart.Errors:
    rows: _Rows = {}
    agreements: _Rows = {}
    drawn: dict[str, dict[str, dict[int, list[float]]]] = {TITLES[x.name]: {} for x in subjects}
    for subject, bits in ((x, bits) for x in subjects for bits in widths):
        lines, title = drawn[TITLES[subject.name]], f"{TITLES[subject.name]}, {bits} bits"
        files = {"quantize_static": [peer.best(subject, bits)[1]]}
        files |= {x: command.for_each_seed(subject, bits, x, runs) for x in _STAGES}
        row = rows[title] = {}
        for name, each in files.items():
            found = [errors.held_out(subject, file) for file in each]
            lines.setdefault(name, {})[bits] = [x["error"] for x in found]
            row[name] = _spread(lines[name][bits], "#.3g")
            if "agreement" in found[0]:
                shown = _spread((100 * x["agreement"] for x in found), ".1f")
                agreements.setdefault(title, {})[name] = shown
        (theirs,), ours = lines["quantize_static"][bits], lines["trained"][bits]
        row["trained / quantize_static"] = _spread((x / theirs for x in ours), ".3f")
        row["seeds"] = len(ours)
    print_table("Squared error as a share of the signal: median and range of the seeds", rows)
    if agreements:
        print_table("Percent of rows with the float model's top class", agreements)
    return drawn


def _sizes(subjects: list[Subject], widths: list[int]) -> None:
    rows: _Rows = {}
    for subject, bits in ((x, bits) for x in subjects for bits in widths):
        file = command.quantized(subject, bits, "trained")
        before, after = contents(subject.model), contents(file, bits)
        rows[f"{TITLES[subject.name]}, {bits} bits"] = {
            "products quantized": f"{after.quantized} of {max(before.products, after.products)}",
            "their weights": f"{after.weight_bytes:,}",
            "in float": f"{before.weight_bytes:,}",
            "share": f"{after.weight_bytes / before.weight_bytes:.3f}",
            "their scales and zeros": f"{after.scale_bytes:,}",
            "the file": f"{file.stat().st_size:,}",
            "the float file": f"{subject.model.stat().st_size:,}",
        }
    print_table("The products that have a weight, and bytes", rows)


def _speed(subjects: list[Subject], runs: int) -> None:
    times: _Rows = {}
    kernels: _Rows = {}
    for subject in subjects:
        files, title = speed.files(subject), TITLES[subject.name]
        found = [speed.milliseconds(subject, run) for run in range(runs)]
        times[title] = {name: _spread((x[name] for x in found), ".1f") for name in files}
        theirs = [name for name in files if name.startswith("quantize_static")]
        ratios = (x["gradwire"] / min(x[name] for name in theirs) for x in found)
        times[title]["gradwire / the faster"] = _spread(ratios, ".2f")
        kernels[title] = {name: on_integer_kernels(files[name]) for name in [*theirs, "gradwire"]}
        kernels[title]["of"] = contents(subject.model).products
    about = f"median and range of {runs} runs"
    print_table(f"Milliseconds for {errors.BATCH_SIZE} rows in ONNX Runtime: {about}", times)
    print_table("Products with a weight that run on integer kernels", kernels)


def _steps(subjects: list[Subject], runs: int) -> None:
    rows: _Rows = {}
    for subject in subjects:
        found = [steps.milliseconds(subject, run) for run in range(runs)]
        row = rows[TITLES[subject.name]] = {"train": _spread((x["train"] for x in found), ".0f")}
        for name in "rows again", "new rows":
            row[f"quantize, {name}"] = _spread((x[name] for x in found), ".0f")
            row[f"{name} / train"] = _spread((x[name] / x["train"] for x in found), ".2f")
    about = f"median and range of {runs} runs"
    print_table(f"Milliseconds for a step of {errors.BATCH_SIZE} rows: {about}", rows)


def _accuracy(subject: Subject, widths: list[int], runs: int) -> None:
    rows: _Rows = {}
    before = classifier.percent_right(subject, subject.model)
    for bits in widths:
        row = rows[f"{bits} bits"] = {"float": f"{before:.2f}"}
        for stage in _STAGES:
            files = command.for_each_seed(subject, bits, stage, runs)
            row[stage] = _spread((classifier.percent_right(subject, x) for x in files), ".2f")
        row["seeds"] = len(files)
    print_table("The classifier's percent right: median and range of the seeds", rows)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(TITLES)))
@click.option("--part", "parts", multiple=True, type=click.Choice(_PARTS), help="Default: all.")
@click.option("--bits", type=click.Choice(["8", "4"]), help="Of the weights. Default: both.")
@runs_option
@click.option("--side", type=click.IntRange(32), default=112, help="Of the images. Default: 112.")
@click.option(
    "--folder",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=ROOT / "build" / "bench-cache" / "quantizing",
    help="Default: build/bench-cache/quantizing.",
)
@click.option("--again", is_flag=True, help="First delete what gradwire made for these parts.")
@click.option("--quick", is_flag=True, help="Few rows and steps, to try it out.")
def main(
    names: tuple[str, ...],
    parts: tuple[str, ...],
    bits: str | None,
    runs: int,
    side: int,
    folder: Path,
    again: bool,
    quick: bool,
) -> None:
    parts, widths = parts or _PARTS, [int(bits)] if bits else [8, 4]
    chosen = (names or TITLES) if set(parts) != {"accuracy"} else ()
    subjects = [models.subject(name, folder, side, quick) for name in chosen]
    tuned = [classifier.subject(folder, quick)] if "accuracy" in parts else []
    if again:
        _forget(subjects, tuned, parts, widths)
    if "peer" in parts:
        _peer(subjects, widths)
    if "errors" in parts:
        drawn = _errors(subjects, widths, runs)
        _sizes(subjects, widths)
        is_for_manual = not (names or bits or quick) and side == 112
        chart.draw(drawn, plot := (ROOT / "docs" if is_for_manual else folder) / "quantizing.png")
        print(f"\nThe plot is {plot}")
    if "speed" in parts:
        _speed(subjects, runs)
    if "steps" in parts:
        _steps(subjects, runs)
    for subject in tuned:
        _accuracy(subject, widths, runs)


def _forget(
    subjects: list[Subject], tuned: list[Subject], parts: tuple[str, ...], widths: list[int]
) -> None:
    for subject in [*subjects * ("errors" in parts), *tuned]:
        for bits in widths:
            command.forget(subject, bits)
    for subject in subjects:
        if "speed" in parts:
            command.forget(subject, 8, "calibrated")
        for part in {"speed", "steps"}.intersection(parts):
            shutil.rmtree(subject.folder / part, ignore_errors=True)


if __name__ == "__main__":
    main()
