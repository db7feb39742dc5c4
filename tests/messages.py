"""Builds and reads messages as a caller in another language would, without the client's codec."""

import queue

import grpc
import numpy as np
import pytest
from google.protobuf import message_factory

from gradwire.v1 import service_pb2
from gradwire.v1.service_pb2 import RunRequest, RunStreamRequest
from gradwire.v1.tensor_pb2 import Tensor

CODES = {
    "float32": 1,
    "float64": 2,
    "int32": 3,
    "int64": 9,
    "bool": 10,
    "bfloat16": 14,
    "float16": 19,
}
METHODS = service_pb2.DESCRIPTOR.services_by_name["GradientService"].methods_by_name
LEASE = [("gradwire-lease", "a-lease-for-the-tests")]


def shaped(shape, dtype="float32", **fields):
    dims = [{"size": size} for size in shape]
    return Tensor(dtype=CODES.get(dtype, dtype), tensor_shape={"dim": dims}, **fields)


def tensor(array):
    return shaped(array.shape, array.dtype.name, tensor_content=array.tobytes())


def to_array(message):
    name = next(name for name, code in CODES.items() if code == message.dtype)
    shape = [dim.size for dim in message.tensor_shape.dim]
    lists = (
        message.float_val
        or message.double_val
        or message.int_val
        or message.int64_val
        or message.bool_val
    )
    if message.half_val:
        return np.array(message.half_val, np.uint16).view(name).reshape(shape)
    return (
        np.array(lists, name) if lists else np.frombuffer(message.tensor_content, name)
    ).reshape(shape)


def request(op, **fields):
    return message_factory.GetMessageClass(METHODS[op].input_type)(**fields)


def lrn_of(argument, **fields):
    """A program that, with these attrs, returns its argument unchanged."""
    step = {"lrn": {"input": {"argument": 0}, "alpha": 0, "beta": 0}}
    return RunRequest(
        program={"steps": [step], "fetch": [{"step_output": {}}]}, arguments=[argument], **fields
    )


def refusal(call, *arguments, **options):
    """The status of a call that must fail."""
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value.code().name, caught.value.details()


class OpenStream:
    """A RunStream call that sends only when told to."""

    def __init__(self, stub, start=None, **options):
        self._outgoing = queue.SimpleQueue()
        self.call = stub.RunStream(iter(self._outgoing.get, None), **options)
        self.call.add_done_callback(lambda _: self.close())
        if start is not None:
            self.send(start=start)

    def send(self, **part):
        self._outgoing.put(RunStreamRequest(**part))

    def close(self):
        self._outgoing.put(None)

    def receive(self):
        return next(self.call)
