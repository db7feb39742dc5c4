"""Compares each kernel of a device with its CPU twin."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from gradwire._base.tensors import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType
from gradwire._declarations.drawing import Draw
from gradwire._declarations.op import Op
from gradwire_server.backends.base import Backend
from gradwire_server.backends.cpu import CpuBackend
from gradwire_server.engine.direct import DirectOp
from gradwire_server.engine.kernels import unchecked_kernels
from gradwire_server.engine.pool import WorkerPool

# Elements in an op's first example, at a scale of 1: more than one block of a GPU's threads.
_SIZE = 2112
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


@cache
def _twin() -> Backend:
    return CpuBackend()


def compare(
    op: Op, dtype: DType, backend: Backend, scale: int = 1, pool: WorkerPool | None = None
) -> Iterator[Finding]:
    """One finding for each of the op's examples. The first grows in proportion to `scale`."""
    tolerance = 0.0 if op.exact else _TOLERANCES.get(dtype, 0.0)
    for example in op.examples(Draw(dtype, _SIZE * scale)):
        came = DirectOp(op, example, backend, unchecked_kernels(backend.kind), pool).results()
        expected = DirectOp(op, example, _twin(), unchecked_kernels("cpu")).results()
        yield Finding(op.name, dtype.name, max(map(_error, came, expected)), tolerance)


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
