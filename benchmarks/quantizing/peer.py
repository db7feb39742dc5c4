"""ONNX Runtime's `quantize_static`, and a search for its best settings on the held-out rows."""

import contextlib
import itertools
import math
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnxruntime import quantization

from benchmarks.quantizing import errors
from benchmarks.quantizing.models import Subject, made

_METHODS, _SCOPES = ("MinMax", "Percentile"), ("products", "default")
_PRODUCTS = ["MatMul", "Gemm", "Conv"]
# It makes all of them symmetric. Of 8 bits, only Int8 saturates on a CPU without VNNI.
_WEIGHTS = {8: ("UInt8", "Int8", "Int8-reduced"), 4: ("UInt4", "Int4")}
# The first that has 4-bit integers.
_OPSET, _IR_VERSION = 21, 10


class Settings(NamedTuple):
    weights: str
    method: str
    # Only the inputs of the products that have a weight, or its default operators.
    scope: str
    activations: str

    def __str__(self) -> str:
        return ", ".join(self)


def best(subject: Subject, bits: int) -> tuple[Settings, Path]:
    """Tries every setting with unsigned weights, and then the best with the other weights."""

    def error(settings: Settings) -> float:
        found = errors.held_out(subject, quantized(subject, settings))["error"]
        print(f"{subject.name}: quantize_static, {settings}: {found:.4g}", file=sys.stderr)
        return math.inf if math.isnan(found) else found

    unsigned, *others = _WEIGHTS[bits]
    grid = itertools.product([unsigned], _METHODS, _SCOPES, ["asymmetric", "symmetric"])
    tried = itertools.islice(grid, 1 if subject.is_quick else None)
    found = {x: error(x) for x in map(Settings._make, tried)}
    leader = min(found, key=found.__getitem__)
    found |= {x: error(x) for x in (leader._replace(weights=kind) for kind in others)}
    settings = min(found, key=found.__getitem__)
    return settings, quantized(subject, settings)


def for_speed(subject: Subject) -> dict[str, Path]:
    """By scope, with the types that it recommends for x86."""
    return {x: quantized(subject, Settings("Int8", "MinMax", x, "asymmetric")) for x in _SCOPES}


def quantized(subject: Subject, settings: Settings) -> Path:
    folder = subject.folder / "peer"

    def quantize(path: Path) -> None:
        source = made(folder / "preprocessed.onnx", lambda x: _preprocess(subject.model, x))
        kind, _, reduced = settings.weights.partition("-")
        # One batch at a time, or it would hold every tensor of every row.
        options = {"CalibStridedMinMax": 1}
        options["ActivationSymmetric"] = settings.activations == "symmetric"
        chosen = {}
        if settings.scope == "products":
            chosen = {"op_types_to_quantize": _PRODUCTS, "nodes_to_quantize": _weighted(source)}
            options["OpTypesToExcludeOutputQuantization"] = _PRODUCTS
        with contextlib.redirect_stdout(None), np.errstate(all="ignore"):
            quantization.quantize_static(
                source,
                path,
                _Reader(subject.train),
                quant_format=quantization.QuantFormat.QDQ,
                per_channel=True,
                reduce_range=bool(reduced),
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType[f"Q{kind}"],
                calibrate_method=quantization.CalibrationMethod[settings.method],
                calibration_cache_path=folder / f"ranges-{settings.method}-{settings.scope}.json",
                extra_options=options,
                **chosen,
            )

    return made(folder / f"{'-'.join(settings)}.onnx", quantize)


def _preprocess(file: Path, path: Path) -> None:
    # When it fails, it leaves a file in the working folder.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        try:
            quantization.quant_pre_process(file, path, auto_merge=True)
        except Exception as error:
            print(f"{file}: preprocessing without symbolic shapes: {error!r}", file=sys.stderr)
            quantization.quant_pre_process(file, path, skip_symbolic_shape=True)
    model = onnx.version_converter.convert_version(onnx.load(path), _OPSET)
    model.ir_version = max(model.ir_version, _IR_VERSION)
    onnx.save(model, path)


def _weighted(file: Path) -> list[str]:
    graph = onnx.load(file).graph
    weights = {x.name for x in graph.initializer}
    return [x.name for x in graph.node if x.op_type in _PRODUCTS and x.input[1] in weights]


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, data: Path) -> None:
        self._batches = list(errors.batches(data))
        self._left = iter(self._batches)

    def __len__(self) -> int:
        return len(self._batches)

    def set_range(self, start_index: int, end_index: int) -> None:
        self._left = iter(self._batches[start_index:end_index])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._left, None)
