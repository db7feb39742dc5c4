"""`make bench-gpu`: training steps and CUDA kernels beside PyTorch, and kernels beside a copy.

A kernel's figure is wall time from its launch until the stream is idle, with inputs on the device.
"""

import importlib.util
import sys
from functools import partial
from typing import Any

import click

from benchmarks import gpu_steps
from benchmarks.model_workloads import model_workloads
from benchmarks.runs import Tables, repeat, runs_option
from benchmarks.timing import race, require_agreement, timed, timed_on_worker
from benchmarks.workloads import LARGE, OTHERS, Workload
from gradwire._base.tensors import BYTE
from gradwire_server.backends.base import StartupError
from gradwire_server.backends.cpu import CpuBackend
from gradwire_server.backends.select import open_backend
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.limits import Limits
from tests import devices

# At their usual size these tensors fit a large card's L2 cache, and launches take most of the time.
_DEFAULT_SCALE = 10


def _device_copy(engine: Engine, moved: int) -> Any:
    from cupy.cuda import runtime

    source, target = (engine.backend.empty((moved // 2,), BYTE) for _ in range(2))

    def copy() -> None:
        runtime.memcpyAsync(
            target.data.ptr, source.data.ptr, source.size, runtime.memcpyDeviceToDevice, 0
        )
        runtime.streamSynchronize(0)

    return timed(copy)


def _torch_contender(name: str, workload: Workload, expected: Any) -> Any:
    import torch

    from benchmarks import torch_peer

    peer = torch_peer.equivalent(workload, "cuda")
    if peer is None:
        return None
    require_agreement(f"{name}, PyTorch", peer.call().cpu(), expected, peer.may_differ)
    return timed(lambda: (peer.call(), torch.cuda.synchronize()))


def _measure(name: str, workload: Workload, gpu: Engine, cpu: Engine, with_torch: bool) -> Any:
    kernel, twin = workload.kernel(gpu), workload.kernel(cpu)
    results = kernel.results()
    require_agreement(f"{name}, CPU", results, twin.results())
    moved = workload.nbytes + sum(result.nbytes for result in results)
    contenders = {"gradwire": timed_on_worker(gpu, kernel), "copy": _device_copy(gpu, moved)}
    if with_torch and (peer := _torch_contender(name, workload, results[0])):
        contenders["PyTorch"] = peer
    row: dict[str, Any] = race(contenders, rounds=3, calls=7)
    row["% of copy"] = 100 * row["copy"] / row["gradwire"]
    if "PyTorch" in row:
        row["PyTorch / gradwire"] = row["PyTorch"] / row["gradwire"]
    return row


def _kernels(scale: int, only: tuple[str, ...], with_torch: bool) -> Tables:
    try:
        gpu = Engine(open_backend("cuda:0"), Limits(workers=1))
    except StartupError as error:
        sys.exit(f"Error: {error}")
    cpu = Engine(CpuBackend(), Limits())
    workloads = {name: partial(make, scale) for name, make in (LARGE | OTHERS).items()}
    workloads |= model_workloads(scale << 20)
    rows = {
        name: _measure(name, make(), gpu, cpu, with_torch)
        for name, make in workloads.items()
        if not only or name in only
    }
    return {f"{gpu.backend.description} at {scale} times the usual sizes, in milliseconds": rows}


def _measure_all(scale: int, only: tuple[str, ...], emulated: bool) -> Tables:
    has_torch = importlib.util.find_spec("torch") is not None
    if emulated:
        return gpu_steps.measure("emulated", "cpu" if has_torch else None, only)
    with_torch = has_torch and importlib.import_module("torch").cuda.is_available()
    if not with_torch:
        print("Skipping PyTorch: no CUDA build of it is installed.")
    if reason := devices.why_missing("cuda"):
        sys.exit(f"Error: {reason}")
    tables = gpu_steps.measure("cuda", "cuda" if with_torch else None, only)
    return {
        title: rows for title, rows in (tables | _kernels(scale, only, with_torch)).items() if rows
    }


@click.command()
@click.argument("scale", type=click.IntRange(1), default=_DEFAULT_SCALE)
@click.argument("only", nargs=-1)
@click.option("--emulated", is_flag=True, help="Try the steps on the emulated device, made small.")
@runs_option
def main(scale: int, only: tuple[str, ...], emulated: bool, runs: int) -> None:
    """Times every row, or ONLY those named, with the kernels at SCALE times the usual sizes."""
    repeat(partial(_measure_all, scale, only, emulated), runs)


if __name__ == "__main__":
    main()
