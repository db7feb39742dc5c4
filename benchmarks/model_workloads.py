"""A workload for each of the ops that models are made of: its first declared example, enlarged."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.workloads import Workload
from gradwire._shared.declarations import OPS
from gradwire._shared.declarations.drawing import Draw
from gradwire._shared.declarations.references import split_example
from gradwire._shared.tensors import BFLOAT16

_WIDTH = 1024
# benchmarks/workloads.py has these.
_HEAVY = ("LRN", "QuantizeAndDequantizeV4", "AddN", "SparseFill")
_HEAVY += tuple(f"SparseSegment{name}" for name in ("Sum", "Mean", "SqrtN"))
# These run no kernel.
_VIEWS = ("Shape", "Reshape", "ExpandDims", "Squeeze", "StopGradient", "RequireShape")
# Other common forms, as changes to the first example.
_FORMS: dict[str, Callable[[Draw], dict[str, Any]]] = {
    "AddV2, a row": lambda draw: {"y": draw(_WIDTH)},
    "Mul, a column": lambda draw: {"y": draw(draw.matrix[0], 1)},
    "Mul, a scalar": lambda draw: {"y": draw()},
    "Pow, a square": lambda draw: {"y": draw.of(2)},
    "MatMul, a transposed": lambda draw: {"transpose_a": True},
    "MatMul, b transposed": lambda draw: {"transpose_b": True},
    "Sum, columns": lambda draw: {"axis": 0},
    "Sum, all": lambda draw: {"axis": [0, 1]},
    "Max, columns": lambda draw: {"axis": 0},
    "Softmax, rows of 64": lambda draw: {"logits": draw(draw.size // 64, 64)},
    "Transpose, heads": lambda draw: {
        "x": draw(max(1, draw.size // 65536), 64, 16, 64),
        "perm": [0, 2, 1, 3],
    },
    "GatherV2, rows of 32": lambda draw: {
        "params": draw(draw.size // 32, 32),
        "indices": draw.indices(draw.size // 32, draw.size // 32),
    },
}


def model_workloads(size: int) -> dict[str, Callable[[], Workload]]:
    names = [name for name in OPS if not name.startswith(_HEAVY) and name not in _VIEWS]
    return {
        row: partial(_workload, row, size)
        for name in names
        for row in (name, *(form for form in _FORMS if form.startswith(f"{name},")))
    }


def share_that_may_differ(op: str) -> float:
    """Random values agree only in their shape. A quotient may round to either side of a whole."""
    return 1.0 if op.startswith("Stateless") else 1e-5 * op.startswith("Floor")


def _workload(row: str, size: int) -> Workload:
    op = OPS[row.partition(",")[0]]
    draw = Draw(op.dtypes[0], size)
    # The tables of the lookups keep their rows of 64.
    if not op.name.startswith("SparseSegment"):
        draw.matrix = size // _WIDTH, _WIDTH
    example = next(iter(op.examples(draw))) | (_FORMS[row](draw) if row in _FORMS else {})
    inputs, attrs = split_example(op, example)
    if op.name == "Cast":
        attrs["DstT"] = BFLOAT16
    given = zip(op.inputs, inputs, strict=True)
    return Workload(op.name, {x.name: value for x, value in given if value is not None}, attrs)
