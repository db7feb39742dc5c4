"""The inputs that every benchmark uses: float32, from a standard normal, seeded."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradwire import ops
from gradwire._shared.declarations import OPS
from gradwire_server.runtime.direct import DirectOp
from gradwire_server.runtime.engine import Engine
from gradwire_server.runtime.kernels import unchecked_kernels

ALEXNET = {"depth_radius": 2, "bias": 2.0, "alpha": 1e-4, "beta": 0.75}


@dataclass(frozen=True)
class Workload:
    op: str
    inputs: dict[str, Any]
    attrs: dict[str, Any] = field(default_factory=dict)

    def expression(self, **replaced: Any) -> Any:
        return getattr(ops, OPS[self.op].snake_name)(**self.inputs | replaced, **self.attrs)

    def kernel(self, engine: Engine) -> DirectOp:
        kernels = unchecked_kernels(engine.backend.kind)
        return DirectOp(OPS[self.op], self.example, engine.backend, kernels, engine.pool)

    @property
    def example(self) -> dict[str, Any]:
        return self.inputs | self.attrs

    @property
    def nbytes(self) -> int:
        return sum(np.asarray(value).nbytes for value in self.inputs.values())


def _normal(seed: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _range(high: Any) -> dict[str, np.ndarray]:
    return {"input_min": np.array(-high, np.float32), "input_max": np.array(high, np.float32)}


def _quantize(shape: tuple[int, ...], high: Any = 2, **attrs: Any) -> Workload:
    inputs = {"input": _normal(0, *shape), **_range(high)}
    return Workload("QuantizeAndDequantizeV4", inputs, {"range_given": True, **attrs})


def _quantize_grad(shape: tuple[int, ...], high: Any = 2, **attrs: Any) -> Workload:
    inputs = {"gradients": _normal(1, *shape), "input": _normal(0, *shape), **_range(high)}
    return Workload("QuantizeAndDequantizeV4Grad", inputs, attrs)


def _lrn_grad(scale: float, **changes: float) -> Workload:
    attrs, x = ALEXNET | changes, _normal(0, *_image(scale, 55, 96))
    y = np.empty_like(x)
    for image, output in zip(x, y, strict=True):
        squares = np.pad(image * image, [(0, 0), (0, 0), (2, 2)])
        sums = sum(squares[..., k : k + 96] for k in range(5))
        output[...] = image * (attrs["bias"] + attrs["alpha"] * sums) ** -attrs["beta"]
    inputs = {"input_grads": _normal(1, *x.shape), "input_image": x, "output_image": y}
    return Workload("LRNGrad", inputs, attrs)


def _segments(name: str, scale: float) -> Workload:
    random = np.random.default_rng(2)
    rows, segments, count = _scaled(scale, 100_000, 4096, 200_000)
    entries = {
        "indices": (random.zipf(1.1, count) % rows).astype(np.int32),
        "segment_ids": np.sort(random.integers(0, segments, count, np.int32)),
    }
    if "Grad" not in name:
        return Workload(f"SparseSegment{name}", {"data": _normal(0, rows, 128), **entries})
    size = {"dense_output_dim0" if "V2" in name else "output_dim0": np.array(rows, np.int32)}
    return Workload(f"SparseSegment{name}", {"grad": _normal(1, segments, 128), **entries, **size})


def _fill(scale: float) -> Workload:
    """About a tenth of the output is filled in, as in the gradient's workload."""
    random, (count, rows) = np.random.default_rng(3), _scaled(scale, 2_000_000, 1_200_000)
    indices = np.stack([np.sort(random.integers(0, rows, count)), random.integers(0, 99, count)], 1)
    inputs = {"indices": indices, "values": _normal(0, count), "dense_shape": np.array([rows, 99])}
    return Workload("SparseFillEmptyRows", inputs | {"default_value": np.zeros((), np.float32)})


def _fill_grad(scale: float) -> Workload:
    size, count = _scaled(scale, 2_200_000, 2_000_000)
    places = np.sort(np.random.default_rng(3).choice(size, count, replace=False))
    inputs = {"reverse_index_map": places, "grad_values": _normal(1, size)}
    return Workload("SparseFillEmptyRowsGrad", inputs)


def _scaled(scale: float, *sizes: int) -> list[int]:
    return [math.ceil(scale * size) for size in sizes]


def _image(scale: float, side: int = 56, channels: int = 64) -> tuple[int, ...]:
    """32 images at a scale of 1. Where the scale gives less than one, it has fewer rows."""
    images, rows = _scaled(scale, 32, 32 * side)
    return images, min(rows, side), side, channels


_PER_CHANNEL = np.linspace(1, 3, 64)

# Each takes a scale, by which its first dimensions grow.
LARGE: dict[str, Callable[[float], Workload]] = {
    "quantize": lambda n: _quantize(_image(n)),
    "quantize grad": lambda n: _quantize_grad(_image(n)),
    "per-channel grad": lambda n: _quantize_grad(_image(n), _PER_CHANNEL, axis=3),
    "LRN grad": _lrn_grad,
    "segment grad": lambda n: _segments("SumGrad", n),
    "fill grad": _fill_grad,
}
TINY: dict[str, Callable[[int], Workload]] = {"tiny": lambda n: _quantize_grad((64 * n,))}
OTHERS: dict[str, Callable[[float], Workload]] = {
    "per-channel quantize": lambda n: _quantize(_image(n), _PER_CHANNEL, axis=3, narrow_range=True),
    "quantize, own range": lambda n: _quantize(_image(n), range_given=False),
    "LRN": lambda n: Workload("LRN", {"input": _normal(0, *_image(n, 55, 96))}, ALEXNET),
    "LRN grad, beta 0.6": lambda n: _lrn_grad(n, beta=0.6),
    **{
        f"segment {name}": lambda n, name=name: _segments(name, n)
        for name in (
            "Sum",
            "Mean",
            "SqrtN",
            "MeanGrad",
            "SqrtNGrad",
            "SumGradV2",
            "MeanGradV2",
            "SqrtNGradV2",
        )
    },
    "fill": _fill,
    "add": lambda n: Workload("AddN", {"inputs": [_normal(seed, *_image(n)) for seed in range(3)]}),
}
