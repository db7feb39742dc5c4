"""`gradwire quantize`, as a user types it. It never sees the held-out rows."""

import subprocess
import sys
from itertools import count, takewhile
from pathlib import Path

from benchmarks.quantizing.models import Subject, made

GRADWIRE = Path(sys.executable).with_name("gradwire")
_QUICK_STEPS = 4


def quantized(subject: Subject, bits: int, stage: str, seed: int = 0) -> Path:
    """The `stage` is "calibrated" or "trained". What the command printed is beside the file."""
    file = _file(subject, bits, stage, seed)

    def quantize(path: Path) -> None:
        flags = ["--weight-bits", str(bits), "--seed", str(seed)]
        if stage == "calibrated" or subject.is_quick:
            flags += ["--steps", str(_QUICK_STEPS * (stage == "trained"))]
        print(f"{subject.name}: gradwire quantize {' '.join(flags)}", file=sys.stderr)
        files = [subject.model, "--data", subject.train, "--out", path]
        with file.with_suffix(".txt").open("w") as report:
            subprocess.run([GRADWIRE, "quantize", *files, *flags], stdout=report, check=True)

    return made(file, quantize)


def for_each_seed(subject: Subject, bits: int, stage: str, runs: int) -> list[Path]:
    """The first `runs` seeds, and any that an earlier run has added to them."""
    seeds = takewhile(lambda x: x < runs or _file(subject, bits, stage, x).exists(), count())
    return [quantized(subject, bits, stage, seed) for seed in seeds]


def forget(subject: Subject, bits: int, stage: str = "*") -> None:
    for file in subject.folder.glob(f"gradwire/{stage}-{bits}-bits-*"):
        file.unlink()


def _file(subject: Subject, bits: int, stage: str, seed: int) -> Path:
    return subject.folder / "gradwire" / f"{stage}-{bits}-bits-seed-{seed}.onnx"
