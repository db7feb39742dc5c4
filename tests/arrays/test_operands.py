"""What may stand beside an expression, and the dtype that comes of it."""

import itertools
import operator

import ml_dtypes
import numpy as np
import pytest

from gradwire import InvalidArgumentError, constant, grad, optim
from tests.reference import assert_close, assert_same_bits, normal

DTYPES = ["bool", "int32", "int64", "float16", "float32", "float64"]


def test_two_tensors_promote_as_in_numpy(cpu):
    built, rights = [], []
    for ours, theirs in itertools.product(DTYPES, [*DTYPES, "uint8", "int16", ">i4", "uint32"]):
        x, y = np.array([3, 0]).astype(ours), np.array([1, 2]).astype(theirs)
        for apply in operator.mul, np.maximum, lambda *both: np.stack(both):
            if x.dtype.kind == y.dtype.kind == "f" and ours != theirs:
                with pytest.raises(InvalidArgumentError, match=r"is float\d+, expected.*astype"):
                    apply(constant(x), y)
            elif apply(x, y).dtype.name in DTYPES:
                built += [apply(constant(x), y), apply(y, constant(x))]
                rights += [apply(x, y), apply(y, x)]
            else:
                with pytest.raises(InvalidArgumentError, match=f"is {theirs}, expected float32"):
                    apply(constant(x), y)
    for came, right in zip(cpu.run(built), rights, strict=True):
        assert_same_bits(came, right.astype(right.dtype.name))


@pytest.mark.parametrize("number", [True, 2, 0.5])
def test_a_number_promotes_as_in_numpy_also_as_a_functions_argument(cpu, number):
    def lines(tensors, number):
        return [f(x, number) for x in tensors for f in (np.add, np.maximum, np.less, np.append)]

    arrays = [np.array([3, 0]).astype(dtype) for dtype in DTYPES]
    rights = lines(arrays, number)
    # NumPy makes an array of what it appends.
    rights[3::4] = [np.append(x, np.array(number, np.result_type(x, number))) for x in arrays]
    found = [cpu.run(lines(list(map(constant, arrays)), number))]
    found.append([y for x in arrays for y in cpu.function(lines)([x], number)])
    for results in found:
        for came, right in zip(results, rights, strict=True):
            assert_same_bits(came, right)


def test_a_numpy_scalar_and_a_list_count_as_numbers(cpu):
    x, root = constant(np.float32([1, 2])), np.sqrt(2)
    came = cpu.run([root * x, np.maximum(root, x), np.concatenate([[0.5], x]), root < x])
    assert [y.dtype for y in came] == [np.float32] * 3 + [bool]
    assert ((x > 1) * np.float32(2)).dtype == np.float32
    with pytest.raises(InvalidArgumentError, match="float32, expected float64"):
        np.ones(2) * x


def test_what_dimensions_alone_give_is_a_number(cpu):
    def line(x):
        count = x.shape[0]
        return x * np.sqrt(count) / np.log2(x.size) + np.maximum(count, 2) - np.clip(count, 0, 1)

    x = normal((4, 2))
    assert_close(cpu.function(line)(x), line(x), "float32")


def test_a_function_takes_narrow_integers_as_numpy_does(cpu):
    pixels = np.uint8([0, 51, 255])
    came = cpu.function(lambda x: (x / 255, x.astype(np.float32)))(pixels)
    assert_same_bits(came[0], pixels / 255)
    assert_same_bits(came[1], pixels.astype(np.float32))
    pick = cpu.function(lambda x, i: x[i] + i.astype(np.int32) + np.take(x, i))
    for dtype in ("uint8", "uint32"):
        assert pick(np.arange(3), np.array([2], dtype)).tolist() == [6]


def test_bfloat16_goes_as_float16_does(cpu):
    x = constant(np.array([1, 2, 6], ml_dtypes.bfloat16))
    came = cpu.run(
        [x.var(), np.linalg.norm(x), x * (x > 1), np.nan_to_num(x / 0), x * np.arange(3)]
    )
    assert [y.dtype.name for y in came] == ["bfloat16"] * 4 + ["float64"]
    most = float(ml_dtypes.finfo(ml_dtypes.bfloat16).max)
    for result, right in zip(
        came, [14 / 3, 41**0.5, [0, 2, 6], [most] * 3, [0, 2, 12]], strict=True
    ):
        assert_close(result, np.array(right))


