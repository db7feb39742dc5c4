"""Exports by either of PyTorch's exporters, kept from one run to the next."""

import hashlib
import warnings
from importlib.metadata import version

import torch


def free_axes(example, other):
    """For each input, the axes whose lengths differ."""
    return {
        name: [axis for axis in range(x.ndim) if x.shape[axis] != other[name].shape[axis]]
        for name, x in example.items()
    }


def cached_export(folder, name, module, example, axes, dynamo):
    versions = [*map(version, ("torch", "transformers", "onnxscript"))]
    digest = hashlib.sha256(repr([versions, module, axes]).encode())
    for value in module.state_dict().values():
        digest.update(value.numpy().tobytes())
    path = folder / f"{name}.{'dynamo' if dynamo else 'script'}.{digest.hexdigest()[:12]}.onnx"
    if not path.exists():
        export(path, module, example, axes, dynamo)
    return path


def export(path, module, example, axes, dynamo):
    """Its output is `output`. The module's `forward` takes `*inputs`."""
    if dynamo:
        shapes = tuple(dict.fromkeys(x, torch.export.Dim.AUTO) for x in axes.values())
        options = {"dynamic_shapes": (shapes,), "external_data": False, "verbose": False}
    else:
        names = {k: {i: f"{k}_{i}" if i else "batch" for i in x} for k, x in axes.items()}
        options = {"dynamic_axes": names}
    options |= {"input_names": list(example), "output_names": ["output"], "dynamo": dynamo}
    partial = path.with_suffix(".partial")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, tuple(example.values()), partial, **options)
    partial.rename(path)
