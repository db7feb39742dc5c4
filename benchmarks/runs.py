"""Repeats a benchmark in fresh processes, and gives each figure's median and range."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.tables import format_figure, print_table

# By title, row and column.
Tables = dict[str, dict[str, dict[str, float]]]

_RESULT_FILE = "BENCH_RESULT_FILE"

runs_option = click.option("--runs", type=click.IntRange(1), default=3, show_default=True)


class Spread(NamedTuple):
    median: float
    least: float
    most: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        found = sorted(values)
        return cls(statistics.median(found), found[0], found[-1])

    def __str__(self) -> str:
        return format(self)

    def __format__(self, form: str) -> str:
        median, least, most = (format(x, form) if form else format_figure(x) for x in self)
        return median if least == most else f"{median} ({least}–{most})"  # noqa: RUF001


def repeat(measure: Callable[[], Tables], runs: int) -> dict[str, dict[str, dict[str, Spread]]]:
    """Runs this command again for each run. In such a run, it measures once and exits."""
    if _RESULT_FILE in os.environ:
        Path(os.environ[_RESULT_FILE]).write_text(json.dumps(measure()))
        raise SystemExit(0)
    results: list[Tables] = []
    for number in range(runs):
        print(f"Run {number + 1} of {runs}", file=sys.stderr, flush=True)
        with tempfile.NamedTemporaryFile("r") as file:
            env = os.environ | {_RESULT_FILE: file.name}
            subprocess.run([sys.executable, *sys.orig_argv[1:]], env=env, check=True)
            results.append(json.load(file))

    def spread(title: str, row: str, column: str) -> Spread:
        # A count that a run never made is zero.
        return Spread.of(tables[title][row].get(column, 0) for tables in results)

    merged = {
        title: {
            row: {
                column: spread(title, row, column) for run in results for column in run[title][row]
            }
            for row in rows
        }
        for title, rows in results[0].items()
    }
    for title, rows in merged.items():
        print_table(f"{title}: median and range of {runs} runs", rows)
    return merged
