"""The most resident memory that a few training steps take, each side in fresh processes.

As a program, it trains one side and prints its own peak in bytes: `NAME` for PyTorch, and
`NAME EXPORT ADDRESS` for gradwire's client. Neither side imports the other.
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import architectures

# The third step is the first to find everything allocated and bound.
_STEPS = 3


def measure(only: tuple[str, ...]) -> dict[str, dict[str, dict[str, float]]]:
    rows = {name: _peaks(name) for name in ("vit", "decoder") if not only or name in only}
    return {"Peak memory of a training step, in MiB": rows} if rows else {}


def _peaks(name: str) -> dict[str, float]:
    from benchmarks.architecture_peers import exported
    from harness.servers import ROOT, Server, environment

    def peak_of(*arguments: Any) -> float:
        command = [sys.executable, "-m", "benchmarks.peak_memory", name, *arguments]
        return int(subprocess.check_output(command, cwd=ROOT, env=environment())) / 2**20

    with Server() as process:
        client = peak_of(exported(name), process.address)
        server = process.peak_bytes() / 2**20
    both, pytorch = server + client, peak_of()
    ours = {"server": server, "client": client, "both": both}
    return ours | {"PyTorch": pytorch, "both / PyTorch": both / pytorch}


def _train(name: str, export: str = "", address: str = "") -> None:
    if address:
        import gradwire

        step = architectures.step(gradwire.Client(address, timeout=600), name, Path(export))
    else:
        from benchmarks import architecture_peers

        step = architecture_peers.step(name)
    random = np.random.default_rng(0)
    for _ in range(_STEPS):
        step(*architectures.ARCHITECTURES[name].batch(random))
    # Unlike this, getrusage would count the parent's memory at the time of the fork.
    print(int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10)


if __name__ == "__main__":
    _train(*sys.argv[1:])
