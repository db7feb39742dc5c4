"""What the builders and `run` accept, and how they refuse the rest."""

import subprocess
import sys

import numpy as np
import pytest

import gradwire
from gradwire import InvalidArgumentError, ops, optim
from gradwire._graph.encoding import encode_program
from harness.servers import environment
from tests.reference import assert_same_bits, normal


def test_importing_the_client_loads_nothing_heavy():
    heavy = "{'numba', 'cupy', 'gradwire_server', 'torch', 'jax', 'tensorflow', 'click'}"
    code = f"import sys, gradwire; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], env=environment()) == b"[]\n"


@pytest.mark.parametrize("rows", [3, 3000])
@pytest.mark.parametrize("address", ["address", "unix"])
@pytest.mark.parametrize(
    "form",
    [
        np.transpose,
        np.asfortranarray,
        lambda x: x[::-2],
        lambda x: x.astype(">f4"),
        lambda x: np.broadcast_to(x[0], x.shape),
    ],
)
def test_any_stride_order_and_byte_order(server, address, rows, form):
    x = form(normal((rows, 200)))
    with gradwire.Client(getattr(server, address)) as client:
        result = client.run(ops.add_n([x, x]))
    assert_same_bits(result, 2 * x.astype(np.float32))
    assert result.flags.writeable


def test_python_numbers_take_the_dtype_of_the_arrays_beside_them(cpu):
    result = cpu.run(ops.quantize_and_dequantize_v4_grad([0.1, 7], np.float64([0, 0]), -1, 1.0))
    assert_same_bits(result.input_backprop, np.float64([0.1, 7]))
    assert cpu.run(ops.lrn([[[[1]]]])).dtype == np.float32
    constants = [gradwire.constant(value) for value in (1.5, [1], 2**40, True)]
    assert [x.dtype.name for x in cpu.run(constants)] == ["float32", "int32", "int64", "bool"]


def test_an_array_of_the_wrong_dtype_is_refused_not_cast(cpu):
    with pytest.raises(ValueError, match="input_min is float64, expected float32 like input"):
        cpu.run(ops.quantize_and_dequantize_v4(normal((3,)), np.float64(-1), 1.0))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ops.lrn(np.zeros(3, np.uint8)), "LRN: input is uint8, expected float32"),
        (lambda: ops.lrn(None), "LRN: input is None"),
        (lambda: ops.lrn([[1], [1, 2]]), "LRN: input cannot be read as an array"),
        (lambda: ops.lrn(["a"]), "LRN: input is str32"),
        (
            lambda: ops.lrn([1], depth_radius=2.5),
            "LRN: depth_radius is 2.5, expected a 64-bit integer",
        ),
        (lambda: ops.lrn([1], depth_radius=2**70), "depth_radius is 1180591620717411303424"),
        (lambda: ops.lrn([1], beta="1"), "LRN: beta is '1', expected a number"),
        (
            lambda: ops.quantize_and_dequantize_v4(1, 0, 1, range_given="no"),
            "expected True or False",
        ),
        (lambda: ops.add_n([]), "AddN: inputs is empty"),
        (lambda: ops.add_n([np.int32(1), 0.5]), "holds float64 values, expected int32"),
        (lambda: ops.add_n([np.int32(1), 2**31]), "outside int32"),
        (lambda: gradwire.constant(np.zeros(1), np.float32), "arrays are not cast"),
        (lambda: gradwire.Client(50051), "address is 50051"),
        (lambda: gradwire.Client("localhost:1", timeout=-1), "timeout is -1"),
    ],
)
def test_mistakes_are_named_before_any_io(build, message):
    with pytest.raises(InvalidArgumentError, match=message):
        build()


def test_results_have_the_structure_of_the_request(cpu):
    three, pair = ops.add_n([1, 2]), ops.sparse_fill_empty_rows_grad([0], [5, 6])
    result = cpu.run({"a": [three, (three,)], "pair": pair, "none": []})
    assert result == {"a": [3, (3,)], "pair": ([5], 6), "none": []}
    assert result["pair"].d_default_value == 6
    with pytest.raises(InvalidArgumentError, match="got ndarray, expected an expression"):
        cpu.run([three, np.zeros(2)])


def test_shared_work_runs_once_and_an_array_travels_once():
    x = normal((1, 1, 100, 100))
    y = ops.lrn(x)
    program = encode_program([ops.lrn_grad(x[:], x, y), y])
    steps = gradwire.v1.service_pb2.RunRequest.FromString(program.encoded).program.steps
    assert (len(steps), [tensor.nbytes for tensor in program.arguments]) == (2, [x.nbytes])


