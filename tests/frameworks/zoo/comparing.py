"""Compares a file's outputs and gradients with those of the module that it was exported from.

An exporter may compute a weight from parameters, such as a convolution's from a batch norm's. So
each weight is found, by its values, among the tensors that PyTorch can compute from the parameters.
The chain rule then takes gradwire's gradients for the weights back to every parameter.
"""

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

import gradwire
from tests.frameworks.test_onnx_pytorch import assert_same

LAYERS = torch.conv1d, torch.conv2d, torch.conv3d, functional.linear
# PyTorch's number for each of ONNX's gates.
GATES = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}


class Computed(TorchFunctionMode):
    """Collects a forward pass's tensors, and each layer's weights with its batch norm folded in."""

    def __init__(self):
        super().__init__()
        self.tensors, self._layers = [], {}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.requires_grad:
            self.tensors.append(("constants", result))
            if function in LAYERS:
                self._layers[id(result)] = [*args[1:3], None][:2]
            if function is functional.batch_norm and id(args[0]) in self._layers:
                folded = with_norm(*self._layers[id(args[0])], *args[1:3], kwargs)
                self.tensors += [("batch norm", x) for x in folded]
        return result


def with_norm(weight, bias, mean, variance, norm):
    scale = norm["weight"] / (variance + norm["eps"]).sqrt()
    shift = -mean if bias is None else bias - mean
    return weight * scale.reshape(-1, *[1] * (weight.ndim - 1)), shift * scale + norm["bias"]


def packed(module):
    """The W, R and B of each recurrent layer, with directions stacked and gates in ONNX's order."""
    for rnn in [x for x in module.modules() if isinstance(x, torch.nn.RNNBase)]:
        order, sides = GATES.get(rnn.mode, [0]), 1 + rnn.bidirectional
        for start in range(0, len(rnn.all_weights), sides):
            w, r, *biases = (
                torch.stack([x.unflatten(0, (len(order), -1))[order].flatten(0, 1) for x in kind])
                for kind in zip(*rnn.all_weights[start : start + sides], strict=True)
            )
            yield from [w, r, torch.cat(biases, 1)] if biases else [w, r]


def same_values(array, tensor, tolerance):
    """The tensor in the array's layout, if it has the array's values."""
    if tensor.numel() == array.size:
        for form in [tensor, *([tensor.mT] if tensor.ndim > 1 else [])]:
            values = form.detach().numpy().reshape(array.shape)
            if np.abs(values - array).max() <= tolerance * np.abs(array).max():
                return form.reshape(array.shape)
    return None


def picked(array, parameter):
    """The parameter's elements that the array holds, if it holds no others."""
    values = parameter.detach().numpy().ravel()
    if array.flat[0] not in values:
        return None
    order = values.argsort()
    places = order[np.searchsorted(values[order], array).clip(max=len(values) - 1)]
    return parameter.flatten()[places] if np.array_equal(values[places], array) else None


def origins(weights, module, example):
    """For each weight: what the exporter has folded into it, if anything, and its tensor."""
    parameters = [x for x in module.parameters() if x.requires_grad]
    with Computed() as computed:
        module(*example.values())

    def candidates(array):
        yield from ((None, same_values(array, x, 0)) for x in parameters)
        yield from (("gates", same_values(array, x, 0)) for x in packed(module))
        yield from ((fold, same_values(array, x, 1e-5)) for fold, x in computed.tensors)
        yield from (("constants", picked(array, x)) for x in parameters)

    found = {
        name: next((pair for pair in candidates(array) if pair[1] is not None), None)
        for name, array in weights.items()
    }
    strangers = [name for name, pair in found.items() if pair is None]
    assert not strangers, f"{strangers} train, and come from no parameter"
    return found


def compare(client, model, module, example, calls, cancelled=()):
    """One trace serves all the calls. Gives what is folded into each weight that has any."""
    arrays = {name: model.weights[name] for name in model.trainable}
    found, traces = origins(arrays, module, example), []
    weights = {name: client.put(array) for name, array in arrays.items()}
    parameters = {name: x for name, x in module.named_parameters() if x.requires_grad}

    @client.function
    def in_gradwire(inputs, upstream):
        traces.append(y := model(inputs, weights)[model.outputs[0]])
        return y, gradwire.grad(y, weights, upstream)

    def for_parameters(tensors, upstreams):
        gradients = torch.autograd.grad(
            tensors, parameters, upstreams, retain_graph=True, materialize_grads=True
        )
        return {name: x.numpy() for name, x in gradients.items()}

    for inputs in calls:
        theirs = module(*inputs.values())
        upstream = torch.randn_like(theirs)
        given = {name: x.numpy() for name, x in inputs.items() if name in model.inputs}
        y, gradients = in_gradwire(given, upstream.numpy())
        assert_same({"output": y}, {"output": theirs.detach().numpy()})
        upstreams = [torch.tensor(gradients[name]) for name in found]
        came = for_parameters([tensor for _, tensor in found.values()], upstreams)
        expected = for_parameters(theirs, upstream)
        largest = max(np.abs(x).max() for x in expected.values())
        for name in cancelled:
            assert np.abs([came.pop(name), expected.pop(name)]).max() < 1e-6 * largest, name
        assert_same(came, expected)
    assert len(traces) == 1
    return {name: fold for name, (fold, _) in found.items() if fold}
