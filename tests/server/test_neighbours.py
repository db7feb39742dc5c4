"""One client fills what all of them share, and another goes on."""

import contextlib

import grpc
import numpy as np
import pytest

import gradwire
from gradwire import ops, optim
from gradwire.v1.service_pb2_grpc import GradientServiceStub
from tests.messages import OpenStream, lrn_of, refusal, shaped
from tests.servers import Server, forget_everything

MIB = 1 << 20
ONE_MIB = ops.fill([MIB // 4], np.float32(1))
SMALL, LARGE = (lrn_of(shaped([1, 1, 1, n], streamed=True)) for n in (9, 1_100_000))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    (path := tmp_path_factory.mktemp("neighbours") / "tokens").write_text("a\nb\n")
    flags = "--memory-limit=64MiB --max-resident=128 --workers=1 --queue=4 --max-streams=8"
    with Server(f"--token-file={path}", *flags.split()) as server:
        yield server


def until_refused(store):
    """What was stored, and the refusal. It is not retried, so that the test need not wait."""
    stored = []
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(gradwire.ResourceExhaustedError) as caught,
    ):
        patch.setattr("gradwire._shared.call.Call.back_off", lambda *_: False)
        for number in range(200):
            stored.append(store(number))
    return stored, str(caught.value)


def test_a_group_that_comes_late_finds_its_share(shared):
    with shared.client(token="a") as first, shared.client(token="b") as late:
        stored, words = until_refused(lambda n: first.variable(f"v{n}", ONE_MIB))
        assert len(stored) == 48 and "less than its share of 16 MiB" in words
        w = late.variable("w", ONE_MIB)
        late.run(optim.SGD(0.5).minimize(w))
        np.testing.assert_array_equal(w.numpy(), 0.5)
        forget_everything(first)
        forget_everything(late)


@pytest.mark.parametrize("kind", ["variables", "resident tensors"])
@pytest.mark.parametrize("token", ["a", "b"], ids=["one group", "two groups"])
def test_a_running_loop_keeps_its_memory(shared, token, kind):
    with shared.client(token="a") as filler, shared.client(token=token) as trainer:
        # It needs more than a group's share, and holds part of that only between its calls.
        def step():
            batch = trainer.run(gradwire.keep(ops.fill([10 * MIB // 4], np.float32(1))))
            try:
                return trainer.run(ops.max(batch + batch, 0))
            finally:
                batch.free()

        def store(number):
            if kind == "variables":
                return filler.variable(f"v{number}", ONE_MIB)
            return filler.run(gradwire.keep(ONE_MIB))

        assert step() == 2
        stored, words = until_refused(store)
        assert len(stored) >= 36 and "the calls that another client is making" in words
        assert step() == 2
        trainer.close()
        # Once that client has closed, nothing is kept for it.
        store(len(stored))
        forget_everything(filler)


def test_one_lease_cannot_take_every_resident_tensor(shared):
    with shared.client(token="a") as filler, shared.client(token="a") as other:
        stored, words = until_refused(filler.put)
        assert len(stored) == 128 and "--max-resident" in words
        assert other.put(7).numpy() == 7


@pytest.mark.parametrize(
    ("starts", "flag"), [([SMALL] * 5, "--queue"), ([LARGE, SMALL] * 4, "--max-streams")]
)
def test_one_connection_cannot_take_every_place(shared, starts, flag):
    with contextlib.ExitStack() as stack:

        def connect():
            options = [("grpc.use_local_subchannel_pool", 1)]
            stub = GradientServiceStub(
                stack.enter_context(grpc.insecure_channel(shared.address, options))
            )
            return lambda start: OpenStream(stub, start, metadata=[("authorization", "Bearer a")])

        filler, other, streams = connect(), connect(), []
        for start in starts:
            streams.append(filler(start))
            assert streams[-1].receive().HasField("go_ahead")
        assert flag in refusal(filler(SMALL).receive)[1]
        assert other(SMALL).receive().HasField("go_ahead")
