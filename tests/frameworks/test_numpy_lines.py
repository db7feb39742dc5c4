"""A line of NumPy on expressions has the derivatives that JAX gives it, also at ties and kinks."""

import jax
import numpy as np
import pytest
from jax import numpy as jnp

import gradwire
from tests.arrays.lines import LINES, MASKING, parts, random_case, single_cases

jax.config.update("jax_enable_x64", True)

# JAX lacks np.fix and takes no bare list, and its np.unique passes no gradient.
_NOT_IN_JAX = ("np.fix", "[x, y])", "x[[0, -1, 0]]", "x[[]]", "x[[0, 1, 1]]", "np.unique")
# Where an element is 0, JAX gives a norm a slope.
_NORMS_AT_ZERO = ("norm(x, -np.inf)", "norm(x, -1)", "vector_norm(x, ord=1)")
slow = pytest.mark.slow


def lines_without(*words):
    return [line for line in LINES if not any(word in line for word in words)]


def weighed(case, module, operands):
    """One number from all of a case's results. One that is NaN or infinite has no slope."""
    rng, total = np.random.default_rng(0), 0 * sum(x.sum() for x in operands)
    for result, plain in zip(
        parts(case.on(module, *operands)), parts(case.in_numpy()), strict=True
    ):
        if np.asarray(plain).dtype.kind == "f":
            total += (result.astype(float) * rng.standard_normal(np.shape(plain))).sum()
    return total


def assert_like_jax(client, cases, *, compiles=True, order=1):
    operands = [[case.x, *case.ys] for case in cases]
    rng = np.random.default_rng(1)
    tangents = [[rng.standard_normal(x.shape) for x in own] for own in operands]

    def total(module, operands):
        return sum(weighed(case, module, own) for case, own in zip(cases, operands, strict=True))

    def ours(operands):
        losses = [weighed(case, np, own) for case, own in zip(cases, operands, strict=True)]
        gradients = list(map(gradwire.grad, losses, operands))
        return gradients, list(
            map(gradwire.jvp, [losses, gradients][order - 1], operands, tangents)
        )

    def theirs(operands):
        gradient = jax.grad(lambda operands: total(jnp, operands))
        return (
            jax.jvp(gradient, [operands], [tangents]) if order == 2 else (gradient(operands), None)
        )

    # Compiling takes far longer than running.
    quickly = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
    gradients, second = (jax.jit(theirs, compiler_options=quickly) if compiles else theirs)(
        operands
    )
    came = client.function(ours)(operands)
    for i, case in enumerate(cases):
        along = sum(np.vdot(g, t) for g, t in zip(gradients[i], tangents[i], strict=True))
        pairs = [*zip(came[0][i], gradients[i], strict=True)]
        pairs += zip(came[1][i], second[i], strict=True) if second else [(came[1][i], along)]
        # Outside a function's domain JAX may give any slope.
        if all(np.isfinite(part).all() for part in parts(case.in_numpy())):
            for found, right in pairs:
                is_close = np.isclose(found, right, 1e-6, 1e-6) | ~np.isfinite(right)
                assert is_close.all(), (found, right, str(case))


def with_floats(cases):
    return [c for c in cases if any(np.asarray(x).dtype.kind == "f" for x in parts(c.in_numpy()))]


@pytest.mark.parametrize(
    ("shape", "kind", "order"),
    [
        ((3, 3), "ties", 1),
        pytest.param((3, 3), "smooth", 2, marks=slow),
        pytest.param((2, 3, 4), "smooth", 1, marks=slow),
    ],
)
def test_each_line(cpu, shape, kind, order):
    lines = lines_without(*_NOT_IN_JAX, *MASKING, *_NORMS_AT_ZERO * (kind == "ties"))
    cases = with_floats(single_cases(lines, np.random.default_rng(0), shape, "float64", kind))
    assert len(cases) > 150
    assert_like_jax(cpu, cases, order=order)


def test_masks(cpu):
    lines = [line for line in MASKING if line.startswith("x[")]
    cases = single_cases(lines, np.random.default_rng(0), (3, 3), "float64")
    assert_like_jax(cpu, cases, compiles=False)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=slow) for n in range(1, 6))])
def test_random_lines(cpu, seed):
    rng = np.random.default_rng(seed)
    lines = lines_without(*_NOT_IN_JAX, *MASKING, *_NORMS_AT_ZERO)
    cases = []
    while len(cases) < 25:
        case = random_case(rng, lines, "float64")
        # JAX takes no axis of a scalar.
        if with_floats([case]) and all(y.dtype == np.float64 and y.ndim for y in case.ys):
            cases.append(case)
    assert_like_jax(cpu, cases, order=1 + seed % 2)
