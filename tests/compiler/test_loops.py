"""The ways in which a loop runs, and loops as a caller in another language writes them."""

import grpc
import numpy as np
import pytest
from google.protobuf import json_format

import gradwire
from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.loops import MOST_NESTED_LOOPS
from gradwire._shared.declarations.references import expected
from gradwire._shared.structure import leaves, map_leaves
from gradwire.v1.service_pb2 import Program, RunRequest, Scan, Step
from gradwire.v1.tensor_pb2 import DT_DOUBLE, DT_FLOAT, DT_INT64, Tensor
from gradwire_server.ops.elementwise.graph import cost_of
from gradwire_server.runtime.loops import tape
from harness.servers import ROOT
from tests import declared, docs
from tests.client.test_scan import assert_close, loss_of, tensors, unrolled
from tests.declared import builder, describe, each_op, examples
from tests.reference import normal

SPELLED_OUT = [
    name for name, op in OPS.items() if op.formula or name in {*tape._MOVES, *tape._RULES}
]


@each_op(SPELLED_OUT)
def test_each_op_in_a_loop_that_is_one_kernel(cpu, op):
    """The inputs are the carry, so that the op stays inside."""
    names = [x.name for x in op.inputs if not x.is_read]
    dtypes = [x for x in op.dtypes if x.itemsize != 2 and x != np.int64]
    uses = [use for dtype in dtypes for use in examples(op, dtype, 4)]
    if op.formula:
        # More elements would be quicker in the op's own kernel, and so be left to that.
        uses = [examples(op, dtype)[1] for dtype in dtypes if not op.refuses or dtype.kind == "f"]
        size = min(5, 200 // cost_of(op.formula))
        uses = [declared.with_specials(op, x | {n: x[n][:size] for n in names}, 3) for x in uses]
    if op.name == "BiasAdd":
        small = {"value": normal((2, 3, 3), "float32"), "bias": normal((3,), "float32", 1)}
        uses = [small, small | {"data_format": "NCHW"}]
    uses = [x for x in uses if all(0 < y.size <= 48 for y in leaves([x[n] for n in names]))]
    uses = [x for x in uses if expected(op, x)[0].size and not x.get("Truncate")]
    uses = [x for x in uses if np.dtype(x.get("DstT", "f4")).itemsize != 2]
    assert uses
    for use in uses[:: -(-len(uses) // 3)]:

        def turn(carry, _, use=use):
            return carry, builder(op)(**use | carry)

        init = map_leaves(np.asarray, {name: use[name] for name in names})
        looped = gradwire.scan(turn, init, length=4096)[1][-1]
        found, plain = cpu.run([looped, builder(op)(**use)])
        assert found.dtype == plain.dtype
        tolerance = (
            0 if op.exact else 8 * np.finfo(found.dtype).eps if found.dtype.kind == "f" else 0
        )
        np.testing.assert_allclose(found, plain, tolerance, tolerance, err_msg=describe(op, use))


def test_a_bad_index_late_in_a_replayed_loop(cpu):
    table, ids = normal((5, 300), "float32"), np.zeros(3001, np.int64)
    ids[2500] = 5

    def turn(total, index):
        return total + gradwire.ops.gather_v2(table, index, 0), None

    with pytest.raises(gradwire.InvalidArgumentError, match=r"turn 2500: GatherV2: .* is 5"):
        cpu.run(gradwire.scan(turn, table[0], ids))
    np.testing.assert_allclose(
        cpu.run(gradwire.scan(turn, table[0], ids[:99])[0]), 100 * table[0], 1e-5
    )


def test_a_published_loop_survives_a_restart(start, tmp_path):
    server = start(f"--state-dir={tmp_path}")
    with server.client() as client:
        rate = client.variable("rate", np.float64(0.5))

        @client.function
        def powers(xs):
            last, ys = gradwire.scan(lambda c, x: (c * rate + x, c), np.float64(0), xs)
            return {"ys": ys, "slope": gradwire.grad(last, rate)}

        powers.publish("powers", np.ones(2))
    server.restart(clean=True)
    with server.client() as client:
        found = client.call("powers", xs=np.ones(4))
    assert (found["ys"].tolist(), found["slope"]) == ([0, 1, 1.5, 1.75], 1 + 2 * 0.5 + 3 * 0.25)


def doubles(*values, shape=None):
    tensor = Tensor(dtype=DT_DOUBLE, double_val=values)
    for size in (len(values),) if shape is None else shape:
        tensor.tensor_shape.dim.add(size=size)
    return tensor


def output(step, number=0):
    return Tensor(step_output={"step": step, "output": number})


def running_sums(**changes):
    """Of twice each row. The body has a number of its own, and xs gives the length."""
    steps = [
        Step(mul={"x": Tensor(argument=1), "y": doubles(2, shape=())}),
        Step(add_v2={"x": Tensor(argument=0), "y": output(0)}),
    ]
    body = Program(steps=steps, fetch=[output(1), output(1)])
    return {"init": [doubles(0, shape=())], "xs": [doubles(1, 2, 3)], "body": body} | changes


def run(stub, loop, outputs=2):
    program = Program(steps=[Step(scan=loop)], fetch=[output(0, at) for at in range(outputs)])
    fetched = stub.Run(RunRequest(program=program)).fetched
    return [np.frombuffer(x.tensor_content).tolist() for x in fetched]


def test_a_loop_on_the_wire(stub):
    assert run(stub, running_sums()) == [[12], [2, 6, 12]]
    assert run(stub, running_sums(reverse=True)) == [[12], [12, 10, 6]]


def test_the_manuals_loop(stub):
    step = json_format.Parse(docs.blocks(ROOT / "docs" / "wire.md", "json")[0], Step())
    vector = Tensor(dtype=DT_FLOAT, tensor_shape={"dim": [{"size": 3}]}, float_val=[1, 2, 3])
    program = Program(steps=[step], fetch=[output(0), output(0, 1)])
    fetched = stub.Run(RunRequest(program=program, arguments=[vector])).fetched
    assert [np.frombuffer(x.tensor_content, "f4").tolist() for x in fetched] == [[6], [1, 3, 6]]


def nested(depth):
    inner = Program(fetch=[Tensor(argument=0)])
    for _ in range(depth):
        loop = Scan(
            length=Tensor(dtype=DT_INT64, int64_val=[1]), init=[Tensor(argument=0)], body=inner
        )
        inner = Program(steps=[Step(scan=loop)], fetch=[output(0)])
    return inner


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"xs": [], "constants": [doubles(1)]}, "length is missing"),
        ({"length": Tensor(dtype=DT_INT64, int64_val=[2])}, "expected 2 rows"),
        ({"length": doubles(3, shape=())}, "length is float64"),
        ({"xs": [doubles(1, shape=())]}, "expected rank 1 or more"),
        ({"xs": [doubles(1, 2, shape=(1, 2))]}, "expected a carry that keeps its dtype and shape"),
        ({"body": Program()}, "the length of body.fetch is 0"),
        ({"body": Program(fetch=[Tensor(argument=2)])}, "refers to argument 2"),
        ({"body": Program(fetch=[Tensor(variable="w")])}, "names a variable"),
        ({"body": Program(fetch=[Tensor(fresh_seed=0)])}, "a fresh seed"),
        ({"body": Program(fetch=[doubles(1)], keep=[doubles(1)])}, "keeps or assigns"),
        ({"body": nested(MOST_NESTED_LOOPS)}, "depth is 17, expected at most 16"),
        ({"in_slices": True, "init": [], "body": Program(fetch=[doubles(1, shape=())])}, "rank 1"),
        ({"in_slices": True, "init": [], "body": Program(fetch=[doubles(1, 2)])}, r"shape \[2\]"),
    ],
)
def test_bad_loops_on_the_wire(stub, changes, message):
    with pytest.raises(grpc.RpcError, match=message) as caught:
        run(stub, running_sums(**changes), 1)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_the_steps_of_bodies_count_toward_the_limit(start):
    def turn(x, _):
        for _ in range(6):
            x = np.sin(x)
        return x, None

    once = gradwire.scan(turn, np.ones(2), length=1000)[0]
    with start("--max-steps=10").client() as client:
        assert client.run(once).shape == (2,)
        with pytest.raises(gradwire.ResourceExhaustedError, match="limit of 10"):
            client.run(gradwire.scan(turn, once, length=1)[0])


def test_a_recurrent_layer_and_its_gradient_on_each_device(client):
    """`make gpu-report` runs this folder, and so this."""
    state, xs, weights = inputs = [gradwire.constant(x) for x in tensors(7, 3, 5)]
    losses = [loss_of(loop, *inputs) for loop in (gradwire.scan, unrolled)]
    found, wanted = ([loss, gradwire.grad(loss, [state, xs, weights])] for loss in losses)
    for _ in range(3):
        assert_close(client.run(found), client.run(wanted))
