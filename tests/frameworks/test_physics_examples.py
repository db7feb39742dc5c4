"""examples/physics_informed_net.py and examples/lynx_and_hares.py."""

import re
import sys

import numpy as np
from PIL import Image
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

from examples import lynx_and_hares, physics_informed_net


def run(example, server, folder, monkeypatch, *flags):
    picture = folder / "picture.png"
    arguments = ["example", f"--address={server.address}", f"--plot={picture}", *flags]
    monkeypatch.setattr(sys, "argv", arguments)
    example.main()
    assert np.ptp(np.asarray(Image.open(picture).convert("L"))) > 200


def test_the_net_finds_the_exact_wave(server, cpu, tmp_path, monkeypatch, capsys):
    run(physics_informed_net, server, tmp_path, monkeypatch, "--steps=1200")
    assert float(re.search(r"([\d.]+)% from the exact", capsys.readouterr().out)[1]) < 3
    assert cpu.variables("burgers/") == {}


def test_the_exact_wave_solves_burgers_equation():
    u, h, (x, t) = physics_informed_net.exact, 1e-4, np.random.default_rng(0).random((2, 50))
    u_t, u_x = (u(x, t + h) - u(x, t - h)) / (2 * h), (u(x + h, t) - u(x - h, t)) / (2 * h)
    u_xx = (u(x + h, t) - 2 * u(x, t) + u(x - h, t)) / h**2
    np.testing.assert_allclose(u_t + u(x, t) * u_x, physics_informed_net.VISCOSITY * u_xx, 0, 1e-5)


def test_the_fit_is_that_of_scipys_own_solver(server, tmp_path, monkeypatch, capsys):
    def residuals(parameters):
        a, b, c, d, *start = parameters

        def change(t, y):
            return [a * y[0] - b * y[0] * y[1], d * y[0] * y[1] - c * y[1]]

        counts = solve_ivp(change, (0, 20), start, "DOP853", range(21), rtol=1e-10, atol=1e-10).y
        return np.log(counts.T / lynx_and_hares.PELTS).ravel()

    # From the estimates of the Stan project's case study.
    right = least_squares(residuals, [0.55, 0.028, 0.80, 0.024, 30, 4], x_scale="jac")
    errors = np.sqrt(np.linalg.inv(right.jac.T @ right.jac).diagonal() * 2 * right.cost / 36)
    run(lynx_and_hares, server, tmp_path, monkeypatch)
    came = np.float64(re.findall(r": ([\d.]+) ± (\d+)%", capsys.readouterr().out))
    np.testing.assert_allclose(came[:, 0], right.x, 1e-3)
    np.testing.assert_allclose(came[:, 1], 100 * errors / right.x, 0, 0.51)
