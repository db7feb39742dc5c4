"""Convolutions and pools against plain formulas: small random ones, and large awkward ones."""

import contextlib
import json
from functools import partial

import numpy as np
import pytest

import gradwire
from gradwire import ops
from tests.reference import FLOATS, assert_close, assert_same_bits, normal
from tests.servers import Server
from tests.windows import Windows, convolved, pick, some_convolution, some_windows


def sent_back(windows, terms):
    """Adds what is shaped like `windows.views` to the places that it came from."""
    batch, *_, channels = windows.image
    total = np.zeros((batch, *windows.padded_size, channels))
    for tap in np.ndindex(*windows.window):
        top, left = np.multiply(tap, windows.dilations)
        places = total[:, top :: windows.strides[0], left :: windows.strides[1]]
        places[:, : terms.shape[1], : terms.shape[2]] += terms[(..., *tap)]
    (top, _), (left, _), (height, width) = *windows.pads, windows.image[1:3]
    return total[:, top : top + height, left : left + width]


@np.errstate(invalid="ignore")
def convolution(windows, x, w, g):
    """The output, and the gradients for x and w."""
    views, groups = windows.views(x.astype(float)), x.shape[3] // w.shape[2]
    grouped = views.reshape(*views.shape[:3], groups, w.shape[2], *windows.window)
    weights = w.astype(float).reshape(*w.shape[:3], groups, -1)
    upstream = g.astype(float).reshape(*g.shape[:3], *weights.shape[3:])
    times = partial(np.einsum, optimize=groups == 1)
    return (
        times("nijgcyx,yxcgm->nijgm", grouped, weights).reshape(g.shape),
        sent_back(windows, times("nijgm,yxcgm->nijgcyx", upstream, weights).reshape(views.shape)),
        times("nijgcyx,nijgm->yxcgm", grouped, upstream).reshape(w.shape),
    )


