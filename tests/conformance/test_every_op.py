"""Each op's declared examples against TensorFlow: its signature, its values and its gradients."""

import inspect

import numpy as np
import pytest
import tensorflow as tf

import gradwire
from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.op import Role
from gradwire._shared.declarations.references import split_example
from gradwire._shared.structure import leaves, map_leaves
from tests import declared
from tests.conformance import differences
from tests.declared import builder, describe, each_op, examples, is_float
from tests.reference import TOLERANCE, normal

THEIRS = [name for name, op in OPS.items() if not op.own]
# test_ops.py has their values, with the differences that docs/ops.md lists.
HEAVY = ("LRN", "QuantizeAndDequantizeV4", "SparseSegment", "SparseFill")
# test_convnets.py has their values and gradients, since TensorFlow lacks kernels for some examples.
CONVNETS = ("Conv2D", "Depthwise", "MaxPool", "AvgPool", "FusedBatchNorm", "FakeQuant")
SEEDS = range(3)
STEERS_ONLY_TENSORFLOW = ("name", "grad_a", "grad_b", "grad_x", "grad_y", "use_cudnn_on_gpu")
# TensorFlow raises or gives None for these. tests/ops/test_derivatives.py has them.
NO_GRADIENT_THERE = {
    *(name for name in THEIRS if name.startswith("Sparse") and "Grad" in name),
    *("LRNGrad", "SoftsignGrad", "QuantizeAndDequantizeV4Grad", "Range", "OneHot"),
    "TruncateMod",
}


@each_op(THEIRS)
def test_names_order_and_defaults_are_those_of_raw_ops(op):
    def parameters(function, left_out):
        found = inspect.signature(function).parameters.values()
        return [(p.name, plain(p.default)) for p in found if p.name not in left_out]

    def plain(default):
        if isinstance(default, tf.DType):
            return default.as_numpy_dtype
        return list(default) if isinstance(default, tuple) else default

    raw, optional = getattr(tf.raw_ops, op.name), [x.name for x in op.inputs if x.optional]
    optional += ["data_format"] * op.name.startswith("LRN")
    assert parameters(builder(op), optional) == parameters(raw, STEERS_ONLY_TENSORFLOW)
    assert op.snake_name == raw.__name__.lstrip("_")
    with tf.Graph().as_default() as graph:
        outputs = [output.name for output in graph.op_def_for_type(op.name).output_arg]
    assert [output.name for output in op.outputs] == outputs


def call(op, example, dtype):
    """TensorFlow's op with its values in `dtype`: the tape, the inputs and the outputs."""
    inputs, attrs = split_example(op, example)
    tensors, name = {}, op.name
    for input, value in zip(op.inputs, inputs, strict=True):
        if value is not None:
            name += "WithNumSegments" * input.optional
            if input.role is Role.VALUES:
                value = map_leaves(lambda x: x.astype(dtype), value)
            elif op.name.startswith("SparseFill"):
                value = value.astype(np.int64)
            tensors[input.name] = map_leaves(tf.constant, value)
    with tf.GradientTape() as tape:
        tape.watch([x for x in leaves(tensors) if x.dtype.is_floating])
        outputs = getattr(tf.raw_ops, name)(**tensors, **attrs)
    return tape, tensors, list(outputs) if isinstance(outputs, tuple) else [outputs]


def their_dtype(op, dtype, example):
    """One that they have a kernel for. gradwire computes the 16-bit floats in float32."""
    if (op.name == "Round" and dtype.kind == "i") or op.name == "Erf":
        # Theirs rounds every integer to 0, and has a NaN for the erf of a float64 infinity.
        finite = np.isfinite(example["x"]).all()
        return np.float64 if finite and dtype.itemsize > 2 else np.float32
    if example.get("Truncate") and example["DstT"].name == "bfloat16":
        # Theirs rounds a float64 all the same.
        return np.float32
    if op.name not in ("Cast", "Bitcast") and (dtype.itemsize == 2 or op.name.startswith("LRN")):
        return np.float32
    return dtype


def variants(op, dtype, alike):
    for seed in SEEDS:
        for example in examples(op, dtype, seed=seed):
            if op.name.startswith("Quantize"):
                # Theirs fails with a range for each channel, and spreads a NaN.
                given = example.get("range_given", op.defaults.get("range_given"))
                if given and example.get("axis", -1) >= 0:
                    continue
                example["input"] = np.where(np.isnan(example["input"]), 0, example["input"]).astype(
                    dtype
                )
            if op.name == "Where" and not example["condition"].ndim:
                # Theirs has no kernel.
                continue
            yield example
            if not op.name.startswith((*HEAVY, "Quantize", "Cast")) and declared.float_inputs(
                op, example
            ):
                yield declared.with_specials(
                    op, example, seed, alike.get(op.name, declared.SPECIALS)
                )


