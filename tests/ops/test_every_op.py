"""Each op's declared examples on each device, against its plain formula in NumPy."""

import contextlib

import numpy as np
import pytest

import gradwire
from gradwire._graph.inference import partial_shape
from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.op import Role
from gradwire._shared.declarations.references import expected
from gradwire._shared.structure import leaves
from gradwire_server.cpu.backend import CpuBackend
from gradwire_server.runtime.direct import DirectOp
from gradwire_server.runtime.kernels import unchecked_kernels
from tests import declared
from tests.declared import builder, describe, each_op, examples
from tests.reference import FLOATS, TOLERANCE, assert_close


@contextlib.contextmanager
def noting(op, example):
    try:
        yield
    except Exception as error:
        error.add_note(describe(op, example))
        raise


def assert_right(op, example, results):
    for came, right in zip(leaves(results), expected(op, example), strict=True):
        assert (came.dtype, came.shape) == (right.dtype, right.shape)
        if op.exact or came.dtype.name not in FLOATS:
            if came.tobytes() != right.tobytes():
                wide = float if came.dtype.name in FLOATS else came.dtype
                np.testing.assert_array_equal(came.astype(wide), right.astype(wide))
        elif right.size < 4:
            # A sum's terms are about 1, however small it turns out.
            allowed = TOLERANCE[came.dtype.name]
            np.testing.assert_allclose(came.astype(float), right.astype(float), allowed, allowed)
        else:
            assert_close(came, right)


def run_all(client, op, found, change=lambda example: example):
    expressions = [builder(op)(**change(example)) for example in found]
    for example, expression, results in zip(
        found, expressions, client.run(expressions), strict=True
    ):
        with noting(op, example):
            assert_right(op, example, results)
            for node, result in zip(leaves(expression), leaves(results), strict=True):
                assert node.dtype == result.dtype
                sizes = zip(partial_shape(node), result.shape, strict=True)
                assert all(a in (b, None) for a, b in sizes)
    return leaves(expressions)


@each_op()
def test_examples_in_every_dtype(client, op):
    for dtype in op.dtypes:
        outputs = run_all(client, op, examples(op, dtype))
        if not op.name.startswith(("NonMax", "Sparse", "Where")):
            assert all(None not in partial_shape(output) for output in outputs)


@each_op([name for name in OPS if not name.startswith(("Quantize", "LRN", "Stateless", "Logical"))])
def test_nan_and_infinity(client, op):
    for dtype in op.dtypes[:3]:
        found = [declared.with_specials(op, x, seed) for seed, x in enumerate(examples(op, dtype))]
        run_all(client, op, found)


@each_op()
def test_sizes_and_axes_that_only_the_run_knows(client, op):
    found = [x for x in examples(op, op.dtypes[0]) if op.name != "Squeeze" or "axis" in x]
    run_all(client, op, found, lambda example: declared.hidden(client, op, example))


@each_op([name for name, op in OPS.items() if any(x.is_read for x in op.inputs)])
def test_sizes_that_a_kernel_computes_beside_tensors_of_known_shape(cpu, op):
    def computed(value):
        return gradwire.ops.cast(gradwire.ops.neg(-np.array(value, np.float64)), np.int64)

    names = {x.name for x in op.inputs if x.is_read and x.role is Role.INDICES}
    found = examples(op, op.dtypes[0])
    run_all(cpu, op, found, lambda x: x | {name: computed(x[name]) for name in names & x.keys()})


@pytest.fixture(scope="module")
def by_workers():
    from tests.servers import Server

    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(Server(f"--workers={count}")) for count in (1, 2, 8)]
        yield [stack.enter_context(gradwire.Client(server.unix)) for server in servers]


@each_op()
def test_large_tensors_are_right_and_their_bits_ignore_the_worker_count(by_workers, op):
    for example in examples(op, op.dtypes[0], size=600_064)[:3]:
        expression = builder(op)(**example)
        first, *others = (leaves(client.run(expression)) for client in by_workers)
        with noting(op, example):
            assert_right(op, example, first)
            for results in others:
                assert [x.tobytes() for x in results] == [x.tobytes() for x in first]


@each_op([name for name, op in OPS.items() if not op.views])
def test_no_kernel_gives_an_input_as_its_output(op):
    """The engine writes over a step's outputs, and makes them variables."""
    for example in examples(op, op.dtypes[0]):
        kernel = DirectOp(op, example, CpuBackend(), unchecked_kernels("cpu"))
        for output in kernel():
            assert not any(np.shares_memory(output, x) for x in kernel._arrays.values())
