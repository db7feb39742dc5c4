import dataclasses
import logging
import os
import signal
import sys
from typing import Any

import click

from gradwire._onnx.recipe import Recipe
from gradwire_server.cli import environment, logs, values
from gradwire_server.cli.models import recipe_options
from gradwire_server.cli.served_models import ServedModels
from gradwire_server.rpc.listeners import Listeners
from gradwire_server.scheduling.limits import Limits
from gradwire_server.storage.default_folder import default_folder

_log = logging.getLogger(__name__)

_PORT = click.IntRange(0, 65535)
_COUNT = click.IntRange(min=1)


@click.command()
@click.option("--host", default=Listeners.host, help="Address to listen on.")
@click.option("--port", type=_PORT, default=Listeners.port, help="TCP port; 0 picks a free one.")
@click.option("--unix", metavar="PATH", help="Also listen on this socket, with shared memory.")
@click.option("--http-port", type=_PORT, help="Serve /metrics, /healthz and /readyz here.")
@click.option(
    "--device", type=values.DEVICE, default="auto", help="auto takes a GPU if there is one."
)
@click.option(
    "--warm", is_flag=True, help="Compile each op's kernels before serving, not on first use."
)
@click.option(
    "--optimize",
    type=click.Choice(["auto", "always", "never"], case_sensitive=False),
    default="auto",
    help="auto fuses the programs that are large enough to gain; never runs each step as sent.",
)
@click.option("--print-passes", is_flag=True, help="Print each new program after each pass.")
@click.option(
    "--tf32", is_flag=True, help="On a GPU, round float32 factors to 11 bits for the tensor cores."
)
@click.option("--workers", type=click.IntRange(1, 1024), help="Default: one a core, or 4 on a GPU.")
@click.option(
    "--queue", type=click.IntRange(min=0), default=Limits.queue, help="Calls that may wait."
)
@click.option(
    "--memory-limit",
    type=values.size(least=64 << 10),
    help="Budget for all tensors. Default: half of the host's or container's memory, "
    "or 80% of a GPU's free memory.",
)
@click.option(
    "--max-message-size",
    type=values.size(least=64 << 10, most=(2 << 30) - 1),
    default="4MiB",
    help="Largest gRPC message. Larger tensors are streamed.",
)
@click.option("--max-steps", type=_COUNT, default=Limits.max_steps, help="Steps in a program.")
@click.option("--max-resident", type=_COUNT, default=Limits.max_resident, help="Resident tensors.")
@click.option("--max-streams", type=_COUNT, default=Limits.max_streams, help="Open streams.")
@click.option(
    "--max-connections",
    type=click.IntRange(1, 1 << 30),
    default=Limits.max_connections,
    help="Open connections to each listener.",
)
@click.option(
    "--group-memory",
    type=values.size(least=1),
    help="Most that one group's variables, functions and resident tensors may hold. "
    "Default: whatever leaves each other group its share.",
)
@click.option(
    "--max-variables", type=_COUNT, default=Limits.max_variables, help="Variables of one group."
)
@click.option(
    "--max-functions",
    type=_COUNT,
    default=Limits.max_functions,
    help="Published functions of one group.",
)
@click.option(
    "--max-name-length",
    type=click.IntRange(1, 2048),
    default=Limits.max_name_length,
    help="Characters in the name of a variable or a function.",
)
@click.option(
    "--max-replies",
    type=_COUNT,
    default=Limits.max_replies,
    help="Updates of one group whose results are remembered for their retries.",
)
@click.option(
    "--reply-memory",
    type=values.size(least=0),
    default="64MiB",
    help="Memory for the results of those updates.",
)
@click.option(
    "--reply-time",
    type=values.duration(1),
    default=Limits.reply_time,
    help="Seconds that a caller's own request_id is remembered.",
)
@click.option(
    "--state-dir",
    type=values.FOLDER,
    help="Keep variables and published functions in this folder, and resume from it. "
    "Default: gradwire/port-PORT in $XDG_STATE_HOME or ~/.local/state, and none with --port 0.",
)
@click.option("--in-memory", is_flag=True, help="Keep nothing when the server stops.")
@click.option(
    "--checkpoint-every",
    type=values.duration(0.01),
    default="5m",
    help="Time between checkpoints.",
)
@click.option("--keep-checkpoints", type=_COUNT, default=3, help="Checkpoints that stay.")
@click.option("--resume-from", metavar="NAME", help="Start from this checkpoint, not the newest.")
@click.option(
    "--stateless", is_flag=True, help="Refuse variables and publishing, as a replica must."
)
@click.option(
    "--model", multiple=True, metavar="NAME=FILE", help="Publish this ONNX model before serving."
)
@click.option("--model-group", help="The group that owns the models, if there are several.")
@recipe_options
@click.option("--replace", is_flag=True, help="Let a model replace another file's of its name.")
@click.option(
    "--idle-timeout",
    type=values.duration(0.1),
    default=Limits.idle_timeout,
    help="Seconds that a caller may stall.",
)
@click.option(
    "--max-deadline",
    type=values.duration(),
    default=Limits.max_deadline,
    help="Seconds that a call may take.",
)
@click.option(
    "--lease-time",
    type=values.duration(1),
    default=Limits.lease_time,
    help="Seconds that a silent client's tensors stay.",
)
@click.option(
    "--shutdown-grace",
    type=values.duration(0),
    default=30,
    help="Seconds that running calls get after SIGTERM.",
)
@click.option("--tls-cert", type=values.FILE, help="The server's certificate chain (PEM).")
@click.option("--tls-key", type=values.FILE, help="Its private key (PEM).")
@click.option(
    "--client-ca", type=values.FILE, help="Require client certificates from this authority."
)
@click.option(
    "--token-file", type=values.FILE, help="Require one of these bearer tokens, one a line."
)
@click.option(
    "--allow-unauthenticated",
    is_flag=True,
    help="Serve anyone beyond loopback, with neither tokens nor client certificates.",
)
@click.option(
    "--public-metrics",
    is_flag=True,
    help="Name groups and functions in /metrics, even if the network can read it.",
)
@click.option(
    "--slow-call", type=values.duration(), default=10, help="Log calls that take this many seconds."
)
@click.option(
    "--log-format", type=click.Choice(["text", "json"], case_sensitive=False), default="text"
)
def serve(
    device: str,
    warm: bool,
    tf32: bool,
    memory_limit: int | None,
    shutdown_grace: float,
    slow_call: float,
    log_format: str,
    model: tuple[str, ...],
    model_group: str | None,
    recipe: Recipe,
    replace: bool,
    **flags: Any,
) -> None:
    """Start a server. It prints `listening on HOST:PORT` once it is ready."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # The other commands start faster without the server's imports.
    import uvloop

    from gradwire_server.cli.startup import start_engine
    from gradwire_server.compiler.compiler import CompilerOptions
    from gradwire_server.rpc.own_client import Preparation
    from gradwire_server.rpc.server import Server
    from gradwire_server.runtime.devices import choose_backend, report_fallback
    from gradwire_server.storage.checkpoints import Storage

    logs.configure(log_format)
    # There is nothing to drain yet, and as a container's first process there is no default action.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    warnings = environment.check(click.get_current_context())
    flags["host"] = flags["host"].strip().strip("[]")
    limits, listeners, options = (
        kind(**{field.name: flags.pop(field.name) for field in dataclasses.fields(kind)})
        for kind in list[Any]([Limits, Listeners, CompilerOptions])
    )
    in_memory = flags.pop("in_memory")
    storage = Storage(**flags)
    if in_memory or limits.stateless:
        if storage.state_dir is not None:
            other = "--in-memory" if in_memory else "--stateless"
            raise click.UsageError(f"{other} and --state-dir exclude each other")
    elif storage.state_dir is None and listeners.port:
        folder = default_folder(listeners.host, listeners.port)
        storage = dataclasses.replace(storage, state_dir=folder, is_default=True)
    if storage.state_dir is None and storage.resume_from is not None:
        raise click.UsageError("--resume-from needs a state folder, and this server has none")
    if not model and (model_group or replace):
        raise click.UsageError("--model-group and --replace need --model")
    models = ServedModels(model, recipe, replace=replace, stateless=limits.stateless)
    server = Server(listeners, shutdown_grace, slow_call, storage)
    preparation = Preparation(_owner(model_group, server.groups), models.publish) if model else None
    signal.signal(signal.SIGHUP, lambda *_: server.reload())
    backend, reason = choose_backend(device, memory_limit, tf32=tf32)
    server.log_settings()
    for warning in warnings:
        _log.warning("%s", warning)
    report_fallback(reason)
    engine = start_engine(backend, limits, options, warm=warm)
    sys.exit(uvloop.run(server.serve(engine, _print_addresses, preparation)))


def _owner(wanted: str | None, groups: set[str]) -> str:
    if wanted is None and len(groups) == 1:
        return next(iter(groups))
    if wanted is None or wanted not in groups:
        named = ", ".join(sorted(group for group in groups if ":" not in group))
        raise click.UsageError(
            f"--model-group is {'missing' if wanted is None else repr(wanted)}, expected a group "
            f"that --token-file names: {named or 'it names none'}"
        )
    return wanted


def _print_addresses(addresses: list[str]) -> None:
    click.echo("\n".join(f"listening on {address}" for address in addresses))
