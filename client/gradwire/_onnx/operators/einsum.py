"""Einsum, on each operand's axes in the order in which they are stored."""

from gradwire._numpy.einsum import Term, contracted, labels_of
from gradwire._onnx.operators.table import Takes, operator
from gradwire._onnx.tensors import Tensor


@operator("Einsum", Takes.TENSORS, widens=True)
def _einsum(*operands: Tensor, equation: str) -> Tensor:
    inputs, output = labels_of(equation, [x.rank for x in operands])
    terms = [
        Term(x.stored, [labels[axis] for axis in x.order])
        for x, labels in zip(operands, inputs, strict=True)
    ]
    found = contracted(terms, output)
    return Tensor(found.tensor, [output.index(label) for label in found.labels])
