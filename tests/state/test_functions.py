"""Traced functions, published functions, and the same from asyncio and from plain stubs."""

import asyncio
from collections import namedtuple

import numpy as np
import pytest

import gradwire
from gradwire import ops, optim
from gradwire.v1 import state_pb2
from gradwire.v1.service_pb2 import RunRequest
from harness import models
from harness.relays import Relay
from tests.messages import OpenStream, refusal, shaped, tensor, to_array
from tests.reference import normal


def test_one_trace_for_each_set_of_dtypes_ranks_and_plain_values(cpu):
    seen = []

    @cpu.function
    def scaled(x, by=2, negate=False):
        seen.append(x.shape)
        return -x * by if negate else x * by

    for x in (normal([3]), normal([5]), normal([0])):
        np.testing.assert_array_equal(scaled(x, 3), 3 * x, strict=True)
    np.testing.assert_array_equal(scaled(by=4, x=normal([7])), 4 * normal([7]))
    assert seen == [(None,)]
    assert scaled(np.float64([1]), 0.1) == 0.1
    assert scaled(np.float32([[1]])) == 2
    assert scaled(np.float32([1]), 3, True) == -3
    assert seen == [(None,), (None,), (None, None), (None,)]


def test_a_number_that_does_not_fit_its_use_is_refused(cpu):
    add, op = cpu.function(lambda x, y: x + y), cpu.function(lambda x, y: ops.add_v2(x, y))
    assert add(np.int32([1]), 2) == op(np.int32([1]), 2) == 3
    # An operator promotes as NumPy does, and an op does not.
    assert add(np.int32([1]), 2.5).tolist() == [3.5]
    for function, number in (op, 2.5), (op, 2**40), (add, 2**40):
        with pytest.raises(gradwire.InvalidArgumentError, match="y"):
            function(np.int32([1]), number)


def test_arguments_and_results_nest(owner):
    Pair = namedtuple("Pair", "first second")
    v, held = owner.variable("v", np.float32(10)), owner.put(np.float32([1, 2]))

    @owner.function
    def mix(batch, target):
        total = batch["pair"].first + batch["pair"].second + batch["more"][0]
        return {"all": [total, None, Pair(gradwire.keep(total), target.assign_add(1))]}

    found = mix({"pair": Pair(held, np.float32([3, 4])), "more": [np.float32(1)]}, v)["all"]
    assert found[0].tolist() == found[2].first.numpy().tolist() == [5, 7]
    assert found[1] is found[2].second is None
    assert v.numpy() == 11


def test_closed_over_arrays_are_copied_and_travel_once_and_again_after_a_restart(start):
    server, table = start(), normal([1000, 100])
    expected = table[[3, 999]].copy()
    with Relay(server.address) as relay, gradwire.Client(relay.address) as client:
        look_up = client.function(lambda ids: ops.gather_v2(table, ids, 0))
        look_up([0])
        table[...] = 0
        before = relay.request_bytes
        np.testing.assert_array_equal(look_up([3, 999]), expected)
        assert relay.request_bytes - before < 500 < table.nbytes < before
        server.restart()
        np.testing.assert_array_equal(look_up([3, 999]), expected)


def test_a_training_step_sends_little_more_than_its_batch(owner, server):
    random = np.random.default_rng(0)
    with Relay(server.address) as relay, gradwire.Client(relay.address) as client:
        head = models.layers(models.HEAD_WIDTHS, random)
        step = models.recommender_step(client, models.first_table(1000), head)
        step(*models.recommender_batch(random, 1000, 3))
        for size in (5, 2000):
            batch, before = models.recommender_batch(random, 1000, size), relay.request_bytes
            step(*batch)
            assert 0 < relay.request_bytes - before - sum(x.nbytes for x in batch) <= 2048


def test_bad_arguments_name_the_op_and_change_nothing(owner):
    table = owner.variable("table", np.ones((4, 2), np.float32))

    @owner.function(check_numerics=True)
    def step(ids, scale):
        loss = ops.sum(ops.log(ops.gather_v2(table, ids, 0) * scale), [0, 1])
        return optim.Adam(0.1).minimize(loss)

    with pytest.raises(gradwire.InvalidArgumentError, match=r"(?s)4.*test_functions\.py"):
        step([1, 4], 1.0)
    with pytest.raises(gradwire.InvalidArgumentError, match="Log"):
        step([1], -1.0)
    with pytest.raises(TypeError, match="scale"):
        step([1])
    assert list(owner.variables()) == ["table"]
    np.testing.assert_array_equal(table.numpy(), 1)
    table.delete()
    with pytest.raises(gradwire.NotFoundError, match="'table': it was deleted"):
        step([1], 1.0)


@pytest.fixture
def affine(owner):
    """Publishes `affine`, which closes over a matrix, and gives a formula for it."""
    matrix, bias = normal([30, 20]), owner.variable("bias", np.float32(1))
    owner.function(lambda x, by: {"y": x @ matrix * by + bias}).publish("affine", matrix.T, 1.0)
    return lambda x, by: pytest.approx(x @ matrix * by + 1, abs=1e-4)


