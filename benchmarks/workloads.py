"""The inputs that every benchmark uses: float32, from a standard normal, seeded."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradwire import ops
from gradwire._declarations import OPS
from gradwire_server.engine.direct import DirectOp
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.kernels import unchecked_kernels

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
        return DirectOp(
            OPS[self.op], self.inputs | self.attrs, engine.backend, kernels, engine.pool
        )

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


def _lrn_grad(scale: int, **changes: float) -> Workload:
    attrs, x = ALEXNET | changes, _normal(0, 32 * scale, 55, 55, 96)
    y = np.empty_like(x)
    for image, output in zip(x, y, strict=True):
        squares = np.pad(image * image, [(0, 0), (0, 0), (2, 2)])
        sums = sum(squares[..., k : k + 96] for k in range(5))
        output[...] = image * (attrs["bias"] + attrs["alpha"] * sums) ** -attrs["beta"]
    inputs = {"input_grads": _normal(1, *x.shape), "input_image": x, "output_image": y}
    return Workload("LRNGrad", inputs, attrs)


def _segments(name: str, scale: int) -> Workload:
    random, rows, segments = np.random.default_rng(2), 100_000 * scale, 4096 * scale
    entries = {
        "indices": (random.zipf(1.1, 200_000 * scale) % rows).astype(np.int32),
        "segment_ids": np.sort(random.integers(0, segments, 200_000 * scale, np.int32)),
    }
    if "Grad" not in name:
        return Workload(f"SparseSegment{name}", {"data": _normal(0, rows, 128), **entries})
    size = {"dense_output_dim0" if "V2" in name else "output_dim0": np.array(rows, np.int32)}
    return Workload(f"SparseSegment{name}", {"grad": _normal(1, segments, 128), **entries, **size})


def _fill(scale: int) -> Workload:
    """About a tenth of the output is filled in, as in the gradient's workload."""
    random, count, rows = np.random.default_rng(3), 2_000_000 * scale, 1_200_000 * scale
    indices = np.stack([np.sort(random.integers(0, rows, count)), random.integers(0, 99, count)], 1)
    inputs = {"indices": indices, "values": _normal(0, count), "dense_shape": np.array([rows, 99])}
    return Workload("SparseFillEmptyRows", inputs | {"default_value": np.zeros((), np.float32)})


def _fill_grad(scale: int) -> Workload:
    size = 2_200_000 * scale
    places = np.sort(np.random.default_rng(3).choice(size, 2_000_000 * scale, replace=False))
    inputs = {"reverse_index_map": places, "grad_values": _normal(1, size)}
    return Workload("SparseFillEmptyRowsGrad", inputs)


def _image(scale: int) -> tuple[int, ...]:
    return 32 * scale, 56, 56, 64


_PER_CHANNEL = np.linspace(1, 3, 64)

# Each takes a scale, by which its first dimensions grow.
LARGE: dict[str, Callable[[int], Workload]] = {
    "quantize": lambda n: _quantize(_image(n)),
    "quantize grad": lambda n: _quantize_grad(_image(n)),
    "per-channel grad": lambda n: _quantize_grad(_image(n), _PER_CHANNEL, axis=3),
    "LRN grad": _lrn_grad,
    "segment grad": lambda n: _segments("SumGrad", n),
    "fill grad": _fill_grad,
}
TINY: dict[str, Callable[[int], Workload]] = {"tiny": lambda n: _quantize_grad((64 * n,))}
OTHERS: dict[str, Callable[[int], Workload]] = {
    "per-channel quantize": lambda n: _quantize(_image(n), _PER_CHANNEL, axis=3, narrow_range=True),
    "quantize, own range": lambda n: _quantize(_image(n), range_given=False),
    "LRN": lambda n: Workload("LRN", {"input": _normal(0, 32 * n, 55, 55, 96)}, ALEXNET),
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
