"""The "encoder" workload with random weights, since a GPU machine may not reach a model hub."""

import tempfile
import warnings
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

import gradwire
import gradwire.onnx
from benchmarks.step_peers import Step
from gradwire import ops
from harness.encoder import OUTPUT, VOCABULARY

_POSITIONS, _EPSILON = 512, 1e-12
_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
# Its gradient has come back through every layer.
_COMPARED = "positions.weight"


class Sizes(NamedTuple):
    layers: int
    width: int
    heads: int
    inside: int


MINILM, SMALL = Sizes(6, 384, 12, 1536), Sizes(1, 8, 2, 16)


def _norm(width: int) -> nn.LayerNorm:
    """With the usual ones and zeros, the loss would be 1 whatever the other weights are."""
    norm = nn.LayerNorm(width, _EPSILON)
    nn.init.normal_(norm.weight, 1.0, 0.3)
    nn.init.normal_(norm.bias, 0.0, 0.3)
    return norm


class _Layer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        _, width, self.heads, inside = sizes
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, inside), nn.Linear(inside, width)
        self.first_norm, self.second_norm = _norm(width), _norm(width)

    def forward(self, x: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        split = *x.shape[:2], self.heads, -1
        heads = [part(x).view(split).transpose(1, 2) for part in (self.query, self.key, self.value)]
        attended = functional.scaled_dot_product_attention(*heads, hidden)
        x = self.first_norm(x + self.mix(attended.transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.down(functional.gelu(self.up(x))))


class _Bert(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.words, self.positions, self.types = (
            nn.Embedding(rows, sizes.width) for rows in (VOCABULARY, _POSITIONS, 2)
        )
        self.norm = _norm(sizes.width)
        self.layers = nn.ModuleList(_Layer(sizes) for _ in range(sizes.layers))

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        places = torch.arange(ids.shape[1], device=ids.device)
        x = self.norm(self.words(ids) + self.types(types) + self.positions(places))
        hidden = (1.0 - mask[:, None, None, :].float()) * torch.finfo(x.dtype).min
        for layer in self.layers:
            x = layer(x, hidden)
        return x


class Contest:
    """One model on both sides. A step gives the loss, and leaves each gradient on the device."""

    def __init__(self, client: gradwire.Client, sizes: Sizes, batch: tuple[Any, ...]) -> None:
        torch.manual_seed(0)
        self._module = _Bert(sizes).eval()
        model = _exported(self._module, batch)
        weights = {name: client.variable(f"encoder/{name}", x) for name, x in model.weights.items()}

        @client.function
        def gradients(*inputs: Any) -> Any:
            states = model(dict(zip(_INPUTS, inputs, strict=True)), weights)[OUTPUT]
            loss = ops.mean(ops.square(states), [0, 1, 2])
            return loss, gradwire.keep(gradwire.grad(loss, weights))

        self._function = gradients

    def step(self, *batch: Any) -> float:
        loss, self._gradients = self._function(*batch)
        return loss

    def step_in_pytorch(self, device: str) -> Step:
        module = self._module.to(device)

        def step(*batch: Any) -> float:
            module.zero_grad()
            loss = module(*(torch.from_numpy(x).to(device) for x in batch)).square().mean()
            loss.backward()
            return loss.item()

        return step

    def last_gradients(self) -> tuple[Any, Any]:
        return self._gradients[_COMPARED].numpy(), self._module.get_parameter(_COMPARED).grad.cpu()


def _exported(module: nn.Module, batch: tuple[Any, ...]) -> Any:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            tuple(map(torch.from_numpy, batch)),
            path := f"{folder}/encoder.onnx",
            input_names=_INPUTS,
            output_names=[OUTPUT],
            dynamo=False,
            do_constant_folding=False,
        )
        return gradwire.onnx.load(path)
