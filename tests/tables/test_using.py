"""Keyed tables in functions and on the wire, their limits, and their misuse."""

import asyncio
import pickle

import numpy as np
import pytest

import gradwire
from gradwire import InvalidArgumentError, ResourceExhaustedError, nn, ops, optim
from gradwire.v1.service_pb2 import Program, RunRequest
from gradwire.v1.state_pb2 import CallRequest, CreateVariableRequest, TableSettings
from tests.messages import refusal, shaped, tensor, to_array
from tests.reference import assert_same_bits
from tests.tables.dicts import first_row

LARGE = np.array([2**64 - 1, 2**63, 5], np.uint64)


def test_a_uint64_is_the_int64_with_its_bits(owner):
    table = owner.table("t", 2)
    expected = np.array([first_row(key, 2) for key in LARGE])
    read = owner.function(lambda keys: {"rows": table[keys]})
    read.publish("read", np.array([1]))
    for keys in (LARGE, LARGE.astype(">u8"), LARGE.view(np.int64)):
        for found in (read(keys)["rows"], owner.call("read", keys=keys)["rows"]):
            assert_same_bits(found, expected)
    for keys in ([2**64 - 1, -(2**63), 5], LARGE):
        assert_same_bits(owner.run(table[keys]), expected)
        assert_same_bits(owner.call("read", keys=keys)["rows"], expected)
    mean = owner.function(lambda keys: table[keys].sum(0) / keys.shape[0].astype(np.float32))
    np.testing.assert_allclose(mean(LARGE), expected.mean(0), rtol=1e-5)
    assert_same_bits(read(LARGE[0])["rows"], expected[0])
    assert_same_bits(read(np.uint8([5]))["rows"], expected[2:])
    with pytest.raises(InvalidArgumentError, match="a key is 18446744073709551616"):
        table[[2**64]]


def test_a_large_uint64_is_still_refused_where_it_is_no_key(owner):
    table, plain = owner.table("t", 2), owner.variable("plain", np.ones((9, 2), "f"))
    both = owner.function(lambda ids: {"rows": table[ids] + plain[ids]})
    both.publish("both", np.array([1]))
    assert both(LARGE[2:])["rows"].shape == (1, 2)
    with pytest.raises(InvalidArgumentError, match="expected values that fit int64"):
        both(LARGE)
    with pytest.raises(InvalidArgumentError, match="expected values that fit int64"):
        owner.call("both", ids=LARGE)


def test_another_language_makes_a_table_and_trains_it_by_a_function(owner, stub):
    settings = TableSettings(init_std=0.5, seed=3, shards=1)
    stub.CreateVariable(
        CreateVariableRequest(name="t", initial_value=shaped([0, 2]), table=settings)
    )
    table = owner.table("t", 2)

    @owner.function
    def train(keys, bags):
        rows = nn.embedding_bag(table, keys, bags, combiner="sum")
        return {"rows": rows, "update": optim.SGD(1).minimize(rows)}

    train.publish("train", LARGE, [0, 0, 1])
    inputs = {"keys": tensor(np.array([-7, -7])), "bags": tensor(np.int32([0, 1]))}
    first = first_row(-7, 2, init_std=0.5, seed=3)
    for request_id, expected in ("a", first), ("a", first), ("b", first - 2):
        reply = stub.Call(CallRequest(function="train", inputs=inputs, request_id=request_id))
        assert_same_bits(to_array(reply.outputs["rows"])[1], expected)


def test_an_update_on_the_wire_takes_keys_in_any_order_but_each_once(owner, stub):
    table = owner.table("t", 1, init_std=0)

    def update(*keys):
        program = Program()
        step = program.steps.add().sgd_update
        step.var.CopyFrom(shaped([-1, 1], variable="t"))
        step.lr.CopyFrom(tensor(np.float32(1)))
        step.grad.CopyFrom(tensor(np.float32([[1], [2]])))
        step.indices.CopyFrom(tensor(np.array(keys)))
        program.assign.add(variable="t").value.step_output.SetInParent()
        return RunRequest(program=program)

    stub.Run(update(9, -4))
    assert "holds twice is 9" in refusal(stub.Run, update(9, 9))[1]
    assert owner.run(table[[-4, 9]]).tolist() == [[-2], [-1]]


def test_a_refused_step_stores_no_key(trainer):
    table = trainer.table("t", 2, max_rows=3)
    trainer.run(optim.Adagrad(1).minimize(table[[1, 2, 3]]))
    before, held = trainer.run(table[np.arange(9)]), trainer.info().memory_in_use
    with pytest.raises(InvalidArgumentError, match=r"NaN or an infinity.*the variable 't'"):
        trainer.run(optim.Adam(1).minimize(table[[4, 1]] * np.float32([[1], [np.nan]])))
    with pytest.raises(ResourceExhaustedError, match=r"updates 4 rows .* the 3 that it may hold"):
        trainer.run(optim.SGD(1).minimize(table[[4, 5, 6, 7]]))
    with pytest.raises(InvalidArgumentError, match="outside"):
        trainer.run([optim.SGD(1).minimize(table[[4]]), ops.gather_v2(table[[1]], [5], 0)])
    trainer.run(optim.SGD(1)._apply((np.ones((1, 2), "f"), [8]), table, gradwire.constant(0)))
    assert_same_bits(trainer.run(table[np.arange(9)], check_numerics=True), before)
    assert (list(trainer.variables()), trainer.info().memory_in_use) == (["t"], held)


