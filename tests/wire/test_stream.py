import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradwire.v1.service_pb2 import RunRequest
from tests.messages import OpenStream, lrn_of, refusal, shaped

MEGABYTE = lrn_of(shaped([1, 1, 1024, 256], streamed=True))


@given(st.lists(st.integers(0, 40), max_size=5), st.lists(st.integers(0, 800), max_size=8))
def test_chunks_may_be_cut_anywhere(stub, counts, cuts):
    payload = bytes(i % 251 for i in range(4 * sum(counts)))
    arguments = [shaped([count], "int32", streamed=True) for count in counts]
    fetch = [{"argument": position} for position in range(len(counts))]
    stream = OpenStream(stub, RunRequest(program={"fetch": fetch}, arguments=arguments))
    assert stream.receive().go_ahead.chunk_bytes == 1 << 20
    for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
        stream.send(chunk=payload[start:end])
    stream.close()
    assert [x.tensor_shape.dim[0].size for x in stream.receive().results.fetched] == counts
    assert b"".join(reply.chunk for reply in stream.call) == payload


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([], "begins with nothing, expected start"),
        ([{"chunk": b"x"}], "begins with chunk, expected start"),
        (
            [{"start": MEGABYTE}, {"chunk": bytes(9)}],
            "LRN: the stream's chunks hold only 9 bytes, expected 1048576",
        ),
        (
            [{"start": MEGABYTE}, {"chunk": bytes(1 << 20)}, {"chunk": b"x"}],
            "at least 1048577 bytes",
        ),
        ([{"start": MEGABYTE}, {"start": MEGABYTE}], "goes on with start, expected a chunk"),
    ],
)
def test_a_wrong_stream_is_named_and_frees_its_memory(server, stub, parts, words):
    stream = OpenStream(stub)
    for part in parts:
        stream.send(**part)
    stream.close()
    code, details = refusal(list, stream.call)
    assert code == "INVALID_ARGUMENT"
    assert words in details
    assert server.info().memory_in_use == 0


def test_an_abandoned_stream_frees_its_memory(server, stub):
    stream = OpenStream(stub, MEGABYTE)
    stream.receive()
    stream.send(chunk=bytes(1000))
    assert server.info().memory_in_use == 2 << 20
    stream.call.cancel()
    server.wait_until_empty()
