"""Attention runs as one kernel forward and one backward, and gives what its steps would."""

import re

import numpy as np
import pytest

import gradwire
from gradwire import constant, grad, ops
from gradwire_server.cpu.backend import CpuBackend
from gradwire_server.ops.attention import declarations
from gradwire_server.runtime import selfcheck
from tests.onnx_files import loaded
from tests.reference import assert_close, assert_same_bits, normal

BOTH = ["Attention", "AttentionGrad"]
MOVES = {"Transpose", "BroadcastTo", "SumToShape", "Softmax", "BatchMatMulV2"}


@pytest.fixture
def agree(compiled, plain, last_ops):
    """Compares with the unfused run, and gives the ops that are left, but for Reshape."""

    def run(results):
        for came, expected in zip(compiled.run(results), plain.run(results), strict=True):
            assert_close(came, expected)
        return [name for name in last_ops() if name != "Reshape"]

    return run


def tensors(*shapes, dtype="float32"):
    return [constant(normal(shape, dtype, seed)) for seed, shape in enumerate(shapes)]


def by_head(x):
    return ops.transpose(x, [0, 2, 1, 3])


def scores_of(q, k):
    return ops.batch_mat_mul_v2(q, k, adj_y=True)


def with_gradients(y, inputs):
    """The upstream gradient depends on the result, as a loss's does."""
    return [y, *grad(y, inputs, ops.tanh(y) + 1)]


