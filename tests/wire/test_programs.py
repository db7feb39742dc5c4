import numpy as np
import pytest

from gradwire.v1.service_pb2 import FreeRequest, Program, RenewLeaseRequest, RunRequest, Step
from tests.messages import LEASE, refusal, request, shaped, tensor, to_array

ONE = shaped([], float_val=[1])
ADD = {"add_n": {"inputs": [ONE]}}


def test_every_kind_of_reference(stub):
    argument = {"argument": 0}
    program = {
        "steps": [{"add_n": {"inputs": [argument, {"ones_like": argument}]}}],
        "fetch": [{"step_output": {}}, {"first_dim_of": {"step_output": {}}}],
        "keep": [{"step_output": {}}],
    }
    reply = stub.Run(
        RunRequest(program=program, arguments=[tensor(np.int32([4, 5]))]), metadata=LEASE
    )
    assert [to_array(x).tolist() for x in reply.fetched] == [[5, 6], 2]
    assert stub.RenewLease(RenewLeaseRequest(), metadata=LEASE).resident_tensors == 1
    # A kept tensor can be passed on just as it came.
    assert stub.AddN(request("AddN", inputs=[reply.kept[0]] * 2), metadata=LEASE).sum.int_val == [
        10,
        12,
    ]
    stub.Free(FreeRequest(handles=[reply.kept[0].resident]), metadata=LEASE)
    assert stub.RenewLease(RenewLeaseRequest(), metadata=LEASE).resident_tensors == 0


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"program": {"steps": [{}]}}, "step 0 has no op"),
        (
            {"program": {"steps": [Step.FromString(b"\xfa\xff\x07\x00")]}},
            "step 0 has the unknown field 16383",
        ),
        ({"program": Program.FromString(b"\x78\x01")}, "the program has the unknown field 15"),
        (
            {"program": {"fetch": [{"argument": 0}]}},
            "fetch[0] refers to argument 0, but the request has 0",
        ),
        (
            {"program": {"steps": [{"lrn": {"input": {"step_output": {}}}}]}},
            "LRN: input refers to step 0",
        ),
        (
            {"program": {"steps": [ADD], "fetch": [{"step_output": {"output": 1}}]}},
            "output 1, but step 0 has 1",
        ),
        ({"program": {"fetch": [{"first_dim_of": ONE}]}}, "expected rank 1 or more"),
        ({"program": {"keep": [ONE]}}, "the metadata gradwire-lease is missing"),
        ({"program": {"keep": [ONE]}, "keep_as": ["short"]}, "keep_as[0] has 5 characters"),
        (
            {"program": {"keep": [ONE, ONE]}, "keep_as": ["x" * 16] * 2},
            "1 of them distinct, expected 2",
        ),
    ],
)
def test_a_malformed_program_is_named(stub, fields, words):
    code, details = refusal(stub.Run, RunRequest(**fields))
    assert code == "INVALID_ARGUMENT"
    assert words in details


def test_requests_of_one_length_are_told_apart(stub):
    for _ in range(2):
        for argument, expected in [
            (tensor(np.float32([1, 2])), [1, 2]),
            (tensor(np.int32([3, 4])), [3, 4]),
            (shaped([2], float_val=[5, 6]), [5, 6]),
            (shaped([2], float_val=[7, 8]), [7, 8]),
        ]:
            reply = stub.Run(RunRequest(program={"fetch": [{"argument": 0}]}, arguments=[argument]))
            assert to_array(reply.fetched[0]).tolist() == expected
