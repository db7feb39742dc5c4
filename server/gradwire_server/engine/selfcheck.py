"""Compares each kernel of a device with its CPU twin."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gradwire._tensors import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array
from gradwire_server import ops
from gradwire_server.backends.base import StartupError
from gradwire_server.backends.cpu import CpuBackend
from gradwire_server.engine.direct import DirectOp
from gradwire_server.engine.engine import Engine
from gradwire_server.engine.limits import Limits
from gradwire_server.ops.sampling import Sample

# As a share of the largest expected value. The devices add in different orders.
_TOLERANCES = {FLOAT64: 1e-12, FLOAT32: 2e-5, FLOAT16: 2e-3, BFLOAT16: 1.6e-2}


@dataclass(frozen=True)
class Finding:
    op: str
    dtype: str
    error: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


def compare(engine: Engine, scale: int) -> Iterator[Finding]:
    """One finding for each sample. The inputs grow in proportion to `scale`."""
    twin = Engine(CpuBackend(), Limits(workers=1))
    random = np.random.default_rng(0)
    try:
        for family in ops.FAMILIES:
            for sample in ops.family_module(family, "samples").samples(random, scale):
                yield _compare_one(sample, engine, twin)
    finally:
        twin.close()


def require_agreement(engine: Engine) -> None:
    for finding in compare(engine, scale=1):
        if not finding.passed:
            raise StartupError(
                f"refusing to serve wrong numbers: {finding.op} in {finding.dtype} on "
                f"{engine.backend.description} differs from the CPU by {finding.error:.2g}, "
                "so use --device cpu and report the output of `gradwire selfcheck`"
            )


def _compare_one(sample: Sample, engine: Engine, twin: Engine) -> Finding:
    came, expected = (
        DirectOp(device, sample.op, sample.inputs, sample.attrs).results()
        for device in (engine, twin)
    )
    error = max(_error(a, b) for a, b in zip(came, expected, strict=True))
    tolerance = 0.0 if sample.exact else _TOLERANCES.get(sample.dtype, 0.0)
    return Finding(sample.op, sample.dtype.name, error, tolerance)


def _error(came: Array, expected: Array) -> float:
    if (came.shape, came.dtype) != (expected.shape, expected.dtype):
        return np.inf
    if expected.dtype not in _TOLERANCES:
        return 0.0 if np.array_equal(came, expected) else np.inf
    a, b = came.astype(FLOAT64), expected.astype(FLOAT64)
    finite = np.isfinite(b)
    if not (
        np.array_equal(a[~finite], b[~finite], equal_nan=True) and np.isfinite(a[finite]).all()
    ):
        return np.inf
    largest = np.abs(b[finite]).max(initial=0)
    return float(np.abs(a[finite] - b[finite]).max(initial=0) / (largest or 1))
