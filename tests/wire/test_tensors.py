"""`Tensor` messages as a caller without the Python client would send them."""

import grpc
import numpy as np
import pytest
from google.protobuf import json_format
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from gradwire.v1.service_pb2 import RunRequest
from gradwire.v1.tensor_pb2 import Tensor
from tests.messages import refusal, request, shaped, tensor, to_array


def test_json_with_value_lists_gets_value_lists_back(stub):
    text = """{
      "reverse_index_map": {"dtype": "DT_INT64", "tensor_shape": {"dim": [{"size": 1}]},
                            "int64_val": [1]},
      "grad_values": {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": 3}]},
                      "float_val": [1, 2, 4]}
    }"""
    reply = stub.SparseFillEmptyRowsGrad(
        json_format.Parse(text, request("SparseFillEmptyRowsGrad"))
    )
    assert json_format.MessageToDict(reply) == {
        "dValues": {"dtype": "DT_FLOAT", "tensorShape": {"dim": [{"size": "1"}]}, "floatVal": [2]},
        "dDefaultValue": {"dtype": "DT_FLOAT", "tensorShape": {}, "floatVal": [5]},
    }


def test_any_content_in_a_request_gets_content_back(stub):
    reply = stub.AddN(request("AddN", inputs=[shaped([], float_val=[1]), tensor(np.float32(2))]))
    assert reply.sum.tensor_content == np.float32(3).tobytes()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (shaped([2, 2], "int32", int_val=[1, 7]), [[1, 7], [7, 7]]),
        (shaped([2], "float64"), [0, 0]),
        (shaped([3], "float16", half_val=[0x3C00, 0xC000]), [1, -2, -2]),
        (shaped([], "bfloat16", half_val=[0x3F80]), 1),
    ],
)
def test_a_short_list_repeats_its_last_value(device_server, message, expected):
    with grpc.insecure_channel(device_server.address) as channel:
        call = channel.unary_unary("/gradwire.v1.GradientService/AddN")
        reply = call(request("AddN", inputs=[message]).SerializeToString())
    assert to_array(request("AddN").FromString(reply).inputs[0]).tolist() == expected


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (
            shaped([3], tensor_content=bytes(8)),
            "8 bytes of tensor_content, expected 12 for float32 of shape [3]",
        ),
        (shaped([1], float_val=[1, 2]), "2 values in float_val, expected at most 1"),
        (shaped([1], double_val=[1]), "double_val, expected tensor_content or float_val"),
        (
            shaped([1], float_val=[1], tensor_content=bytes(4)),
            "tensor_content and float_val, expected only one",
        ),
        (shaped([1], "float16", half_val=[-1]), ".half_val[0] is -1, expected a bit pattern"),
        (shaped([2, -1]), "shape [2, -1], expected no negative dimension"),
        (shaped([2**40, 2**40]), "overflows"),
        (shaped([0, 2**40, 2**40]), "overflows"),
        (shaped([1] * 33), "rank 33, expected at most the limit of 32"),
        (shaped([], 7), "dtype 7, expected one of DT_FLOAT"),
        (Tensor(), "dtype DT_INVALID"),
        (shaped([1], streamed=True), "only RunStream's arguments can be streamed"),
        (Tensor.FromString(b"\x08\x01\xc0\x0c\x01"), "the unknown field 200"),
    ],
)
def test_a_malformed_tensor_is_named(stub, message, words):
    step = {"lrn": {"input": {"argument": 0}}}
    for code, details in (
        refusal(stub.LRN, request("LRN", input=message)),
        refusal(stub.Run, RunRequest(program={"steps": [step]}, arguments=[message])),
    ):
        assert code == "INVALID_ARGUMENT"
        assert details.startswith("LRN: input")
        assert words in details


def test_tensorflows_other_fields_are_ignored(stub):
    with_version_number = Tensor.FromString(tensor(np.int32(5)).SerializeToString() + b"\x18\x01")
    assert to_array(stub.AddN(request("AddN", inputs=[with_version_number])).sum) == 5


def test_a_missing_tensor_an_unknown_attr_and_garbage(stub, channel):
    assert refusal(stub.LRN, request("LRN")) == (
        "INVALID_ARGUMENT",
        "LRN: input is missing, expected a tensor",
    )
    raw = channel.unary_unary("/gradwire.v1.GradientService/LRN")
    valid = request("LRN", input=shaped([1, 1, 1, 1])).SerializeToString()
    assert "LRN: the request has the unknown field 15" in refusal(raw, valid + b"\x78\x01")[1]
    assert refusal(raw, b"\xff\xff")[0] == "INVALID_ARGUMENT"


def test_a_result_past_the_message_limit_points_to_the_stream(stub):
    code, details = refusal(stub.AddN, request("AddN", inputs=[shaped([2_000_000])]))
    assert code == "RESOURCE_EXHAUSTED"
    assert "(--max-message-size); use RunStream" in details


def test_health_and_reflection(channel):
    for service in ("", "gradwire.v1.GradientService"):
        reply = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=service)
        )
        assert reply.status == reply.SERVING
    database = ProtoReflectionDescriptorDatabase(channel)
    assert "gradwire.v1.GradientService" in database.get_services()
    assert (
        database.FindFileContainingSymbol("gradwire.v1.LRNGradRequest").name
        == "gradwire/v1/lrn.proto"
    )
