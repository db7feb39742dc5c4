"""Steps on elements and their reductions become one kernel, and give what they gave apart."""

import os

import numpy as np
import pytest

import gradwire
from gradwire import constant, grad, nn, ops
from tests.reference import FLOATS, assert_close, assert_same_bits, normal

on_cpu = pytest.mark.on_cpu
_ODD = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1e-40, 3e38, -1, 70000])


def kernels(last_ops):
    return [name for name in last_ops() if name != "Reshape"]


def compare(compiled, plain, results, check=assert_close):
    for came, right in zip(compiled.run(results), plain.run(results), strict=True):
        check(came, right)


def peak_bytes(client, results):
    with client.profile() as profile:
        client.run(results)
    return profile._peak_bytes


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_chain_is_one_kernel_that_keeps_every_bit(compiled, plain, last_ops, dtype):
    with np.errstate(over="ignore"):
        x = constant(np.resize(np.concatenate([_ODD, normal((50,))]), (3, 5, 14)).astype(dtype))
    by_channel = ops.bias_add(
        x * 1.1 + normal((14,), dtype), normal((5,), dtype), data_format="NCHW"
    )
    flat = ops.reshape(ops.leaky_relu(by_channel, alpha=0.3), [-1])
    is_high = ops.logical_and(flat > 0.2, flat == flat)
    total = ops.add_n([flat, ops.mul_no_nan(ops.tanh(flat), ops.cast(is_high, dtype)), flat**3])
    compare(compiled, plain, [total, is_high, ops.cast(by_channel, "int32")], assert_same_bits)
    assert kernels(last_ops) == ["Fused"]


def _rms_norm(x, scale, offset):
    return x * (1 / ops.sqrt(ops.mean(x * x, -1, keep_dims=True) + 1e-5)) * scale + offset


def _log_softmax(x, scale, offset):
    x = x * scale + offset
    shifted = x - ops.stop_gradient(ops.max(x, -1, keep_dims=True))
    return shifted - ops.log(ops.sum(ops.exp(shifted), -1, keep_dims=True))


def _gelu(x, scale, offset):
    x = x * scale + offset
    return 0.5 * x * (1 + ops.erf(x / 2**0.5))


def test_layer_norm_is_one_kernel_each_way(compiled, plain, last_ops):
    check_layer(compiled, plain, last_ops, nn.layer_norm, [(2, 35, 24), (3, 3, 300)])


@on_cpu
@pytest.mark.parametrize("layer", [_rms_norm, _log_softmax, _gelu])
def test_so_are_others_however_they_are_spelled(compiled, plain, last_ops, layer):
    check_layer(compiled, plain, last_ops, layer, [(2, 150, 17)])


def check_layer(compiled, plain, last_ops, layer, shapes):
    for shape in shapes:
        x, upstream = (constant(normal(shape, seed=seed)) for seed in range(2))
        scale, offset = (constant(normal(shape[-1:], seed=seed)) for seed in range(2))
        y = layer(x, scale, offset) @ normal((shape[-1],) * 2)
        compare(compiled, plain, [y, *grad(y, [x, scale, offset], upstream)])
        assert [x for x in kernels(last_ops) if x != "Cast" and "MatMul" not in x] == ["Fused"] * 2


@on_cpu
@pytest.mark.parametrize("dtype", FLOATS)
def test_reductions_keep_nans_infinities_and_zeros(compiled, plain, last_ops, dtype):
    x = np.zeros((len(_ODD) + 2, 19), "float32")
    x[:-2, 18], x[-2], x[-1] = _ODD, -np.inf, -0.0
    with np.errstate(over="ignore"):
        x = -constant(x.astype(dtype))
    results = [f(x, 1) for f in (ops.sum, ops.mean, ops.max, ops.min)]
    compare(compiled, plain, [*results, ops.mean(x, 0), ops.sum(x, [0, 1])], assert_same_bits)
    assert kernels(last_ops) == ["Fused"]


@on_cpu
def test_a_square_tensor_does_not_confuse_rows_and_columns(compiled, plain):
    x = ops.tanh(normal((20, 20)))
    rows, columns = ops.sum(x, 1), ops.sum(x, 0)
    compare(
        compiled, plain, [x - rows, x - columns, x * ops.expand_dims(columns, 1), rows * columns]
    )


