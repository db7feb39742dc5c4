"""What a server comes back with, after a clean stop and after none. `make fuzz` kills many more."""

import contextlib
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import gradwire
from gradwire import ops, optim
from gradwire.v1.service_pb2_grpc import GradientServiceStub
from gradwire.v1.state_pb2 import CallRequest
from harness.servers import free_port, wait_until
from tests.messages import refusal, shaped, to_array
from tests.state.test_exactly_once import increment

KILLS = int(os.environ.get("FUZZ_KILLS", 4))
ROWS, WIDTH = 7, 100_000


class Counting:
    """A training run whose every variable tells how many steps it has had."""

    def __init__(self, client):
        self.count = count = client.variable("count", np.int64(0))
        self.dense = dense = client.variable("dense", ops.fill([ROWS * WIDTH], np.float32(0)))
        self.table = table = client.variable("table", ops.fill([ROWS, WIDTH], np.float32(0)))
        self._client = client

        @client.function
        def step():
            row = ops.gather_v2(table, ops.reshape(ops.floor_mod(count, ROWS), [1]), 0)
            loss = -ops.sum(dense, 0) - ops.sum(row, [0, 1])
            return count + 1, count.assign_add(1), optim.SGD(1).minimize(loss)

        self.step = lambda: int(step()[0])

    def whole_steps(self):
        count, dense, table = self._client.run((self.count, self.dense, self.table))
        visits = np.bincount(np.arange(count) % ROWS, minlength=ROWS)
        assert (dense == count).all() and (table == visits[:, None]).all()
        return count


def test_a_kill_leaves_a_whole_step_no_older_than_the_last_checkpoint(start, tmp_path):
    server, dice = start(f"--state-dir={tmp_path}", "--checkpoint-every=0.1"), random.Random(5)
    reached = {"stepped": 0, "saved": 0}

    def until_killed(work):
        with contextlib.suppress(gradwire.GradwireError), server.client() as client:
            clients.append(client)
            run = Counting(client)
            while True:
                work(client, run)

    def train(client, run):
        reached["stepped"] = run.step()

    def save(client, run):
        before = reached["stepped"]
        client.checkpoint()
        reached["saved"] = before

    with server.client() as witness, ThreadPoolExecutor(2) as threads:
        run, half_written = Counting(witness), 0
        witness.checkpoint()
        for _ in range(KILLS):
            clients, began = [], reached["stepped"]
            workers = [threads.submit(until_killed, work) for work in (train, save)]
            wait_until(lambda: reached["stepped"] > began and len(clients) == 2)  # noqa: B023
            time.sleep(dice.uniform(0, 0.4))
            server.kill()
            for client in clients:
                client.close()
            for worker in workers:
                worker.result()
            half_written += any(name.endswith(".partial") for name in os.listdir(tmp_path))
            server.restart()
            for attempt in (run.step, run.count.numpy, run.table.delete):
                with pytest.raises(gradwire.AbortedError, match="resumed from checkpoint-"):
                    attempt()
            run = Counting(witness)
            count = run.whole_steps()
            assert reached["saved"] <= count <= reached["stepped"] + 1
            reached["stepped"] = reached["saved"] = count
    print(f"{KILLS} kills, {half_written} of them during a checkpoint, in {count} steps")


def test_a_clean_stop_loses_nothing_and_clients_carry_on(start, tmp_path):
    server, steps = start(f"--state-dir={tmp_path}"), []
    is_over = False

    def train():
        with server.client() as client:
            run = Counting(client)
            while not is_over:
                steps.append(run.step())
            return run.whole_steps()

    with ThreadPoolExecutor(3) as threads:
        workers = [threads.submit(train) for _ in range(3)]
        try:
            for turn in range(3):
                if turn:
                    server.restart(clean=True)
                goal = len(steps) + 20
                wait_until(lambda: len(steps) > goal or any(x.done() for x in workers))  # noqa: B023
        finally:
            is_over = True
        assert max(worker.result() for worker in workers) == len(steps)
    assert sorted(steps) == list(range(1, len(steps) + 1))


def test_a_retry_across_a_restart_is_never_applied_again(start, tmp_path):
    server = start(f"--state-dir={tmp_path}", "--max-replies=3")
    inputs = {"by": shaped([], float_val=[10])}
    named = [CallRequest(function="add", inputs=inputs, request_id=str(n)) for n in range(20)]
    with server.client() as client, grpc.insecure_channel(server.address) as channel:
        v, stub = client.variable("v", np.float32(0)), GradientServiceStub(channel)
        client.function(lambda by: {"before": v, "update": v.assign_add(by)}).publish("add", 1.0)
        stub.Run(numbered := increment(epoch=v._epoch))
        # More than the server has room to remember the results of.
        for request in named:
            stub.Call(request)
        numbered.sequence.is_retry = True
        assert {refusal(stub.Call, request)[0] for request in named[:-3]} == {"ABORTED"}

        server.restart(clean=True)
        assert to_array(stub.Run(numbered, wait_for_ready=True).fetched[0]) == 0
        assert to_array(stub.Call(named[-1]).outputs["before"]) == 191
        assert {refusal(stub.Call, request)[0] for request in named[:-3]} == {"ABORTED"}
        assert client.call("add", by=0)["before"] == v.numpy() == 201

        server.restart()
        assert refusal(stub.Run, numbered, wait_for_ready=True)[0] == "ABORTED"
        assert {refusal(stub.Call, request)[0] for request in named} == {"ABORTED"}
        assert client.variable("v").numpy() == 201


def test_a_server_in_memory_tells_the_client_of_the_loss(start):
    server = start(f"--port={free_port()}", "--in-memory")
    assert "stay in memory" in server.log.splitlines()[0]
    with server.client() as client:
        v = client.variable("v", 1.0)
        with pytest.raises(gradwire.GradwireError, match="no --state-dir"):
            client.checkpoint()
        server.restart(clean=True)
        # Another worker has made it afresh, which must not pass for the old one.
        assert client.variable("v", 0.0).numpy() == 0
        with pytest.raises(gradwire.AbortedError, match="resumed from nothing"):
            client.run(v.assign_add(1))
    assert not (server.folder / "state").exists()


def test_a_local_client_resumes(tmp_path):
    for turn in range(2):
        with gradwire.local("cpu", state_dir=tmp_path / "a b") as client:
            run = Counting(client)
            assert run.whole_steps() == turn
            run.step()
