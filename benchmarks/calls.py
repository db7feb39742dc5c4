"""Whole calls as the client measures them, beside TensorFlow and the transport's floor."""

import contextlib
import statistics
from typing import Any

import gradwire
from benchmarks import echo, tensorflow_peer
from benchmarks.timing import race, require_agreement, timed, timed_on_worker
from benchmarks.workloads import LARGE, TINY, Workload
from gradwire._shared.structure import map_leaves
from gradwire_server.runtime.engine import Engine
from harness.servers import Server


def measure(engine: Engine, only: tuple[str, ...], isolated: bool) -> dict[str, dict[str, Any]]:
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Server())
        clients = [stack.enter_context(gradwire.Client(at)) for at in (server.address, server.unix)]
        channel = stack.enter_context(echo.channel())
        target = stack.enter_context(tensorflow_peer.remote_server()) if isolated else None
        return {
            name: _measure_one(name, make(1), engine, *clients, channel, target)
            for name, make in (LARGE | TINY).items()
            if not only or name in only or name in TINY
        }


def _measure_one(
    name: str,
    workload: Workload,
    engine: Engine,
    tcp: gradwire.Client,
    shared: gradwire.Client,
    channel: Any,
    target: str | None,
) -> dict[str, Any]:
    resident = {key: tcp.put(value) for key, value in workload.inputs.items() if value.ndim}
    calls = {
        "TCP": lambda: tcp.run(workload.expression()),
        "shared memory": lambda: shared.run(workload.expression()),
        "resident": lambda: tcp.run(gradwire.keep(workload.expression(**resident))),
        "TensorFlow": tensorflow_peer.in_process(workload),
    }
    if workload.op == "LRNGrad":
        forward = {key: resident[key] for key in ("input_image", "output_image")}
        calls["forward resident"] = lambda: tcp.run(workload.expression(**forward))
    if target is not None:
        calls["TensorFlow remote"] = tensorflow_peer.remote(workload, target)
    kernel = workload.kernel(engine)
    results = kernel.results()
    for way, call in calls.items():
        came = map_leaves(lambda x: x.numpy() if hasattr(x, "numpy") else x, call())
        require_agreement(f"{name}, {way}", came, results)

    up, down = workload.nbytes, sum(result.nbytes for result in results)
    calls["echo floor"] = echo.floor(channel, up, down)
    contenders = {way: timed(call) for way, call in calls.items()}
    contenders["kernel"] = timed_on_worker(engine, kernel)
    times = (
        race(contenders, rounds=15, calls=100)
        if name in TINY
        else race(contenders, rounds=7, calls=3)
    )
    return {"MB up": up / 1e6, "MB down": down / 1e6} | times


def ratios(rows: dict[str, dict[str, Any]]) -> dict[str, dict[str, float]]:
    found: dict[str, dict[str, float]] = {}
    for name, row in rows.items():
        found[name] = line = {
            "TCP / (floor + kernel)": row["TCP"] / (row["echo floor"] + row["kernel"])
        }
        for peer in ("TensorFlow", "TensorFlow remote"):
            if peer in row:
                line[f"{peer} / TCP"] = row[peer] / row["TCP"]
        if name in TINY:
            line["TCP / floor"] = row["TCP"] / row["echo floor"]
            continue
        line["shared / TCP"] = row["shared memory"] / row["TCP"]
        line["resident / (kernel + tiny)"] = row["resident"] / (row["kernel"] + rows["tiny"]["TCP"])
        if "forward resident" in row:
            line["TensorFlow / forward resident"] = row["TensorFlow"] / row["forward resident"]
    key = "TensorFlow remote / TCP"
    if large := [found[name][key] for name in LARGE if key in found.get(name, ())]:
        found["large, geometric mean"] = {key: statistics.geometric_mean(large)}
    return found
