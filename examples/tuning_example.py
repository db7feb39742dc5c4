"""What the three fine_tune_*.py examples share: their command line, files and dictionary."""

import argparse
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

WORDNET = Path("/usr/share/wordnet")


def nouns(wordnet: Path) -> list[tuple[str, int, str]]:
    """Each noun's word, kind (0 to 25) and definition, in a fixed random order."""
    # The licence comes first, indented. Each other line has a kind second and a gloss last.
    lines = (wordnet / "data.noun").read_text(encoding="utf-8").splitlines()
    entries = [line.partition("|")[::2] for line in lines if line[:1].isdigit()]
    found = [
        (fields[4].replace("_", " "), int(fields[1]) - 3, gloss.partition('; "')[0].strip())
        for fields, gloss in ((head.split(), gloss) for head, gloss in entries)
    ]
    return [found[i] for i in np.random.default_rng(0).permutation(len(found))]


def save_splits(folder: Path, rows: dict[str, int], **arrays: np.ndarray) -> None:
    """Writes a file for each name in `rows`, and no row goes into two."""
    start = 0
    for name, count in rows.items():
        np.savez(folder / f"{name}.npz", **{k: x[start : start + count] for k, x in arrays.items()})
        start += count


def main(about: str, prepare: Callable[[Path, Path], None], source: Path, flags: str) -> None:
    """Prepares a folder and trains in it. Flags that it does not know go to `gradwire train`."""
    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("folder", type=Path, help="for the model, the data and tuned.onnx")
    parser.add_argument("--source", type=Path, default=source, help=f"the data set ({source})")
    parser.add_argument("--prepare-only", action="store_true", help="print the command, and stop")
    options, more = parser.parse_known_args()
    if not options.source.is_dir():
        parser.error(f"{options.source} is missing; install the data set, or give --source")
    options.folder.mkdir(parents=True, exist_ok=True)
    prepare(options.source, options.folder)
    files = "model.onnx --data train.npz --validate validation.npz --out tuned.onnx"
    arguments = ["train", *files.split(), *flags.split(), *more]
    print(f"cd {shlex.quote(str(options.folder))} && gradwire {shlex.join(arguments)}", flush=True)
    if not options.prepare_only:
        command = [sys.executable, "-m", "gradwire_server", *arguments]
        sys.exit(subprocess.call(command, cwd=options.folder))
