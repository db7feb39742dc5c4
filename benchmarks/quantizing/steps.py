"""A step of `gradwire quantize` beside one of `gradwire train`, timed by their progress bars."""

import contextlib
import os
import pty
import re
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

import click
import numpy as np

from benchmarks.quantizing import errors
from benchmarks.quantizing.command import GRADWIRE
from benchmarks.quantizing.models import Subject, kept

# The first steps compile and bind.
_UNSETTLED = 3
# The float model runs up to this many batches before their steps.
_AHEAD = 2
_TIMED, _QUICK_TIMED = 8, 2
_TERMINAL_SIZE = 24, 120


def milliseconds(subject: Subject, run: int) -> dict[str, float]:
    """A step of `train`, and of `quantize` on `new rows` and on `rows again`."""
    return kept(subject.folder / "steps" / f"{run}.json", lambda: _measure(subject))


def _measure(subject: Subject) -> dict[str, float]:
    print(f"{subject.name}: timing steps", file=sys.stderr)
    timed, size = _QUICK_TIMED if subject.is_quick else _TIMED, errors.BATCH_SIZE
    settled, batches = _UNSETTLED + timed, _UNSETTLED + timed + _AHEAD
    inputs = dict(np.load(subject.train))

    def rows(count: int) -> dict[str, np.ndarray]:
        return {name: x.take(range(count * size), 0, mode="wrap") for name, x in inputs.items()}

    with tempfile.TemporaryDirectory() as work:
        np.savez(one := Path(work, "one.npz"), **rows(1))
        np.savez(samples := Path(work, "samples.npz"), **rows(batches))
        shape = settled * size, *errors.first_output(subject.model, one).shape[1:]
        labels = np.random.default_rng(0).standard_normal(shape, np.float32)
        np.savez(labelled := Path(work, "labelled.npz"), **rows(settled), labels=labels)
        both = [subject.model, f"--out={work}/out.onnx", f"--batch-size={size}", "--device=cpu"]
        plain = _ends(
            ["train", *both, f"--data={labelled}", "--loss=mse", "--optimizer=adam"], settled
        )
        # With --validate it holds no rows back, so that the first pass is just `batches` steps.
        steps = batches + timed
        ours = _ends(
            ["quantize", *both, f"--data={samples}", f"--validate={one}", f"--steps={steps}"], steps
        )
    return {
        "train": 1e3 * (plain[settled] - plain[_UNSETTLED]) / timed,
        "new rows": 1e3 * (ours[settled] - ours[_UNSETTLED]) / timed,
        "rows again": 1e3 * (ours[steps] - ours[batches]) / timed,
    }


def _ends(arguments: list[str | Path], steps: int) -> dict[int, float]:
    """When the bar first showed each count of steps. It draws only on a terminal."""
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, _TERMINAL_SIZE)
    env = os.environ | {"TQDM_MININTERVAL": "0", "TQDM_MINITERS": "1"}
    pattern, shown, ends = re.compile(rb" (\d+)/%d \[[^\]]*loss" % steps), b"", {}
    command = [GRADWIRE, *arguments]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=env) as process:
        os.close(terminal)
        # A terminal that nobody holds any more gives an error, and not an end.
        with contextlib.suppress(OSError), open(reader, "rb", buffering=0) as stream:
            while more := stream.read(1 << 16):
                now, shown = time.perf_counter(), shown + more
                ends = {int(x): now for x in pattern.findall(shown)} | ends
    if process.returncode or len(ends) != steps:
        raise click.ClickException(
            f"gradwire {arguments[0]} showed {len(ends)} of {steps} steps, and exited with "
            f"{process.returncode}: {shown[-2000:].decode(errors='replace')}"
        )
    return ends
