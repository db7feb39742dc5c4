"""Quantization-aware training of a small convolutional net with LRN, in PyTorch.

LRN and quantization run on a gradwire server, forward and backward; the rest runs here. The data is
scikit-learn's copy of the UCI handwritten digits, by E. Alpaydin and C. Kaynak (CC BY 4.0).

    pip install ".[torch]" matplotlib scikit-learn
    python examples/quantization_aware_training.py [--address HOST:PORT]
"""

import argparse
from collections.abc import Callable, Iterator

import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import nn
from tqdm import tqdm

import gradwire
import gradwire.torch
from gradwire import ops

Layer = Callable[[torch.Tensor], torch.Tensor]


def remote_layers(client: gradwire.Client) -> tuple[Layer, Layer]:
    """For activations: LRN, then 8 bits. For weights: 6 bits, with a range for each filter."""

    def activations(x: gradwire.Expression) -> gradwire.Expression:
        normalized = ops.lrn(x, depth_radius=2, bias=1.0, alpha=0.05, beta=0.75)
        return ops.quantize_and_dequantize_v4(
            normalized, -2.0, 2.0, range_given=True, narrow_range=True
        )

    def weights(w: gradwire.Expression) -> gradwire.Expression:
        return ops.quantize_and_dequantize_v4(w, 0.0, 0.0, num_bits=6, narrow_range=True, axis=0)

    return gradwire.torch.remote(client, activations), gradwire.torch.remote(client, weights)


class Net(nn.Module):
    def __init__(self, activations: Layer, weights: Layer) -> None:
        super().__init__()
        self.activations, self.weights = activations, weights
        self.first = nn.Conv2d(1, 16, 3, padding=1)
        self.second = nn.Conv2d(16, 32, 3, padding=1)
        self.last = nn.Linear(32 * 2 * 2, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = nn.functional.max_pool2d(self.first(x).relu(), 2)
        # gradwire wants channels last. In that memory format the permutes move no data.
        x = self.activations(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        x = nn.functional.conv2d(x, self.weights(self.second.weight), self.second.bias, padding=1)
        return self.last(nn.functional.avg_pool2d(x.relu(), 2).flatten(1))


class Training:
    def __init__(self, activations: Layer, weights: Layer) -> None:
        torch.manual_seed(0)
        digits = load_digits()
        self.images = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32)
        self.labels = torch.tensor(digits.target)
        self.test, self.train = torch.randperm(len(self.labels)).split(
            [400, len(self.labels) - 400]
        )
        self.net = Net(activations, weights).to(memory_format=torch.channels_last)

    def steps(self, count: int) -> Iterator[float]:
        """Trains, and yields each step's loss."""
        optimizer = torch.optim.Adam(self.net.parameters(), lr=3e-3)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, count)
        for _ in range(count):
            batch = self.train[torch.randint(len(self.train), (64,))]
            loss = nn.functional.cross_entropy(self.net(self.images[batch]), self.labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            yield loss.item()

    @torch.no_grad()
    def accuracy(self) -> float:
        guesses = self.net(self.images[self.test]).argmax(1)
        return (guesses == self.labels[self.test]).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--address", help="a gradwire server; the default is an embedded one")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--plot", default="quantization_aware_training.png")
    options = parser.parse_args()

    # The net is tiny, and PyTorch's idle threads would spin on the cores that the server needs.
    torch.set_num_threads(1)
    with gradwire.Client(options.address) if options.address else gradwire.local() as client:
        training = Training(*remote_layers(client))
        losses = list(tqdm(training.steps(options.steps), total=options.steps))
        print(f"test accuracy {training.accuracy():.1%}; the loss is plotted in {options.plot}")
    figure = Figure()
    figure.add_subplot(title="Digits, quantized", xlabel="step", ylabel="loss").semilogy(losses)
    figure.savefig(options.plot)


if __name__ == "__main__":
    main()