@pytest.mark.parametrize("flag", ["--memory-limit", "--group-memory"])
def test_growth_counts_against_the_limits_and_a_step_past_them_is_refused_whole(start, flag):
    with start(f"{flag}=24MiB").client() as client:
        table, count = client.table("t", 64, init_std=0), client.variable("count", 0)
        step = client.function(lambda x: (optim.Adagrad(1).minimize(table[x]), count.assign_add(1)))
        with pytest.raises(ResourceExhaustedError, match=flag):
            for first in range(0, 100_000, 1000):
                step(np.arange(first, first + 1000))
        rows, info = table.count(), client.info()
        assert rows == first == 1000 * count.numpy() > 15_000
        assert 512 * rows < info.group_bytes == info.memory_in_use <= 24 << 20
        assert client.run(table[[rows - 1, rows]])[:, 0].tolist() == [-1, 0]
        step(np.arange(1000))
        table.delete()
        assert client.info().memory_in_use == 4


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda t: t, "a result is 't'; a keyed table is no tensor"),
        (lambda t: t * 2, "Mul: x is 't'; a keyed table is no tensor"),
        (lambda t: ops.shape(t), "Shape: input is 't'"),
        (lambda t: ops.gather_v2(t, [0], 1), "the lookup in a keyed table"),
        (lambda t: t[:2], "the index of a keyed table"),
        (lambda t: t[np.float32([1])], "indices is float32, expected int32 or int64"),
        (lambda t: optim.SGD(1).apply(np.ones((1, 2), "f"), t), "a pair of rows and their keys"),
        (
            lambda t: optim.SGD(1).apply((np.ones((1, 3), "f"), [1]), t),
            r"expected float32\[None, 2",
        ),
        (lambda t: gradwire.scan(lambda c, k: (c, t[k]), 0.0, np.arange(2))[1], "outside any loop"),
    ],
)
def test_a_table_is_no_tensor(owner, use, words):
    with pytest.raises(InvalidArgumentError, match=words):
        owner.run(use(owner.table("t", 2)))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"dim": 3}, "dim is 3, expected its 2"),
        ({"dim": 0}, "dim is 0"),
        ({"dim": 2.0}, "dim is 2.0"),
        ({"dtype": np.float64}, "dtype is 'float64', expected its float32"),
        ({"dtype": np.int32}, "dtype is 'int32'"),
        ({"init_std": 1}, "init_std is 1.0, expected its 0.5"),
        ({"init_std": np.nan}, "init_std is nan"),
        ({"seed": -1}, "seed is -1"),
        ({"max_rows": 5}, "max_rows is 5, expected its None"),
        ({"max_rows": 0}, "max_rows is 0"),
        ({"max_rows": 2**31}, "at most 2147483647 for each server"),
        ({"name": "v"}, "'v' is a plain variable"),
        ({"name": "w"}, "there is a variable 'w/keys', so 'w' can be no keyed table"),
        ({"name": "t/keys"}, "'t/keys' is a part of it"),
    ],
)
def test_a_table_is_got_only_as_it_is(owner, arguments, words):
    owner.table("t", 2, init_std=0.5)
    for name in ("v", "w/keys"):
        owner.variable(name, 1.0)
    with pytest.raises(InvalidArgumentError, match=words):
        owner.table(**{"name": "t", "dim": 2} | arguments)


def test_its_names_are_its_own_until_it_is_deleted(owner):
    table = pickle.loads(pickle.dumps(owner.table("t", 2)))
    for name in ("t", "t/keys", "t/adagrad/sum"):
        with pytest.raises(InvalidArgumentError, match="'t' is a keyed table"):
            owner.variable(name, 1.0)
    assert isinstance(owner.variables()["t"], gradwire.Table)
    table.delete()
    with pytest.raises(gradwire.NotFoundError, match="there is no table 't'"):
        owner.run(table[[1]])
    owner.table("t", 3)
    with pytest.raises(InvalidArgumentError, match=r"has rows of float32\[3\], but the program"):
        owner.run(table[[1]])


def test_groups_and_read_only_tokens(start, tmp_path):
    (tmp_path / "tokens").write_text("red group=a\nreader group=a read-only\nblue group=b\n")
    server = start(f"--token-file={tmp_path}/tokens")
    with (
        server.client(token="red") as red,
        server.client(token="reader") as reader,
        server.client(token="blue") as blue,
    ):
        red.run(optim.SGD(1).minimize((table := red.table("t", 1, init_std=0))[[1]]))
        assert reader.run(reader.table("t", 1)[[1, 2]]).tolist() == [[-1], [0]]
        with pytest.raises(gradwire.PermissionDeniedError):
            reader.run(optim.SGD(1).minimize(table[[2]]))
        with pytest.raises(gradwire.PermissionDeniedError, match="has no table 'u' yet, and the"):
            reader.table("u", 1)
        with pytest.raises(gradwire.NotFoundError):
            blue.run(table[[1]])


def test_the_async_client(server, owner):
    async def main():
        async with gradwire.AsyncClient(server.address) as client:
            table = await client.table("t", 2)
            await client.run(optim.SGD(1).minimize(table[[1, 2]]))
            assert await (await client.variables())["t"].count() == 2
            await table.delete()

    asyncio.run(main())
    assert not owner.variables()
