"""`make bench`: training steps, kernels and whole calls beside their peers."""

import fcntl
import importlib.metadata
import json
import os
import re
import socket
import struct
import subprocess
import sys
from pathlib import Path

import click

from benchmarks.runs import Tables, repeat, runs_option
from gradwire_server.cpu.backend import CpuBackend
from gradwire_server.device.host import usable_cores
from gradwire_server.runtime.engine import Engine
from gradwire_server.scheduling.limits import Limits
from harness import encoder

_CALLS = "Calls, in milliseconds"
_PARTS = ["steps", "derivatives", "memory", "compiling"]
_PARTS += ["kernels", "model-kernels", "convolutions", "calls", "programs"]
_UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def _isolate(*, needs_encoder: bool) -> bool:
    """Moves to a loopback-only network namespace, since TensorFlow's server binds everything."""
    namespace = os.readlink("/proc/self/ns/net")
    if os.environ.get("BENCH_OUTER_NAMESPACE", namespace) != namespace:
        with socket.socket() as control:
            fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        return True
    try:
        subprocess.run([*_UNSHARE, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        print("Skipping TensorFlow remote: this system allows no private network namespace.")
        return False
    if needs_encoder:
        # The hub cannot be reached from inside.
        encoder.load()
        encoder.load_in_pytorch()
    inside = {"BENCH_OUTER_NAMESPACE": namespace, "HF_HUB_OFFLINE": "1"}
    os.execvpe("unshare", [*_UNSHARE, *sys.orig_argv], os.environ | inside)


@click.command(help=__doc__)
@click.option("--part", type=click.Choice(_PARTS), help="Default: all.")
@click.option("--only", multiple=True, metavar="WORKLOAD", help="Default: all.")
@click.option("--out", type=click.Path(path_type=Path), default="build/bench", show_default=True)
@runs_option
def main(part: str | None, only: tuple[str, ...], out: Path, runs: int) -> None:
    isolated = _isolate(needs_encoder=part in (None, "steps") and (not only or "encoder" in only))
    tables = repeat(lambda: _measure(part, only, isolated), runs)
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{usable_cores()} cores, {model[1] if model else os.uname().machine}"
    machine += ", AVX-512" if "avx512f" in Path("/proc/cpuinfo").read_text() else ", no AVX-512"
    packages = ("gradwire", "grpcio", "numba", "tensorflow-cpu", "torch", "jax", "fbgemm-gpu-cpu")
    versions = {name: importlib.metadata.version(name) for name in packages}
    out.mkdir(parents=True, exist_ok=True)
    if _CALLS in tables and not only:
        from benchmarks import chart

        chart.draw(tables[_CALLS], machine, out / "calls.png")
    report = {"machine": machine, "versions": versions, "median, least and most": tables}
    (out / "results.json").write_text(json.dumps(report, indent=1) + "\n")
    print(f"\n{machine}, {versions}\nAll results agree. Saved in {out}/.")


def _measure(part: str | None, only: tuple[str, ...], isolated: bool) -> Tables:
    from benchmarks import compiling, derivatives, large_table, peak_memory, steps

    tables: Tables = {}
    if part in (None, "steps"):
        tables |= steps.measure(only)
    if part in (None, "derivatives"):
        tables |= derivatives.measure(only)
    if part in (None, "memory"):
        tables |= peak_memory.measure(only) | large_table.measure(only)
    if part in (None, "compiling"):
        tables |= compiling.measure(only)
    if part in ("steps", "derivatives", "memory", "compiling"):
        return tables
    # These import TensorFlow, which takes many seconds.
    from benchmarks import calls, convolutions, kernels, model_kernels, programs

    engine = Engine(CpuBackend(), Limits())
    if part in (None, "kernels"):
        tables["Kernels, in milliseconds"] = kernels.measure(engine, only)
    if part in (None, "model-kernels"):
        tables["Model kernels, in milliseconds"] = model_kernels.measure(engine, only)
    if part in (None, "convolutions"):
        tables |= convolutions.measure(engine, only)
    if part in (None, "programs") and not only:
        tables["Programs, in milliseconds"] = programs.measure()
    if part in (None, "calls"):
        tables[_CALLS] = calls.measure(engine, only, isolated)
        tables["Calls, as ratios"] = calls.ratios(tables[_CALLS])
    return tables


if __name__ == "__main__":
    main()
