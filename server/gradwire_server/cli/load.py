import json
import math
from pathlib import Path
from typing import Any

import click
import numpy as np
from click.core import ParameterSource

from gradwire import Client
from gradwire_server.cli import connect, values
from gradwire_server.cli.assignments import read_for_function
from gradwire_server.device import host

_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command()
@click.argument("assignments", nargs=-1, metavar="[INPUT=VALUE...]")
@connect.ADDRESS
@click.option("--function", metavar="NAME", help="Call this published function on the inputs.")
@click.option("--op", default="LRNGrad", help="An op, or a mix with weights: LRN,LRNGrad=3.")
@click.option(
    "--size", type=values.size(least=4), default="256KiB", help="Of the op's main tensor."
)
@click.option(
    "--concurrency", type=click.IntRange(1, 4096), help="Closed loop: calls at once. Default: 8."
)
@click.option(
    "--rate", type=click.FloatRange(0, 1e7, min_open=True), help="Open loop: calls a second."
)
@click.option("--sweep", is_flag=True, help="Find the highest rate that meets --max-p99.")
@click.option("--duration", type=values.duration(0.1), default=10, help="Seconds to measure.")
@click.option("--warm-up", type=values.duration(0), default=2, help="Seconds before that.")
@click.option("--processes", type=click.IntRange(1, 256), help="Default: one a core, up to 8.")
@click.option("--retry/--no-retry", default=True, help="Whether calls retry, as the client's do.")
@click.option("--max-p99", type=values.duration(), help="Fail above this latency, such as 50ms.")
@click.option(
    "--max-error-rate", type=click.FloatRange(0, 1), default=0.0, help="Fail above this share."
)
@click.option(
    "--json", "json_path", type=_OUTPUT, envvar="GRADWIRE_LOAD_JSON", help="Save the figures."
)
@click.option(
    "--html",
    "html_path",
    type=_OUTPUT,
    envvar="GRADWIRE_LOAD_HTML",
    help="Save a report with plots.",
)
@connect.connection_options(timeout=10)
def load(
    assignments: tuple[str, ...],
    address: str,
    function: str | None,
    op: str,
    size: int,
    concurrency: int | None,
    rate: float | None,
    sweep: bool,
    duration: float,
    warm_up: float,
    processes: int | None,
    retry: bool,
    max_p99: float | None,
    max_error_rate: float,
    json_path: Path | None,
    html_path: Path | None,
    **connection: Any,
) -> None:
    """Measure a server's throughput and latency, and verify every answer.

    In an open loop, latency counts from when a call was due, so a stall shows in full. The exit
    status is 1 after a wrong answer or a missed threshold.
    """
    from gradwire_server.loadtest import html_report, report
    from gradwire_server.loadtest.generator import Load
    from gradwire_server.loadtest.runner import Runner
    from gradwire_server.loadtest.tally import WRONG

    if rate is not None and (concurrency is not None or sweep):
        raise click.UsageError("--rate cannot be used with --concurrency or --sweep")
    if sweep and max_p99 is None:
        raise click.UsageError("--sweep needs a latency target, such as --max-p99 50ms")
    for path in (json_path, html_path):
        values.require_folder_of(path)
    source = click.get_current_context().get_parameter_source
    if function is None and assignments:
        raise click.UsageError(f"got {assignments[0]!r}, but inputs need --function")
    if function is not None and ParameterSource.COMMANDLINE in map(source, ("op", "size")):
        raise click.UsageError("--function cannot be used with --op or --size")
    mix, case, arguments = _mix(op), None, connect.client_arguments(**connection)
    connect.describe_server(address, arguments)
    if function is not None:
        case = _function_case(address, arguments, function, assignments)
        mix, size = {function: 1}, sum(np.asarray(x).nbytes for x in case.inputs.values())
    plan = Load(
        address, arguments, mix, size, duration, warm_up, retry, concurrency or 8, rate, case
    )
    with Runner(processes or min(8, host.usable_cores())) as runner:
        outcomes = (
            runner.sweep(plan, max_p99, max_error_rate) if sweep and max_p99 else [runner.run(plan)]
        )

    passed = [outcome for outcome in outcomes if not outcome.misses(max_p99, max_error_rate)]
    found: dict[str, Any] = {"address": address, "mix": mix, "size": size, "duration": duration}
    found["runs"] = [report.summary(outcome) for outcome in outcomes]
    if sweep:
        found["best_rate"] = passed[-1].load.rate if passed else None
    click.echo(report.as_text(found))
    if json_path:
        json_path.write_text(json.dumps(found, indent=2) + "\n")
    if html_path:
        html_path.write_text(html_report.render(found), encoding="utf-8")
    failed = [outcome for outcome in outcomes if outcome.tally.errors[WRONG] or not passed]
    if failed:
        raise click.ClickException("; ".join(failed[0].misses(max_p99, max_error_rate)))


def _function_case(address: str, arguments: Any, name: str, assignments: tuple[str, ...]) -> Any:
    from gradwire_server.loadtest.cases import FunctionCase

    with Client(address, **arguments) as client:
        info = connect.describe_function(client, name)
        inputs = read_for_function(name, info, assignments)
        # The first call may wait for kernels to compile.
        first = client._published.call(name, inputs, client._session.long_call(None))
    return FunctionCase(name, inputs, info.updates, first)


def _mix(text: str) -> dict[str, float]:
    mix = {}
    for entry in text.split(","):
        name, _, weight = (part.strip() for part in entry.partition("="))
        try:
            mix[values.op_name(name)] = share = float(weight or 1)
        except ValueError:
            share = 0
        if not 0 < share < math.inf:
            raise click.UsageError(
                f"--op gives {name} the weight {weight!r}, expected a positive number"
            )
    return mix
