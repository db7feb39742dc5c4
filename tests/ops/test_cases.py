"""Small inputs with known outputs or errors, through the client and through each op's own RPC."""

import json
from pathlib import Path

import grpc
import numpy as np
import pytest

import gradwire
from gradwire._shared.declarations import OPS
from gradwire.v1.service_pb2_grpc import GradientServiceStub
from tests import messages

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())
each_case = pytest.mark.parametrize("case", CASES, ids=[f"{c['op']}: {c['name']}" for c in CASES])


def arrays(described):
    return {
        name: np.array([float(v) if isinstance(v, str) else v for v in spec["values"]])
        .astype(spec["dtype"])
        .reshape(spec["shape"])
        for name, spec in described.items()
    }


def assert_outputs(came, case):
    expected = arrays(case["outputs"])
    assert came.keys() == expected.keys()
    for name, right in expected.items():
        assert (came[name].dtype, came[name].shape) == (right.dtype, right.shape)
        allowed = case["tolerance"]
        np.testing.assert_allclose(came[name].astype(float), right.astype(float), allowed, allowed)


@each_case
def test_through_the_client(client, case):
    builder = getattr(gradwire.ops, OPS[case["op"]].snake_name)
    expression = builder(**arrays(case["inputs"]), **case["attrs"])
    if "error" in case:
        with pytest.raises(
            gradwire.InvalidArgumentError, match=f"^{case['op']}: .*{case['mentions']}"
        ):
            client.run(expression)
    else:
        result = client.run(expression)
        assert_outputs(result._asdict() if isinstance(result, tuple) else {"output": result}, case)


@each_case
def test_through_the_rpc(device_server, case):
    inputs = {name: messages.tensor(array) for name, array in arrays(case["inputs"]).items()}
    request = messages.request(case["op"], **inputs, **case["attrs"])
    with grpc.insecure_channel(device_server.address) as channel:
        call = getattr(GradientServiceStub(channel), case["op"])
        if "error" in case:
            code, details = messages.refusal(call, request)
            assert code == case["error"]
            assert case["mentions"] in details
        else:
            assert_outputs(
                {f.name: messages.to_array(x) for f, x in call(request).ListFields()}, case
            )
