"""Decides where a model's quantizers go."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gradwire._onnx.editing import new_name
from gradwire._onnx.graph import Graph, Node, every_graph
from gradwire._onnx.model import Model
from gradwire._onnx.paths import tensor_names
from gradwire._onnx.quantizing.plan import (
    ActivationGrid,
    Bias,
    Dequantizer,
    Layer,
    Quantization,
    Quantizer,
    View,
    WeightGrid,
)
from gradwire._onnx.quantizing.preparing import prepared
from gradwire._onnx.quantizing.products import (
    PRODUCTS,
    RECURRENT,
    Product,
    learned_weights,
    products_of,
    readers_of,
    views_of,
)
from gradwire._onnx.quantizing.regions import Regions, differs_in_integers
from gradwire._onnx.weights.choosing import labels_of, matching
from gradwire._onnx.weights.deciding import Weight
from gradwire._onnx.weights.exporters import is_made_up, module_of
from gradwire._shared.errors import InvalidArgumentError
from gradwire._shared.tensors import FLOAT32, Array

# The first with a scale for each channel, and the first with 4 and 16 bits.
_OPSET_FOR_BYTES, _OPSET_FOR_OTHERS = 13, 21
# Without VNNI, x86 adds two products of uint8 and int8 in an int16 that saturates. With weights of
# this many bits it cannot: 2 * 255 * 64 < 2**15.
_BITS_THAT_CANNOT_SATURATE = 7
_MOST_NAMED = 3


def with_quantizers(
    model: Model, weight_bits: int, activation_bits: int | None, skip: Sequence[str]
) -> Model:
    """The model with its quantizers, whose scales and zero points are yet to be calibrated."""
    has_only_bytes = weight_bits == 8 and activation_bits != 16
    opset = _OPSET_FOR_BYTES if has_only_bytes else _OPSET_FOR_OTHERS
    original = model
    model = prepared(original, opset, for_integer_kernels=weight_bits == activation_bits == 8)
    learned = learned_weights(model, original)
    views = views_of(model, learned)
    found = list(products_of(model, views))
    skipped = {name for pattern in skip for name in _skipped(model, pattern, found)}
    if not (products := [x for x in found if x.weight not in skipped]):
        reason = "no MatMul, Gemm or convolution in it reads a weight"
        reason = "the patterns to skip match every layer" if found else reason
        raise InvalidArgumentError(f"{model._file} has nothing to quantize: {reason}")
    placer = _Placer(model, views, products, weight_bits, activation_bits)
    plan = placer.plan([x for x in learned if x not in skipped])
    return model._with_quantization(plan, placer.parameters)


def _skipped(model: Model, pattern: str, products: Sequence[Product]) -> set[str]:
    names = matching("skip", pattern, model._chosen)
    if not (layers := {x.weight for x in products}.intersection(names)):
        raise InvalidArgumentError(
            f"the pattern {pattern!r:.200} to skip matches no layer that would be quantized, only "
            f"other weights such as {names[0]!r:.200}"
        )
    return layers


class _Placer:
    def __init__(
        self,
        model: Model,
        views: Mapping[str, View],
        products: Sequence[Product],
        weight_bits: int,
        activation_bits: int | None,
    ) -> None:
        self._model, self._views, self._products = model, views, products
        self._weight_bits, self._activation_bits = weight_bits, activation_bits
        self._by_weight: dict[str, list[Product]] = defaultdict(list)
        for product in products:
            self._by_weight[product.weight].append(product)
        self._taken = {name for x in every_graph(model._graph) for name in tensor_names(x)}
        self._taken.update(model._found.names)
        self._readers = readers_of(model)
        # The scales' and zero points' weights, by name.
        self.parameters: dict[str, Array] = {}
        self._activations: dict[str, ActivationGrid] = {}

        self._inputs = {x: x.input for x in products if x.input and activation_bits}
        self._biases = {x: found for x in self._inputs if (found := self._bias_read(x))}
        self._fusable = {x for x in self._inputs if self._is_fusable(x)}
        self._on_integers = self._fusable if weight_bits == activation_bits == 8 else set()
        self._regions = Regions(model._graph, self._readers, set(model.trainable))
        convolutions = {x.node for x in self._on_integers if x.node.kind == "Conv"}
        self._regions.grow(convolutions, self._inputs.values())

    def plan(self, candidates: Sequence[str]) -> Quantization:
        weights = {name: self._weight_grid(name) for name in self._by_weight}
        biases = {read: self._bias(x, *read) for x, read in self._biases.items()}
        graph = self._graph(biases)
        views = {name: x for name, x in self._views.items() if x.weight in weights}
        layers, notes = list(self._layers()), list(self._notes(candidates))
        return Quantization(
            weights, self._activations, layers, notes, graph, views, list(biases.values())
        )

    def _axis(self, weight: str) -> int:
        return self._by_weight[weight][0].axis

    def _has_own_axis(self, product: Product) -> bool:
        """Not so where two products read one matrix along different axes."""
        return product.axis == self._axis(product.weight)

    def _bias_read(self, product: Product) -> tuple[Node, int] | None:
        """Where a constant with a value for each channel is added to the product."""
        node, position = product.node, 2
        is_scaled = (node.attrs.get("alpha", 1), node.attrs.get("beta", 1)) != (1, 1)
        if not product.position or is_scaled or not self._has_own_axis(product):
            return None
        if node.kind == "MatMul":
            # ONNX Runtime may make a Gemm of the two, whose integer kernel needs an int32 bias.
            reader, *others = self._readers[node.outputs[0]] or [None]
            if reader is None or others or reader.kind != "Add":
                return None
            node, position = reader, 1 - reader.inputs.index(node.outputs[0])
        name = "".join(node.inputs[position : position + 1])
        bias, copy = self._model._graph.initializers.get(name), self._model._copies.get(name)
        if bias is None or name in self._model._graph.optional_inputs or name in self._by_weight:
            return None
        channels = self._model.weights[product.weight].shape[product.axis]
        is_plain = copy is None or (copy.indices is None and not copy.is_transposed)
        fits = bias.shape[-1:] == (bias.size,) == (channels,) and np.isfinite(bias).all()
        return (node, position) if is_plain and fits else None

    def _is_regular(self, product: Product) -> bool:
        """ONNX Runtime ignores the axis of the scales, and rounds a float bias itself."""
        has_float_bias = any(product.node.inputs[2:]) and product not in self._biases
        return self._has_own_axis(product) and not has_float_bias

    def _is_fusable(self, product: Product) -> bool:
        """Whether ONNX Runtime's integer kernels have this form of product."""
        node, rank = product.node, self._model.weights[product.weight].ndim
        is_known = node.kind == "Conv" or (node.kind in ("Gemm", "MatMul") and rank == 2)
        return is_known and product.position == 1 and self._is_regular(product)

    def _may_be_fused(self, product: Product) -> bool:
        """Whether ONNX Runtime computes what the file says, if it fuses weight and layer."""
        if product.node.kind in ("Gemm", "MatMul"):
            # For any other input it takes MatMulNBits, which rounds that in a way of its own.
            return self._activation_bits == 8 and product in self._fusable
        return product not in self._inputs or self._is_regular(product)

    def _weight_grid(self, name: str) -> WeightGrid:
        shape, axis = self._model.weights[name].shape, self._axis(name)
        may_saturate = any(
            x in self._on_integers and not _is_depthwise(x.node, shape)
            for x in self._by_weight[name]
        )
        half = 2 ** ((_BITS_THAT_CANNOT_SATURATE if may_saturate else self._weight_bits) - 1)
        log_scale = self._parameter(f"{name}.log_scale", np.full(shape[axis], -np.log(half)))
        return WeightGrid(axis, -half, half - 1, log_scale)

    def _grid_of(self, tensor: str) -> str:
        """A grid has the name of the first tensor that is rounded to it."""
        name = self._regions.grids.get(tensor, tensor)
        if name not in self._activations:
            highest, ceiling = 2 ** (self._activation_bits or 0) - 1, self._regions.ceiling(name)
            log_scale = self._parameter(f"{name}.log_scale", np.array(np.log(8 / highest)))
            zero = self._parameter(f"{name}.zero", np.array(0.5)) if ceiling is None else None
            largest = _largest_scale(ceiling, highest) if name in self._regions.rounded else None
            self._activations[name] = ActivationGrid(highest, log_scale, zero, largest)
        return name

    def _parameter(self, wanted: str, array: Array) -> str:
        self.parameters[name := new_name(wanted, self._taken)] = array.astype(FLOAT32)
        return name

    def _bias(self, product: Product, node: Node, position: int) -> Bias:
        name, copies = node.inputs[position], self._model._copies
        follows = copies[name].weight if name in copies else name
        return Bias(name, follows, product.weight, self._grid_of(self._inputs[product]))

    def _graph(self, biases: Mapping[tuple[Node, int], Bias]) -> Graph:
        regions, nodes = self._regions, list[Node]()
        reads = {(x.node, 1 - x.position) for x in self._inputs}
        direct = {(x.node, x.position) for x in self._products if self._may_be_fused(x)}
        quantized = {x.node for x in self._products}
        # For the products alone: other readers keep the floats.
        rounded: dict[str, str] = {}

        def add(beside: Node, x: str, y: str, grid: str | Bias, is_exact: bool = False) -> str:
            name, metadata = beside.name, beside.metadata
            nodes.append(
                Quantizer(-1, name, "Quantizer", [x], [y], {}, metadata, None, None, grid, is_exact)
            )
            return y

        def read(node: Node, position: int, x: str) -> str:
            if bias := biases.get((node, position)):
                return add(node, x, new_name(f"{x}/rounded", self._taken), bias)
            if (node, position) in direct:
                y = new_name(f"{x}/dequantized", self._taken)
                nodes.append(Dequantizer(-1, "", "Identity", [x], [y], {}, {}))
                return y
            if (node, position) in reads and x not in regions.grids:
                if x not in rounded:
                    y = new_name(f"{x}/rounded", self._taken)
                    rounded[x] = add(node, x, y, self._grid_of(x))
                return rounded[x]
            is_float_layer = node.kind in PRODUCTS and node not in quantized
            if x in regions.grids and (is_float_layer or differs_in_integers(node)):
                # ONNX Runtime would quantize a node that stood right between two quantizers.
                y = new_name(f"{x}/float", self._taken)
                nodes.append(Node(-1, "", "Sum", [x], [y], {}, {}))
                return y
            return x

        for node in self._model._graph.nodes:
            inputs = [read(node, *x) for x in enumerate(node.inputs)]
            before = {
                x: new_name(f"{x}/unrounded", self._taken)
                for x in node.outputs
                if x in regions.rounded or (x in regions.grids and x in regions.wanted)
            }
            nodes.append(
                replace(node, inputs=inputs, outputs=[before.get(x, x) for x in node.outputs])
            )
            for name, x in before.items():
                add(node, x, name, self._grid_of(name), name not in regions.rounded)
        return replace(self._model._graph, nodes=nodes)

    def _layers(self) -> Iterator[Layer]:
        chosen = self._model._chosen
        counts = Counter(x for name in self._by_weight for x in labels_of(chosen[name]))
        for weight, products in self._by_weight.items():
            tensors = [self._inputs[x] for x in products if x in self._inputs]
            convolutions = [x for x in products if x in self._on_integers and x.node.kind == "Conv"]
            tensors += [self._regions.result_of(x.node) for x in convolutions]
            module, node = module_of(products[0].node), products[0].node.name
            # A layer that a batch norm is folded into may have that one's module.
            labels = [module, node] if is_made_up(weight) or weight.startswith(module) else []
            name = next((x for x in labels if x and counts[x] == 1), weight)
            yield Layer(name, weight, tuple(dict.fromkeys(map(self._grid_of, tensors))))

    def _notes(self, candidates: Sequence[str]) -> Iterator[str]:
        products, weights = self._products, self._model._chosen
        left = [x for x in candidates if x not in self._by_weight and _is_factor(x, weights[x])]
        notes = {
            "stay in float, as no product reads them directly by output channel": left,
            "keep float inputs, as they are in recurrent layers, loops or branches, or "
            "multiply constants": [
                x.weight for x in products if self._activation_bits and not x.input
            ],
            "will run in float in ONNX Runtime, which has no integer kernel for their layers": [
                x.weight
                for x in self._inputs
                if self._weight_bits == self._activation_bits and x not in self._on_integers
            ],
        }
        for words, found in notes.items():
            if names := list(dict.fromkeys(found)):
                listed = ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
                yield f"{len(names)} of the weights {words}: {listed}"


def _is_factor(name: str, weight: Weight) -> bool:
    """Whether a product multiplies by it, or by something that is computed from it."""
    return any(
        node.kind in PRODUCTS
        and name not in node.inputs[3 if node.kind in RECURRENT else 2 :]
        and (weight.array.ndim > 1 or name in node.inputs)
        for node in weight.readers
    )


def _is_depthwise(node: Node, shape: tuple[int, ...]) -> bool:
    """Its kernel widens each product before it adds them."""
    return node.kind == "Conv" and shape[1] == 1 and 1 < shape[0] == node.attrs.get("group", 1)


def _largest_scale(ceiling: float | None, highest: int) -> float | None:
    if ceiling is None or ceiling == np.inf:
        return None
    scale = np.float32(ceiling / highest)
    return float(np.nextafter(scale, np.float32(0)) if float(scale) * highest > ceiling else scale)
