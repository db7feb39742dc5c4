"""Counting a message's entries on its bytes, against what protobuf finds in them."""

import random
from collections import Counter

import pytest
from google.protobuf.message import DecodeError, Message

from gradwire import InvalidArgumentError
from gradwire.v1.service_pb2 import RunRequest
from gradwire_server.codec.item_counts import count_within_limits
from gradwire_server.scheduling.limits import Limits
from tests.wire.fuzzing import Fuzzer


def messages_in(message):
    found = Counter([message.DESCRIPTOR.name])
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                found += messages_in(inner)
    return found


@pytest.mark.parametrize("seed", range(5))
def test_protobuf_never_finds_more_than_was_counted(seed):
    fuzzer, compared = Fuzzer(random.Random(seed)), Counter()
    for name, data in (fuzzer.call() for _ in range(400)):
        if name != "Run":
            continue
        try:
            request = RunRequest.FromString(data)
            counts = count_within_limits(data, RunRequest.DESCRIPTOR, Limits())
        except (DecodeError, InvalidArgumentError):
            continue
        found = messages_in(request)
        came = [counts[kind] for kind in ("steps", "tensors", "dimensions", "handles")]
        expected = [found["Step"], found["Tensor"], found["Dim"]]
        texts = request.keep_as, request.free, request.argument_names, request.publish.outputs
        bundle = request.bundle
        texts += bundle.functions, bundle.delete_functions, bundle.trainable
        texts += bundle.set_variables, bundle.keep_variables, bundle.delete_variables
        expected.append(sum(map(len, texts)))
        # A field that comes twice is counted twice, and merged by protobuf.
        is_canonical = request.SerializeToString() == data
        assert came == expected if is_canonical else all(map(int.__ge__, came, expected))
        compared[is_canonical] += 1
    assert compared[True] > 20
