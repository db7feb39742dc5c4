"""`make bench`: kernels and whole calls beside their peers."""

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

_UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def _isolate() -> bool:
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
    os.execvpe(
        "unshare", [*_UNSHARE, *sys.orig_argv], os.environ | {"BENCH_OUTER_NAMESPACE": namespace}
    )


@click.command(help=__doc__)
@click.option("--part", type=click.Choice(["kernels", "calls"]), help="Default: both.")
@click.option("--only", multiple=True, metavar="WORKLOAD", help="Default: all.")
@click.option("--out", type=click.Path(path_type=Path), default="build/bench", show_default=True)
def main(part: str | None, only: tuple[str, ...], out: Path) -> None:
    isolated = _isolate()
    from benchmarks import calls, chart, kernels
    from benchmarks.timing import print_table
    from gradwire_server.backends.cpu import CpuBackend
    from gradwire_server.engine.engine import Engine
    from gradwire_server.engine.limits import Limits

    engine = Engine(CpuBackend(), Limits())
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{engine.pool.workers} cores, {model[1] if model else os.uname().machine}"
    packages = ("gradwire", "grpcio", "numba", "tensorflow-cpu", "torch")
    report = {
        "machine": machine,
        "versions": {name: importlib.metadata.version(name) for name in packages},
    }
    print(report)
    out.mkdir(parents=True, exist_ok=True)
    if part != "calls":
        report["kernels"] = kernels.measure(engine, only)
        print_table("Kernels, in milliseconds", report["kernels"])
    if part != "kernels":
        report["calls"] = calls.measure(engine, only, isolated)
        report["call ratios"] = calls.ratios(report["calls"])
        print_table("Calls, in milliseconds", report["calls"])
        print_table("Calls, as ratios", report["call ratios"])
        if not only:
            chart.draw(report["calls"], machine, out / "calls.png")
    (out / "results.json").write_text(json.dumps(report, indent=1) + "\n")
    print(f"\nAll results agree. Saved in {out}/.")


if __name__ == "__main__":
    main()
