"""Compares each kernel of a device with its op's plain formula in NumPy.

A formula needs no compiling, so the check takes no longer on a host that has never run it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.op import Example, Op
from gradwire._shared.declarations.references import expected
from gradwire._shared.tensors import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType
from gradwire_server.device.interface import Backend
from gradwire_server.runtime.direct import DirectOp
from gradwire_server.runtime.kernels import unchecked_kernels
from gradwire_server.scheduling.pool import WorkerPool

# Elements in an op's first example, at a scale of 1: more than one block of a GPU's threads.
_SIZE = 2112
# As a share of the largest expected value. A kernel and NumPy add in different orders.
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


def compare(
    op: Op, dtype: DType, backend: Backend, scale: int = 1, pool: WorkerPool | None = None
) -> Iterator[Finding]:
    """One finding for each of the op's examples. The first grows in proportion to `scale`."""
    for example in op.examples(Draw(dtype, _SIZE * scale)):
        kernel = DirectOp(op, example, backend, unchecked_kernels(backend.kind), pool)
        yield judge(op, dtype, example, kernel.results())


def judge(op: Op, dtype: DType, example: Example, outputs: list[Array]) -> Finding:
    errors = [_error(*pair) for pair in zip(outputs, expected(op, example), strict=True)]
    return Finding(op.name, dtype.name, max(errors), 0.0 if op.exact else _TOLERANCES.get(dtype, 0))


def _error(came: Array, right: Array) -> float:
    if (came.shape, came.dtype) != (right.shape, right.dtype):
        return np.inf
    if np.array_equal(came, right):
        return 0.0
    if right.dtype not in _TOLERANCES:
        return np.inf
    a, b = came.astype(FLOAT64), right.astype(FLOAT64)
    finite = np.isfinite(b)
    if not (
        np.array_equal(a[~finite], b[~finite], equal_nan=True) and np.isfinite(a[finite]).all()
    ):
        return np.inf
    largest = np.abs(b[finite]).max(initial=0)
    return float(np.abs(a[finite] - b[finite]).max(initial=0) / (largest or 1))
