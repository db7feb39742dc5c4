"""Where a model's quantizers are. The simulation and the file are both made from this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradwire._onnx.graph import Graph, Node
from gradwire._shared.tensors import FLOAT32, FLOAT64

# A bias takes at most half of int32, and leaves the rest to the sum of products.
MOST_BIAS_STEPS = 2.0**30
# No bias counts as smaller when it limits a scale, so that its step cannot underflow.
SMALLEST_BIAS = 1e-20


def scale_of(log_scale: Any) -> Any:
    """Of an array or an expression. In float64, so that every device and NumPy agree on it."""
    return np.exp(log_scale.astype(FLOAT64)).astype(FLOAT32)


@dataclass(frozen=True)
class WeightGrid:
    """Symmetric, with a scale for each output channel."""

    # Of the array in `model.weights`.
    axis: int
    lowest: int
    highest: int
    # The name of a float32 weight of [channels].
    log_scale: str

    @property
    def bits(self) -> int:
        return (self.highest - self.lowest).bit_length()


@dataclass(frozen=True)
class ActivationGrid:
    """Unsigned, with one scale for the whole tensor."""

    highest: int
    # The names of two float32 scalar weights. The second is the zero point as a share of
    # `highest`; without it, that is 0.
    log_scale: str
    zero: str | None
    # It keeps the grid within a Clip's bounds, so that a runtime can drop the Clip.
    largest_scale: float | None = None


@dataclass(frozen=True)
class Layer:
    # As a pattern to skip, it skips this layer.
    name: str
    weight: str
    # The grids that are there for its sake.
    activations: tuple[str, ...]


@dataclass(frozen=True)
class View:
    """A tensor of the graph that is a quantized weight, as it is or transposed."""

    weight: str
    # The initializer that it comes from: the weight, or a tied copy.
    source: str
    is_transposed: bool = False


@dataclass(frozen=True)
class Bias:
    """An int32 bias, whose step is the product of its layer's two scales."""

    initializer: str
    # The weight that the initializer follows if it is a tied copy, and otherwise itself.
    follows: str
    weight: str
    activation: str


@dataclass(eq=False)
class Quantizer(Node):
    """Rounds its one input to a grid."""

    # An activation's grid by name, or a bias's.
    grid: str | Bias = ""
    # Whether the values lie on the grid already, so that only the file needs this node.
    is_exact: bool = False


class Dequantizer(Node):
    """An Identity that gives a layer its weight, where a runtime may fuse the two.

    The file keeps a weight's other readers apart from its DequantizeLinear.
    """


@dataclass(frozen=True)
class Quantization:
    weights: Mapping[str, WeightGrid]
    activations: Mapping[str, ActivationGrid]
    layers: Sequence[Layer]
    # For the user: what stays in float, and why.
    notes: Sequence[str]
    # The model's graph with the quantizers' nodes, whose position is -1.
    graph: Graph
    views: Mapping[str, View]
    biases: Sequence[Bias]

    def axis_of(self, view: str) -> int:
        """That of its output channels."""
        axis = self.weights[self.views[view].weight].axis
        return 1 - axis if self.views[view].is_transposed else axis
