"""The kernels that models are made of, beside the faster of TensorFlow's and PyTorch's."""

import statistics
from typing import Any

from benchmarks import tensorflow_peer, torch_peer
from benchmarks.model_workloads import model_workloads, share_that_may_differ
from benchmarks.timing import race, require_agreement, timed, timed_on_worker
from benchmarks.workloads import Workload
from gradwire._shared.declarations import OPS
from gradwire._shared.structure import leaves
from gradwire_server.runtime.engine import Engine

# The first fits a CPU's last cache, where the cost of a call shows most. The second does not.
_SIZES = {"1M": 1 << 20, "4M": 1 << 22}


def measure(engine: Engine, only: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    rows: dict[str, dict[str, Any]] = {}
    for label, size in _SIZES.items():
        column, ratios = f"{label}: gradwire / faster", []
        for name, make in model_workloads(size).items():
            if (not only or name in only) and len(times := _race(name, make(), engine)) > 1:
                ratios.append(times["gradwire"] / min(list(times.values())[1:]))
                rows.setdefault(name, {}).update(
                    {f"{label}: {who}": ms for who, ms in times.items()}
                )
                rows[name][column] = ratios[-1]
        if ratios:
            rows.setdefault("geometric mean", {})[column] = statistics.geometric_mean(ratios)
    return rows


def _race(name: str, workload: Workload, engine: Engine) -> dict[str, float]:
    kernel = workload.kernel(engine)
    contenders, results = {"gradwire": timed_on_worker(engine, kernel)}, kernel.results()
    may_differ = share_that_may_differ(workload.op)
    if not OPS[workload.op].own:
        call = tensorflow_peer.in_process(workload)
        # Batch norm's reserve spaces are each kernel's own affair.
        compared = slice(3 if name.startswith("FusedBatchNorm") else None)
        theirs = leaves(call())[compared]
        require_agreement(f"{name}, TensorFlow", results[compared], theirs, may_differ)
        contenders["TensorFlow"] = timed(call)
    if peer := torch_peer.equivalent(workload, "cpu"):
        require_agreement(f"{name}, PyTorch", results[0], peer.call().float(), may_differ)
        contenders["PyTorch"] = timed(peer.call)
    return race(contenders, rounds=3, calls=7)