@pytest.mark.parametrize("rows", [0, 2, 20_000])
def test_a_published_function_outlives_its_client(server, affine, rows):
    x = normal([rows, 30])
    with server.client() as other:
        assert other.call("affine", x=x, by=2)["y"][-3:] == affine(x[-3:], 2)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"by": 1}, r"the inputs are \['by'\], expected \['x', 'by'\]"),
        ({"x": normal([1, 30]), "by": 1, "z": 1}, "'z'"),
        ({"x": normal([30]), "by": 1}, r"'x' is float32\[30\], expected .* rank 2"),
        ({"x": np.ones((1, 30)), "by": 1}, r"'x' is float64\[1, 30\], expected .* float32"),
        ({"x": normal([1, 29]), "by": 1}, r"MatMul: .*\[1, 29\]"),
    ],
)
def test_bad_inputs_to_a_published_function(owner, affine, inputs, words):
    with pytest.raises(gradwire.InvalidArgumentError, match=words):
        owner.call("affine", **inputs)


def test_publishing_again_replaces_and_unpublishing_frees(owner):
    before = owner.info().group_bytes
    for dtype in (np.float32, np.int64):
        many = np.arange(1000, dtype=dtype)
        owner.function(lambda x, many=many: {"y": x + many}).publish("f", np.ones(1, dtype), many)
        np.testing.assert_array_equal(owner.call("f", x=[2], many=many)["y"], many + 2, strict=True)
    with pytest.raises(gradwire.InvalidArgumentError, match="expected a dict"):
        owner.function(lambda x: x).publish("f", 1.0)
    assert owner.info().functions == 1
    owner.unpublish("f")
    assert owner.info().group_bytes == before
    with pytest.raises(gradwire.NotFoundError, match="no function 'f'"):
        owner.call("f", x=[2])


@pytest.mark.parametrize("inputs", [{}, {"x": tensor(np.float32(1))}])
def test_a_call_must_name_its_function(stub, inputs):
    found = refusal(stub.Call, state_pb2.CallRequest(inputs=inputs))
    words = "function is '', expected the name of a published function"
    assert found == ("INVALID_ARGUMENT", words)


def test_functions_from_plain_stubs(stub, affine):
    (info,) = stub.ListFunctions(state_pb2.ListFunctionsRequest()).functions
    described = [(x.name, x.dtype, x.rank) for x in (*info.inputs, *info.outputs)]
    assert described == [("x", 1, 2), ("by", 1, 0), ("y", 1, 2)] and not info.updates

    x, three = normal([2, 30]), shaped([], float_val=[3])
    request = state_pb2.CallRequest(function="affine", inputs={"x": tensor(x), "by": three})
    assert to_array(stub.Call(request).outputs["y"]) == affine(x, 3)

    arguments = [three, shaped(x.shape, streamed=True)]
    start = RunRequest(function="affine", argument_names=["by", "x"], arguments=arguments)
    stream = OpenStream(stub, start)
    stream.send(chunk=x.tobytes())
    stream.close()
    _, results, chunk = stream.call
    assert results.results.fetched_names == ["y"]
    assert np.frombuffer(chunk.chunk, np.float32).reshape(2, 20) == affine(x, 3)


def test_variables_from_plain_stubs(owner, stub):
    for values in ([1, 2], [3, 4]):
        first = shaped([2], float_val=values)
        stub.CreateVariable(state_pb2.CreateVariableRequest(name="v", initial_value=first))
    read = state_pb2.ReadVariableRequest(name="v")
    assert to_array(stub.ReadVariable(read).value).tolist() == [1, 2]
    (info,) = stub.ListVariables(state_pb2.ListVariablesRequest()).variables
    assert (info.name, info.dtype, info.shape.dim[0].size, info.trainable) == ("v", 1, 2, True)
    other = state_pb2.CreateVariableRequest(name="v", initial_value=shaped([3]))
    assert refusal(stub.CreateVariable, other) == (
        "INVALID_ARGUMENT",
        "the variable 'v' is float32[2], but the value for it is float32[3]",
    )
    stub.DeleteVariable(state_pb2.DeleteVariableRequest(name="v"))
    assert refusal(stub.ReadVariable, read)[0] == "NOT_FOUND"


def test_the_async_client_has_all_of_it(start, tmp_path):
    server = start(f"--state-dir={tmp_path}/state")

    async def main():
        async with gradwire.AsyncClient(server.address) as client:
            w = await client.variable("w", np.float32([8, 16]))

            @client.function
            def step(rate):
                return {"w": w, "update": optim.SGD(rate).minimize(ops.sum(w * w, 0))}

            await asyncio.gather(step(0.25), step(0.25))
            await step.publish("step", 0.25)
            assert (await client.call("step", rate=0.25))["w"].tolist() == [2, 4]
            await client.save(tmp_path / "w.safetensors")
            await client.load(tmp_path / "w.safetensors", "copy/")
            await w.delete()
            await client.unpublish("step")
            assert await client.checkpoint() == "checkpoint-00000001"
            return {name: list(await x.numpy()) for name, x in (await client.variables()).items()}

    assert asyncio.run(main()) == {"copy/w": [1, 2]}
