import importlib.metadata
import platform

import click
from tqdm import tqdm

import gradwire
from gradwire._shared.declarations import OPS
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
    default=50,
    help="Input sizes, as a multiple of the start-up check's.",
)
@click.option("--op", "chosen", multiple=True, help="Check only these ops. Default: all.")
def selfcheck(device: str, scale: int, chosen: tuple[str, ...]) -> None:
    """Compare every kernel with its op's formula in NumPy, and print a table for a bug report."""
    from gradwire_server.runtime.devices import open_backend
    from gradwire_server.runtime.engine import Engine
    from gradwire_server.runtime.selfcheck import compare
    from gradwire_server.scheduling.limits import Limits

    logs.configure()
    ops = [OPS[name] for name in map(values.op_name, chosen or OPS)]
    engine, groups = Engine(open_backend(device), Limits()), {}
    if not chosen:
        engine.kernels.compile_declared()
    for op in tqdm(ops, unit="op", leave=False, disable=None):
        for dtype in op.dtypes:
            groups[op.name, dtype.name] = list(
                compare(op, dtype, engine.backend, scale, engine.pool)
            )

    click.echo(f"gradwire {gradwire.__version__} on {engine.backend.description}, scale {scale}")
    click.echo(f"Python {platform.python_version()}, {platform.platform()}, {_versions()}")
    if engine.backend.on_host:
        click.echo("No GPU is in use: this checks the CPU's kernels.")
    click.echo(f"\n{'op':38}{'dtype':10}{'error':>9}{'allowed':>9}  result")
    failures = 0
    for (name, kind), findings in sorted(groups.items()):
        worst = max(findings, key=lambda finding: (not finding.passed, finding.error))
        failures += not worst.passed
        verdict = "ok" if worst.passed else "WRONG"
        click.echo(f"{name:38}{kind:10}{worst.error:9.1e}{worst.tolerance:9.1e}  {verdict}")
    if failures:
        raise click.ClickException(
            f"{failures} of {len(groups)} kernels disagree with their formulas"
        )
    click.echo(f"\nAll {len(groups)} kernels agree.")


def _versions() -> str:
    found = {
        package.name.lower(): package.version for package in importlib.metadata.distributions()
    }
    return ", ".join(f"{name} {found[name]}" for name in _PACKAGES if name in found)
