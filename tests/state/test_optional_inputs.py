"""A published function's inputs that a call may leave out, or give without their last axis."""

import grpc
import numpy as np
import pytest

import gradwire
from gradwire._connection.functions import publication_of
from gradwire._graph.nodes import Placeholder
from gradwire._graph.traces import encoded_trace
from gradwire._shared.tensors import describe
from gradwire.v1.state_pb2 import CallRequest, Parameter
from gradwire.v1.tensor_pb2 import Tensor

FLOAT = np.dtype(np.float32)
COLUMN = np.float32([[1], [2]])


def tensor(x):
    return describe(x.dtype, x.shape, tensor_content=x.tobytes())


def publish(client, default):
    """`x - 2 * minus`, of two matrices."""
    x, minus = Placeholder(FLOAT, [None] * 2), Placeholder(FLOAT, [None] * 2)
    inputs = [
        Parameter(name="x", dtype=1, rank=2, may_lack_last_axis=True),
        Parameter(name="minus", dtype=1, rank=2, default_value=default),
    ]
    program = publication_of(
        encoded_trace([x, minus], {"y": x - 2 * minus}), "f", inputs, "", False
    )
    client._session.execute(program, client._session.call(None))


def test_a_call_may_leave_one_out(owner, stub):
    publish(owner, tensor(COLUMN))
    assert owner.call("f", x=COLUMN)["y"].tolist() == [[-1], [-2]]
    assert owner.call("f", minus=[[0]], x=[5, 6])["y"].tolist() == [[5], [6]]
    filled = describe(FLOAT, (2,), float_val=[7])
    reply = stub.Call(CallRequest(function="f", inputs={"x": filled}))
    assert list(reply.outputs["y"].float_val) == [5, 3]
    for inputs in {"minus": COLUMN}, {"x": COLUMN, "other": COLUMN}:
        with pytest.raises(gradwire.InvalidArgumentError, match=r"\['x'\] and any of \['minus'\]"):
            owner.call("f", **inputs)
    with pytest.raises(grpc.RpcError, match=r"'minus' is float32\[2\], expected .* rank 2"):
        stub.Call(CallRequest(function="f", inputs={"x": filled, "minus": filled}))


def test_streamed_inputs_come_in_the_order_of_the_call(owner):
    publish(owner, tensor(COLUMN))
    x = np.arange(1 << 20, dtype=FLOAT)
    came = owner.call("f", minus=np.ones((len(x), 1), FLOAT), x=x)["y"]
    np.testing.assert_array_equal(came, x[:, None] - 2)


@pytest.mark.parametrize(
    ("default", "words"),
    [
        (
            tensor(COLUMN[0]),
            r"default_value is float32\[1\], expected values of float32 and rank 2",
        ),
        (tensor(np.ones((1, 1))), "default_value is float64"),
        (describe(FLOAT, (1000, 1000)), "at most 1024 bytes"),
        (Tensor(resident="r" * 16), "default_value is resident"),
        (Tensor(dtype=1, streamed=True), "default_value has streamed"),
    ],
)
def test_a_bad_default_is_refused(owner, default, words):
    with pytest.raises(gradwire.InvalidArgumentError, match=words):
        publish(owner, default)
    assert owner.info().functions == 0
