"""examples/distributed_training.py, whose workers run in the frameworks' environment."""

import re
import subprocess

from harness.servers import ROOT, environment

TORCHRUN = ROOT / ".venvs" / "peers" / "bin" / "torchrun"


def test_two_workers_reach_the_accuracy_of_one(start):
    servers, accuracies = [start(), start()], {}
    for workers in (1, 2):
        command = [
            TORCHRUN,
            "--standalone",
            "--local-addr=127.0.0.1",
            f"--nproc-per-node={workers}",
        ]
        command += [ROOT / "examples" / "distributed_training.py", f"--prefix=by-{workers}"]
        command += [server.address for server in servers]
        output = subprocess.check_output(
            command, env=environment(GLOO_SOCKET_IFNAME="lo"), text=True
        )
        (accuracy,) = re.findall(rf"workers: {workers}; test accuracy ([\d.]+)%", output)
        accuracies[workers] = float(accuracy)
    print(accuracies)
    assert accuracies[1] > 95 and abs(accuracies[2] - accuracies[1]) <= 1
    for server, table in zip(servers, ("words", "triples"), strict=True):
        with server.client() as client:
            own, state = client.variables("by-2/").values()
            assert own.name == f"by-2/{table}" and state.numpy().any()
