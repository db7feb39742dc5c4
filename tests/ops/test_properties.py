"""Any shape, dtype, attrs and values, against the formulas."""

import numpy as np
import pytest

pytest.importorskip("hypothesis")

from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from gradwire import ops
from tests import reference
from tests.ops.test_lrn import check_both
from tests.ops.test_sparse_segment import REDUCTIONS, check_family
from tests.reference import FLOATS, assert_same_bits, normal

floats = st.sampled_from(FLOATS)


@given(st.data(), arrays.arrays(np.float32, arrays.array_shapes(min_dims=0, min_side=0)), floats)
def test_quantization_of_any_floats(client, data, x, dtype):
    attrs = {
        "axis": data.draw(st.integers(-1, x.ndim - 1)),
        "num_bits": data.draw(st.integers(1, 61)),
        "round_mode": data.draw(st.sampled_from(["HALF_UP", "HALF_TO_EVEN"])),
        **{
            flag: data.draw(st.booleans())
            for flag in ("signed_input", "narrow_range", "range_given")
        },
    }
    shape = (2,) if attrs["axis"] < 0 else (2, x.shape[attrs["axis"]])
    bounds = np.sort(data.draw(arrays.arrays(np.float32, shape, elements={"allow_nan": False})), 0)
    with np.errstate(all="ignore"):
        x, low, high = (np.asarray(a).astype(dtype) for a in (x, *bounds))
    came = client.run(ops.quantize_and_dequantize_v4(x, low, high, **attrs))
    # The minimum of -0.0 and 0.0 has either sign, and so may a zero that follows from it.
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(
            came.astype(float), reference.quantize(x, low, high, **attrs).astype(float)
        )
    if all(np.isfinite(values).all() for values in (x, low, high)):
        assert np.isfinite(came).all()
    passed = client.run(ops.quantize_and_dequantize_v4_grad(x, x, low, high, axis=attrs["axis"]))
    assert_same_bits(passed.input_backprop, reference.quantize_grad(x, x, low, high, attrs["axis"]))


@given(st.integers(0, 12), st.integers(0, 90), st.integers(0, 50), st.floats(-1, 2), floats)
def test_lrn_of_any_depth_radius_and_beta(client, rows, depth, radius, beta, dtype):
    check_both(
        client, normal((1, 1, rows, depth), dtype), depth_radius=radius, alpha=0.02, beta=beta
    )


@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(0, 4)), max_size=150),
    st.sampled_from(REDUCTIONS),
    st.integers(0, 17),
    floats,
)
def test_segments_of_any_entries(client, entries, reduction, width, dtype):
    indices, ids = np.array(entries, np.int64).reshape(-1, 2).T
    check_family(client, reduction, dtype, (width,), indices, ids, 7, 5)


@given(st.lists(st.integers(0, 9)))
def test_the_gradient_of_filling_undoes_it(client, rows):
    values = normal((len(rows),))
    filled = ops.sparse_fill_empty_rows(np.array(rows, np.int64)[:, None], values, [10], 1.0)
    back = client.run(
        ops.sparse_fill_empty_rows_grad(filled.reverse_index_map, filled.output_values)
    )
    assert_same_bits(back.d_values, values)
    assert back.d_default_value == 10 - len(set(rows))
