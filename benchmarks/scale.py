"""`make bench-scale`: a tensor past 2 GiB, workloads at ten times their size, and keyed tables."""

import click
import numpy as np

import gradwire
from benchmarks import keyed_tables
from benchmarks.runs import Tables, repeat, runs_option
from benchmarks.timing import race, timed
from benchmarks.workloads import LARGE
from gradwire._shared.structure import leaves
from harness.servers import Server, resident_bytes

_HUGE_BYTES = 5 << 29


def round_trip() -> Tables:
    with Server("--memory-limit=6GiB") as server, server.client(timeout=600) as client:
        sides = {"client": "self", "server": server.process.pid}
        idle = {side: resident_bytes(pid, "VmRSS") for side, pid in sides.items()}
        sent = np.arange(_HUGE_BYTES // 4, dtype=np.int32)
        came = client.run(gradwire.ops.add_n([sent]))
        peaks = {side: resident_bytes(pid) - idle[side] for side, pid in sides.items()}
        if not np.array_equal(came, sent):
            raise SystemExit("the tensor came back changed")
    held = 2 * _HUGE_BYTES
    rows = {
        side: {"GiB held": held / 2**30, "peak GiB above idle": peak / 2**30, "ratio": peak / held}
        for side, peak in peaks.items()
    }
    return {"AddN on 2.5 GiB over TCP came back intact": rows}


def growth() -> Tables:
    rows = {}
    with Server("--memory-limit=6GiB") as server, server.client() as client:
        for name, make in LARGE.items():
            sizes, contenders = {}, {}
            for label, workload in (("1x", make(1)), ("10x", make(10))):
                results = leaves(client.run(workload.expression()))
                sizes[label] = workload.nbytes + sum(result.nbytes for result in results)
                contenders[label] = timed(lambda w=workload: client.run(w.expression()))
                del results
            times = race(contenders, rounds=2, calls=2)
            rows[name] = {f"{label} ns/byte": 1e6 * times[label] / sizes[label] for label in times}
            rows[name]["growth"] = rows[name]["10x ns/byte"] / rows[name]["1x ns/byte"]
    return {"Time per byte over TCP": rows}


_PARTS = {"round-trip": round_trip, "workloads": growth, "table-growth": keyed_tables.growth}
_PARTS |= {name: getattr(keyed_tables, name) for name in ("index", "checkpoint", "shards")}


@click.command(help=__doc__)
@click.option("--only", multiple=True, type=click.Choice(list(_PARTS)), help="Default: all.")
@runs_option
def main(only: tuple[str, ...], runs: int) -> None:
    repeat(lambda: {k: x for part in only or _PARTS for k, x in _PARTS[part]().items()}, runs)


if __name__ == "__main__":
    main()
