"""Linear systems and factors, where their examples do not reach."""

import numpy as np
import pytest

from gradwire import InvalidArgumentError, constant, grad, ops
from tests.reference import assert_close, assert_same_bits, normal
from tests.servers import Server

SINGULAR = np.float64([[1, 2], [2, 4]])
EYE = np.eye(2)


def all_five(a, spd, b):
    return [
        ops.matrix_solve(a, b),
        ops.matrix_solve(a, b, adjoint=True),
        ops.matrix_triangular_solve(spd, b, lower=False),
        ops.matrix_inverse(a),
        ops.cholesky(spd),
        *ops.log_matrix_determinant(a),
    ]


def system(batch, side, columns):
    """Nearly every column of `a` has its pivot in another row."""
    a = np.linalg.qr(normal((*batch, side, side), "float64"))[0] * np.linspace(1, 2, side)
    return a, a @ a.swapaxes(-1, -2), normal((*batch, side, columns), "float64", 1)


@pytest.mark.parametrize(("side", "columns"), [(128, 1), (129, 128), (300, 131)])
def test_matrices_of_several_panels_give_numpys_values_with_any_number_of_workers(
    cpu, side, columns
):
    a, spd, b = system((2,), side, columns)
    right = [np.linalg.solve(x, b) for x in (a, a.swapaxes(1, 2), np.triu(spd))]
    right += [np.linalg.inv(a), np.linalg.cholesky(spd), *np.linalg.slogdet(a)]
    came = cpu.run(all_five(a, spd, b))
    with Server("--workers=1") as server, server.client() as alone:
        for x, same, y in zip(came, alone.run(all_five(a, spd, b)), right, strict=True):
            assert_close(x, y)
            assert_same_bits(x, same)


@pytest.mark.parametrize(
    ("first", "second"), [((), (2, 3)), ((1,), (4,)), ((3,), ()), ((2, 1), (3,))]
)
def test_batches_broadcast(client, first, second):
    a, b = system(first, 4, 0)[0], normal((*second, 4, 2), "float64")
    right = np.linalg.inv(a) @ b
    assert_close(client.run(ops.matrix_solve(a, b)), right)


def test_float32_is_solved_in_float64(client):
    hilbert = np.float32(1 / (1 + np.add.outer(np.arange(6), np.arange(6))))
    right = np.linalg.inv(hilbert.astype(float))
    np.testing.assert_allclose(client.run(ops.matrix_inverse(hilbert)), right, 1e-6)


def test_the_other_triangle_is_never_read(client):
    _, spd, b = system((), 3, 2)
    half = np.where(np.tri(3), spd, np.nan)
    came = client.run([ops.cholesky(half), ops.matrix_triangular_solve(half, b)])
    assert_close(came[0], np.linalg.cholesky(spd))
    assert_close(came[1], np.linalg.solve(np.tril(spd), b))


def test_what_is_not_finite_spoils_only_its_own_matrix_or_column(client):
    a, b = np.stack([EYE * 4, [[0, 0], [np.inf, 0]]]), np.float64([[4, np.nan], [8, 0]])
    solved, factor = client.run([ops.matrix_solve(a, b), ops.cholesky(a)])
    np.testing.assert_array_equal(solved, [[[1, np.nan], [2, np.nan]], np.full((2, 2), np.nan)])
    np.testing.assert_array_equal(factor, [EYE * 2, np.full((2, 2), np.nan)])


def test_a_singular_matrix_has_a_log_determinant_and_leaves_the_others_their_gradients(client):
    x = constant(np.stack([SINGULAR, 0 * EYE, [[0, 2], [4, 0]]]))
    sign, log = ops.log_matrix_determinant(x)
    came = client.run([sign, log, grad(log, x, np.float64([1, 0, 1]))])
    assert came[0].tolist() == [0, 0, -1]
    np.testing.assert_allclose(came[1], [-np.inf, -np.inf, np.log(8)])
    np.testing.assert_array_equal(came[2], [EYE * np.nan, 0 * EYE, [[0, 0.5], [0.25, 0]]])


def test_a_log_determinant_does_not_overflow(client):
    came = client.run(ops.log_matrix_determinant(np.diag(np.float64([1e300, -1e300, 1e300]))))
    np.testing.assert_allclose(came, [-1, 900 * np.log(10)])


def with_last(side, value):
    return np.diag([1.0] * (side - 1) + [value])


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (ops.matrix_solve(SINGULAR, EYE), "^MatrixSolve: matrix is singular, expected an invert"),
        (
            ops.matrix_solve(np.stack([EYE, SINGULAR]), np.ones((3, 1, 2, 1))),
            r"matrix\[1\] is sing",
        ),
        (ops.matrix_inverse(np.stack([[EYE], [SINGULAR], [SINGULAR]])), r"input\[1, 0\] is sing"),
        (ops.matrix_inverse(with_last(130, 0)), "input is singular"),
        (ops.matrix_triangular_solve(1 - EYE, EYE), "matrix has a 0 on its diagonal"),
        (ops.cholesky(np.stack([EYE, SINGULAR])), r"input\[1\] is not positive definite"),
        (ops.cholesky(with_last(130, -1)), "input is not positive definite"),
        (ops.cholesky(with_last(130, -1)[::-1, ::-1]), "input is not positive definite"),
        (ops.cholesky(np.ones((2, 3))), r"input has shape \[2, 3\], expected square matrices"),
        (ops.matrix_solve(EYE, np.ones(2)), "rhs has rank 1"),
        (ops.matrix_solve(EYE, np.ones((3, 1))), r"rhs has shape \[3, 1\], expected 2 rows like"),
        (ops.matrix_solve(np.ones((2, 1, 1)), np.ones((3, 1, 1))), "batch dimensions that broad"),
        (ops.matrix_inverse(EYE.astype(np.float16)), "input is float16, expected float32 or"),
    ],
)
def test_refusals(client, expression, message):
    with pytest.raises(InvalidArgumentError, match=message):
        client.run(expression)


@pytest.mark.parametrize(("op", "power"), [(ops.matrix_inverse, -1), (ops.cholesky, 0.5)])
def test_a_repeated_program_still_refuses_and_then_goes_on(client, op, power):
    function = client.function(lambda x: -ops.transpose(op(-ops.transpose(x, [1, 0])), [1, 0]))
    for scale in (1, 4, 16):
        assert_close(function(-scale * EYE), -(scale**power) * EYE)
    with pytest.raises(InvalidArgumentError, match=r"input is (singular|not positive)"):
        function(-SINGULAR)
    assert_close(function(-EYE), -EYE)