@np.errstate(all="ignore")
def assert_agrees(came, theirs, is_exact, dtype):
    right = np.asarray(theirs.numpy() if tf.is_tensor(theirs) else theirs).astype(came.dtype)
    assert came.shape == right.shape
    if is_exact or not is_float(came):
        wide = float if is_float(came) else came.dtype
        return np.testing.assert_array_equal(came.astype(wide), right.astype(wide))
    came, right = came.astype(float), right.astype(float)
    # They round too. A sum's terms are about 1, however small it turns out.
    allowed = 2 * TOLERANCE[np.dtype(dtype).name] * np.abs(right[np.isfinite(right)]).max(initial=1)
    np.testing.assert_allclose(came, right, rtol=0, atol=allowed)


@each_op([name for name in THEIRS if not name.startswith((*HEAVY, *CONVNETS, "Stateless"))])
def test_values(cpu, op):
    for dtype in op.dtypes:
        found = list(variants(op, dtype, differences.ALIKE_IN_VALUES))
        for example, results in zip(found, cpu.run([builder(op)(**x) for x in found]), strict=True):
            try:
                through = np.dtype(their_dtype(op, dtype, example))
                theirs = differences.in_values(op, *call(op, example, through)[1:])
                for came, right in zip(leaves(results), theirs, strict=True):
                    if through == dtype:
                        assert came.dtype == right.dtype.as_numpy_dtype
                    assert_agrees(
                        came, right, op.exact, min(came.dtype, through, key=lambda x: x.itemsize)
                    )
            except Exception as error:
                error.add_note(describe(op, example))
                raise


@each_op([name for name in THEIRS if name.startswith("Stateless")])
def test_random_shapes_and_dtypes(cpu, op):
    for example in (x for dtype in op.dtypes for x in examples(op, dtype)):
        came, (right,) = cpu.run(builder(op)(**example)), call(op, example, None)[2]
        assert (came.dtype, came.shape) == (right.dtype.as_numpy_dtype, right.shape)


def has_gradient(op):
    takes_floats = op.lead_position is not None and np.float32 in op.dtypes
    takes_floats &= not op.name.startswith(CONVNETS)
    return takes_floats and any(output.dtype in (None, "DstT") for output in op.outputs)


@each_op([name for name in THEIRS if has_gradient(OPS[name]) and name not in NO_GRADIENT_THERE])
def test_gradients(cpu, op):
    compared = 0
    for dtype in op.dtypes[:4]:
        for example in variants(op, dtype, differences.ALIKE_IN_GRADIENTS):
            try:
                compared += compare_gradients(cpu, op, example, dtype)
            except Exception as error:
                error.add_note(describe(op, example))
                raise
    assert compared


def compare_gradients(cpu, op, example, dtype):
    arrays = declared.float_inputs(op, example)
    if op.name == "LRN" and ("data_format" in example or not np.isfinite(example["input"]).all()):
        return 0
    if op.name == "QuantizeAndDequantizeV4" and not example.get("range_given"):
        return 0
    if op.name == "TopKV2" and "index_type" in example:
        # Their gradient fails on int64 indices.
        return 0
    if op.name == "PadV2":
        del arrays["constant_values"]
    inputs = map_leaves(gradwire.constant, arrays)
    ours = leaves(builder(op)(**example | inputs))
    tape, tensors, theirs = call(op, example, their_dtype(op, dtype, example))
    pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if is_float(a)]
    if op.name == "SoftmaxCrossEntropyWithLogits":
        # Theirs leaves out what flows from backprop to the labels, and does not undo a broadcast.
        del pairs[example["features"].shape == example["labels"].shape :]
    if not pairs or (op.name.startswith("SparseSegment") and not example["indices"].size):
        return 0
    upstream = [normal(tuple(b.shape), a.dtype.name, 7) for a, b in pairs]
    flowing = [tf.cast(g, b.dtype) for g, (_, b) in zip(upstream, pairs, strict=True)]
    sources = {name: tensors[name] for name in inputs}
    expected = tape.gradient([b for _, b in pairs], sources, flowing, unconnected_gradients="zero")
    expected = differences.in_gradients(op, example, tensors, flowing[0], expected)
    expected = leaves([expected[name] for name in inputs])
    parts = [leaves(gradwire.grad(a, inputs, g)) for (a, _), g in zip(pairs, upstream, strict=True)]
    found = cpu.run([gradwire.ops.add_n(list(terms)) for terms in zip(*parts, strict=True)])
    # The least precise type on the way decides.
    types = dtype, np.dtype(their_dtype(op, dtype, example)), pairs[0][0].dtype
    roughest = max(types, key=lambda x: TOLERANCE[x.name])
    for came, right in zip(found, expected, strict=True):
        assert came.dtype == dtype
        assert_agrees(came, tf.convert_to_tensor(right), False, roughest)
    return 1


@pytest.mark.parametrize("name", sorted(NO_GRADIENT_THERE))
def test_tensorflow_has_no_gradient_to_compare_with(name):
    op = OPS[name]
    tape, tensors, outputs = call(op, examples(op, "float32")[0], np.float32)
    sources = [x for x in leaves(tensors) if x.dtype.is_floating]
    try:
        assert tape.gradient(outputs[0], sources) == [None] * len(sources)
    except (LookupError, TypeError) as error:
        assert (
            "No gradient defined" in str(error)
            or "registry has no" in str(error)
            or "GradGrad" in str(error)
        )
