"""Prints and saves each result as it comes, and sums them up at the end."""

import dataclasses
import json
import textwrap
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.gpu_report.protocol import Outcome, Result
from benchmarks.tables import format_figure, format_table

_PROGRESS_SECONDS = 15.0
_MOST_FAILURES_LISTED = 20
_MOST_NOTE_CHARACTERS = 4000


class Journal:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._text, self._data, self._log = (
            folder / f"gpu-report.{kind}" for kind in ("txt", "jsonl", "log")
        )
        for path in (self._text, self._data, self._log):
            path.write_text("")
        self.results: dict[str, list[Result]] = {}
        self._expected: dict[str, set[str]] = {}
        self._stage = ""
        self._began_at = self._spoke_at = time.monotonic()

    def begin(self, stage: str, title: str) -> None:
        self._stage, self.results[stage], self._expected[stage] = stage, [], set()
        self._say(f"\n== {stage}, at {time.monotonic() - self._began_at:.0f} s: {title}")
        self.log(f"\n== {stage}\n")

    def expect(self, names: list[str]) -> None:
        self._expected[self._stage].update(names)

    def record(self, result: Result) -> None:
        result.note = result.note[:_MOST_NOTE_CHARACTERS]
        self.results[self._stage].append(result)
        _append(self._data, json.dumps({"stage": self._stage} | dataclasses.asdict(result)) + "\n")
        if result.figures or result.note:
            line = f"{result.outcome:9} {result.name}  {_in_a_line(result.figures)}".rstrip()
            self._say("\n".join(filter(None, [line, textwrap.indent(result.note, " " * 12)])))
        elif time.monotonic() - self._spoke_at > _PROGRESS_SECONDS:
            # Thousands of tests that pass would bury the rest.
            self._say(f"so far    {self._tally(self._stage, 'to go')}")

    def end(self) -> None:
        """A stage that showed nothing must not look like one that passed."""
        outcomes = {result.outcome for result in self.results[self._stage]}
        has_rows = self._expected[self._stage] or outcomes
        if has_rows and outcomes <= {Outcome.CUT_SHORT}:
            self.record(Result("the stage", Outcome.FAILED, note="no row finished in its time"))
        self._say(self._tally(self._stage))

    def log(self, output: str) -> None:
        if output:
            _append(self._log, output)

    def count(self, outcome: Outcome) -> int:
        return sum(result.outcome is outcome for found in self.results.values() for result in found)

    def summarize(self, tables: dict[str, str]) -> None:
        """`tables` has a title for each stage whose figures are repeated."""
        self._say(f"\n== Summary, at {time.monotonic() - self._began_at:.0f} s\n")
        for result in self.results["machine"]:
            self._say(f"{result.name}  {_in_a_line(result.figures) or result.note}")
        for stage, title in tables.items():
            rows = {
                result.name + " (FAILED)" * (result.outcome is Outcome.FAILED): result.figures
                for result in self.results.get(stage, ())
                if result.figures
            }
            if rows:
                self._say(f"\n{title}\n\n{format_table(rows)}")
        self._say("")
        for stage in self.results:
            self._say(f"{stage:13} {self._tally(stage)}")
        troubles = [
            f"{result.outcome}: {stage}: {result.name}: {result.note.partition(chr(10))[0]}"[:200]
            for stage, results in self.results.items()
            for result in results
            if result.outcome in (Outcome.FAILED, Outcome.CUT_SHORT)
        ]
        self._say("\n".join(["", *troubles[:_MOST_FAILURES_LISTED]]))
        self._say(f"Saved in {self._text}, with {self._data.name} and {self._log.name}.")
        self._say(f"{self.count(Outcome.PASSED)} passed, {self.count(Outcome.FAILED)} failed")

    def _tally(self, stage: str, rest: str = "not reached") -> str:
        results = self.results[stage]
        counts: Counter[str] = Counter(result.outcome for result in results)
        counts[rest] = len(self._expected[stage] - {result.name for result in results})
        return ", ".join(f"{n} {words}" for words, n in counts.items() if n) or "no rows"

    def _say(self, text: str) -> None:
        self._spoke_at = time.monotonic()
        _append(self._text, text + "\n")
        print(text, flush=True)


def _in_a_line(figures: dict[str, Any]) -> str:
    return "; ".join(f"{name}: {format_figure(value)}" for name, value in figures.items())


def _append(path: Path, text: str) -> None:
    with path.open("a") as file:
        file.write(text)