def convolution_case(windows, filter, dtype="float32", is_depthwise=False, spoil=None):
    """Expressions, and their right values."""
    arrays = [normal(windows.image, dtype), normal(filter, dtype, 1)]
    inputs = list(map(gradwire.constant, arrays))
    y = convolved(windows, *inputs, is_depthwise)
    arrays.append(normal(y.shape, dtype, 2))
    if spoil is not None:
        arrays[spoil].flat[arrays[spoil].size // 2 + 3] = np.inf
    x, w, g = arrays
    y_right, dx, dw = convolution(
        windows, x, w.reshape(*filter[:2], 1, -1) if is_depthwise else w, g
    )
    return [y, *gradwire.grad(y, inputs, g)], [y_right, dx, dw.reshape(filter)]


def pool_case(windows, is_max, dtype="float32"):
    array = np.round(2 * normal(windows.image)).astype(dtype)
    x, attrs = gradwire.constant(array), windows.attrs("ksize")
    y = windows.around(partial(ops.max_pool if is_max else ops.avg_pool, **attrs), x)
    g, views = normal(y.shape, dtype, 1), windows.views(array.astype(float), -np.inf)
    taps = views.reshape(*y.shape, np.prod(windows.window))
    shares = np.arange(taps.shape[4]) == taps.argmax(4)[..., None] if is_max else np.isfinite(taps)
    shares = shares / shares.sum(4, keepdims=True)
    terms = (shares * g.astype(float)[..., None]).reshape(views.shape)
    right = (shares * np.where(shares > 0, taps, 0)).sum(4), sent_back(windows, terms)
    return [y, gradwire.grad(y, x, g)], right


def check(client, case, note):
    found = client.run(case[0])
    try:
        for came, right in zip(found, case[1], strict=True):
            # A sum's terms are about 1, however small it turns out.
            assert_close(np.append(came, came.dtype.type(1)), np.append(right, 1))
            assert came.shape == right.shape
    except AssertionError as error:
        error.add_note(str(note))
        raise
    return found


@pytest.mark.parametrize("is_depthwise", [False, True], ids=["Conv2D", "Depthwise"])
def test_any_convolution(client, is_depthwise):
    for random in map(np.random.default_rng, range(1000, 1040)):
        given = *some_convolution(random, is_depthwise), pick(random, *FLOATS), is_depthwise
        check(client, convolution_case(*given), given)


@pytest.mark.parametrize("is_max", [True, False], ids=["MaxPool", "AvgPool"])
def test_any_pool(client, is_max):
    for random in map(np.random.default_rng, range(1000, 1040)):
        windows = some_windows(random, pick(random, 1, 17), is_pool=True, may_be_explicit=is_max)
        check(client, pool_case(windows, is_max, pick(random, *FLOATS)), windows)


def test_a_window_far_larger_than_the_image_costs_only_the_image(client):
    x, huge = gradwire.constant(normal((2, 3, 4, 2))), 2**31 - 1
    for pool, right in ((ops.max_pool, x.array.max((1, 2))), (ops.avg_pool, x.array.mean((1, 2)))):
        y = pool(x, [1, huge, huge, 1], [1, huge, huge, 1], "SAME")
        came, gradient = client.run([y, gradwire.grad(y, x)])
        assert_close(came[:, 0, 0], right)
        assert_close(gradient.sum((1, 2)), np.ones((2, 2)))


def test_an_image_with_no_rows_is_all_padding(client):
    x, attrs = np.zeros((1, 0, 1, 1), "f4"), Windows(None, (2, 1), padding=((1, 1), (0, 0))).attrs
    assert client.run(ops.conv2d(x, np.ones((2, 1, 1, 1), "f4"), **attrs())).tolist() == [[[[0]]]]
    assert client.run(ops.max_pool(x, **attrs("ksize"))).tolist() == [[[[-np.inf]]]]


def test_the_first_nan_is_a_windows_maximum(client):
    x = gradwire.constant(np.float32([1, np.nan, np.nan, *[-np.inf] * 3]).reshape(1, 1, 6, 1))
    y = ops.max_pool(x, [1, 1, 3, 1], [1, 1, 3, 1], "VALID")
    came, gradient = client.run([y, gradwire.grad(y, x)])
    assert_same_bits(came.ravel(), np.float32([np.nan, -np.inf]))
    assert gradient.ravel().tolist() == [0, 1, 0, 1, 0, 0]


@pytest.fixture(scope="module")
def servers():
    """Three that differ in their workers, and one that uses the narrowest vectors."""
    with contextlib.ExitStack() as stack:
        found = [Server(f"--workers={count}") for count in (1, 2, 7)]
        found.append(Server(env={"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}))
        yield [stack.enter_context(gradwire.Client(stack.enter_context(x).unix)) for x in found]


def check_everywhere(servers, case, note):
    first, *others = [check(client, case, note) for client in servers][:3]
    for results in others:
        assert [x.tobytes() for x in results] == [x.tobytes() for x in first]


UNEVEN = (0, 6), (5, 1)
LARGE = {
    "overlapping slices": (Windows((2, 90, 91, 20), (5, 4), (2, 1), (3, 1)), (20, 30)),
    "one long row": (Windows((1, 1, 30_000, 9), (1, 7), (1, 1), (1, 3000)), (9, 11)),
    "blocks of the filter": (Windows((9, 9, 8, 300), (3, 2), (2, 1), padding=UNEVEN), (300, 130)),
    "groups": (Windows((5, 41, 40, 48), (3, 3), (1, 2)), (16, 51)),
    "a product": (Windows((5, 41, 40, 48), (1, 1)), (48, 51)),
    "a deep product": (Windows((11, 41, 40, 48), (1, 1)), (48, 51)),
    "depthwise": (Windows((3, 130, 131, 35), (3, 3)), (1, 35)),
    "depthwise, striding": (Windows((2, 130, 131, 35), (5, 3), (2, 1), padding=UNEVEN), (1, 35)),
    "depthwise, dilated": (Windows((1, 20, 21, 1000), (3, 3), (1, 1), (2, 3), UNEVEN), (1, 1000)),
    "depthwise, doubling": (Windows((3, 90, 91, 20), (3, 2), (1, 2), (2, 1)), (1, 40)),
    "converted in parts": (Windows((75, 31, 30, 17), (2, 3), data_format="NCHW"), (17, 18)),
    "patches": (Windows((3, 33, 32, 3), (8, 8), (8, 8), padding="VALID"), (3, 200)),
    "few channels": (Windows((3, 33, 32, 4), (5, 5), (2, 2), padding=UNEVEN), (4, 64)),
    "chunks of the filter": (Windows((5, 3, 3, 260), (3, 3)), (260, 530)),
    "Winograd 3": (Windows((7, 41, 38, 35), (3, 3), padding=UNEVEN), (35, 50)),
    "Winograd 3, wide": (Windows((9, 7, 7, 420), (3, 3)), (420, 410)),
    "Winograd 5": (Windows((31, 17, 19, 64), (5, 5)), (64, 33)),
    "Winograd 5, long rows": (Windows((1, 9, 333, 32), (5, 5), padding="VALID"), (32, 32)),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_convolutions_ignore_the_worker_count(servers, name):
    windows, channels = LARGE[name]
    check_everywhere(servers, convolution_case(windows, windows.window + channels), name)


@pytest.mark.parametrize("is_max", [True, False], ids=["MaxPool", "AvgPool"])
def test_large_pools_ignore_the_worker_count(servers, is_max):
    for windows in (Windows((2, 70, 71, 33), (5, 3), (2, 1)), Windows((9, 5, 4, 2100), (3, 3))):
        check_everywhere(servers, pool_case(windows, is_max), windows)


@pytest.mark.parametrize("spoil", range(3), ids=["input", "filter", "upstream"])
def test_an_infinity_stays_one_in_a_layer_that_suits_winograd(cpu, spoil):
    case = convolution_case(Windows((2, 16, 16, 32), (5, 5)), (5, 5, 32, 32), spoil=spoil)
    assert any(np.isinf(result).any() for result in check(cpu, case, spoil))


@pytest.mark.parametrize("spoil", [1, 2], ids=["filter", "upstream"])
@pytest.mark.parametrize("filter", [(3, 3, 70, 5), (3, 3, 1, 70)], ids=["dense", "depthwise"])
def test_padding_times_an_infinity_is_nan_but_gives_the_input_no_gradient(client, spoil, filter):
    case = convolution_case(
        Windows((2, 2, 2, 70), (3, 3), padding=((2, 2), (1, 1))), filter, spoil=spoil
    )
    assert any(np.isnan(result).any() for result in check(client, case, spoil))


def test_a_huge_value_disturbs_only_the_windows_that_hold_it(cpu):
    windows, x, w = (
        Windows((2, 16, 16, 32), (5, 5)),
        normal((2, 16, 16, 32)),
        normal((5, 5, 32, 32)),
    )
    spoiled = x.copy()
    spoiled[0, 7, 8] = 1e20
    plain, disturbed = cpu.run([convolved(windows, image, w) for image in (x, spoiled)])
    disturbed[0, 5:10, 6:11] = plain[0, 5:10, 6:11]
    assert_same_bits(disturbed, plain)


@pytest.mark.parametrize(("dtype", "data_format"), [("f4", "NHWC"), ("f2", "NCHW")])
@pytest.mark.parametrize(("stride", "each"), [(1, 32), (2, 32), (1, 1)])
def test_scratch_does_not_grow_with_the_batch(cpu, tmp_path, dtype, data_format, stride, each):
    def scratch(batch):
        windows = Windows(None, (3, 3), (stride, stride), data_format=data_format)
        shapes = [batch, 32, 32, 32], [3, 3, each, 32]
        x, w = cpu.run([gradwire.keep(ops.fill(shape, np.ones((), dtype))) for shape in shapes])
        y = ops.conv2d(x, w, **windows.attrs())
        for result in (y, *gradwire.grad(y, [x, w], cpu.run(gradwire.keep(y)))):
            with cpu.profile() as profile:
                kept = cpu.run(gradwire.keep(result))
            profile.save(tmp_path / "trace.json")
            peak = json.loads((tmp_path / "trace.json").read_text())["otherData"]["peak_bytes"]
            yield peak - np.prod(kept.shape) * kept.dtype.itemsize

    assert all(0 < large <= usual for usual, large in zip(scratch(128), scratch(1280), strict=True))
