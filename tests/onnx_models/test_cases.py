"""The onnx package's own one-node cases, run from the package."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import gradwire.onnx
from gradwire._base.tensors import EVERY_DTYPE
from gradwire._onnx.operators import OPERATORS

KINDS = {*OPERATORS, "Constant", "Identity"}


def as_array(x):
    x = onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x
    return np.asarray(x) if isinstance(x, (np.ndarray, np.generic)) else np.array(None)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    with warnings.catch_warnings(action="ignore"):
        every = collect_testcases(None)
    folder, found = tmp_path_factory.mktemp("cases"), []
    for case in every:
        nodes = case.model.graph.node
        inputs, outputs = ([*map(as_array, part)] for part in case.data_sets[0])
        in_dtypes = all(x.dtype in EVERY_DTYPE for x in inputs + outputs)
        # test_modes.py has those in training mode.
        is_plain = len(nodes) == 1 and "training" not in case.name
        if is_plain and nodes[0].op_type in KINDS and in_dtypes:
            onnx.save(case.model, path := folder / f"{len(found)}.onnx")
            found.append((case, path, inputs, outputs))
    return found


def run_all(cases, run):
    """Gives the operators of the cases that were right. Any other must be refused by name."""
    right = []
    for case, path, inputs, outputs in cases:
        kind = case.model.graph.node[0].op_type
        try:
            model = gradwire.onnx.load(path)
            results = run(model, dict(zip(model.inputs, inputs, strict=True)))
        except gradwire.InvalidArgumentError as error:
            assert kind in str(error), case.name
            continue
        for name, expected in zip(model.outputs, outputs, strict=True):
            came, wide = results[name], float if expected.dtype.kind in "fV" else expected.dtype
            assert (came.dtype, came.shape) == (expected.dtype, expected.shape), case.name
            pair = came.astype(wide), expected.astype(wide)
            if wide is float:
                np.testing.assert_allclose(*pair, case.rtol, case.atol, err_msg=case.name)
            else:
                np.testing.assert_array_equal(*pair, err_msg=case.name)
        right.append(kind)
    print(f"{len(right)} of {len(cases)} cases are right")
    return right


def test_on_arrays(client, cases):
    right = run_all(cases, lambda model, inputs: client.run(model(inputs)))
    assert len(right) >= 0.95 * len(cases)
    # Their cases give integers of 8 bits.
    assert KINDS - set(right) <= {"QuantizeLinear", "DequantizeLinear"}


def test_in_a_function_where_only_the_run_knows_each_input(cpu, cases):
    """Axes that come as inputs are refused here."""
    right = run_all(cases, lambda model, inputs: cpu.function(model)(inputs))
    assert len(right) >= 0.8 * len(cases)
