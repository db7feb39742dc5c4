"""Sizes on both sides of where a GPU's kernel changes how it shares its work among threads."""

import numpy as np
import pytest

import gradwire
from gradwire import ops
from tests.ops.test_lrn import check_both
from tests.ops.test_windows import check, convolution_case, pool_case
from tests.reference import FLOATS, assert_same_bits, normal
from tests.windows import Windows, pick, some_windows


@pytest.mark.parametrize("radius", [0, 1, 4, 5, 8, 9])
def test_lrn_on_rows_of_whole_packs(client, radius):
    for shape in (1, 1, 300, 4), (1, 1, 100, 12), (1, 1, 2, 1204):
        check_both(client, normal(shape), depth_radius=radius, alpha=0.1, beta=0.75)


@pytest.mark.parametrize("dtype", FLOATS)
def test_lrn_on_packs_of_each_dtype(client, dtype):
    check_both(client, normal((1, 3, 5, 96), dtype), depth_radius=5, bias=2.0, alpha=0.3, beta=0.6)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_lrn_on_packs_whose_squares_are_beyond_float32(client, scale):
    check_both(client, normal((1, 1, 2, 12)) * np.float32(scale), bias=0, beta=0.5)


@pytest.mark.parametrize("dtype", FLOATS)
def test_windows_over_channels_that_are_whole_packs(client, dtype):
    for random in map(np.random.default_rng, range(6)):
        each, groups = pick(random, 2, 4, 8), pick(random, 1, 2)
        windows = some_windows(random, channels := each * groups)
        for last, is_depthwise in [
            ((each, 3 * groups), False),
            ((channels, 1), True),
            ((channels, 2), True),
        ]:
            given = windows, windows.window + last, dtype, is_depthwise
            check(client, convolution_case(*given), given)
        windows = some_windows(random, channels, is_pool=True, may_be_explicit=False)
        for is_max in False, True:
            check(client, pool_case(windows, is_max, dtype), windows)


@pytest.mark.parametrize("spoil", [1, 2], ids=["filter", "upstream"])
def test_a_pack_of_padding_times_an_infinity_is_nan(client, spoil):
    windows = Windows((2, 2, 2, 8), (3, 3), padding=((2, 2), (1, 1)))
    case = convolution_case(windows, (3, 3, 1, 8), spoil=spoil)
    assert any(np.isnan(result).any() for result in check(client, case, spoil))


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "int64"])
def test_copies_of_rows_that_start_and_end_anywhere_in_a_pack(client, dtype):
    x = (
        np.random.default_rng(0)
        .integers(0, 2 if dtype == "bool" else 999, (3, 5, 48))
        .astype(dtype)
    )
    ends = [(0, 16), (16, 48), (1, 17), (2, 34), (0, 17)]
    results = [gradwire.constant(x)[::-1, 1:, start:end] for start, end in ends]
    results += [ops.concat_v2([x[..., :width], x], 2) for width in (1, 16)]
    rights = [x[::-1, 1:, start:end] for start, end in ends]
    rights += [np.concatenate([x[..., :width], x], 2) for width in (1, 16)]
    for came, right in zip(client.run(results), rights, strict=True):
        assert_same_bits(came, right)


@pytest.mark.parametrize(
    ("count", "rows"),
    [(2047, 3), (2048, 1024), (2049, 1025), (5000, 1 << 21), (70_000, 900), (300, 1 << 45)],
)
def test_a_sort_keeps_equal_rows_in_order(client, count, rows):
    random = np.random.default_rng(0)
    drawn = np.where(random.random(count) < 0.3, rows - 1, random.integers(0, rows, count))
    order, ids = np.argsort(drawn, kind="stable"), np.arange(count)
    sums, unique = client.run(ops.sparse_segment_sum_grad_v2(ids * 1.0, drawn, ids, rows))
    assert_same_bits(unique, np.unique(drawn))
    assert_same_bits(sums, np.bincount(np.searchsorted(unique, drawn), ids))
    if rows <= 1025:
        filled = client.run(ops.sparse_fill_empty_rows(drawn[:, None], ids, [rows], np.int64(-1)))
        assert_same_bits(filled.output_values[filled.output_values >= 0], order)
