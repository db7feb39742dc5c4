"""Each kernel beside TensorFlow's and PyTorch's, on the same cores."""

from typing import Any

from benchmarks import tensorflow_peer, torch_peer
from benchmarks.timing import race, require_agreement, timed, timed_on_worker
from benchmarks.workloads import LARGE, OTHERS
from gradwire_server.runtime.engine import Engine


def measure(engine: Engine, only: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    rows = {}
    for name, make in (LARGE | OTHERS).items():
        if only and name not in only:
            continue
        workload = make(1)
        kernel = workload.kernel(engine)
        contenders, results = {"gradwire": timed_on_worker(engine, kernel)}, kernel.results()
        if tensorflow_peer.supports(workload):
            call = tensorflow_peer.in_process(workload)
            require_agreement(f"{name}, TensorFlow", results, call())
            contenders["TensorFlow"] = timed(call)
        if peer := torch_peer.equivalent(workload, "cpu"):
            require_agreement(f"{name}, PyTorch", results[0], peer.call(), peer.may_differ)
            contenders["PyTorch"] = timed(peer.call)
        times = race(contenders, rounds=5, calls=5)
        peers = [peer for peer in times if peer != "gradwire"]
        rows[name] = times | {
            f"{peer} / gradwire": times[peer] / times["gradwire"] for peer in peers
        }
    return rows
