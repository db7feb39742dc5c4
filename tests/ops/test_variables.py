"""Variables, and what one program may do with them, on each device."""

import numpy as np
import pytest

import gradwire
from gradwire import ops, optim
from tests.reference import assert_same_bits, normal

DTYPES = ["float32", "float64", "float16", "bfloat16", "int32", "int64", "bool"]
# Past the size of a unary call, and of an input that an op may write over.
LARGE = 300_000


@pytest.mark.parametrize("shape", [(), (0, 3), (5, 3), (LARGE,)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_create_read_assign_and_delete(trainer, dtype, shape):
    before = trainer.info().memory_in_use
    first, second = (np.asarray(9 * normal(shape, seed=n)).astype(dtype) for n in (0, 1))
    variable = trainer.variable("a/b", first)
    assert (variable.name, variable.shape, variable.dtype) == ("a/b", shape, first.dtype)
    assert variable.trainable == ("float" in dtype)
    assert trainer.variable("a/b", second).numpy().tobytes() == first.tobytes()
    assert trainer.run({"update": variable.assign(second)}) == {"update": None}
    assert trainer.variable("a/b").numpy().tobytes() == second.tobytes()
    assert trainer.info().group_bytes == first.nbytes
    variable.delete()
    for use in (variable.numpy, variable.delete, lambda: trainer.run(variable.assign(first))):
        with pytest.raises(gradwire.NotFoundError, match="no variable 'a/b'"):
            use()
    assert trainer.info().memory_in_use <= before


def test_every_read_sees_the_values_from_before(trainer):
    a, b = trainer.variable("a", [1.0, 2.0]), trainer.variable("b", [3.0, 4.0])
    _, _, old, total = trainer.run([a.assign(b), b.assign(a), a, a + b])
    assert (old.tolist(), total.tolist()) == ([1, 2], [4, 6])
    assert (a.numpy().tolist(), b.numpy().tolist()) == ([3, 4], [1, 2])

    # Each is the other's gradient, and both change in place.
    _, old = trainer.run([optim.SGD(1.0).apply([b, ops.reshape(a, [2])], [a, b]), a * 1])
    assert (old.tolist(), a.numpy().tolist(), b.numpy().tolist()) == ([3, 4], [2, 2], [-2, -2])


@pytest.mark.parametrize("size", [4, LARGE])
def test_nothing_shares_memory_with_a_variable(trainer, size):
    ones = np.ones(size, np.float32)
    resident, computed = trainer.put(ones), ops.fill([size], 1.0)
    made = [trainer.variable(name, 0 * ones) for name in "abcdef"]
    a, b, c, d, e, f = made
    trainer.run([a.assign(resident), b.assign(ones), c.assign(ones)])
    updates = d.assign(computed), e.assign(ops.reshape(computed, [-1])), f.assign(a)
    _, *kept = trainer.run([updates, *gradwire.keep([computed, a, ops.stop_gradient(b)])])
    _, fetched = trainer.run([optim.SGD(1.0).apply([n * ones for n in range(1, 7)], made), c])
    assert [set(x.numpy()) for x in made] == [{-n} for n in range(6)]
    for tensor in (resident, *kept):
        assert_same_bits(tensor.numpy(), ones)
        tensor.free()
    assert_same_bits(fetched, ones)

    assert set(trainer.run(ops.exp(ops.reshape(a, [-1])) + 1)) == {2}
    assert set(a.numpy()) == {0}


def test_a_program_that_fails_changes_nothing(trainer):
    table, count = trainer.variable("table", normal((4, 2))), trainer.variable("count", 0)
    adam, ones = optim.Adam(0.1), np.ones((2, 2), np.float32)
    good = [count.assign_add(1), adam.apply((ones, [0, 3]), table)]
    for rest, words in [
        (ops.gather_v2(table, trainer.put([4]), 0), r"indices\[0\] is 4, outside \[0, 4\)"),
        (count.assign(7), "updates the variable 'count' twice"),
        (ops.reshape(table, trainer.put([3])), "Reshape"),
    ]:
        with pytest.raises(gradwire.InvalidArgumentError, match=words):
            trainer.run([good, rest])
    for ids in ([0, 4], [-1, 0]):
        with pytest.raises(gradwire.InvalidArgumentError, match=r"outside \[0, 4\)"):
            trainer.run([count.assign_add(1), adam.apply((ones, ids), table)])
    with pytest.raises(gradwire.InvalidArgumentError, match=r"'count' is int32\[\], but the value"):
        trainer.run([good[1], count.assign(ops.reshape(7, trainer.put([1])[: trainer.put(1)]))])
    with pytest.raises(gradwire.InvalidArgumentError, match=r"AdagradUpdate: .* a NaN .*'table'"):
        step = optim.Adagrad(0.1, eps=0).apply((0 * ones, [1, 2]), table)
        trainer.run([count.assign_add(1), step], check_numerics=True)
    assert list(trainer.variables()) == ["count", "table"]
    assert count.numpy() == 0
    assert_same_bits(table.numpy(), normal((4, 2)))

    trainer.run(good, check_numerics=True)
    assert (count.numpy(), trainer.variable("table/adam/step").numpy()) == (1, 1)


def test_a_dtype_or_shape_that_differs_is_named(trainer):
    variable = trainer.variable("w", np.zeros((2, 3), np.float32))
    for wrong, came in [(np.zeros((2, 3)), r"float64\[2, 3\]"), (1.0, r"float32\[\]")]:
        for use in (variable.assign, variable.assign_add, lambda x: trainer.variable("w", x)):
            with pytest.raises(ValueError, match=rf"'w' is {came}, expected float32\[2, 3\]"):
                use(wrong)
    variable.delete()
    trainer.variable("w", np.zeros(6, np.float32))
    with pytest.raises(ValueError, match=r"'w' is float32\[6\], but .* float32\[2, 3\]"):
        variable.numpy()


def test_the_initial_value_of_an_existing_variable_is_not_computed(trainer):
    trainer.variable("w", ops.fill([1], 5.0))
    assert trainer.variable("w", ops.gather_v2([1.0], [9], 0)).numpy().tolist() == [5]
    with pytest.raises(gradwire.NotFoundError):
        trainer.variable("missing")


def test_a_variable_as_a_shape(trainer):
    size = trainer.variable("size", [2])
    assert trainer.run([ops.fill(size, 1.0), size.assign_add([1])])[0].shape == (2,)
    assert trainer.run(ops.fill(size, 1.0)).shape == (3,)


def test_save_and_load(trainer, tmp_path):
    values = {f"m/{x}": (9 * normal((3, n))).astype(x) for n, x in enumerate(DTYPES)}
    values["m/large"] = normal((LARGE, 3))
    for name, array in values.items():
        trainer.variable(name, array, trainable=name != "m/float64")
    trainer.variable("other", 1.0)
    trainer.save(tmp_path / "m.safetensors", "m/")
    trainer.run(trainer.variable("m/large").assign(np.zeros((LARGE, 3), np.float32)))
    for prefix in ("", "copy/"):
        trainer.load(tmp_path / "m.safetensors", prefix)
        loaded = trainer.variables(f"{prefix}m/")
        assert sorted(loaded) == sorted(prefix + name for name in values)
        for name, array in values.items():
            variable = loaded[prefix + name]
            assert (variable.dtype, variable.shape) == (array.dtype, array.shape)
            assert variable.numpy().tobytes() == array.tobytes()
            assert variable.trainable == ("float" in array.dtype.name and name != "m/float64")


def test_a_function_with_large_and_small_constants(trainer):
    matrix, total = normal((40, 30)), trainer.variable("total", np.zeros(30, np.float32))

    @trainer.function
    def add(x, scale):
        sums = ops.sum(x @ matrix, 0) * scale
        return {"sums": sums, "update": total.assign_add(sums)}

    add.publish("add", normal((1, 40)), 1.0)
    batches = [normal((rows, 40), seed=rows) for rows in (3, 0, 8000)]
    for x in batches:
        right = 2 * (x.astype(float) @ matrix).sum(0)
        np.testing.assert_allclose(add(x, 2)["sums"], right, atol=2e-2)
        np.testing.assert_allclose(trainer.call("add", x=x, scale=2)["sums"], right, atol=2e-2)
    right = 4 * (np.concatenate(batches).astype(float) @ matrix).sum(0)
    np.testing.assert_allclose(total.numpy(), right, atol=4e-2)
    trainer.unpublish("add")
