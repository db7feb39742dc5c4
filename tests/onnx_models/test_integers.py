"""A quantized file's integers: packed ones, and those that are moved before they are scaled."""

import ml_dtypes
import numpy as np
import pytest

import gradwire.onnx
from gradwire import InvalidArgumentError
from tests.onnx_files import loaded, normal, parsed, saved

TIED = """(int64[n] ids) => (float[n, 5] y) {
    wider = Cast<to = 5>(w)
    picked = Gather(wider, ids)
    rows = Cast<to = 1>(picked)
    steps = Gather(scales, ids)
    column = Unsqueeze(steps, last)
    h = Mul(rows, column)
    turned = Transpose(w)
    matrix = DequantizeLinear<axis = 1>(turned, scales)
    offset = DequantizeLinear<axis = 0>(bias, scales)
    y = Gemm(h, matrix, offset)
}"""
SCALES, BIAS = abs(normal(0, 5)), np.int32([-70000, 3, 0, 1, 5])


def tied(dtype):
    """An odd count of integers, with both ends of their range."""
    bounds = ml_dtypes.iinfo(dtype)
    w = np.linspace(bounds.min, bounds.max, 15).astype(int).reshape(5, 3)
    return parsed(TIED, 21, w=w.astype(dtype), scales=SCALES, bias=BIAS, last=np.int64([-1])), w


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
def test_a_table_that_is_tied_to_a_layer(cpu, tmp_path, dtype, is_external):
    (file, w), ids = tied(dtype), np.int64([4, 0, 2])
    model = gradwire.onnx.load(
        saved(tmp_path, file, save_as_external_data=is_external, size_threshold=0)
    )
    gradwire.onnx.save(model, {}, tmp_path / "again.onnx")
    table = w * SCALES[:, None].astype(float)
    for each in model, gradwire.onnx.load(tmp_path / "again.onnx"):
        came = cpu.function(each)({"ids": ids})["y"]
        np.testing.assert_allclose(came, table[ids] @ table.T + BIAS * SCALES, 1e-5)
    assert model.trainable == []


def test_inspect_says_that_it_is_quantized(run, tmp_path):
    printed = " ".join(run("inspect", saved(tmp_path, tied(ml_dtypes.int4)[0])).split())
    assert "holds as integers do not train" in printed and "lacks" not in printed


@pytest.mark.parametrize("length", [7, 9])
def test_packed_bytes_must_fit_their_shape(tmp_path, length):
    file, _ = tied(ml_dtypes.int4)
    file.graph.initializer[0].raw_data = bytes(length)
    with pytest.raises(InvalidArgumentError, match="'w' does not hold the 15 elements"):
        gradwire.onnx.load(saved(tmp_path, file))


@pytest.mark.parametrize(
    ("body", "lack"),
    [
        ("u = Cast<to = 2>(w) y = Cast<to = 1>(u)", "Cast to uint8"),
        ("u = Cast<to = 3>(x) y = Cast<to = 1>(u)", "Cast to int8"),
        ("t = Transpose(w) u = Add(t, t) y = Cast<to = 1>(u)", "int8 in Add"),
        ("y = Transpose(w)", "int8 in an output"),
    ],
)
def test_what_could_wrap_round_is_refused(tmp_path, body, lack):
    with pytest.raises(InvalidArgumentError, match=f"lacks: {lack}$"):
        loaded(tmp_path, f"(float[2] x) => (float[2] y) {{ {body} }}", 21, w=np.int8([-1, 100]))


def test_moved_integers_are_no_output(tmp_path):
    model = gradwire.onnx.load(saved(tmp_path, tied(np.int8)[0]))
    with pytest.raises(InvalidArgumentError, match="'turned' is 'quantized'"):
        model({"ids": [0]}, outputs="turned")
