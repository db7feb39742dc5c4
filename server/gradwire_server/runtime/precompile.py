"""Fills the cache of CUDA kernels ahead of time, with no device and no driver."""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from gradwire_server import ops
from gradwire_server.cuda import launch, nvrtc
from gradwire_server.device import host


class Counts(NamedTuple):
    compiled: int
    already_cached: int


def precompile(targets: Sequence[str]) -> Counts:
    """Every kernel in every dtype, on all cores. This process must not have used a GPU yet."""
    ops.kernels_of("cuda")
    sources = [kernels.source(dtype) for kernels in launch.SOURCES for dtype in kernels.dtypes]
    # The longest go first, so that none is left to compile alone at the end.
    sources.sort(key=len, reverse=True)
    # Processes, since NVRTC's threads wait for each other.
    with ProcessPoolExecutor(host.usable_cores(), multiprocessing.get_context("fork")) as pool:
        jobs = [pool.submit(nvrtc.fill_cache, x, target) for x in sources for target in targets]
    compiled = sum(job.result() for job in jobs)
    return Counts(compiled, len(jobs) - compiled)