def test_a_chain_longer_than_the_recursion_limit(cpu):
    start = total = gradwire.constant(0.0)
    for _ in range(3000):
        total = ops.add_n([total, 1.0])
    assert cpu.run([total, gradwire.grad(total, start)]) == [3000, 1]


def test_calls_of_one_shape_do_not_share_values(cpu):
    for rows in (2, 5, 3):
        result = cpu.run(ops.sparse_segment_sum_grad([float(rows)], [rows - 1], [0], rows))
        assert result.tolist() == [0] * (rows - 1) + [rows]


@pytest.mark.parametrize("rows", [10, 10**6, 10**6, 10])
def test_a_small_request_may_have_a_large_result(cpu, rows):
    for _ in range(2):
        by_shape = cpu.run(ops.sparse_segment_sum_grad([[1.0, 2.0]], [rows - 1], [0], rows))
        by_value = cpu.run(ops.sparse_segment_sum([[1.0, 2.0]], [0], [rows - 1]))
        for result in (by_shape, by_value):
            assert (result.shape, result[-1].tolist(), result.sum()) == ((rows, 2), [1, 2], 3)


def test_a_low_message_limit_needs_no_setting(start):
    with start("--max-message-size=64KiB").client() as client:
        with pytest.raises(gradwire.ResourceExhaustedError, match="5000 steps") as refusal:
            client.run([ops.add_n([n]) for n in range(5000)])
        assert type(refusal.value) is gradwire.ResourceExhaustedError
        assert "limit of 65536 (--max-message-size" in str(refusal.value)
        for size in (16_300, 100_000, 1_000_000):
            x = normal((size,))
            assert_same_bits(client.run(ops.add_n([x, x])), 2 * x)


def test_steps_go_on_when_the_server_comes_back_with_a_lower_message_limit(start, tmp_path):
    server, batch = start(f"--state-dir={tmp_path}"), np.ones((500_000, 1), np.float32)
    with server.client() as client:
        total = client.variable("total", np.float32([0]))
        step = client.function(lambda x: optim.SGD(1).minimize(-(total * x).sum()))
        for flags in [], ["--max-message-size=64KiB"]:
            server.restart(*flags, clean=True)
            for _ in range(3):
                step(batch)
        assert total.numpy() == 6 * len(batch)


def test_very_many_small_tensors(cpu):
    terms = [np.full(64, 1, np.int32) for _ in range(20_000)]
    assert cpu.run(ops.add_n(terms)).tolist() == [20_000] * 64


@pytest.mark.parametrize("count", [2, 400_001], ids=["unary", "stream"])
@pytest.mark.parametrize("address", ["address", "unix"])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", ">u2", "u4", "u8"])
def test_an_index_input_takes_any_integers(server, dtype, address, count):
    table, indices = np.arange(100.0), (np.arange(count) % 100).astype(dtype)
    sums = ops.sparse_segment_sum(
        table, indices, np.zeros(count, dtype), num_segments=np.ones((), dtype)[()]
    )
    # An array is read when the expression runs.
    indices[0] = 99
    with gradwire.Client(getattr(server, address)) as client:
        assert client.run(sums).tolist() == [table[indices].sum()]


HIDDEN = np.ma.masked_equal(np.int32([1, -9999]), -9999)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ops.add_n([HIDDEN]), "AddN: inputs has masked values"),
        (lambda: ops.add_n([[HIDDEN, HIDDEN]]), "AddN: inputs has masked values"),
        (lambda: gradwire.constant([[1, 2], HIDDEN]), "constant: value has masked values"),
        (lambda: gradwire.constant(np.ma.masked), "has masked values"),
        (lambda: ops.sparse_segment_sum([1.0], HIDDEN, [0, 0]), "indices has masked values"),
        (lambda: ops.sparse_segment_sum([1.0], np.uint64([2**63]), [0]), "fit int64"),
        (lambda: ops.sparse_segment_sum([1.0], [0], np.complex64([0])), "expected integers"),
    ],
)
def test_values_that_would_change_on_the_way_are_refused(build, message):
    with pytest.raises(InvalidArgumentError, match=message):
        build()


def test_a_masked_array_with_nothing_masked_is_an_array(cpu):
    assert cpu.run(ops.add_n([np.ma.masked_equal(np.int32([1, 2]), 9)])).tolist() == [1, 2]


def test_endless_nesting_is_a_clear_error(cpu):
    deep, cyclic = ops.add_n([1]), []
    cyclic.append(cyclic)
    for _ in range(100_000):
        deep = [deep]
    for use in (cpu.run, gradwire.keep):
        for structure in (deep, cyclic):
            with pytest.raises(InvalidArgumentError, match="nested deeper than"):
                use(structure)
    with pytest.raises(InvalidArgumentError, match="cannot be read as an array"):
        ops.lrn(cyclic)