@on_cpu
def test_broadcasts_in_shapes_that_do_not_nest_stay_apart(compiled, plain, last_ops):
    for shape, count in ([12, 2], 1), ([6, 4], 2):
        x = ops.reshape(ops.tanh(normal((4, 6)) + constant(normal((6,)))), shape)
        compare(compiled, plain, [ops.exp(x * normal(shape[1:]))], assert_same_bits)
        assert kernels(last_ops) == ["Fused"] * count


@on_cpu
def test_an_op_that_may_refuse_stays_apart_and_is_named(compiled):
    x = constant(np.int32([4, 2, 1]))
    quotient = (x + 1) // (x * 2 - 4) + 1
    with pytest.raises(gradwire.InvalidArgumentError, match=r"FloorDiv: y\[1\] is 0") as raised:
        compiled.run(quotient)
    assert "test_fuse.py" in str(raised.value)


@on_cpu
def test_an_input_is_overwritten_only_once_no_loop_needs_it(compiled, plain):
    # The products are large enough for the interpreter to reuse, and later calls are replayed.
    x = constant(normal((300, 8))) @ normal((8, 70))
    other = constant(normal((300, 8), seed=1)) @ normal((8, 70))
    doubled = 2 * x
    results = [doubled, x - ops.mean(doubled, 1, keep_dims=True), ops.softmax(other + 1)]
    results.append(ops.sum(other + 1, 0))
    for _ in range(3):
        compare(compiled, plain, [y[::-1] for y in results])


@on_cpu
def test_no_step_moves_so_that_more_is_held(compiled, plain):
    x, weights = constant(normal((512, 64))), [normal((64, 64), seed=seed) for seed in range(10)]
    total = x
    for turn, matrix in enumerate(weights):
        total = total + ops.tanh(x * turn) @ matrix
    assert peak_bytes(compiled, total) <= peak_bytes(plain, total)


@on_cpu
def test_a_long_chain_is_cut_into_a_few_kernels_that_are_alike(compiled, last_ops):
    x, half = constant(values := normal((40,))), constant(np.float32(0.5))
    for _ in range(480):
        x, values = x * half + half, values * 0.5 + 0.5
    assert_same_bits(compiled.run(x), values)
    assert kernels(last_ops) == ["Fused"] * 20


def tangle(seed, sizes):
    """Any mix of what may fuse, on tensors whose shapes tempt the pass to join the wrong ones."""
    random = np.random.default_rng(seed)
    dtype = ["float32", "float64"][seed % 4 == 3]
    made = [constant(normal(sizes, dtype, seed))]
    reductions = ops.sum, ops.mean, ops.max, ops.min

    def pick(options):
        return options[random.integers(len(options))]

    def binary(x):
        def fits(y):
            pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
            return all(a == b or 1 in (a, b) for a, b in pairs)

        new = [pick([1, n, n]) for n in x.shape[random.integers(len(x.shape) + 1) :]]
        others = [y for y in made if fits(y)] + [constant(normal(new, dtype, seed + len(made)))]
        return pick([ops.add_v2, ops.sub, ops.mul])(x, pick(others[-4:]))

    def reduced(x):
        rank = len(x.shape)
        axes = pick([range(rank)[-1:], range(rank)[-2:], range(rank)[:-1], range(rank)])
        return pick(reductions)(x, np.int32(axes), keep_dims=bool(pick([0, 1, 1])))

    def reshaped(x):
        return ops.reshape(x, pick([x.shape[::-1], [-1], [-1, *x.shape[-1:]], [*x.shape, 1]]))

    moves = [binary, binary, binary, reduced, reduced, reshaped, ops.tanh]
    moves.append(lambda x: ops.softmax(x) if x.shape else ops.sigmoid(x))
    moves.append(lambda x: x[::-1] if x.shape else -x)
    for _ in range(random.integers(6, 24)):
        made.append(pick(moves)(pick(made[-3:])))
    results = [made[-1], pick(made), pick(made), made[-2]]
    return [*results, grad(made[-1], made[0])]


def test_tangles_of_rows_columns_and_reshapes(compiled, plain, device):
    first, more = (int(os.environ.get(name, 0)) for name in ("FUZZ_SEED", "FUZZ_PROGRAMS"))
    for seed in range(first, first + (more or (8 if device == "cpu" else 1))):
        results = tangle(seed, [(6, 6, 6), (3, 17, 17), (4, 1, 9), (2, 40, 3)][seed // 4 % 4])
        for came, right in zip(compiled.run(results), plain.run(results), strict=True):
            assert came.shape == right.shape, seed
            allowed = 1e-4 * np.abs(right).max(initial=1)
            np.testing.assert_allclose(came, right, 0, allowed, err_msg=f"seed {seed}")
