"""Trains a net to solve Burgers' equation, u_t + u u_x = VISCOSITY u_xx, for x and t in [0, 1].

The net sees the wave only at t = 0. Everywhere else its loss is how badly its own derivatives miss
the equation. The Cole-Hopf transform gives the exact solution that it is judged by.

    pip install ".[plot]"
    python examples/physics_informed_net.py [--steps N] [--address HOST:PORT]
"""

import argparse
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import gradwire
from gradwire import Expression, optim

VISCOSITY, WIDTHS, POINTS, RATE = 0.05, (2, 32, 32, 32, 1), 256, 0.01
Values = np.ndarray | Expression
Layers = list[tuple[gradwire.Variable, gradwire.Variable]]


def exact(x: Values, t: Values) -> Values:
    """The same lines serve arrays and expressions."""
    fading = np.exp(-VISCOSITY * np.pi**2 * t)
    return 2 * VISCOSITY * np.pi * fading * np.sin(np.pi * x) / (1.1 + fading * np.cos(np.pi * x))


def net(layers: Layers, x: Expression, t: Expression) -> Expression:
    hidden = 4 * np.stack([x, t], axis=-1) - 2
    for weights, bias in layers[:-1]:
        hidden = np.tanh(hidden @ weights + bias)
    weights, bias = layers[-1]
    # The factor holds the wave at 0 at both walls.
    return 4 * x * (1 - x) * (hidden @ weights + bias)[..., 0]


def loss_at(layers: Layers, x: Expression, t: Expression) -> Expression:
    # Each u depends only on its own point, so a tangent of ones gives every point's derivative.
    u, ones = net(layers, x, t), np.ones_like(x)
    u_t, u_x = gradwire.jvp(u, t, ones), gradwire.jvp(u, x, ones)
    u_xx = gradwire.jvp(u_x, x, ones)
    equation = u_t + u * u_x - VISCOSITY * u_xx
    start = np.zeros_like(t)
    return np.mean(equation**2) + 10 * np.mean((net(layers, x, start) - exact(x, start)) ** 2)


def solve(client: gradwire.Client, steps: int, x: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Trains a new net, and gives its values at those points."""
    random, layers = np.random.default_rng(0), []
    for number, (inputs, outputs) in enumerate(pairwise(WIDTHS)):
        initial = random.standard_normal((inputs, outputs), np.float32) / inputs**0.5
        weights = client.variable(f"burgers/{number}/weights", initial)
        layers.append((weights, client.variable(f"burgers/{number}/bias", 0 * initial[0])))

    @client.function
    def step(x: Expression, t: Expression, rate: Expression) -> tuple[Expression, object]:
        loss = loss_at(layers, x, t)
        return loss, optim.Adam(rate).minimize(loss)

    try:
        for number, rate in enumerate(np.linspace(RATE, 0, steps, False, dtype=np.float32)):
            loss, _ = step(*random.random((2, POINTS), np.float32), rate)
            if number % 500 == 0:
                print(f"step {number}: loss {loss:.1e}")
        return client.run(net(layers, gradwire.constant(x), gradwire.constant(t)))
    finally:
        for variable in chain(*layers):
            variable.delete()


def draw(x: np.ndarray, t: np.ndarray, u: np.ndarray, path: Path) -> None:
    figure = Figure((8, 3), dpi=90, layout="constrained")
    waves, errors = figure.subplots(1, 2, subplot_kw={"xlabel": "x"})
    for row in (0, len(t) // 2, -1):
        (line,) = waves.plot(x[row], exact(x, t)[row], label=f"t = {t[row, 0]:g}")
        waves.plot(x[row, ::4], u[row, ::4], ".", color=line.get_color())
    waves.set(ylabel="u", title="Exact (lines) and the net (dots)")
    waves.legend(frameon=False)
    figure.colorbar(errors.pcolormesh(x, t, abs(u - exact(x, t)), vmin=0))
    errors.set(ylabel="t", title="The net's error")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--address", help="the server; the default is a private one")
    parser.add_argument("--plot", type=Path, default="physics-informed-net.png")
    options = parser.parse_args()
    x, t = np.meshgrid(*[np.linspace(0, 1, 101, dtype=np.float32)] * 2)
    with gradwire.Client(options.address) if options.address else gradwire.local() as client:
        u = solve(client, options.steps, x, t)
    draw(x, t, u, options.plot)
    error = np.linalg.norm(u - exact(x, t)) / np.linalg.norm(exact(x, t))
    print(f"The net is {error:.2%} from the exact solution. The picture is in {options.plot}.")


if __name__ == "__main__":
    main()
