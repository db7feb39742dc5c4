"""Checks and times gradwire on a GPU, most valuable first. It exits 1 if anything fails."""

# Not click, which a GPU machine may lack.
import argparse
import math
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu_report.journal import Journal
from benchmarks.gpu_report.protocol import Order, Outcome, Result
from benchmarks.gpu_report.supervisor import GRACE_SECONDS, SANITIZER_PREFIX, run_stage
from gradwire_server.device.host import usable_cores

_MINUTES = 9.5
_MOST_SHARDS = 4
# Emulation is slow, and may share its cores.
_EMULATED_PATIENCE = 600.0


class Stage(NamedTuple):
    title: str
    function: str
    # Of the time that is left when it starts. What it does not use goes to the later ones.
    share: float
    patience: float = 60.0
    # For the op suite: the elements in an op's enlarged examples, on a card and emulated.
    elements: tuple[int, int] | None = None
    is_sanitized: bool = False
    # For a stage that would only repeat another on the emulated device.
    emulated_match: str = ""


# The sizes are odd numbers of rows of 64, so that a last block is partly empty.
STAGES = {
    "machine": Stage("the card and the packages", "machine:describe", 0.3),
    "compile": Stage("every kernel, on all cores", "machine:compile_kernels", 0.4, 300),
    "core": Stage("The core ops, in microseconds", "kernels:core", 0.25, 90),
    "steps": Stage("Training steps, in milliseconds", "steps:measure", 0.3, 120),
    "compiler": Stage(
        "fused kernels and graphs, beside the interpreter",
        "suite:run_compiler",
        0.2,
        emulated_match="no_result.*bit for bit",
    ),
    "tables": Stage("keyed tables, beside plain ones", "suite:run_tables", 0.1),
    "architectures": Stage(
        "Real architectures, in milliseconds",
        "steps:measure_architectures",
        0.45,
        240,
        emulated_match="pinn",
    ),
    "device": Stage(
        "The core ops' time on the device, in microseconds", "kernels:on_device", 0.3, 90
    ),
    "suite": Stage("the op suite", "suite:run", 0.5, elements=(262_208, 4160)),
    "memcheck": Stage(
        "the op suite, for bad accesses", "suite:run", 0.5, 120, (16_448, 0), is_sanitized=True
    ),
    "racecheck": Stage(
        "the op suite, for races in shared memory",
        "suite:run",
        0.4,
        120,
        (4160, 1088),
        is_sanitized=True,
        emulated_match="every_dtype.*LRNGrad",
    ),
    "kernels": Stage("the other kernels, in microseconds", "kernels:others", 1.0, 90),
}
# The others need these.
_FIRST = ("machine", "compile")


def _sanitizer(tool: str, emulated: bool) -> list[str] | None:
    folders = [*os.get_exec_path(), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
    if emulated:
        program = [sys.executable, "-m", "harness.emulator.sanitizer"]
    elif found := shutil.which("compute-sanitizer", path=os.pathsep.join(folders)):
        program = [found]
    else:
        return None
    options = {
        "--tool": tool,
        # The kernels run in the server, which starts long after pytest.
        "--target-processes": "all",
        "--launch-timeout": "300",
        "--error-exitcode": "86",
        "--check-exit-code": "no",
        "--prefix": SANITIZER_PREFIX,
        "--print-limit": "20",
        "--show-backtrace": "device",
    }
    if tool == "memcheck":
        # CuPy checks each call itself, and some fail by design. Padding parts neighbouring tensors.
        options |= {"--report-api-errors": "no", "--padding": "256"}
    return [*program, "--quiet", *(word for pair in options.items() for word in pair)]


def _run(name: str, flags: argparse.Namespace, journal: Journal, stop_at: float) -> None:
    stage, env, wrapper = STAGES[name], {}, []
    if stage.elements:
        env["GRADWIRE_TEST_ELEMENTS"] = str(stage.elements[flags.emulated])
    if stage.is_sanitized:
        env["GRADWIRE_TEST_EXACT_MEMORY"] = "1"
        if (wrapper := _sanitizer(name, flags.emulated)) is None:
            journal.record(Result(name, Outcome.LEFT_OUT, note="compute-sanitizer is not on PATH"))
            return
    facts = {k: x for result in journal.results["machine"] for k, x in result.figures.items()}
    order = Order(
        f"{__package__}.{stage.function}",
        flags.emulated,
        "" if name in _FIRST else flags.match or stage.emulated_match * flags.emulated,
        facts.get("target", ""),
        # Tests are not timed, so several may share the card. Each has a client and a server.
        shards=max(1, min(_MOST_SHARDS, usable_cores() // 2)) if "suite:" in stage.function else 1,
        stop_at=stop_at,
        patience=_EMULATED_PATIENCE if flags.emulated else stage.patience,
    )
    run_stage(order, journal, wrapper, env)


def _minutes(text: str) -> float:
    if not 1 <= float(text) <= math.inf:
        raise argparse.ArgumentTypeError(f"got {text}, expected 1 or more")
    return float(text)


def _flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("gpu-report", description=__doc__)
    parser.add_argument("--emulated", action="store_true", help="at small sizes, with no GPU")
    stages = [name for name in STAGES if name not in _FIRST]
    parser.add_argument("--only", nargs="+", choices=stages, default=stages, help="these stages")
    parser.add_argument("--match", default="", metavar="REGEX", help="only rows with such names")
    parser.add_argument(
        "--minutes", type=_minutes, help=f"the most to take: {_MINUTES}, or no limit if emulated"
    )
    return parser.parse_args()


def main() -> int:
    flags = _flags()
    minutes = flags.minutes or (math.inf if flags.emulated else _MINUTES)
    end = time.monotonic() + 60 * minutes - GRACE_SECONDS
    journal = Journal(Path(os.environ.get("OUT") or "build"))
    chosen = [name for name in STAGES if name in (*_FIRST, *flags.only)]
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        for name in chosen:
            journal.begin(name, STAGES[name].title)
            now, share = time.monotonic(), 1.0 if name == chosen[-1] else STAGES[name].share
            if now < end:
                _run(name, flags, journal, now + share * (end - now))
            else:
                journal.record(Result(name, Outcome.CUT_SHORT, note="no time was left"))
            journal.end()
            if name == "machine" and not any(
                x.figures.get("target") for x in journal.results[name]
            ):
                break
        else:
            if not any(journal.results[name] for name in flags.only):
                journal.record(Result("--match", Outcome.FAILED, note="no row matches"))
    except KeyboardInterrupt:
        journal.record(Result("the report", Outcome.FAILED, note="interrupted"))
    journal.summarize(
        {name: STAGES[name].title for name in ("core", "device", "steps", "architectures")}
    )
    return int(journal.count(Outcome.FAILED) > 0)


if __name__ == "__main__":
    sys.exit(main())
