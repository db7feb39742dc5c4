"""Fits the Lotka-Volterra equations to the pelts that the Hudson's Bay Company bought.

The server integrates the equations and differentiates the whole run. SciPy picks the next guess.
The figures are thousands of pelts a year from 1900 to 1920, as tabulated in P. Howard's "Modeling
Basics" and in the Stan project's case study of predators and prey.

    pip install ".[plot]"
    python examples/lynx_and_hares.py [--address HOST:PORT]
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import least_squares

import gradwire
from gradwire import Expression

YEARS = np.arange(1900, 1921)
HARES = [30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1]
HARES += [40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7]
LYNX = [4.0, 6.1, 9.8, 35.2, 59.4, 41.7, 19.0, 13.0, 8.3, 9.1, 7.4]
LYNX += [8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6]
PELTS = np.stack([HARES, LYNX], axis=1)
STEPS_A_YEAR = 12
# A cycle of ten years, around the mean counts.
GUESS = {
    "hares' birth rate": 0.6,
    "hares' losses to each thousand lynx": 0.03,
    "lynx's death rate": 0.6,
    "lynx's gains from each thousand hares": 0.02,
    "hares in 1900": HARES[0],
    "lynx in 1900": LYNX[0],
}


def simulate(logs: Expression) -> Expression:
    """Both counts at every step. Fitting the parameters' logarithms keeps them positive."""
    parameters = np.exp(logs)
    birth, loss, death, gain = parameters[:4]

    def change(counts: Expression) -> Expression:
        hares, lynx = counts
        return counts * np.stack([birth - loss * lynx, gain * hares - death])

    def runge_kutta(counts: Expression, _: None) -> tuple[Expression, Expression]:
        dt = 1 / STEPS_A_YEAR
        k1 = change(counts)
        k2 = change(counts + dt / 2 * k1)
        k3 = change(counts + dt / 2 * k2)
        k4 = change(counts + dt * k3)
        return counts + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), counts

    steps = (len(YEARS) - 1) * STEPS_A_YEAR + 1
    return gradwire.scan(runge_kutta, parameters[4:], None, length=steps)[1]


def residuals(logs: Expression) -> Expression:
    """As ratios, so that a lean year counts as much as a rich one."""
    return np.log(simulate(logs)[::STEPS_A_YEAR] / PELTS).reshape(-1)


def fit(client: gradwire.Client) -> tuple[np.ndarray, np.ndarray]:
    """The parameters, and their standard errors as shares of them."""
    slopes = client.function(lambda logs: gradwire.jacobian(residuals(logs), logs))
    best = least_squares(client.function(residuals), np.log([*GUESS.values()]), slopes)
    if not best.success:
        raise SystemExit(best.message)
    variance = 2 * best.cost / (best.fun.size - best.x.size)
    return np.exp(best.x), np.sqrt(variance * np.linalg.inv(best.jac.T @ best.jac).diagonal())


def draw(counts: np.ndarray, path: Path) -> None:
    figure = Figure((7, 3), dpi=90, layout="constrained")
    axes = figure.subplots(subplot_kw={"ylabel": "thousands of pelts", "xticks": YEARS[::5]})
    times = np.linspace(YEARS[0], YEARS[-1], len(counts))
    for name, bought, fitted, color in zip(
        ("hares", "lynx"), PELTS.T, counts.T, ("C0", "C1"), strict=True
    ):
        axes.plot(YEARS, bought, "o", color=color, label=f"{name}, bought")
        axes.plot(times, fitted, color=color, label=f"{name}, fitted")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--address", help="the server; the default is a private one")
    parser.add_argument("--plot", type=Path, default="lynx-and-hares.png")
    options = parser.parse_args()
    with gradwire.Client(options.address) if options.address else gradwire.local() as client:
        parameters, errors = fit(client)
        draw(client.function(simulate)(np.log(parameters)), options.plot)
    for name, value, error in zip(GUESS, parameters, errors, strict=True):
        print(f"{name}: {value:.4g} ± {error:.0%}")
    print(f"The picture is in {options.plot}.")


if __name__ == "__main__":
    main()
