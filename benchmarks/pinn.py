"""A physics-informed net, which learns a field whose Laplacian is 1, in gradwire and PyTorch."""

from collections.abc import Callable
from typing import Any

import numpy as np

import gradwire
from gradwire import ops, optim
from harness.models import layers, through

WIDTHS, POINTS, RATE = (2, 64, 64, 64, 1), 1024, 1e-3


def arrays() -> list[np.ndarray]:
    return layers(WIDTHS, np.random.default_rng(0))


def batch(random: np.random.Generator) -> tuple[np.ndarray]:
    return (random.standard_normal((POINTS, 2), np.float32),)


def step(client: gradwire.Client) -> Callable[..., Any]:
    weights = [client.variable(f"pinn/{number}", x) for number, x in enumerate(arrays())]
    adam = optim.Adam(RATE)

    @client.function
    def train(points: Any) -> dict[str, Any]:
        slopes = gradwire.grad(ops.sum(through(weights, points, ops.tanh), [0, 1]), points)
        xx, yy = (gradwire.grad(ops.sum(slopes[:, i], 0), points)[:, i] for i in range(2))
        loss = ops.mean(ops.square(xx + yy - 1), 0)
        return {"loss": loss, "update": adam.minimize(loss)}

    train.publish("pinn/train", *batch(np.random.default_rng(0)))
    return lambda points: client.call("pinn/train", points=points)["loss"]


def step_in_pytorch(device: str = "cpu") -> Callable[..., float]:
    import torch

    weights = [torch.tensor(array, requires_grad=True, device=device) for array in arrays()]
    adam = torch.optim.Adam(weights, RATE, fused=True)

    def slopes_of(y: Any, x: Any) -> Any:
        return torch.autograd.grad(y.sum(), x, create_graph=True)[0]

    def train(points: np.ndarray) -> float:
        x = torch.from_numpy(points).to(device).requires_grad_()
        slopes = slopes_of(through(weights, x, torch.tanh), x)
        xx, yy = (slopes_of(slopes[:, i], x)[:, i] for i in range(2))
        loss: Any = (xx + yy - 1).square().mean()
        adam.zero_grad()
        loss.backward(inputs=weights)
        adam.step()
        return float(loss.item())

    return train