def exported(q, k, v, mask):
    """As PyTorch's exporters spell it, for [batch, length, heads, depth] and shared keys."""
    (batch, _, heads, depth), (_, length, groups, _) = q.shape, k.shape

    def repeated(x):
        wide = [batch, groups, heads // groups, length, x.shape[3]]
        copies = ops.broadcast_to(ops.expand_dims(by_head(x), 2), wide)
        return ops.reshape(copies, [batch, heads, length, -1])

    scale = constant(np.asarray(depth**-0.25, q.dtype))
    shares = ops.softmax(scores_of(by_head(q * scale), repeated(k) * scale) + mask)
    return by_head(ops.select_v2(shares != shares, 0, shares) @ repeated(v))


def exported_case(batch, queries, keys, heads, groups, depth, width, dtype="float32"):
    shapes = (batch, queries, heads, depth), (batch, keys, groups, depth)
    inputs = tensors(*shapes, (batch, keys, groups, width), dtype=dtype)
    mask = np.where(normal((batch, 1, queries, keys), seed=9) > 0.5, -np.inf, 0).astype(dtype)
    mask[0, 0, 1] = -np.inf
    return with_gradients(exported(*inputs, mask), inputs)


@pytest.mark.slow_when_emulated
def test_an_exporters_spelling_leaves_no_move_and_no_square(agree):
    left = agree(exported_case(2, 70, 67, 4, 2, 19, 66))
    assert [name for name in left if "Attention" in name] == BOTH
    assert MOVES.isdisjoint(left)


@pytest.mark.slow_when_emulated
def test_it_gives_the_textbooks_formula(compiled, last_ops):
    q, k, v, g = (normal((2, 9, 5), "float64", seed) for seed in range(4))
    shares = np.exp(q @ k.mT / 3)
    shares /= shares.sum(-1, keepdims=True)
    inner = shares * (g @ v.mT - (shares * (g @ v.mT)).sum(-1, keepdims=True)) / 3
    inputs = list(map(constant, (q, k, v)))
    y = ops.softmax(scores_of(*inputs[:2]) / 3) @ inputs[2]
    came = compiled.run([y, *grad(y, inputs, g)])
    for pair in zip(came, [shares @ v, inner @ k, inner.mT @ q, shares.mT @ g], strict=True):
        assert_close(*pair)
    assert last_ops() == BOTH


@pytest.mark.slow_when_emulated
def test_random_sizes(agree):
    random = np.random.default_rng(0)
    for _ in range(12):
        batch, groups, sharing = random.integers(1, 4, 3).tolist()
        lengths = random.choice([2, 3, 8, 17, 64, 97, 200], 2).tolist()
        depths = random.choice([1, 2, 7, 16, 24, 65], 2).tolist()
        left = agree(exported_case(batch, *lengths, groups * sharing, groups, *depths))
        assert "AttentionGrad" in left


@pytest.mark.slow_when_emulated
@pytest.mark.parametrize(
    "sizes",
    [(2, 40, 7000, 2, 1, 8, 8), (1, 2100, 900, 2, 1, 64, 64)],
    ids=["keys in three tiles", "queries in several tasks and launches"],
)
def test_long_texts(agree, device, sizes):
    if device in ("emulated", "sanitized"):
        # A GPU has no tasks and its tiles have 64 rows, so these still span several and end in one.
        sizes = [size // 5 if size > 500 else size for size in sizes]
    assert "AttentionGrad" in agree(exported_case(*sizes))


@pytest.mark.slow_when_emulated
def test_memory_does_not_grow_with_the_square(compiled):
    inputs = tensors(*[(1024, 4)] * 3)
    with compiled.profile() as profile:
        compiled.run(with_gradients(ops.softmax(scores_of(*inputs[:2])) @ inputs[2], inputs))
    # One square alone is 4 MiB.
    assert float(re.findall(r"peak memory ([\d.]+) MiB", str(profile))[0]) < 0.5


@pytest.mark.slow
def test_the_bits_ignore_the_workers_and_replay(start):
    results = exported_case(1, 1100, 900, 2, 1, 64, 64)
    with start("--workers=1").client() as one, start("--workers=3").client() as three:
        alone = one.run(results)
        for _ in range(3):
            for pair in zip(three.run(results), alone, strict=True):
                assert_same_bits(*pair)


@pytest.mark.parametrize(
    "guards", [False, pytest.param(True, marks=pytest.mark.slow_when_emulated)]
)
def test_masked_rows_infinities_and_nans_spread_as_they_do_unfused(agree, guards):
    q, k, v, upstream = (normal((8, 5, 4), seed=seed) for seed in range(4))
    allowed, bias = normal((8, 5, 5), seed=4) < 1, normal((8, 1, 5), seed=5)
    # Masked whole, with and without an upstream gradient.
    allowed[:2, 2], upstream[0, 2] = False, 0
    q[2, 1, 1], k[3, 1, 1], v[4, 1, 1], upstream[5, 1, 1] = np.nan, np.inf, np.inf, np.nan
    bias[6, 0, 3], bias[7] = np.inf, np.finfo(np.float32).min
    inputs = list(map(constant, (q, k, v)))
    shares = ops.softmax(ops.select_v2(allowed, scores_of(*inputs[:2]) * 0.5 + bias, -np.inf))
    y = (ops.select_v2(shares != shares, 0, shares) if guards else shares) @ inputs[2]
    assert agree([y, *grad(y, inputs, upstream)]) == BOTH


def capped_and_dropped(q, k, v):
    keeps = normal((3, 6, 6)) > 0
    return ops.select_v2(keeps, ops.softmax(2 * ops.tanh(scores_of(q, k) / 2)) * 2, 0) @ v


def shared_keys(q, k, v):
    return ops.softmax(q @ ops.transpose(k[0], [1, 0])) @ v[:1]


def transposed(q, k, v):
    q, k, v = (ops.transpose(x, [0, 2, 1]) + 1 for x in (q, k, v))
    shares = ops.softmax(ops.batch_mat_mul_v2(q, k, adj_x=True))
    return ops.batch_mat_mul_v2(v, shares, adj_y=True)


def tangled(q, k, v):
    """No strides describe these queries, so their Transpose stays."""
    return ops.softmax(scores_of(ops.reshape(ops.transpose(q, [0, 2, 1]), [3, 6, 4]), k)) @ v


def stacked(q, k, v):
    for _ in range(2):
        heads = ops.softmax(scores_of(q, k)) @ v
        q = ops.reshape(ops.transpose(heads, [1, 0, 2]), [3, 6, 4])
    return q


@pytest.mark.slow_when_emulated
def test_a_mask_may_hide_whole_tiles_of_a_row(agree):
    inputs, keys = tensors((3, 4), (7000, 4), (7000, 4)), np.arange(7000)
    allowed = np.array([keys > 6500, keys < 9, keys % 6000 == 1])
    shares = ops.softmax(ops.select_v2(allowed, 9 * scores_of(*inputs[:2]), -np.inf))
    assert "AttentionGrad" in agree(with_gradients(shares @ inputs[2], inputs))


@pytest.mark.slow_when_emulated
@pytest.mark.parametrize("attend", [capped_and_dropped, shared_keys, transposed, tangled, stacked])
def test_other_spellings(agree, attend):
    inputs = tensors(*[(3, 6, 4)] * 3)
    left = agree(with_gradients(attend(*inputs), inputs))
    assert "AttentionGrad" in left
    assert left.count("Attention") == 1 + (attend is stacked)


@pytest.mark.slow_when_emulated
@pytest.mark.parametrize("wanted", ["y", "yq", "yv", "yqv", "k"])
def test_only_some_results(agree, wanted):
    q, k, v, upstream = tensors((2, 5, 4), (2, 7, 4), (2, 7, 3), (2, 5, 3))
    y = ops.softmax(scores_of(q, k)) @ v
    results = {"y": y, **grad(y, {"q": q, "k": k, "v": v}, upstream)}
    assert agree([results[name] for name in wanted]) == BOTH[: 1 + (wanted != "y")]


@pytest.mark.slow_when_emulated
def test_onnxs_operator(agree, tmp_path):
    model = loaded(
        tmp_path,
        """(float[2, 9, 24] q, float[2, 9, 12] k, float[2, 9, 12] v, bool[2, 1, 9, 9] mask)
            => (float[2, 9, 24] y) {
            y = Attention<q_num_heads = 6, kv_num_heads = 3, is_causal = 1>(q, k, v, mask)
        }""",
        opset=23,
    )
    inputs = tensors((2, 9, 24), (2, 9, 12), (2, 9, 12))
    given = dict(zip("qkv", inputs, strict=True), mask=normal((2, 1, 9, 9)) > 0)
    left = agree(with_gradients(model(given)["y"], inputs))
    assert [name for name in left if "Attention" in name] == BOTH
    assert MOVES.isdisjoint(left)


@pytest.mark.slow_when_emulated
def test_it_is_left_alone_where_a_square_is_needed_or_cannot_be_saved(agree):
    q, k, v, bias = tensors(*[(2, 5, 4)] * 3, (5, 5))
    shares = ops.softmax(scores_of(q, k) + bias)
    y, halves = shares @ v, [ops.cast(x, np.float16) for x in (q, k, v)]
    for results in (
        [y, shares],
        with_gradients(y, [q, bias]),
        [grad(ops.sum(ops.square(with_gradients(y, [q])[1]), [0, 1, 2]), k)],
        [ops.softmax(scores_of(*halves[:2])) @ halves[2]],
        [ops.softmax(scores_of(q[:, :1], k)) @ v],
        [ops.softmax(scores_of(q, k[:, :0])) @ v[:, :0]],
        [ops.softmax(scores_of(q[:0], k[:0])) @ v[:0]],
    ):
        assert "Attention" not in agree(results)


@pytest.mark.slow
@pytest.mark.parametrize("op", declarations.OPS, ids=lambda op: op.name)
def test_the_self_checks_formula_is_what_the_cpu_computes(op):
    (finding,) = selfcheck.compare(op, np.dtype("float64"), CpuBackend())
    assert finding.passed


def test_a_wrong_shape_names_the_step_as_it_was_sent(compiled):
    @compiled.function
    def attend(q, k, v):
        return ops.softmax(scores_of(q, k)) @ v

    with pytest.raises(gradwire.InvalidArgumentError, match="BatchMatMulV2"):
        attend(normal((2, 5, 4)), normal((2, 6, 4)), normal((2, 7, 4)))