def test_arrays_are_read_at_the_run_but_a_mask_at_once(cpu):
    x, factors, places, mask = (
        constant(np.arange(3.0)),
        np.ones(3, int),
        np.zeros(2, int),
        np.ones(3, bool),
    )
    built = [factors * x, x[places], x[mask]]
    factors[:], places[:], mask[0] = 2, -1, False
    assert built[2].shape == (3,)
    assert [y.tolist() for y in cpu.run(built)] == [[0, 2, 4], [2, 2], [0, 1, 2]]


def test_a_masked_array_is_refused_on_either_side():
    x, masked = constant(np.ones(2)), np.ma.array([1.0, 2.0], mask=[True, False])
    for attempt in lambda: x * masked, lambda: masked * x, lambda: np.hypot(masked, x):
        with pytest.raises(InvalidArgumentError, match="masked values"):
            attempt()
    assert (np.ma.array([1.0, 2.0]) * x).shape == (2,)


def test_variables_and_remote_tensors_are_arrays_too(owner):
    values = normal((3, 4))
    for x in owner.put(values), owner.variable("arrays/w", values):
        assert (x.ndim, x.size, len(x), x.T.shape) == (2, 12, 3, (4, 3))
        came = owner.run(np.linalg.norm(np.sin(x).T[[0, -1]] - x.mean(), axis=1))
        assert_close(came, np.linalg.norm(np.sin(values).T[[0, -1]] - values.mean(), axis=1))


def test_a_table_that_is_indexed_is_updated_sparsely(owner):
    table = owner.variable("arrays/table", np.ones((4, 2), np.float32))
    step = owner.function(lambda ids: optim.SGD(0.25, weight_decay=1).minimize(table[ids].sum()))
    step(np.array([0, -1]))
    assert table.numpy()[:, 0].tolist() == [0.5, 1, 1, 0.5]


@pytest.mark.parametrize(
    "norm",
    [
        np.linalg.norm,
        lambda x: np.linalg.norm(x, axis=0),
        lambda x: np.linalg.norm(x, "fro"),
        *(lambda x, p=p: np.linalg.norm(x, p, 1) for p in (0.5, 1, 3, np.inf)),
        lambda x: np.hypot(x[0], x[1]),
        np.std,
    ],
)
def test_a_norms_gradient_at_zero_is_zero(cpu, norm):
    x = constant(np.zeros((2, 3)))
    slopes = grad(norm(x), x)
    assert not np.any(cpu.run([slopes, grad(slopes, x)]))


def test_a_result_that_equals_its_operand_has_a_gradient_of_its_own(cpu):
    x = constant(np.array([3.0]))
    same = [x.copy(), x.T, x.ravel(), +x, x.astype(float), np.squeeze(x, ())]
    assert cpu.run([grad(y * x, y) for y in same]) == [3] * len(same)


def test_results_that_should_be_whole_are(cpu):
    tens, twos, cubes = 10.0 ** np.arange(16), 2.0 ** np.arange(-60, 60), np.arange(-99.0, 99) ** 3
    pairs = [(np.log10, tens), (np.log2, twos), (np.cbrt, cubes)]
    pairs += [(f, x.astype(np.float32)) for f, x in pairs]
    for came, (f, x) in zip(cpu.run([f(constant(x)) for f, x in pairs]), pairs, strict=True):
        np.testing.assert_array_equal(came, np.rint(f(x)))


def test_extreme_values_do_not_overflow(cpu):
    x, y = np.array([1e300, -1e300, 0, 5e-324, 1e-200]), np.array([1e300, 1, -40, 5e-324, 1e-200])
    functions = [np.hypot, np.logaddexp, np.maximum, lambda a, b: np.logaddexp.reduce(a + b)]
    for came, f in zip(cpu.run([f(constant(x), y) for f in functions]), functions, strict=True):
        np.testing.assert_allclose(came, f(x, y), 1e-14)
    assert_same_bits(cpu.run(abs(constant(np.array([-0.0, 0.0])))), np.zeros(2))
