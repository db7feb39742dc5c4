import importlib.metadata
import platform
from collections import defaultdict

import click

import gradwire
from gradwire_server.cli import logs, values

_PACKAGES = (
    "numpy",
    "numba",
    "cupy-cuda12x",
    "cupy-cuda13x",
    "nvidia-cuda-nvrtc",
    "nvidia-cuda-nvrtc-cu12",
)


@click.command()
@click.option("--device", type=values.DEVICE, default="auto", help="The device to check.")
@click.option(
    "--scale",
    type=click.IntRange(1, 10_000),
    default=200,
    help="Input sizes, as a multiple of the start-up check's.",
)
def selfcheck(device: str, scale: int) -> None:
    """Compare every kernel with its CPU twin, and print a table for a bug report."""
    from gradwire_server.backends.select import open_backend
    from gradwire_server.cli.startup import announcing_compiles
    from gradwire_server.engine.engine import Engine
    from gradwire_server.engine.limits import Limits
    from gradwire_server.engine.selfcheck import compare

    logs.configure()
    groups = defaultdict(list)
    with announcing_compiles():
        engine = Engine(open_backend(device), Limits())
        for finding in compare(engine, scale):
            groups[finding.op, finding.dtype].append(finding)

    click.echo(f"gradwire {gradwire.__version__} on {engine.backend.description}, scale {scale}")
    click.echo(f"Python {platform.python_version()}, {platform.platform()}, {_versions()}")
    if engine.backend.on_host:
        click.echo("No GPU is in use: this compares the CPU's workers with a single one.")
    click.echo(f"\n{'op':30}{'dtype':10}{'error':>9}{'allowed':>9}  result")
    failures = 0
    for (op, dtype), findings in sorted(groups.items()):
        worst = max(findings, key=lambda finding: (not finding.passed, finding.error))
        failures += not worst.passed
        verdict = "ok" if worst.passed else "WRONG"
        click.echo(f"{op:30}{dtype:10}{worst.error:9.1e}{worst.tolerance:9.1e}  {verdict}")
    if failures:
        raise click.ClickException(f"{failures} of {len(groups)} kernels disagree with the CPU")
    click.echo(f"\nAll {len(groups)} kernels agree.")


def _versions() -> str:
    found = {
        package.name.lower(): package.version for package in importlib.metadata.distributions()
    }
    return ", ".join(f"{name} {found[name]}" for name in _PACKAGES if name in found)
