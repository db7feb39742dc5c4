"""examples/recommender.py, in the frameworks' environment. It needs Debian's r-cran-dslabs."""

import contextlib
import re
import subprocess

import numpy as np
import pytest
import trustme
import yaml

from examples import movielens
from harness.servers import ROOT, environment, free_port

PEERS = ROOT / ".venvs" / "peers" / "bin"
EXAMPLE = [PEERS / "python", ROOT / "examples" / "recommender.py"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("movielens")
    movielens.unpack(folder)
    return folder


def run_as(token):
    return {
        "env": environment(GLOO_SOCKET_IFNAME="lo", GRADWIRE_TOKEN=token),
        "cwd": ROOT,
        "text": True,
    }


def recalls(output):
    """The model's and the baseline's."""
    (found,) = re.findall(r"recall at 10: ([\d.]+)%; of the most rated movies: ([\d.]+)%", output)
    return tuple(map(float, found))


def rows(output):
    found = re.findall(r"rows of movielens/(\w+) on each shard: (\d+), (\d+)", output)
    return {name: (int(first), int(second)) for name, first, second in found}


def test_the_ratings_are_those_that_grouplens_describes(data):
    pairs, movies = movielens.read_pairs(data), movielens.read_movies(data)
    assert len(pairs) == 100_004 and np.unique(pairs[:, 0]).size == 671
    assert set(pairs[:, 1]) == movies.keys()
    assert movies[2] == movielens.Movie("Jumanji (1995)", ["Adventure", "Children", "Fantasy"])


def test_it_beats_the_most_rated_movies_and_serves_meanwhile(data):
    env = environment(GLOO_SOCKET_IFNAME="lo")
    output = subprocess.check_output([*EXAMPLE, f"--data={data}"], env=env, text=True)
    print(output)
    own, plain = recalls(output)
    assert own > 1.4 * plain > 0
    counts = rows(output)
    assert sum(counts["users"]) == 671
    assert sum(counts["movies"]) == len(movielens.read_movies(data))
    assert sum(counts["biases"]) > sum(counts["movies"]) + 671
    assert all(min(pair) > 0.4 * sum(pair) for pair in counts.values())
    first, last = re.findall(r"for user 1 at \w+: (.+)", output)
    assert first != last and int(re.findall(r"served (\d+) requests", output)[0]) > 10


def test_the_jobs_command_trains_tables_that_a_reader_serves_after_a_restart(data, start, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
    issued.private_key_pem.write_to_path(tmp_path / "tls.key")
    (tmp_path / "tokens").write_text("writer group=shop\nreader group=shop read-only\n")
    flags = [f"--tls-cert={tmp_path}/tls.crt", f"--tls-key={tmp_path}/tls.key"]
    flags += [f"--token-file={tmp_path}/tokens"]
    shards = [start(*flags, f"--state-dir={tmp_path}/shard-{i}") for i in range(2)]

    *_, job = yaml.safe_load_all((ROOT / "examples" / "recommender.yaml").read_text())
    here = {
        "torchrun": PEERS / "torchrun",
        "--master-addr=recommender-0.recommender": "--master-addr=127.0.0.1",
        "--data=movielens": f"--data={data}",
        "--ca=/etc/gradwire/ca.crt": f"--ca={tmp_path}/ca.crt",
        **{f"gradwire-shard-{i}.gradwire-shard:50051": x.address for i, x in enumerate(shards)},
    }
    command = job["spec"]["template"]["spec"]["containers"][0]["command"]
    assert here.keys() <= set(command)
    torchrun, *arguments = [here.get(x, x) for x in command]
    port, workers = free_port(), []
    with contextlib.ExitStack() as stack:
        for index in "01":
            own = [x.replace("$(INDEX)", index) for x in arguments]
            command = [torchrun, f"--master-port={port}", *own, "--steps=50"]
            worker = subprocess.Popen(command, stdout=subprocess.PIPE, **run_as("writer"))
            workers.append(stack.enter_context(worker))
            stack.callback(worker.terminate)
        trained = workers[0].stdout.read()
        assert [worker.wait() for worker in workers] == [0, 0]
    assert "workers: 2; 50 steps" in trained

    for shard in shards:
        shard.restart(clean=True)
    command = [*EXAMPLE, "serve", "--seconds=1", *arguments[arguments.index("train") + 1 :]]
    served = subprocess.check_output(command, **run_as("reader"))
    assert recalls(served) == recalls(trained)
    assert rows(served) == rows(trained) != {}
